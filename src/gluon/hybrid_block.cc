// HybridBlock's calls, and exporting.
#include <parton/rewrite.h>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/array_list.h"
#include "formats/symbol_json.h"
#include "gluon/hybrid.h"
#include "graph/analysis.h"
#include "graph/splice.h"

namespace parton {
namespace {

Hybrid::InferenceGraph inference_graph(const Block::Impl& block) {
  Hybrid::InferenceGraph graph;
  within_block(block, [&] { graph = block.hybrid->inference_graph(); });
  return graph;
}

struct Export {
  Symbol graph;
  NamedTensors arrays;
};

// The arguments and whatever the outputs depend on, with each variable's shape and type on it.
Export prepare_export(const Hybrid::InferenceGraph& source) {
  const Symbol& graph = source.bound.graph;
  const std::vector<bool> is_state = state_variables(graph);
  std::vector<bool> kept = reaches_outputs(graph);
  std::vector<Node> nodes = graph.nodes();
  NamedTensors arrays;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    const Binding& binding = source.bound.bindings[i];
    Node& variable = nodes[graph.inputs()[i]];
    if (binding.is_argument()) {
      kept[variable.index()] = true;
      if (source.guards.shapes.empty()) continue;
      if (const std::optional<Shape>& fixed = source.guards.shapes[binding.argument]) {
        variable = variable.with_attrs({{"__shape__", *fixed}, {fixed_shape_key, *fixed}});
      }
    } else if (kept[variable.index()]) {
      const Tensor value = binding.weight();
      arrays.push_back({(is_state[variable.index()] ? "aux:" : "arg:") + variable.name(), value});
      variable = variable.with_attrs(
          {{"__shape__", value.shape()}, {"__dtype__", mxnet_flag(value.dtype())}});
    }
  }
  return {keep_nodes(Symbol(std::move(nodes), graph.outputs()), kept), std::move(arrays)};
}

}  // namespace

HybridBlock::HybridBlock() { impl().hybrid = std::make_unique<Hybrid>(impl()); }

PartitionReport HybridBlock::optimize_for(const Tensor& x, const OptimizeFlags& flags,
                                          const Options& kwargs) {
  return optimize_for(Tensors{x}, flags, kwargs);
}

PartitionReport HybridBlock::optimize_for(const Tensors& inputs, const OptimizeFlags& flags,
                                          const Options& kwargs) {
  if (flags.backend.empty()) {
    fail("optimize_for: name a backend; the backends are: {}", join(backend_names()));
  }
  const HybridizeRequest request({.backend = flags.backend,
                                  .clear = flags.clear,
                                  .partition_if_dynamic = flags.partition_if_dynamic,
                                  .static_alloc = flags.static_alloc,
                                  .static_shape = flags.static_shape,
                                  .inline_limit = flags.inline_limit,
                                  .forward_bulk_size = flags.forward_bulk_size,
                                  .backward_bulk_size = flags.backward_bulk_size},
                                 kwargs);
  PartitionReport report;
  within_block(impl(), [&] { report = impl().hybrid->optimize_for(inputs, request); });
  return report;
}

Symbol HybridBlock::symbol() const { return inference_graph(impl()).bound.graph; }

void HybridBlock::export_model(const std::filesystem::path& prefix, int epoch,
                               const ExportOptions& options) const {
  require(epoch >= 0, "export_model: the epoch is {}, but must be 0 or more", epoch);
  const CellSnapshot one_version;
  const Export model = with_context([] { return "export_model"; },
                                    [&] {
                                      Hybrid::InferenceGraph source = inference_graph(impl());
                                      if (options.flatten_subgraphs)
                                        source.bound.graph = flatten_subgraphs(source.bound.graph);
                                      return prepare_export(source);
                                    });
  FileTransaction files;
  files.write(prefix.string() + "-symbol.json", [&](ByteSink out) { out(model.graph.to_json()); });
  files.write(fmt::format("{}-{:04}.params", prefix.string(), epoch), [&](ByteSink out) {
    write_array_list(out, model.arrays, needs_numpy_mode(model.graph));
  });
  files.commit();
}

PlanReport HybridBlock::plan() const { return impl().hybrid->latest_plan(); }

}  // namespace parton
