// Symbol::optimize_for: one step on a graph that no block owns.
#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"
#include "partition/step.h"

namespace parton {
namespace {

std::vector<std::string> conventional_data_names(const Symbol& graph) {
  std::vector<std::string> names = inputs_named_data(graph);
  if (names.empty() && !graph.inputs().empty()) names.push_back(graph.input_names().front());
  return names;
}

StepResult optimize(const Symbol& graph, std::string_view backend, const TensorMap& arrays,
                    const Options& options,
                    const std::optional<std::vector<std::string>>& given_data_names) {
  const Step step(backend, options);
  const std::vector<std::string> input_names = graph.input_names();
  const std::vector<std::string> data_names =
      given_data_names.value_or(conventional_data_names(graph));
  for (const std::string& name : data_names) {
    require(std::ranges::count(input_names, name) > 0,
            "optimize_for: the graph has no input '{}'{}", name, suggest(name, input_names));
  }
  BoundGraph bound{graph, {}};
  Samples samples;
  for (const int input : graph.inputs()) {
    const Node& variable = graph.node(input);
    const auto array = arrays.find(variable.name());
    const Tensor value = array == arrays.end() ? Tensor() : array->second;
    const TensorSpec spec = value.defined() ? value.spec() : variable.declared_spec();
    if (std::ranges::count(data_names, variable.name()) > 0) {
      bound.bindings.push_back({.argument = static_cast<int>(samples.specs.size())});
      samples.specs.push_back(spec);
      samples.values.push_back(value);
    } else {
      bound.bindings.push_back({.cell = std::make_shared<Cell>(variable.name(), spec)});
      if (value.defined()) bound.bindings.back().cell->store(value);
    }
  }
  return apply_step(step, bound, samples, {});
}

}  // namespace

Symbol Symbol::optimize_for(std::string_view backend, TensorMap& arrays, const Options& options,
                            const std::optional<std::vector<std::string>>& data_names) const {
  const StepResult result = optimize(*this, backend, arrays, options, data_names);
  for (const MadeParameter& made : result.made) arrays[made.name] = made.cell->load();
  return result.bound.graph;
}

Symbol Symbol::optimize_for(std::string_view backend, const TensorMap& arrays,
                            const Options& options,
                            const std::optional<std::vector<std::string>>& data_names) const {
  const StepResult result = optimize(*this, backend, arrays, options, data_names);
  require(result.made.empty(),
          "optimize_for: backend '{}' adds the arrays {}; pass a TensorMap that it can add them to",
          backend, join(result.report.added_parameters));
  return result.bound.graph;
}

}  // namespace parton
