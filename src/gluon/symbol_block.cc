#include <algorithm>
#include <set>

#include <parton/autograd.h>
#include <parton/io.h>
#include <parton/ops.h>
#include <parton/rewrite.h>

#include "base/error.h"
#include "formats/files.h"
#include "formats/mkldnn_nodes.h"
#include "gluon/block_impl.h"
#include "gluon/cache_impl.h"
#include "gluon/held_statistics.h"
#include "gluon/stored_arrays.h"
#include "graph/analysis.h"
#include "graph/open_extents.h"
#include "graph/shape_rule.h"
#include "graph/splice.h"
#include "partition/devices.h"
#include "partition/plugins.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

int position_in(const std::vector<std::string>& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? -1 : static_cast<int>(found - names.begin());
}

// Replaces each loss head whose label no input feeds by what it computes in inference, and drops
// the variables that nothing reads then.
Symbol without_unfed_labels(const Symbol& graph, const std::vector<std::string>& input_names) {
  std::vector<bool> is_fed;
  for (const Node& node : graph.nodes()) {
    is_fed.push_back(node.is_variable() ? position_in(input_names, node.name()) >= 0
                                        : std::ranges::any_of(node.inputs(), [&](Value v) {
                                            return is_fed[v.node];
                                          }));
  }
  const Symbol result =
      rewrite(graph, [&](const Node& node, SymbolBuilder& builder) -> Replacement {
        const std::optional<Symbol> inference =
            node.kernel() ? node.kernel()->without_label() : std::nullopt;
        if (!inference || is_fed[graph.node(node.index()).inputs().back().node]) {
          return std::nullopt;
        }
        return splice(*inference, node.inputs(), [&](const Node& part) {
          return builder.add_all(part.with_name(join_path(node.name(), part.name())));
        });
      });
  std::vector<bool> kept = reaches_outputs(result);
  for (const int input : result.inputs()) {
    if (position_in(input_names, result.node(input).name()) >= 0) kept[input] = true;
  }
  return keep_nodes(result, kept);
}

void warn_of_missing_backends(const Symbol& graph) {
  std::set<std::string> missing;
  std::set<std::pair<std::string, std::string>> seen;
  visit_nested(graph, [&](const Node& node) {
    const Subgraph* const subgraph = node.subgraph();
    if (subgraph == nullptr || subgraph->backend.empty()) return;
    const std::string device = subgraph->options.get(device_option, "0");
    if (!seen.emplace(subgraph->backend, device).second || available_backend(*subgraph)) return;
    missing.insert(try_find_backend(subgraph->backend) == nullptr
                       ? fmt::format("backend '{}'", subgraph->backend)
                       : fmt::format("device '{}:{}'", subgraph->backend, device));
  });
  for (const std::string& name : missing) {
    warn(fmt::format("{} is not available, so its subgraphs run on the default kernels", name));
  }
}

// MXNet's rule for symbolic models, which goes by the name unless the file asks for a constant.
Initializer conventional_initializer(const Node& variable) {
  const std::string& name = variable.name();
  const std::string asked = variable.attrs().get("__init__", "");
  if (asked == "ones" || asked.starts_with(R"(["one")")) return init::One();
  if (asked == "zeros" || asked.starts_with(R"(["zero")")) return init::Zero();
  if (name.ends_with("gamma") || name.ends_with("_var")) return init::One();
  if (name.ends_with("bias") || name.ends_with("beta") || name.ends_with("_mean")) {
    return init::Zero();
  }
  return {};
}

// The variables that are BatchNorm's scales, shifts and statistics.
std::set<std::string> batch_norm_variables(const Symbol& partitioned) {
  const Symbol graph = flatten_subgraphs(partitioned);
  std::set<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (!node.kernel() || node.op().find("BatchNorm") == std::string::npos) continue;
    for (std::size_t i = 1; i < node.inputs().size(); ++i) {
      const Node& source = graph.producer(node.inputs()[i]);
      if (source.is_variable()) names.insert(source.name());
    }
  }
  return names;
}

// MXNet's exports leave out an input that nothing reads, so a name that the graph lacks is an
// error only if something else points to a mistake.
void check_names(const Symbol& graph, const std::vector<std::string>& input_names,
                 const std::optional<TensorMap>& arrays) {
  const std::vector<std::string> variables = graph.input_names();
  std::vector<std::string> without_value;
  for (const std::string& name : variables) {
    if (position_in(input_names, name) < 0 && (!arrays || !arrays->contains(name))) {
      without_value.push_back(name);
    }
  }
  std::vector<std::string> absent;
  for (const std::string& name : input_names) {
    require(std::ranges::count(input_names, name) == 1, "the input '{}' is named twice", name);
    if (position_in(variables, name) < 0) absent.push_back(name);
  }
  if (!absent.empty() && !without_value.empty()) {
    fail("the graph has no input '{}'; its variables without a value are: {}{}", absent[0],
         join(without_value), suggest(absent[0], without_value));
  }
  if (arrays && !without_value.empty()) {
    const auto is_path = [](const std::string& name) {
      return name.find('.') != std::string::npos;
    };
    const bool saved_by_path = !arrays->empty() && is_path(arrays->begin()->first) &&
                               std::ranges::none_of(variables, is_path);
    fail("these variables are neither inputs nor among the parameters: {}{}", join(without_value),
         saved_by_path ? "; the arrays are named by path, as save_parameters does for a block that "
                         "is built in code, but a graph needs the parameters of its export"
                       : "");
  }
  if (!absent.empty()) warn("the graph does not use the inputs " + join(absent));
}

