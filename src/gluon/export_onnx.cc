// HybridBlock::export_onnx.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/export/export.h"
#include "formats/onnx/import.h"
#include "gluon/hybrid.h"
#include "graph/analysis.h"
#include "graph/splice.h"

namespace parton {
namespace {

// Which axes of an argument the trace and the model's own file leave open.
onnx::ExportedModel::Source onnx_argument(const Hybrid::InferenceGraph& source,
                                          const Node& variable, int argument,
                                          const ImportedGraph* imported) {
  const Shape& sample = variable.output_specs()[0].shape;
  if (source.guards.shapes[argument]) return {.argument = argument, .extents = sample};
  if (source.reads_cache && argument + 2 == std::ssize(source.guards.shapes)) {
    return {argument, {}, {sample[0], -1, sample[2], -1, sample[4]}, {"", "", "", "capacity"}};
  }
  onnx::ExportedModel::Source open{argument, {}, Shape::filled(sample.rank(), -1)};
  if (imported == nullptr) return open;
  for (const Node& node : imported->graph.nodes()) {
    if (node.op() == "_check_shape" &&
        imported->graph.producer(node.inputs()[0]).name() == variable.name()) {
      const Shape declared = node.attrs().get<Shape>("extents");
      if (declared.rank() == sample.rank()) open.extents = declared;
    } else if (node.is_variable() && node.name() == variable.name()) {
      const std::string names = node.attrs().get(onnx::axis_names_key, "");
      for (const std::string_view name : split(names, '|')) open.axis_names.emplace_back(name);
    }
  }
  return open;
}

// The arguments, and whatever the outputs depend on.
onnx::ExportedModel model_for_onnx(const Hybrid::InferenceGraph& source,
                                   const ImportedGraph* imported, bool fixed_shapes) {
  require(source.guards.captures != nullptr,
          "it has no input signature yet; call it, or optimize_for, on a sample first");
  const Symbol& graph = source.bound.graph;
  std::vector<bool> kept = reaches_outputs(graph);
  std::vector<GraphInput> inputs;
  onnx::ExportedModel model;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    const Binding& binding = source.bound.bindings[i];
    const Node& variable = graph.node(graph.inputs()[i]);
    if (!binding.is_argument() && !kept[variable.index()]) continue;
    kept[variable.index()] = true;
    inputs.push_back(describe(graph, {variable.index()}));
    if (!binding.is_argument()) {
      model.sources.push_back({.weight = binding.weight()});
      continue;
    }
    model.sources.push_back(onnx_argument(source, variable, binding.argument, imported));
    if (fixed_shapes) model.sources.back().extents = inputs.back().spec.shape;
    model.input_names.resize(std::max<std::size_t>(model.input_names.size(), binding.argument + 1));
    model.input_names[binding.argument] = variable.name();
  }
  model.graph = keep_nodes(graph, kept).infer(inputs);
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
