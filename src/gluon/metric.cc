#include <cmath>

#include <parton/metric.h>
#include <parton/ops.h>

#include "base/error.h"

namespace parton::metric {

Metric::~Metric() = default;

void Metric::update(const Tensor& labels, const Tensor& predictions) {
  if (labels.shape().num_elements() == 0 && predictions.shape().num_elements() == 0) return;
  const Tensor values =
      terms(cast(labels.detach(), DType::float64), cast(predictions.detach(), DType::float64));
  totals_.sum += sum(values).item<double>();
  totals_.count += values.shape().num_elements();
}

double Metric::value_of(const Totals& totals) const {
  return totals.count == 0 ? NAN : totals.sum / static_cast<double>(totals.count);
}

Tensor Accuracy::terms(const Tensor& labels, const Tensor& predictions) const {
  const Tensor classes =
      predictions.shape() == labels.shape() ? predictions : argmax(predictions, -1);
  return equal(reshape_like(labels, classes), classes);
}

TopKAccuracy::TopKAccuracy(int k) : k_(k) {
  require(k >= 1, "TopKAccuracy: k is {}, but must be at least 1", k);
}

Tensor TopKAccuracy::terms(const Tensor& labels, const Tensor& predictions) const {
  // Counted from below, so that a NaN is never right.
  return sum(predictions < pick(predictions, labels, -1, true), {-1}) >=
         static_cast<double>(predictions.shape()[-1] - k_);
}

Tensor CrossEntropy::terms(const Tensor& labels, const Tensor& predictions) const {
  return -log(pick(predictions, labels) + 1e-12);
}

Tensor MAE::terms(const Tensor& labels, const Tensor& predictions) const {
  return abs(predictions - reshape_like(labels, predictions));
}

Tensor MSE::terms(const Tensor& labels, const Tensor& predictions) const {
  return square(predictions - reshape_like(labels, predictions));
}

double RMSE::value_of(const Totals& totals) const { return std::sqrt(MSE::value_of(totals)); }

}  // namespace parton::metric
