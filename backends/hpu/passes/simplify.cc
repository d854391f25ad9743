#include <algorithm>

#include "passes/passes.h"

namespace parton::hpu {
namespace {

using F = Function;

class Simplifier {
 public:
  explicit Simplifier(Graph& graph) : graph_(graph), readers_(graph) {}

  void simplify(Op& op) const {
    if (op.as<op::Map>() != nullptr) {  // A map broadcasts by itself.
      for (Value& input : op.inputs) {
        while (graph_.producer(input).as<op::Broadcast>() != nullptr)
          input = graph_.producer(input).inputs[0];
      }
    }
    if (op.applies(F::minimum)) form_clamp(op);
    if (op.applies(F::select)) form_leaky_relu(op);
    if (op.as<op::Softmax>() != nullptr) absorb_factor(op);
    if (op.as<op::Reduce>() != nullptr && op.as<op::Reduce>()->function == F::add)
      absorb_product(op);
  }

 private:
  const Op& source(const Op& op, int input) const { return graph_.producer(op.inputs[input]); }

  static void take_place_of(const Op& absorbed, Op& op, std::vector<Value> inputs) {
    op.nodes.insert(op.nodes.begin(), absorbed.nodes.begin(), absorbed.nodes.end());
    op.inputs = std::move(inputs);
  }

  // minimum(maximum(x, low), high)
  void form_clamp(Op& op) const {
    const Op& inner = source(op, 0);
    if (!inner.applies(F::maximum) || !readers_.sole(op.inputs[0])) return;
    const std::optional<float> low = graph_.scalar(inner.inputs[1]);
    const std::optional<float> high = graph_.scalar(op.inputs[1]);
    if (!low || !high || !(*low <= *high)) return;
    op.operation = op::Map{F::clamp};
    take_place_of(inner, op, {inner.inputs[0], inner.inputs[1], op.inputs[1]});
  }

  // select(0 < x, x, x * slope)
  void form_leaky_relu(Op& op) const {
    const Value x = op.inputs[1];
    const Op& test = source(op, 0);
    const Op& product = source(op, 2);
    if (!test.applies(F::less) || graph_.scalar(test.inputs[0]) != 0.0F || test.inputs[1] != x ||
        !product.applies(F::multiply) || product.inputs[0] != x) {
      return;
    }
    op.operation = op::Map{F::leaky_relu};
    take_place_of(product, op, {x, product.inputs[1]});
  }

  // The product that feeds `op` alone, if its factors are in memory anyway.
  const Op* unstored_product(const Op& op) const {
    const Op& product = source(op, 0);
    const auto is_link = [&](Value factor) { return is_link_of_chain(graph_, readers_, factor); };
    const bool fits = product.applies(F::multiply) && product.outputs[0].dtype == DType::float32 &&
                      readers_.sole(op.inputs[0]) &&
                      graph_.shape(product.inputs[0]) == product.shape() &&
                      std::ranges::none_of(product.inputs, is_link);
    return fits ? &product : nullptr;
  }

  // Attention scales its scores first, which the kernel can do as it reads them.
  void absorb_factor(Op& op) const {
    const Op* const product = unstored_product(op);
    if (product != nullptr && graph_.shape(product->inputs[1]).num_elements() == 1) {
      take_place_of(*product, op, product->inputs);
    }
  }

  void absorb_product(Op& op) const {
    const Op* const product = unstored_product(op);
    if (product != nullptr && graph_.shape(product->inputs[1]) == product->shape()) {
      take_place_of(*product, op, product->inputs);
    }
  }

  const Graph& graph_;
  Readers readers_;
};

}  // namespace

void simplify(Graph& graph) {
  const Simplifier simplifier(graph);
  for (Op& op : graph.ops) simplifier.simplify(op);
  graph.prune();
}

}  // namespace parton::hpu
