#include "formats/onnx/shape_formula.h"

#include <algorithm>

#include "graph/analysis.h"
#include "ops/gradients.h"
#include "ops/onnx/control.h"
#include "ops/onnx/operators.h"
#include "tensor/dispatch/observer.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton::onnx {
namespace {

constexpr const char* formula_operator = "onnx.shape_formula";

class ShapeFormula final : public ops::PiecewiseConstant {
 public:
  int num_inputs() const override { return static_cast<int>(slots_.size()); }
  std::vector<int> shape_inputs() const override { return slots_; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    std::vector<GraphInput> described;
    for (const int slot : slots_) described.push_back({inputs[slot], false, inputs.value(slot)});
    const Symbol inferred = graph_.infer_all(described);
    constexpr Index most_elements = 1 << 22;  // It is computed in every inference.
    for (const Node& node : inferred.nodes()) {
      for (const TensorSpec& spec : node.output_specs()) {
        require(spec.shape.num_elements() <= most_elements,
                "a shape is computed by way of {}, which is past the limit of {} elements", spec,
                +most_elements);
      }
    }
    const TensorSpec& result = inferred.spec_of(inferred.outputs()[0]);
    return {is_encoded_ ? TensorSpec{{1 + result.shape.num_elements()}, DType::int64} : result};
  }

  void compute(const KernelArgs& args) const override {
    const TracePause eager;
    const ScopedValue<Observer*> unobserved(current_observer, nullptr);
    Tensors inputs;
    for (const int slot : slots_) inputs.push_back(borrowed(args.inputs[slot]));
    const Tensor result = invoke(graph_, inputs)[0];
    const TensorView& output = args.outputs[0];
    if (!is_encoded_) {
      return convert_elements(result.data(), result.dtype(), output.data, output.spec.dtype,
                              output.size());
    }
    const bool is_float = is_floating(result.dtype());
    output.as<Index>()[0] = is_float ? 1 : 0;
    convert_elements(result.data(), result.dtype(), output.as<Index>() + 1,
                     is_float ? DType::float64 : DType::int64, output.size() - 1);
  }

 private:
  void fields(Fields& fields) override {
    fields.required("graph", json_);
    fields.required("encoded", is_encoded_);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    graph_ = Symbol::from_json(json_);
    require(
        graph_.outputs().size() == 1 && !has_dynamic_nodes(graph_) && !has_effects(graph_, true),
        "its graph must be a plain function with one output");
    slots_ = slots_of(graph_, static_cast<int>(graph_.inputs().size()));
  }

  std::string json_;
  bool is_encoded_ = false;
  Symbol graph_;
  std::vector<int> slots_;
};

const ops::Family shape_formula_family([] { register_operator<ShapeFormula>({formula_operator}); });

}  // namespace

std::shared_ptr<const Operator> shape_formula(const Symbol& graph, bool is_encoded) {
  std::vector<Node> nodes = graph.nodes();
  for (int slot = 0; slot < std::ssize(graph.inputs()); ++slot) {
    Node& variable = nodes[graph.inputs()[slot]];
    variable = variable.with_attrs({{slot_key, slot}});
  }
  const Symbol numbered(std::move(nodes), graph.outputs());
  return Operator::create(formula_operator,
                          {{"graph", numbered.to_json()}, {"encoded", is_encoded}});
}

}  // namespace parton::onnx
