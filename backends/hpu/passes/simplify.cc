#include <algorithm>
#include <numbers>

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
    if (op.as<op::Slice>() != nullptr) {
      while (read_part_itself(op)) {
      }
    }
    if (op.applies(F::multiply)) form_gelu(op);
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

  // A slice that lies within one input of a concatenation reads that input instead, which may leave
  // the concatenation unused.
  bool read_part_itself(Op& op) const {
    auto& [begin, step] = std::get<op::Slice>(op.operation);
    const Op& whole = source(op, 0);
    const auto* const join = whole.as<op::Concatenate>();
    if (join == nullptr) return false;
    Index first = begin[join->axis];
    const Index span = (op.shape()[join->axis] - 1) * step[join->axis];
    for (const Value part : whole.inputs) {
      const Index extent = graph_.shape(part)[join->axis];
      if (std::min(first, first + span) >= 0 && std::max(first, first + span) < extent) {
        begin[join->axis] = first;
        op.inputs = {part};
        return true;
      }
      first -= extent;
    }
    return false;
  }

  // If `op` applies `function`, and one operand is `scalar` within rounding: the other operand.
  std::optional<Value> besides(const Op& op, Function function, float scalar) const {
    for (int i = 0; i < 2 && op.applies(function); ++i) {
      const bool is_near =
          std::abs(graph_.scalar(op.inputs[1 - i]).value_or(NAN) - scalar) <= 2e-7F * scalar;
      if (is_near && (i == 0 || function != F::divide) && graph_.shape(op.inputs[i]) == op.shape())
        return op.inputs[i];
    }
    return std::nullopt;
  }

  // The x of 1 + erf(x / sqrt(2)).
  std::optional<Value> argument_of_gaussian(Value value, std::vector<int>& nodes) const {
    const Op& sum = graph_.producer(value);
    const std::optional<Value> term = besides(sum, F::add, 1);
    if (!term || !graph_.producer(*term).applies(F::erf)) return std::nullopt;
    const Op& erf = graph_.producer(*term);
    const Op& scaled = source(erf, 0);
    for (const Op* op : {&scaled, &erf, &sum})
      nodes.insert(nodes.end(), op->nodes.begin(), op->nodes.end());
    const std::optional<Value> x = besides(scaled, F::divide, std::numbers::sqrt2_v<float>);
    return x ? x : besides(scaled, F::multiply, 1 / std::numbers::sqrt2_v<float>);
  }

  // x * (1 + erf(x / sqrt(2))) / 2, with the half in any of the three places that exporters use.
  void form_gelu(Op& op) const {
    std::vector<Value> factors;
    std::vector<int> nodes;
    int halves = 0;
    const auto without_half = [&](const Op& product, Value value) {
      const std::optional<Value> rest = besides(product, F::multiply, 0.5F);
      halves += rest ? 1 : 0;
      if (rest) nodes.insert(nodes.end(), product.nodes.begin(), product.nodes.end());
      return rest.value_or(value);
    };
    const Value whole = without_half(op, {});
    const Op& product = halves > 0 ? graph_.producer(whole) : op;
    if (!product.applies(F::multiply)) return;
    nodes.insert(nodes.end(), product.nodes.begin(), product.nodes.end());
    for (const Value input : product.inputs)
      factors.push_back(without_half(graph_.producer(input), input));
    for (int i = 0; i < 2 && halves == 1; ++i) {
      if (argument_of_gaussian(factors[i], nodes) != factors[1 - i] ||
          graph_.spec(factors[1 - i]) != op.outputs[0]) {
        continue;
      }
      op.operation = op::Map{F::gelu};
      op.inputs = {factors[1 - i]};
      op.nodes = std::move(nodes);
      return;
    }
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
