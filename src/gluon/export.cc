// HybridBlock::export_model.
#include <algorithm>

#include <parton/rewrite.h>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/array_list.h"
#include "formats/npy.h"
#include "formats/symbol_json.h"
#include "gluon/hybrid.h"
#include "graph/analysis.h"
#include "graph/signature.h"
#include "graph/splice.h"
#include "partition/stored_recipes.h"

namespace parton {
namespace {

struct Export {
  Symbol graph;
  std::vector<std::string> data_names;  // In the order of the block's arguments.
  NamedTensors arrays;
  std::vector<GraphInput> inputs;  // For each of the graph's variables.
};

// The arguments and whatever the outputs depend on, with each variable's shape and type on it.
Export prepare_export(const Hybrid::InferenceGraph& source) {
  const Symbol& graph = source.bound.graph;
  const std::vector<bool> is_state = state_variables(graph);
  std::vector<bool> kept = reaches_outputs(graph);
  std::vector<Node> nodes = graph.nodes();
  Export model;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    const Binding& binding = source.bound.bindings[i];
    Node& variable = nodes[graph.inputs()[i]];
    if (binding.is_argument()) {
      kept[variable.index()] = true;
      model.data_names.resize(std::max<std::size_t>(model.data_names.size(), binding.argument + 1));
      model.data_names[binding.argument] = variable.name();
      if (source.guards.shapes.empty()) continue;
      if (source.reads_cache && binding.argument + 2 == std::ssize(source.guards.shapes)) {
        Shape layout = variable.output_specs()[0].shape;  // A reader needs it for an empty cache.
        layout[1] = layout[3] = -1;
        variable = variable.with_attrs({{"__shape__", layout}});
      }
      if (const std::optional<Shape>& fixed = source.guards.shapes[binding.argument]) {
        variable = variable.with_attrs({{"__shape__", *fixed}, {fixed_shape_key, *fixed}});
      }
    } else if (kept[variable.index()]) {
      const Tensor value = binding.weight();
      model.arrays.push_back(
          {(is_state[variable.index()] ? "aux:" : "arg:") + variable.name(), value});
      variable = variable.with_attrs(
          {{"__shape__", value.shape()}, {"__dtype__", mxnet_flag(value.dtype())}});
    }
  }
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    const Node& variable = graph.node(graph.inputs()[i]);
    if (!kept[variable.index()] || !variable.has_specs()) continue;
    model.inputs.push_back({variable.output_specs()[0], !source.bound.bindings[i].is_argument()});
  }
  std::erase(model.data_names, "");  // An imported graph need not have every argument.
  model.graph = keep_nodes(Symbol(std::move(nodes), graph.outputs()), kept);
  return model;
}

void name_inputs(Export& model, const std::vector<std::string>& names) {
  require(names.size() == model.data_names.size(), "got {} input names, but the model takes {}: {}",
          names.size(), model.data_names.size(), join(model.data_names));
  std::map<std::string, std::string> new_names;
  for (std::size_t i = 0; i < names.size(); ++i) new_names[model.data_names[i]] = names[i];
  model.graph = with_input_names(model.graph, new_names);
  model.data_names = names;
}

// A file orders a subgraph's nodes and inputs in its own way, and a recipe must fit that.
NamedTensors recipes_as_imported(const Export& model, const std::string& json) {
  const std::vector<std::string> names = model.graph.input_names();
  require(model.inputs.size() == names.size(), "recipes are for shapes; call the block first");
  const Symbol imported = Symbol::from_json(json);
  std::vector<GraphInput> inputs;
  for (const std::string& name : imported.input_names()) {
    inputs.push_back(model.inputs.at(std::ranges::find(names, name) - names.begin()));
  }
  return serialize_recipes(imported.infer(inputs));
}

}  // namespace

void HybridBlock::export_model(const std::filesystem::path& prefix, int epoch,
                               const ExportOptions& options) const {
  require(epoch >= 0, "export_model: the epoch is {}, but must be 0 or more", epoch);
  const CellSnapshot one_version;
  const auto prepare = [&] {
    Hybrid::InferenceGraph source;
    within_block(impl(), [&] { source = impl().hybrid->inference_graph(); });
    if (options.flatten_subgraphs) source.bound.graph = flatten_subgraphs(source.bound.graph);
    Export model = prepare_export(source);
    if (!options.input_names.empty()) name_inputs(model, options.input_names);
    if (!options.output_names.empty()) {
      model.graph = with_output_names(model.graph, options.output_names);
    }
    return model;
  };
  const Export model = with_context([] { return "export_model"; }, prepare);
  FileTransaction files;
  std::string json;
  files.write(prefix.string() + "-symbol.json",
              [&](ByteSink out) { out(json = symbol_json(model.graph, model.data_names)); });
  if (options.recipes) {
    files.write(prefix.string() + "-recipes.npz",
                [&](const FreshFile& out) { write_npz(out, recipes_as_imported(model, json)); });
  }
  files.write(fmt::format("{}-{:04}.params", prefix.string(), epoch), [&](ByteSink out) {
    write_array_list(out, model.arrays, needs_numpy_mode(model.graph));
  });
  files.commit();
}

}  // namespace parton
