#include "gluon/nn/labels.h"

#include "base/error.h"
#include "ops/checks.h"
#include "ops/shapes.h"
#include "tensor/values/tensor_impl.h"

namespace parton::nn {
namespace {

bool are_class_numbers(const Shape& labels, const Shape& scores, int axis) {
  return axis >= -scores.rank() && axis < scores.rank() &&
         (labels == ops::with_axis_replaced(scores, axis, {1}) ||
          labels_fit(labels, ops::with_axis_replaced(scores, axis, {})));
}

void require_unswapped(const Shape& predictions, const Shape& labels, int axis,
                       std::string_view order) {
  require(labels.num_elements() <= predictions.num_elements() ||
              !are_class_numbers(/*labels=*/predictions, /*scores=*/labels, axis),
          "the predictions have shape {} and the labels {}, so they seem swapped; {}", predictions,
          labels, order);
}

}  // namespace

void require_label_for_each_element(const Shape& predictions, const Shape& labels,
                                    std::string_view order) {
  if (labels_fit(labels, predictions)) return;
  require_unswapped(predictions, labels, -1, order);
  fail("the labels have shape {}, but the predictions call for {}, with a label for each element{}",
       labels, predictions,
       are_class_numbers(labels, predictions, -1)
           ? fmt::format("; if they are class numbers, use one_hot(labels, {})", predictions[-1])
           : "");
}

void require_class_numbers(const Shape& predictions, const Shape& labels, int axis,
                           std::string_view order) {
  if (are_class_numbers(labels, predictions, axis)) return;
  require_unswapped(predictions, labels, axis, order);
  require(axis >= -predictions.rank() && axis < predictions.rank(),
          "the predictions have shape {}, but must have the classes' scores on axis {}",
          predictions, axis);
  std::string advice;
  if (labels == predictions) {
    advice = fmt::format("; if they are one-hot, use argmax(labels, {})", axis);
  } else if (predictions.rank() > 2 && are_class_numbers(labels, predictions, 1)) {
    advice = fmt::format("; if the classes are on axis 1, transpose them to axis {}", axis);
  }
  fail(
      "the labels have shape {}, but the predictions call for {}: their shape is {}, with the "
      "scores of {} classes on axis {}{}",
      labels, ops::at_least_1d(ops::with_axis_replaced(predictions, axis, {})), predictions,
      predictions[axis], predictions.index_of(axis), advice);
}

bool shapes_hide_a_swap(const Tensor& predictions, const Tensor& labels) {
  return is_floating(labels.dtype()) &&
         spec_of(labels).shape.num_elements() == spec_of(predictions).shape.num_elements();
}

}  // namespace parton::nn
