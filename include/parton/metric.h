// Running measures of predictions.
#pragma once

#include <cstdint>

#include <parton/tensor.h>

namespace parton::metric {

/// A mean over everything since the last reset.
class PARTON_API Metric {
 public:
  virtual ~Metric();

  /// Labels come first, as in Gluon. It records nothing, even under autograd::Record.
  void update(const Tensor& labels, const Tensor& predictions);
  /// NaN before any update.
  double get() const { return value_of(totals_); }
  void reset() { totals_ = {}; }

  /// All that it remembers. Those of several metrics of one kind may be added up.
  struct Totals {
    double sum = 0;
    std::int64_t count = 0;
  };
  const Totals& totals() const { return totals_; }
  /// By default, their mean.
  virtual double value_of(const Totals& totals) const;

 protected:
  /// The values to average.
  virtual Tensor terms(const Tensor& labels, const Tensor& predictions) const = 0;

 private:
  Totals totals_;
};

/// Predictions are scores along the last axis, or classes if they have the labels' shape.
class PARTON_API Accuracy : public Metric {
 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;
};

/// How often the label is among the `k` best scores. Ties count against it.
class PARTON_API TopKAccuracy : public Metric {
 public:
  explicit TopKAccuracy(int k);

 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;

 private:
  int k_;
};

/// Predictions are probabilities along the last axis.
class PARTON_API CrossEntropy : public Metric {
 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;
};

/// The mean absolute error. Labels have as many elements as predictions, as for the next two.
class PARTON_API MAE : public Metric {
 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;
};

/// The mean squared error.
class PARTON_API MSE : public Metric {
 protected:
  Tensor terms(const Tensor& labels, const Tensor& predictions) const override;
};

/// The root of the mean squared error over all samples, not a mean of each batch's root.
class PARTON_API RMSE : public MSE {
 public:
  double value_of(const Totals& totals) const override;
};

}  // namespace parton::metric
