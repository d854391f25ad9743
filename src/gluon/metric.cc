#include <algorithm>
#include <cmath>

#include <parton/metric.h>
#include <parton/ops.h>

#include "base/error.h"
#include "gluon/nn/diagnosis.h"
#include "gluon/nn/labels.h"
#include "ops/checks.h"

namespace parton::metric {
namespace {

// 1 for each line of scores that holds no NaN, and 0 for the others. The last axis stays.
Tensor has_no_nan(const Tensor& scores) {
  const Tensor best = max(scores, {-1}, true);
  return equal(best, best);
}

// Runs `work`, which needs a class number for each line of `scores`.
Tensor with_class_labels(const Tensor& labels, const Tensor& scores, FunctionRef<Tensor()> work) {
  return nn::diagnosed(scores, work, [&](const TensorSpec& given) {
    nn::require_class_numbers(given.shape, labels.shape(), -1, nn::metric_order);
  });
}

Tensor labelled_score(const Tensor& labels, const Tensor& scores,
                      std::optional<std::int64_t> ignore_index) {
  return with_class_labels(labels, scores,
                           [&] { return pick_label(scores, labels, -1, ignore_index); });
}

Tensor prediction_error(const Tensor& labels, const Tensor& predictions) {
  nn::require_label_for_each_element(predictions.shape(), labels.shape(), nn::metric_order);
  return predictions - reshape_labels(labels, predictions);
}

}  // namespace

Metric::~Metric() = default;

void Metric::update(const Tensor& labels, const Tensor& predictions) {
  if (labels.shape().num_elements() == 0 && predictions.shape().num_elements() == 0) return;
  const Tensor numbers = cast(labels.detach(), DType::float64);
  Tensor values;
  try {
    values = terms(numbers, cast(predictions.detach(), DType::float64));
  } catch (const InvalidValue& error) {
    if (!nn::shapes_hide_a_swap(predictions, labels)) throw;
    rethrow_saying(fmt::format("{} ({})", error.what(), nn::metric_order));
  }
  std::int64_t count = values.shape().num_elements();
  if (options_.ignore_index) {
    const Tensor counted =
        reshape_like(not_equal(numbers, static_cast<double>(*options_.ignore_index)), values);
    values = where(counted, values, zeros_like(values));
    count = sum(counted).item<std::int64_t>();
  }
  totals_.sum += sum(values).item<double>();
  totals_.count += count;
}

double Metric::value_of(const Totals& totals) const {
  return totals.count == 0 ? NAN : totals.sum / static_cast<double>(totals.count);
}

Tensor Accuracy::terms(const Tensor& labels, const Tensor& predictions) const {
  const auto matches = [&](const Tensor& classes, double last_class) {
    const Tensor valid = checked(labels, {"a label", 0, last_class, 1, ignore_index()});
    return equal(reshape_labels(valid, classes), classes);
  };
  if (predictions.shape().num_elements() != labels.shape().num_elements()) {
    return with_class_labels(labels, predictions, [&] {
      const Tensor classes = argmax(predictions, -1);
      return matches(classes, static_cast<double>(predictions.shape()[-1] - 1)) *
             reshape_like(has_no_nan(predictions), classes);
    });
  }
  nn::require_label_for_each_element(predictions.shape(), labels.shape(), nn::metric_order);
  const std::span<const double> values = predictions.values<double>();
  const auto is_no_class = [](double x) { return x < 0 || std::isinf(x) || x > std::floor(x); };
  if (!threshold_ && std::ranges::none_of(values, is_no_class)) {
    return matches(predictions, HUGE_VAL);
  }
  const bool are_raw = std::ranges::any_of(values, [](double x) { return x < 0 || x > 1; });
  return matches(predictions > threshold_.value_or(are_raw ? 0 : 0.5), 1) *
         equal(predictions, predictions);
}

TopKAccuracy::TopKAccuracy(int k, const MetricOptions& options) : Metric(options), k_(k) {
  require(k >= 1, "TopKAccuracy: k is {}, but must be at least 1", k);
}

Tensor TopKAccuracy::terms(const Tensor& labels, const Tensor& predictions) const {
  const Tensor own = labelled_score(labels, predictions, ignore_index());
  return (sum(predictions >= own, {-1}, true) <= k_) * has_no_nan(predictions);
}

Tensor CrossEntropy::terms(const Tensor& labels, const Tensor& predictions) const {
  return -log(labelled_score(labels, predictions, ignore_index()) + 1e-12);
}

Tensor MAE::terms(const Tensor& labels, const Tensor& predictions) const {
  return abs(prediction_error(labels, predictions));
}

Tensor MSE::terms(const Tensor& labels, const Tensor& predictions) const {
  return square(prediction_error(labels, predictions));
}

double RMSE::value_of(const Totals& totals) const { return std::sqrt(MSE::value_of(totals)); }

}  // namespace parton::metric
