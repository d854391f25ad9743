// What the normalizations to mean 0 and variance 1 share. Under `output_mean_var` they also give
// their statistics, through which, as in MXNet, no gradient passes.
#pragma once

#include <cmath>

#include "ops/gradients.h"
#include "ops/nn/lines.h"

namespace parton::ops {

struct Moments {
  double mean;
  double variance;
};

/// Two passes, since the mean of squares loses small variances. `each(f)` calls f on every value.
template <class Each>
Moments moments_of(Index count, const Each& each) {
  double sum = 0;
  each([&](double x) { sum += x; });
  const double mean = sum / static_cast<double>(count);
  double offsets = 0;
  double squares = 0;
  each([&](double x) {
    offsets += x - mean;
    squares += (x - mean) * (x - mean);
  });
  // The first sum's rounding would give a constant float64 feature a variance.
  const double error = std::isfinite(mean) ? offsets / static_cast<double>(count) : 0;
  return {mean + error, std::max(squares / static_cast<double>(count) - error * error, 0.0)};
}

template <class T>
Moments moments_of(Line<const T> x, Index count) {
  return moments_of(count, [&](const auto& add) {
    for (Index i = 0; i < count; ++i) add(x[i]);
  });
}

/// Calls `visit` with the position of each element of one channel.
template <class Visit>
void for_channel(const AxisSplit& split, Index channel, const Visit& visit) {
  for (Index outer = 0; outer < split.outer; ++outer) {
    const Index start = (outer * split.extent + channel) * split.inner;
    for (Index i = start; i < start + split.inner; ++i) visit(i);
  }
}

template <class T>
Moments moments_of_channel(const T* x, const AxisSplit& split, Index channel) {
  return moments_of(split.outer * split.inner, [&](const auto& add) {
    for_channel(split, channel, [&](Index i) { add(x[i]); });
  });
}

/// A mean in two parts, since its rounding alone can exceed the spread of values that are large.
template <class T>
struct Center {
  explicit Center(double mean)
      : rounded(static_cast<T>(mean)),
        residue(std::isfinite(mean) ? static_cast<T>(mean - rounded) : 0) {}

  T subtracted_from(T x) const { return x - rounded - residue; }

  T rounded;
  T residue;
};

/// The results of `core.moments`.
struct Statistics {
  static Statistics of(const Tensor& x, const Shape& axes, double epsilon);

  /// `x` at mean 0 and variance 1, times `gamma` if that is defined, plus `beta`. The factors are
  /// combined on the small tensors first, so that `x` itself needs only a subtraction, a product
  /// and a sum.
  Tensor normalize(const Tensor& x, const Tensor& gamma, const Tensor& beta) const;

  Tensor mean;
  Tensor residue;  ///< Undefined for a mean that is given.
  Tensor variance;
  Tensor inverse_deviation;
};

/// All axes of `shape` but one.
Shape axes_besides(const Shape& shape, int axis);

/// For gradients: `x` brought to mean 0 and variance 1 along `axis`, or with `exclude` along all
/// the others.
struct Standardized {
  Standardized(const Tensor& x, int axis, bool exclude, double epsilon);

  Tensor total(const Tensor& terms) const { return sum_to(terms, scale.shape()); }
  /// The gradient of `x` from that of `value`.
  Tensor backward(const Tensor& dy) const {
    return backward(dy, total(dy), total(dy * value)) * scale;
  }
  /// The same without the last factor, from those two totals.
  Tensor backward(const Tensor& dy, const Tensor& plain, const Tensor& with_value) const {
    return dy - plain * share - value * (with_value * share);
  }

  Tensor value;
  Tensor scale;
  double share;  ///< Of one element in a mean.
};

inline TensorSpecs with_statistics(const TensorSpec& y, bool wanted, const TensorSpec& statistic) {
  return wanted ? TensorSpecs{y, statistic, statistic} : TensorSpecs{y};
}

template <class T>
void report(const KernelArgs& args, Index index, double mean, double spread) {
  if (args.outputs.size() == 1) return;
  args.outputs[1].as<T>()[index] = static_cast<T>(mean);
  args.outputs[2].as<T>()[index] = static_cast<T>(spread);
}

}  // namespace parton::ops