// A broadcast might accept a weight of the wrong shape, and give other results.
void check_shapes(const Symbol& graph, const std::vector<std::string>& input_names,
                  const TensorMap& arrays) {
  for (const int input : graph.inputs()) {
    const Node& variable = graph.node(input);
    if (position_in(input_names, variable.name()) >= 0) continue;
    const Shape declared = variable.declared_spec().shape;
    const Shape stored = spec_of(as_declared(arrays.at(variable.name()), declared)).shape;
    require(is_compatible(declared, stored), "'{}' has shape {}, but the graph declares {}",
            variable.name(), stored, declared);
  }
}

std::vector<GraphInput> describe(const ImportedGraph& imported, const Tensors& values) {
  std::vector<GraphInput> inputs;
  for (const Tensor& value : values) {
    inputs.push_back({spec_of(value), imported.sources[inputs.size()].parameter != nullptr});
  }
  return inputs;
}

bool accepts(const Symbol& graph, const std::vector<GraphInput>& inputs) {
  try {
    graph.infer(inputs);
    return true;
  } catch (const Error&) {
    if (is_out_of_memory()) throw;
    return false;
  }
}

// Weights are often stored in another precision than the model runs in. They become float32 only
// if the graph cannot take them as they are, so no model that MXNet runs changes its types.
void match_weights_to_inputs(const ImportedGraph& imported, Tensors& values) {
  std::vector<std::size_t> others;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const DType dtype = values[i].dtype();
    if (imported.sources[i].parameter != nullptr && is_floating(dtype) && dtype != DType::float32) {
      others.push_back(i);
    }
  }
  if (others.empty()) return;
  std::vector<GraphInput> inputs = describe(imported, values);
  if (accepts(imported.graph, inputs)) return;
  for (const std::size_t i : others) inputs[i].spec.dtype = DType::float32;
  if (!accepts(imported.graph, inputs)) return;
  for (const std::size_t i : others) values[i] = cast(values[i], DType::float32);
}

// Freezing does not show in prediction mode, so that an export can be trained like any other.
Symbol graph_as_frozen(const ImportedGraph& imported) {
  std::vector<bool> is_held;
  for (const ImportedGraph::Source& source : imported.sources) {
    const Parameter* const parameter = source.parameter;
    is_held.push_back(parameter != nullptr && !parameter->is_differentiable() &&
                      parameter->is_frozen());
  }
  const bool holds_any = std::find(is_held.begin(), is_held.end(), true) != is_held.end();
  return holds_any && autograd::is_training() ? with_statistics_held(imported.graph, is_held)
                                              : imported.graph;
}

// An operator cannot tell whether its input or its weight is wrong, so this names the suspects.
std::string note_on_weights(const ImportedGraph& imported, const std::string& location) {
  const Symbol& graph = imported.graph;
  std::vector<std::string> weights;
  const auto failed = std::ranges::find_if(graph.nodes(), [&](const Node& node) {
    return !node.is_variable() && location_of(node) == location;
  });
  if (imported.param_file.empty() || failed == graph.nodes().end()) return "";
  for (const Value input : failed->inputs()) {
    const Node& source = graph.producer(input);
    if (source.is_variable() && position_in(imported.input_names, source.name()) < 0) {
      weights.push_back(source.name());
    }
  }
  return weights.empty() ? ""
                         : fmt::format(" ({} came from {})", join(weights), imported.param_file);
}

Tensors replay_imported(const ImportedGraph& imported, const Tensors& inputs) {
  require(inputs.size() == imported.input_names.size(), "got {} inputs, but the graph takes {}: {}",
          inputs.size(), imported.input_names.size(), join(imported.input_names));
  Tensors values;
  for (const ImportedGraph::Source& source : imported.sources) {
    values.push_back(source.parameter != nullptr ? source.parameter->data()
                                                 : inputs[source.argument]);
    if (source.fixed_shape && values.back().shape() != *source.fixed_shape) {
      fail(
          "input '{}' has shape {}, but the model's forward read that shape, so its export holds "
          "only for {}",
          imported.input_names[source.argument], values.back().shape(), *source.fixed_shape);
    }
  }
  match_weights_to_inputs(imported, values);
  const Symbol graph = graph_as_frozen(imported);
  try {
    if (!has_open_extents(graph)) return invoke(graph, values);
    for (const Tensor& input : inputs) input.shape();  // A trace now holds for these shapes only.
    return invoke(settle_open_extents(graph, describe(imported, values)), values);
  } catch (const ErrorLocation& error) {
    rethrow_at({error.path, error.problem + note_on_weights(imported, error.path)});
  }
}

}  // namespace

