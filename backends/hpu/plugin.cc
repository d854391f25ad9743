// The hpu backend: a graph compiler whose recipes run on the host's vector units.
#include <parton/plugin.h>

#include "compiler/rules.h"

namespace parton::hpu {
namespace {

const Rules& rules() {
  static const Rules all = [] {
    Rules made;
    add_layer_rules(made);
    add_window_rules(made);
    add_sum_rules(made);
    add_pointwise_rules(made);
    add_movement_rules(made);
    return made;
  }();
  return all;
}

Objection objection_to(const Node& node) {
  const auto rule = rules().find(node.op());
  if (rule == rules().end()) return "hpu has no kernel for this operator";
  if (!node.has_specs()) return "its shapes are not known; give a sample for each input";
  if (node.is_constant()) return "it depends on weights alone, so it is folded ahead of the calls";
  for (const TensorSpecs* specs : {&node.input_specs(), &node.output_specs()}) {
    for (const TensorSpec& spec : *specs) {
      if (spec.dtype != DType::float32) {
        return "hpu computes in float32, not " + to_string(spec.dtype);
      }
      if (spec.shape.num_elements() == 0) return "one of its tensors is empty";
    }
  }
  if (node.attrs().get("output_mean_var", false)) return "hpu does not report statistics";
  return rule->second.object ? rule->second.object(node) : std::nullopt;
}

class HpuPartitioner final : public Partitioner {
 public:
  Verdict supports(const Node& node) override {
    const Objection objection = objection_to(node);
    return objection ? Verdict::decline(*objection) : Verdict(true);
  }

  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    const Symbol& graph = request.subgraph;
    for (const Node& node : graph.nodes()) {  // These shapes may not be the ones that it accepted.
      if (!node.is_variable() && objection_to(node)) return nullptr;
    }
    auto program = std::make_unique<Program>(
        choose_isa(request.options.get<Index>("max_vector_bits")), request.num_threads);
    Lowering lowering(graph, *program, request.options);
    for (const Node& node : graph.nodes()) {
      if (!node.is_variable() && !lowering.is_fused(node)) {
        rules().at(node.op()).lower(lowering, node);
      }
    }
    lowering.bind_outputs();
    program->finish();
    return program;
  }
};

}  // namespace
}  // namespace parton::hpu

PARTON_PLUGIN() {
  using namespace parton::hpu;
  parton::register_backend("hpu")
      .set_summary(std::string("a graph compiler for this processor's vector units (") +
                   choose_isa(512).name + ")")
      .add_option("winograd", true,
                  "use Winograd convolution where it is faster; it needs more memory, and spreads "
                  "a NaN over its tile")
      .add_option("max_vector_bits", 512, "the widest vectors to use", {"32", "128", "256", "512"})
      .add_partitioner<HpuPartitioner>();
}
