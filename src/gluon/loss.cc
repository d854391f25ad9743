#include <parton/loss.h>
#include <parton/ops.h>

#include "base/error.h"

namespace parton::loss {
namespace {

constexpr double tiny = 1e-12;  // Gluon's guard for logarithms and quotients.

Tensor by_sample(const char* reduction, const Tensor& x) {
  return invoke(reduction, {x}, {{"axis", 0}, {"exclude", true}})[0];
}

Tensor label_of(const Tensors& inputs, std::size_t index = 1) {
  return reshape_like(inputs[index], inputs[0]);
}

// A vector against a column would broadcast to a square, and weigh every sample alike.
Tensor weighted(const Tensor& losses, const Tensor& weights) {
  return with_context([] { return "the weights must broadcast to the losses' shape"; },
                      [&] { return reshape_like(losses * weights, losses); });
}

}  // namespace

Tensor Loss::operator()(const Tensor& predictions, const Tensor& labels) {
  return (*this)(Tensors{predictions, labels})[0];
}

Tensors Loss::forward_many(const Tensors& inputs) {
  require(inputs.size() == operands_ || inputs.size() == operands_ + 1,
          "got {} inputs, expected {}, and then perhaps weights", inputs.size(), operands_);
  Tensor loss = unreduced(inputs);
  if (inputs.size() > operands_) loss = weighted(loss, inputs.back());
  return {by_sample(sums_ ? "sum" : "mean", weight_ == 1 ? loss : loss * weight_)};
}

Tensor L1::unreduced(const Tensors& inputs) const { return abs(inputs[0] - label_of(inputs)); }

Tensor L2::unreduced(const Tensors& inputs) const {
  return square(inputs[0] - label_of(inputs)) / 2;
}

Huber::Huber(double rho, double weight) : Loss(weight), rho_(rho) {
  require(rho > 0, "Huber: rho is {}, but must be positive", rho);
}

Tensor Huber::unreduced(const Tensors& inputs) const {
  const Tensor error = abs(inputs[0] - label_of(inputs));
  return where(error > rho_, error - rho_ / 2, square(error) * (0.5 / rho_));
}

Tensor SoftmaxCrossEntropy::unreduced(const Tensors& inputs) const {
  const Tensor logs = options_.from_logits ? inputs[0] : log_softmax(inputs[0], options_.axis);
  return options_.sparse_label ? -pick(logs, inputs[1], options_.axis, true)
                               : -sum(logs * label_of(inputs), {options_.axis}, true);
}

Tensor SigmoidBinaryCrossEntropy::unreduced(const Tensors& inputs) const {
  const Tensor& x = inputs[0];
  const Tensor label = label_of(inputs);
  if (!from_sigmoid_) return activation(x, "softrelu") - x * label;
  return -(log(x + tiny) * label + log(1 - x + tiny) * (1 - label));
}

Tensor KLDiv::unreduced(const Tensors& inputs) const {
  return inputs[1] * (log(inputs[1] + tiny) -
                      (options_.from_logits ? inputs[0] : log_softmax(inputs[0], options_.axis)));
}

Tensor Hinge::unreduced(const Tensors& inputs) const {
  return relu(margin_ - inputs[0] * label_of(inputs));
}

Tensor Triplet::unreduced(const Tensors& inputs) const {
  return relu(by_sample("sum", square(label_of(inputs, 1) - inputs[0]) -
                                   square(label_of(inputs, 2) - inputs[0])) +
              margin_);
}

Tensor CosineEmbedding::unreduced(const Tensors& inputs) const {
  const Tensor& a = inputs[0];
  const Tensor b = label_of(inputs);
  const auto dot_rows = [](const Tensor& x, const Tensor& y) { return sum(x * y, {-1}, true); };
  const Tensor cosine =
      dot_rows(a, b) / sqrt(maximum(dot_rows(a, a) * dot_rows(b, b), tiny * tiny));
  return where(equal(reshape_like(inputs[2], cosine), 1), 1 - cosine, relu(cosine - margin_));
}

}  // namespace parton::loss
