// The hpu backend: a graph compiler whose recipes run on the host's vector units.
#include <algorithm>

#include <parton/plugin.h>

#include "compiler/rules.h"
#include "kernels/pipeline.h"

namespace parton::hpu {
namespace {

const Rules& rules() {
  static const Rules all = [] {
    Rules made;
    add_product_rules(made);
    add_normalization_rules(made);
    add_batch_norm_rules(made);
    add_convolution_rules(made);
    add_pooling_rules(made);
    add_sum_rules(made);
    add_pointwise_rules(made);
    add_movement_rules(made);
    return made;
  }();
  return all;
}

bool has_empty_tensor(const Node& node) {
  const auto is_empty = [](const TensorSpec& spec) { return spec.shape.num_elements() == 0; };
  return std::ranges::any_of(node.input_specs(), is_empty) ||
         std::ranges::any_of(node.output_specs(), is_empty);
}

// A partition that was made for a batch of no rows serves the later batches too.
bool passes_on_empty_batch(const Node& node) {
  return !node.inputs().empty() && node.input_specs()[0].shape.num_elements() == 0 &&
         node.output_specs()[0].shape.num_elements() == 0;
}

Objection objection_to(const Node& node, const Settings& settings) {
  if (node.op() == "LayerNorm" && !settings.allow_op_override) {
    return "allow_op_override is false, so the stock kernel runs it";
  }
  const auto rule = rules().find(node.op());
  if (rule == rules().end()) return "hpu has no kernel for this operator";
  if (!node.has_specs()) return "its shapes are not known; give a sample for each input";
  if (node.is_constant()) return "it depends on weights alone, so it is folded ahead of the calls";
  for (const TensorSpecs* specs : {&node.input_specs(), &node.output_specs()}) {
    for (const TensorSpec& spec : *specs) {
      if (spec.dtype != DType::float32) {
        return "hpu computes in float32, not " + to_string(spec.dtype);
      }
    }
  }
  if (has_empty_tensor(node) && !passes_on_empty_batch(node)) return "one of its tensors is empty";
  if (node.attrs().get("output_mean_var", false)) return "hpu does not report statistics";
  return rule->second.object ? rule->second.object(node) : std::nullopt;
}

// Readers of inputs that are one value read the first of them, so that patterns can tell.
Symbol with_equal_inputs_merged(const CompileRequest& request) {
  const Symbol& graph = request.subgraph;
  std::map<int, int> first_of;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    first_of[graph.inputs()[i]] = graph.inputs()[request.first_equal_input[i]];
  }
  std::vector<Node> nodes = graph.nodes();
  for (Node& node : nodes) {
    std::vector<Value> inputs = node.inputs();
    for (Value& input : inputs) {
      if (first_of.contains(input.node)) input.node = first_of[input.node];
    }
    node = node.with_inputs(std::move(inputs));
  }
  return Symbol(std::move(nodes), graph.outputs()).infer(request.inputs.first(first_of.size()));
}

class HpuPartitioner final : public Partitioner {
 public:
  void pre_partition(const Symbol& /*graph*/, const Options& options) override {
    settings_ = Settings::from(options);
  }

  Verdict supports(const Node& node) override {
    const Objection objection = objection_to(node, settings_);
    return objection ? Verdict::decline(*objection) : Verdict(true);
  }

  std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
    Settings settings = Settings::from(request.options);
    settings.pack_ahead &= !request.weights_change;
    for (const Node& node : request.subgraph.nodes()) {  // It may have accepted other shapes.
      if (node.is_variable()) continue;
      if (objection_to(node, settings) || has_empty_tensor(node)) return nullptr;
    }
    const Symbol graph = with_equal_inputs_merged(request);
    auto program =
        std::make_unique<Program>(choose_isa(settings.max_vector_bits), request.num_threads);
    Lowering lowering(graph, *program, settings);
    if (settings.allow_op_override) override_layer_norms(lowering);
    lowering.lower_all([&](const Node& node) { rules().at(node.op()).lower(lowering, node); });
    lowering.bind_outputs();
    form_pipelines(*program);
    program->finish();
    return program;
  }

 private:
  Settings settings_;
};

}  // namespace
}  // namespace parton::hpu

PARTON_PLUGIN() {
  using namespace parton::hpu;
  parton::Backend& backend = parton::register_backend("hpu");
  backend
      .set_summary(std::string("a graph compiler for this processor's vector units (") +
                   choose_isa(512).name + ")")
      .add_partitioner<HpuPartitioner>();
  Settings::declare(backend);
}
