// The hpu backend: a graph compiler whose recipes run on the host's vector units.
#include <algorithm>

#include <parton/lowering.h>
#include <parton/plugin.h>

#include "emit/emitter.h"
#include "graph/channels_last.h"
#include "graph/import.h"
#include "kernels/pipeline.h"
#include "kernels/siblings.h"
#include "kernels/winograd.h"
#include "passes/passes.h"

namespace parton::hpu {
namespace {

bool has_type(const Node& node, std::initializer_list<DType> dtypes) {
  const auto is_listed = [&](const TensorSpec& spec) {
    return std::ranges::count(dtypes, spec.dtype) > 0;
  };
  return std::ranges::any_of(node.input_specs(), is_listed) ||
         std::ranges::any_of(node.output_specs(), is_listed);
}

// Whether to decline a quantized operator, which the core then lowers to float32.
bool is_better_in_floats(const Node& node, const Options& options) {
  if (node.op().ends_with("quantize")) return node.output_specs()[0].shape.rank() == 0;
  if (node.op() != "core.quantized_convolution") return false;
  const Geometry g = convolution_geometry(node);
  if (!g.is_planar()) return true;
  constexpr double widened_gain = 1.5;  // The speed-up of int16 products over float32.
  const Settings settings = Settings::from(options);
  const Isa& isa = choose_isa(settings.max_vector_bits);
  return settings.winograd && narrow_isa(isa, settings.dot_products).loses_to_winograd &&
         suits_winograd(g) && best_winograd_size(g, isa, !settings.pack_ahead, widened_gain) != 0;
}

class HpuPartitioner final : public CorePartitioner {
 public:
  void pre_partition(const Symbol& /*graph*/, const Options& options) override {
    allows_override_ = Settings::from(options).allow_op_override;
  }

  Verdict supports(const Node& node) override {
    if (node.op() == "LayerNorm" && !allows_override_) {
      return Verdict::decline("allow_op_override is false, so the stock kernel runs it");
    }
    if (node.has_specs() && node.is_constant() && !is_better_inside(node)) {
      return Verdict::decline("it depends on weights alone, so it is folded ahead of the calls");
    }
    return CorePartitioner::supports(node);
  }

  Verdict takes(const Node& node, const Options& options) const override {
    if (!can_import(node.op())) return false;
    if (has_type(node, {DType::float64}))
      return Verdict::decline("hpu computes in float32, not float64");
    // The core puts arithmetic on 16-bit floats between casts.
    if (has_type(node, {DType::float16, DType::bfloat16}) && !node.kernel()->takes_16_bit_floats())
      return false;
    if (is_better_in_floats(node, options)) return false;
    const bool is_layer_norm = node.op() == "core.layer_norm";
    if (is_layer_norm && !options.get<bool>("allow_op_override")) return false;
    // A fused kernel has no results in between for a bfloat16 policy to round.
    const bool is_fused =
        is_layer_norm || node.op() == "core.rms_norm" || node.op().starts_with("core.attention");
    return !is_fused || !options.get<bool>("bf16") ||
           !Settings::from(options).rounds_results_besides(is_layer_norm ? "LayerNorm"
                                                                         : "_attention");
  }

  std::vector<Shape> saved_layouts(const Symbol& forward, std::span<const Value> saved,
                                   const Options& /*options*/) const override {
    std::vector<GraphInput> inputs;
    for (const int input : forward.inputs()) {
      inputs.push_back({forward.spec_of({input}), false, forward.node(input).output_value(0)});
    }
    const Symbol core =
        lower_to_core(Symbol(forward.nodes(), {saved.begin(), saved.end()}).infer_all(inputs))
            .graph;
    const std::vector<bool> images = channels_last_images(core);
    std::vector<Shape> layouts;
    for (const Value value : core.outputs()) {
      layouts.push_back(images[value.node]
                            ? with_innermost(core.spec_of(value).shape.rank(), channel_axis)
                            : Shape());
    }
    return layouts;
  }

  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    Settings settings = Settings::from(request.options);
    settings.pack_ahead &= !request.weights_change;
    const Isa& isa = choose_isa(settings.max_vector_bits);
    auto program =
        std::make_unique<Program>(isa, narrow_isa(isa, settings.dot_products), request.num_threads);
    program->flushes_subnormals = settings.flush_subnormals;
    Graph graph = import_graph(request, settings.pack_ahead);
    graph.prune();
    apply_bfloat16_policy(graph, settings);
    simplify(graph);
    merge_sums_of_steps(graph);
    split_volume_poolings(graph);
    skip_unread_pixels(graph);
    average_first(graph);
    choose_algorithms(graph, settings, *program);
    keep_narrow(graph);
    fuse_epilogues(graph);
    form_chains(graph);
    choose_layouts(graph);
    emit_kernels(graph, *program, settings.pack_ahead);
    form_pipelines(*program);
    merge_siblings(*program);
    program->finish();
    return program;
  }

 private:
  // Whether to claim a constant node rather than leave it to the core's folding. That would widen
  // or transpose weights that hpu can pack as they are, and would hide a literal from the search
  // for composites such as LayerNorm.
  bool is_better_inside(const Node& node) const {
    const auto all_readers = [&](FunctionRef<bool(const Node&)> holds) {
      return std::ranges::all_of(context().uses().consumers(node.index()), [&](int index) {
        const Node& reader = context().graph().node(index);
        return !reader.is_constant() && holds(reader);
      });
    };
    if (node.op() == "transpose") {
      return all_readers([](const Node& reader) { return reader.op() == "_npi_matmul"; });
    }
    const bool widens = (node.op() == "Cast" || node.op() == "amp_cast") && widens_16_bits(node);
    return (widens || node.op() == "core.constant") &&
           all_readers([](const Node&) { return true; });
  }

  bool allows_override_ = true;
};

}  // namespace
}  // namespace parton::hpu

PARTON_PLUGIN() {
  using namespace parton::hpu;
  parton::Backend& backend = parton::register_backend("hpu");
  backend
      .set_summary(std::string("a graph compiler for this processor's vector units (") +
                   narrow_isa(choose_isa(512), true).name + ")")
      .add_partitioner<HpuPartitioner>();
  Settings::declare(backend);
}
