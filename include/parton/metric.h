// Running measures of predictions.
#pragma once

#include <cstdint>
#include <optional>

#include <parton/tensor.h>

namespace parton::metric {

/// What every metric takes.
struct MetricOptions {
  std::optional<std::int64_t> ignore_index{};  ///< The label of padding, which is not counted.
};

/// A mean over everything since the last reset.
class PARTON_API Metric {
 public:
  Metric() = default;
  explicit Metric(const MetricOptions& options) : options_(options) {}
  virtual ~Metric();

  /// Labels come first, as in Gluon. They must have the predictions' batch size, and a label that
  /// names no class is an error. Nothing is recorded for gradients, even under autograd::Record.
  void update(const Tensor& labels, const Tensor& predictions);
  /// The present value, or NaN before any update.
  double get() const { return value_of(totals_); }
  void reset() { totals_ = {}; }

  /// A metric's whole state. The totals of several metrics of one class may be added up.
  struct Totals {
    double sum = 0;
    std::int64_t count = 0;
  };
  const Totals& totals() const { return totals_; }
  /// The metric's value for these totals: by default, sum / count.
  virtual double value_of(const Totals& totals) const;

 protected:
  /// The values to average. Under an ignore_index, there must be one for each label.
  virtual Tensor terms(const Tensor& labels, const Tensor& predictions) const = 0;
  std::optional<std::int64_t> ignore_index() const { return options_.ignore_index; }

 private:
  MetricOptions options_;
  Totals totals_;
};

/// What Accuracy takes.
struct AccuracyOptions {
  std::optional<std::int64_t> ignore_index{};  ///< As in MetricOptions.
  /// A binary score above it means class 1. By default it is 0.5, or 0 for an update that has a
  /// score outside 0 to 1, whose scores are then taken to be logits.
  std::optional<double> threshold{};
};

/// The share of correct predictions, which are class scores along the last axis. If there is only
/// one prediction for each label, they are class numbers where all are whole numbers from 0 on and
/// no threshold is given, and otherwise binary scores. A prediction with a NaN counts as wrong.
class PARTON_API Accuracy : public Metric {
 public:
  Accuracy() = default;
  explicit Accuracy(const AccuracyOptions& options)
      : Metric({options.ignore_index}), threshold_(options.threshold) {}

 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;

 private:
  std::optional<double> threshold_;
};

/// How often the label is among the `k` best scores. A score that ties with the label's ranks ahead
/// of it, and a prediction with a NaN counts as wrong.
class PARTON_API TopKAccuracy : public Metric {
 public:
  explicit TopKAccuracy(int k, const MetricOptions& options = {});

 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;

 private:
  int k_;
};

/// The mean negative log-probability of the label. Predictions are probabilities along the last
/// axis.
class PARTON_API CrossEntropy : public Metric {
 public:
  using Metric::Metric;

 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;
};

/// The mean absolute error. Here and for MSE and RMSE, there is a label for each element of the
/// predictions.
class PARTON_API MAE : public Metric {
 public:
  using Metric::Metric;

 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;
};

/// The mean squared error.
class PARTON_API MSE : public Metric {
 public:
  using Metric::Metric;

 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;
};

/// The root of the mean squared error over all samples, not a mean of each batch's root.
class PARTON_API RMSE : public MSE {
 public:
  using MSE::MSE;
  double value_of(const Totals& totals) const override;
};

}  // namespace parton::metric
