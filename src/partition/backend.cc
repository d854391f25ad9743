// The backend registry, and the default hooks.
#include <algorithm>

#include <parton/backend.h>

#include "base/error.h"
#include "base/registry.h"
#include "partition/backend_options.h"
#include "partition/devices.h"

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

std::unique_ptr<Recipe> Partitioner::deserialize(const CompileRequest& /*request*/,
                                                 std::string_view /*stored*/) const {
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
  require(!DeviceName(name).index, "register_backend: '{}' would be taken for a device", name);
  const std::shared_ptr<Backend> backend(new Backend(std::move(name)));
  registry::add(registry::Table::backends, {backend->name()}, backend);
  return *backend;
}

}  // namespace parton
