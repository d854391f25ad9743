#include <cmath>

#include <parton/loss.h>
#include <parton/ops.h>

#include "base/error.h"
#include "gluon/nn/diagnosis.h"
#include "gluon/nn/labels.h"
#include "ops/checks.h"
#include "tensor/dispatch/conversion.h"

namespace parton::loss {
namespace {

constexpr double tiny = 1e-12;  // Gluon's guard for logarithms and quotients.

Tensor by_sample(const char* reduction, const Tensor& x) {
  return invoke(reduction, {x}, {{"axis", 0}, {"exclude", true}})[0];
}

Domain probabilities() { return {"a label", 0, HUGE_VAL, 0}; }  // A weighted label may exceed 1.
Domain signs() { return {"a label", -1, 1, 2}; }

// For a formula whose squares would overflow 16 bits, or whose guard would vanish in them.
Tensor wide(const Tensor& x) { return as_dtype(x, widened(x.dtype())); }

// Every trace is for one set of types, so checking them here holds for a hybridized loss too.
Tensor in_type_of(const Tensor& predictions, const Tensor& labels) {
  require(labels.dtype() == predictions.dtype(),
          "the labels are {}, but the predictions are {}; {}", labels.dtype(), predictions.dtype(),
          is_floating(predictions.dtype())
              ? fmt::format("convert them with cast(labels, DType::{})", predictions.dtype())
              : std::string(nn::loss_order));
  return labels;
}

// The labels in the predictions' shape. They must be within `domain`, if there is one.
Tensor shaped_labels(const Tensors& inputs, const std::optional<Domain>& domain = {}) {
  return nn::diagnosed(
      inputs,
      [&] { return reshape_labels(domain ? checked(inputs[1], *domain) : inputs[1], inputs[0]); },
      [](const TensorSpecs& specs) {
        nn::require_label_for_each_element(specs[0].shape, specs[1].shape, nn::loss_order);
      });
}

Tensor label_of(const Tensors& inputs, const std::optional<Domain>& domain = {}) {
  return in_type_of(inputs[0], shaped_labels(inputs, domain));
}

// For a loss that compares samples: `other` is one of its inputs after the first.
void require_like_first(const TensorSpec& first, const TensorSpec& other, std::string_view name) {
  require(labels_fit(other.shape, first.shape) && widened(other.dtype) == widened(first.dtype),
          "the {} are {}, but must have the type and shape of the first input, {}", name, other,
          first);
}

// Sums or averages each sample's losses, without those whose label is `padding`. A sample that is
// all padding gives 0.
Tensor reduce_without_padding(const Tensor& losses, const Tensor& labels, std::int64_t padding,
                              bool sums) {
  const Tensor numbers =
      is_floating(labels.dtype()) ? wide(labels) : as_dtype(labels, DType::int64);
  const Tensor terms = wide(losses);
  const Tensor counted = reshape_like(
      as_dtype(not_equal(numbers, static_cast<double>(padding)), terms.dtype()), terms);
  const Tensor total = by_sample("sum", where(counted, terms, zeros_like(terms)));
  return as_dtype(sums ? total : total / maximum(by_sample("sum", counted), 1), losses.dtype());
}

// reshape_like refuses weights that enlarge the losses: a vector times a column would broadcast to
// a square, and weigh every sample alike.
Tensor weighted(const Tensor& losses, const Tensor& weights) {
  return nn::diagnosed(
      Tensors{losses, weights}, [&] { return reshape_like(losses * weights, losses); },
      [](const TensorSpecs& specs) {
        const auto& [shape, dtype] = specs[0];
        require(specs[1].dtype == dtype,
                "the weights are {}, but the losses are {}; convert them with cast(weights, "
                "DType::{})",
                specs[1].dtype, dtype, dtype);
        Shape by_samples = Shape::filled(shape.rank(), 1);
        by_samples[0] = shape[0];
        fail(
            "the weights have shape {}, but must broadcast to the losses' shape {}; for one weight "
            "for each sample, reshape them to {}",
            specs[1].shape, shape, by_samples);
      });
}

}  // namespace

Tensor Loss::operator()(const Tensor& predictions, const Tensor& labels) {
  try {
    return (*this)(Tensors{predictions, labels})[0];
  } catch (const InvalidValue& error) {
    const auto* const location = dynamic_cast<const ErrorLocation*>(&error);
    if (location == nullptr || !nn::shapes_hide_a_swap(predictions, labels)) throw;
    rethrow_at({location->path, fmt::format("{} ({})", location->problem, nn::loss_order)});
  }
}

Tensors Loss::forward_many(const Tensors& inputs) {
  require(inputs.size() == operands_ || inputs.size() == operands_ + 1,
          "got {} inputs, expected {}, and then perhaps weights", inputs.size(), operands_);
  Tensor loss = unreduced(inputs);
  if (inputs.size() > operands_) loss = weighted(loss, inputs.back());
  if (weight_ != 1) loss *= weight_;
  if (ignore_index_) return {reduce_without_padding(loss, inputs[1], *ignore_index_, sums_)};
  return {by_sample(sums_ ? "sum" : "mean", loss)};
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

SoftmaxCrossEntropy::SoftmaxCrossEntropy(const SoftmaxOptions& options)
    : Loss(options.weight, 2, /*sums=*/false, options.ignore_index), options_(options) {
  require(options.sparse_label || !options.ignore_index,
          "SoftmaxCrossEntropy: ignore_index needs sparse_label, where labels are class numbers");
  require(options.label_smoothing >= 0 && options.label_smoothing <= 1,
          "SoftmaxCrossEntropy: label_smoothing is {}, but must be from 0 to 1",
          options.label_smoothing);
}

Tensor SoftmaxCrossEntropy::unreduced(const Tensors& inputs) const {
  const auto cross_entropy = [&] {
    const Tensor logs = options_.from_logits ? inputs[0] : log_softmax(inputs[0], options_.axis);
    Tensor losses = options_.sparse_label
                        ? -pick_label(logs, inputs[1], options_.axis, options_.ignore_index)
                        : -sum(logs * label_of(inputs, probabilities()), {options_.axis}, true);
    if (const double share = options_.label_smoothing; share > 0) {
      losses = losses * (1 - share) - mean(logs, {options_.axis}, true) * share;
    }
    return losses;
  };
  return nn::diagnosed(inputs, cross_entropy, [&](const TensorSpecs& specs) {
    const Shape& scores = specs[0].shape;
    const Shape& labels = specs[1].shape;
    if (options_.sparse_label) {
      nn::require_class_numbers(scores, labels, options_.axis, nn::loss_order);
    } else {
      nn::require_label_for_each_element(scores, labels, nn::loss_order);
    }
    nn::require_floating_type("the predictions", specs[0].dtype);
  });
}

Tensor SigmoidBinaryCrossEntropy::unreduced(const Tensors& inputs) const {
  const Tensor x = wide(inputs[0]);
  const Tensor label =
      in_type_of(x, wide(shaped_labels(inputs, Domain{"a label", 0, 1, 0, options_.ignore_index})));
  return as_dtype(options_.from_sigmoid ? -(log(x + tiny) * label + log(1 - x + tiny) * (1 - label))
                                        : activation(x, "softrelu") - x * label,
                  inputs[0].dtype());
}

Tensor KLDiv::unreduced(const Tensors& inputs) const {
  const Tensor x = wide(inputs[0]);
  const Tensor label = in_type_of(x, wide(shaped_labels(inputs, probabilities())));
  const Tensor logs = options_.from_logits ? x : log_softmax(x, options_.axis);
  return as_dtype(label * (log(label + tiny) - logs), inputs[0].dtype());
}

Tensor Hinge::unreduced(const Tensors& inputs) const {
  return relu(margin_ - inputs[0] * label_of(inputs, signs()));
}

Tensor Triplet::unreduced(const Tensors& inputs) const {
  const auto triplet = [&] {
    const Tensor anchors = wide(inputs[0]);
    const auto distance = [&](int other) {
      return square(wide(reshape_labels(inputs[other], inputs[0])) - anchors);
    };
    return as_dtype(relu(by_sample("sum", distance(1) - distance(2)) + margin_), inputs[0].dtype());
  };
  return nn::diagnosed(inputs, triplet, [](const TensorSpecs& specs) {
    require_like_first(specs[0], specs[1], "positives");
    require_like_first(specs[0], specs[2], "negatives");
  });
}

// Each vector is first scaled by its largest element, so that no square overflows or vanishes.
Tensor CosineEmbedding::unreduced(const Tensors& inputs) const {
  const auto direction = [](const Tensor& x) {
    const Tensor scale = maximum(max(abs(wide(x.detach())), {-1}, true), tiny);
    const Tensor scaled = wide(x) / scale;
    return scaled / sqrt(maximum(sum(square(scaled), {-1}, true), square(tiny / scale)));
  };
  const auto embedding_loss = [&] {
    const Tensor cosine =
        sum(direction(inputs[0]) * direction(reshape_labels(inputs[1], inputs[0])), {-1}, true);
    const Tensor is_similar = equal(reshape_labels(checked(inputs[2], signs()), cosine), 1);
    return as_dtype(where(is_similar, 1 - cosine, relu(cosine - margin_)), inputs[0].dtype());
  };
  return nn::diagnosed(inputs, embedding_loss, [](const TensorSpecs& specs) {
    require_like_first(specs[0], specs[1], "second vectors");
    nn::require_floating_type("the vectors", specs[0].dtype);
    const Shape pairs = specs[0].shape.slice(0, specs[0].shape.rank() - 1);
    require(labels_fit(specs[2].shape, pairs),
            "the labels have shape {}, but the vectors call for {}: a 1 or -1 for each pair",
            specs[2].shape, pairs);
  });
}

}  // namespace parton::loss
