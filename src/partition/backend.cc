// The backend registry, and the default hooks.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/registry.h"
#include "partition/backend_options.h"
#include "partition/plugins.h"

namespace parton {

Executable::~Executable() = default;
Recipe::~Recipe() = default;
StageContext::~StageContext() = default;
GraphPass::~GraphPass() = default;
Partitioner::~Partitioner() = default;

void Partitioner::pre_partition(const Symbol& /*graph*/, const Options& /*options*/) {}
bool Partitioner::starts(const Node& /*node*/) { return true; }
bool Partitioner::grows_to_input(const Node& /*member*/, const Node& /*producer*/) { return true; }
bool Partitioner::grows_to_output(const Node& /*member*/, const Node& /*consumer*/) { return true; }
std::vector<int> Partitioner::filter(std::vector<int> candidate) { return candidate; }
Verdict Partitioner::review(const Symbol& /*subgraph*/, Options& /*node_attrs*/) { return true; }
void Partitioner::post_partition(const Symbol& /*graph*/, const Options& /*options*/) {}
std::unique_ptr<Recipe> Partitioner::compile(const CompileRequest& /*request*/) const {
  return nullptr;
}

std::vector<Shape> Partitioner::saved_layouts(const Symbol& /*forward*/,
                                              std::span<const Value> /*saved*/,
                                              const Options& /*options*/) const {
  return {};
}

const StageContext& Partitioner::context() const {
  require(context_ != nullptr, "context() is available only from pre_partition to post_partition");
  return *context_;
}

Backend& Backend::set_summary(std::string summary) {
  summary_ = std::move(summary);
  return *this;
}

Backend& Backend::declare(OptionInfo option) {
  const auto has_it = [&](const std::vector<OptionInfo>& list) {
    return std::ranges::count(list, option.name, &OptionInfo::name) > 0;
  };
  require(!has_it(options_) && !has_it(reserved_options()) && !is_flag_name(option.name),
          "backend '{}' cannot declare the option '{}': the name is taken", name_, option.name);
  options_.push_back(std::move(option));
  return *this;
}

Backend& register_backend(std::string name) {
  require(!name.empty(), "register_backend: the name is empty");
  const std::shared_ptr<Backend> backend(new Backend(std::move(name)));
  registry::add(registry::Table::backends, {backend->name()}, backend);
  return *backend;
}

const Backend* try_find_backend(std::string_view name) {
  const auto registered = [&] {
    return static_cast<const Backend*>(registry::find(registry::Table::backends, name));
  };
  if (const Backend* const backend = registered()) return backend;
  // Matched against what the folders hold, so a name from a file never becomes a path.
  const std::map<std::string, std::filesystem::path> plugins = installed_plugins();
  const auto plugin = plugins.find(std::string(name));
  if (plugin == plugins.end()) return nullptr;
  load_library(plugin->second);
  const Backend* const backend = registered();
  require(backend != nullptr, "{}: it registers no backend named '{}'", plugin->second.string(),
          name);
  return backend;
}

const Backend& find_backend(std::string_view name) {
  if (const Backend* const backend = try_find_backend(name)) return *backend;
  const std::vector<std::string> names = backend_names();
  fail("unknown backend '{}'; the backends are: {}{}", name, join(names), suggest(name, names));
}

std::vector<std::string> backend_names() {
  const std::vector<std::string> registered = registry::names(registry::Table::backends);
  std::set<std::string> names(registered.begin(), registered.end());
  for (const auto& [name, file] : installed_plugins()) names.insert(name);
  return {names.begin(), names.end()};
}

}  // namespace parton
