// HybridBlock::export_onnx.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/onnx/export/export.h"
#include "formats/onnx/import.h"
#include "gluon/hybrid.h"
#include "graph/analysis.h"
#include "graph/splice.h"

namespace parton {
namespace {

// The arguments, and whatever the outputs depend on.
onnx::ExportedModel model_for_onnx(const Hybrid::InferenceGraph& source,
                                   const ImportedGraph* imported, bool fixed_shapes) {
  require(!source.guards.dtypes.empty() ||
              std::ranges::all_of(source.bound.graph.nodes(), &Node::has_specs),
          "it has no input signature yet; call it, or optimize_for, on a sample first");
  const Symbol& graph = source.bound.graph;
  std::vector<bool> kept = reaches_outputs(graph);
  std::vector<Node> nodes = graph.nodes();
  std::vector<GraphInput> inputs;
  onnx::ExportedModel model;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    const Binding& binding = source.bound.bindings[i];
    Node& variable = nodes[graph.inputs()[i]];
    if (!binding.is_argument() && !kept[variable.index()]) continue;
    kept[variable.index()] = true;
    inputs.push_back(describe(graph, {variable.index()}));
    if (!binding.is_argument()) {
      model.sources.push_back({.weight = binding.weight()});
      continue;
    }
    const std::size_t argument = binding.argument;
    model.sources.push_back(
        {binding.argument, {}, fixed_shapes || source.guards.shapes[argument].has_value()});
    model.input_names.resize(std::max(model.input_names.size(), argument + 1));
    model.input_names[argument] = variable.name();
    if (imported == nullptr) continue;
    for (const int input :
         imported->graph.inputs()) {  // A trace's variables lack the file's notes.
      const Node& own = imported->graph.node(input);
      if (own.name() != variable.name()) continue;
      variable =
          variable.with_attrs({{onnx::axis_names_key, own.attrs().get(onnx::axis_names_key, "")}});
    }
  }
  model.graph = keep_nodes(Symbol(std::move(nodes), graph.outputs()), kept).infer(inputs);
  return model;
}

void name_onnx_ports(onnx::ExportedModel& model, const ImportedGraph* imported,
                     const OnnxOptions& options) {
  std::set<std::string> taken;
  const auto take_given = [&](const std::vector<std::string>& names, std::size_t count,
                              std::string_view kind) {
    require(names.empty() || names.size() == count, "got {} {} names, but the model has {}",
            names.size(), kind, count);
    for (const std::string& name : names) {
      require(!name.empty(), "an {} name is empty", kind);
      require(taken.insert(name).second, "the name '{}' is given twice", name);
    }
  };
  const auto take_own = [&](std::string name) {
    while (name.empty() || !taken.insert(name).second) name += "_1";
    return name;
  };
  const std::size_t outputs = model.graph.outputs().size();
  take_given(options.input_names, model.input_names.size(), "input");
  take_given(options.output_names, outputs, "output");
  if (options.input_names.empty()) {
    for (std::string& name : model.input_names) name = take_own(name);
  } else {
    model.input_names = options.input_names;
  }
  model.output_names = options.output_names;
  const bool has_own = imported != nullptr && imported->output_names.size() == outputs;
  for (std::size_t i = model.output_names.size(); i < outputs; ++i) {
    model.output_names.push_back(
        take_own(has_own ? imported->output_names[i] : fmt::format("output{}", i)));
  }
}

}  // namespace

void HybridBlock::export_onnx(const std::filesystem::path& file, const OnnxOptions& options) const {
  const CellSnapshot one_version;
  const auto write = [&] {
    Hybrid::InferenceGraph source;
    within_block(impl(), [&] { source = impl().hybrid->inference_graph(); });
    onnx::ExportedModel model = model_for_onnx(source, impl().imported.get(), options.fixed_shapes);
    name_onnx_ports(model, impl().imported.get(), options);
    onnx::export_model(model, file, options.external_data);
  };
  with_context([] { return "export_onnx"; }, write);
}

}  // namespace parton