SymbolBlock::SymbolBlock(const Symbol& graph, const std::vector<std::string>& input_names,
                         const std::optional<TensorMap>& arrays) {
  require_known_operators(graph);
  require(!graph.outputs().empty(), "the graph has no outputs");
  auto imported = std::make_unique<ImportedGraph>(ImportedGraph{
      without_unfed_labels(with_mkldnn_nodes_opened(graph), input_names), input_names});
  check_names(imported->graph, input_names, arrays);
  if (arrays) check_shapes(imported->graph, input_names, *arrays);
  warn_of_missing_backends(imported->graph);
  const std::vector<bool> is_state = state_variables(imported->graph);
  const std::set<std::string> of_batch_norm = batch_norm_variables(imported->graph);
  for (const int input : imported->graph.inputs()) {
    const Node& variable = imported->graph.node(input);
    const std::string& name = variable.name();
    if (const int argument = position_in(input_names, name); argument >= 0) {
      imported->sources.push_back(
          {.argument = argument,
           .fixed_shape = variable.attrs().get<std::optional<Shape>>(fixed_shape_key, {})});
      continue;
    }
    auto cell = std::make_shared<Cell>(name, variable.declared_spec());
    if (arrays) cell->store(as_declared(arrays->at(name), variable.declared_spec().shape));
    Parameter& parameter =
        *impl().parameters.emplace_back(impl().make_parameter(name, std::move(cell)));
    impl().names.insert(name);
    parameter.impl().init = conventional_initializer(variable);
    parameter.impl().set_differentiable(!is_state[input]);
    parameter.impl().keeps_float32 = of_batch_norm.contains(name);
    parameter.impl().attrs = variable.attrs();
    imported->sources.push_back({.parameter = &parameter});
  }
  imported->output_names = imported->graph.output_names();
  impl().imported = std::move(imported);
  hybridize();
}

const std::vector<std::string>& SymbolBlock::input_names() const {
  return impl().imported->input_names;
}

const std::vector<std::string>& SymbolBlock::output_names() const {
  return impl().imported->output_names;
}

SymbolBlock SymbolBlock::imports(const std::filesystem::path& symbol_file,
                                 const std::vector<std::string>& input_names,
                                 const std::filesystem::path& param_file,
                                 const std::vector<std::string>& output_nodes) {
  Symbol graph = Symbol::load(symbol_file);
  // Unlike reading(), this shortens nothing: these errors list all that is missing.
  std::string files = symbol_file.string();
  const auto about_files = [&](const auto& work) {
    try {
      return work();
    } catch (...) {
      rethrow_saying(fmt::format("{}: {}", files, printable(current_exception_text())));
    }
  };
  if (!output_nodes.empty()) graph = about_files([&] { return up_to_nodes(graph, output_nodes); });
  about_files([&] { require_known_operators(graph); });
  std::optional<TensorMap> arrays;
  if (!param_file.empty()) {
    files += " with " + param_file.string();
    arrays.emplace();
    const std::vector<std::string> names = graph.input_names();
    const std::set<std::string_view> variables(names.begin(), names.end());
    const auto is_used = [&](const std::string& name) {
      (*arrays)[name];  // The names of the others can still explain a mistake.
      return variables.contains(name);
    };
    for (NamedTensor& array : load_parameter_file(param_file, {}, is_used)) {
      (*arrays)[array.name] = std::move(array.value);
    }
    std::erase_if(*arrays, [&](const auto& entry) {
      return variables.contains(entry.first) && !entry.second.defined();
    });
  }
  SymbolBlock block = about_files([&] { return SymbolBlock(graph, input_names, arrays); });
  block.impl().imported->param_file = param_file.string();
  return block;
}

Tensors SymbolBlock::forward_cached(const Tensors& inputs, KVCache& cache) {
  const ImportedGraph& imported = *impl().imported;
  if (!cache.is_active()) return replay_imported(imported, inputs);
  const auto stands_for_cache = [&](const ImportedGraph::Source& source) {
    return source.argument == std::ssize(inputs);
  };
  const auto source = std::ranges::find_if(imported.sources, stands_for_cache);
  TensorSpec layout;
  if (source != imported.sources.end()) {
    const int variable = imported.graph.inputs()[source - imported.sources.begin()];
    layout = imported.graph.node(variable).declared_spec();
  }
  require(!inputs.empty() && imported.input_names.size() == inputs.size() + 2 &&
              layout.shape.rank() == 5 && cache.impl().next_slot == 0,
          "it takes a KVCache only as a whole model that was exported after a call with a cache "
          "that held tokens, and whose last two input names are those of '{}' and '{}'",
          cache_input_name, cache_length_name);
  Tensors past = cache.impl().past();
  if (past.empty()) {
    layout.shape[1] = inputs[0].shape()[0];
    layout.shape[3] = 1;
    past = {zeros(layout.shape, layout.dtype), zeros({1}, DType::int64)};
  }
  past.insert(past.begin(), inputs.begin(), inputs.end());
  Tensors outputs = replay_imported(imported, past);
  cache.impl().add(outputs.back());
  outputs.pop_back();
  return outputs;
}

}  // namespace parton
