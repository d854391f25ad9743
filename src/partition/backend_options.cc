#include "partition/backend_options.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "graph/analysis.h"

namespace parton {
namespace {

constexpr std::array<std::string_view, 9> flag_names{"active",
                                                     "backend",
                                                     "clear",
                                                     "partition_if_dynamic",
                                                     "static_alloc",
                                                     "static_shape",
                                                     "inline_limit",
                                                     "forward_bulk_size",
                                                     "backward_bulk_size"};

void check_value(const OptionInfo& option, const Options& kwargs) {
  switch (option.type) {
    case OptionInfo::Type::boolean: kwargs.get<bool>(option.name); break;
    case OptionInfo::Type::integer: kwargs.get<std::int64_t>(option.name); break;
    case OptionInfo::Type::number: kwargs.get<double>(option.name); break;
    case OptionInfo::Type::text: break;
  }
  const auto text = kwargs.get<std::string>(option.name);
  require(option.choices.empty() || std::ranges::count(option.choices, text) > 0,
          "'{}' is '{}', but must be one of {}", option.name, text, join(option.choices));
}

bool is_within(std::string_view path, std::string_view outer) {
  return path.starts_with(outer) && (path.size() == outer.size() || path[outer.size()] == '.');
}

}  // namespace

const std::vector<OptionInfo>& reserved_options() {
  using Type = OptionInfo::Type;
  static const std::vector<OptionInfo> options{
      {"dedup_subgraph", Type::boolean, "False",
       "one input for each distinct value, one output for each distinct result"},
      {"min_subgraph_size", Type::integer, "1", "the fewest operators in a subgraph"},
      {"exclude", Type::text, "",
       "operators, block paths or node names to leave out, separated by commas"},
      {"strict", Type::boolean, "False", "a node left outside the subgraphs is an error"},
      {"verify", Type::boolean, "False",
       "compare each subgraph with the default kernels on the sample inputs"}};
  return options;
}

bool is_flag_name(std::string_view name) { return std::ranges::count(flag_names, name) > 0; }

void check_options(const Backend& backend, const Options& kwargs) {
  std::vector<OptionInfo> valid = backend.options();
  valid.insert(valid.end(), reserved_options().begin(), reserved_options().end());
  std::vector<std::string> names;
  names.reserve(valid.size());
  for (const OptionInfo& option : valid) names.push_back(option.name);

  with_context([&] { return fmt::format("backend '{}'", backend.name()); },
               [&] {
                 for (const auto& [key, value] : kwargs) {
                   require(!is_flag_name(key),
                           "'{0}' is a flag, not a backend option; pass it as {{.{0} = ...}}. The "
                           "flags are: {1}. The options are: {2}",
                           key, join({flag_names.begin(), flag_names.end()}), join(names));
                   const auto option = std::ranges::find(valid, key, &OptionInfo::name);
                   if (option != valid.end()) {
                     check_value(*option, kwargs);
                   } else if (!backend.options().empty()) {
                     fail("unknown option '{}'; the options are: {}{}", key, join(names),
                          suggest(key, names));
                   }
                 }
                 const int least = ReservedOptions(kwargs).min_subgraph_size;
                 require(least >= 1, "'min_subgraph_size' is {}, but must be at least 1", least);
               });
}

Options with_defaults(const Backend& backend, Options kwargs) {
  for (const OptionInfo& option : backend.options()) {
    if (!kwargs.contains(option.name)) kwargs.set(option.name, option.fallback);
  }
  return kwargs;
}

ReservedOptions::ReservedOptions(const Options& options)
    : min_subgraph_size(options.get("min_subgraph_size", 1)),
      strict(options.get("strict", false)),
      verify(options.get("verify", false)) {
  const std::string list = options.get("exclude", "");
  for (std::string_view entry : tuple_items(list)) {
    if (entry.size() >= 2 && (entry[0] == '\'' || entry[0] == '"') && entry.back() == entry[0]) {
      entry = entry.substr(1, entry.size() - 2);
    }
    if (!entry.empty()) exclude.emplace_back(entry);
  }
}

const std::string* ReservedOptions::excluding(const Node& node) const {
  for (const std::string& entry : exclude) {
    const bool names_its_operator = node.kernel()
                                        ? find_operator(entry) == find_operator(node.written_op())
                                        : entry == node.op();
    if (names_its_operator || is_within(node.block(), entry) || is_within(node.name(), entry)) {
      return &entry;
    }
  }
  return nullptr;
}

}  // namespace parton
