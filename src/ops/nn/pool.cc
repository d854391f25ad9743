#include "ops/nn/pool.h"

#include <cmath>
#include <limits>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/separable_pool.h"

namespace parton::ops {
namespace {

Index mean_divisor(bool counts_padding, const PoolSpan& z, const PoolSpan& y, const PoolSpan& x) {
  return std::max<Index>(
      z.divisor(counts_padding) * y.divisor(counts_padding) * x.divisor(counts_padding), 1);
}

// Calls `visit(plane, output, z, y, x)` for every window, with the first element of its input plane
// and the element of the output.
template <class Visit>
void for_windows(const Window& w, Index planes, int threads, const Visit& visit) {
  for_ranges(planes, w.input_size(), threads, [&](Index first, Index last) {
    Index output = first * w.output_size();
    for (Index plane = first; plane < last; ++plane) {
      for (Index line = 0; line < w[0].output * w[1].output; ++line) {
        const PoolSpan z(w[0], line / w[1].output);
        const PoolSpan y(w[1], line % w[1].output);
        for (Index x = 0; x < w[2].output; ++x) {
          visit(plane * w.input_size(), output++, z, y, PoolSpan(w[2], x));
        }
      }
    }
  });
}

template <class Visit>
void for_elements(const Window& w, Index plane, const PoolSpan& z, const PoolSpan& y,
                  const PoolSpan& x, const Visit& visit) {
  for (Index k = z.begin; k < z.end; ++k) {
    for (Index j = y.begin; j < y.end; ++j) {
      const Index line = plane + (k * w[1].input + j) * w[2].input;
      for (Index i = x.begin; i < x.end; ++i) visit(line + i);
    }
  }
}

template <class T, class Total, class Combine>
void pool_with(const Pool& pool, const KernelArgs& args, Total start, const Combine& combine) {
  const Shape& shape = args.inputs[0].shape();
  const Window w(shape, args.outputs[0].shape(), pool.sliding);
  const T* const in = args.inputs[0].as<T>();
  const bool is_mean = pool.function == "mean";
  const int root = pool.power;
  for_windows(
      w, shape[0] * shape[1], args.num_threads,
      [&](Index plane, Index output, const PoolSpan& z, const PoolSpan& y, const PoolSpan& x) {
        Total total = start;
        if (z.begin == z.end || y.begin == y.end || x.begin == x.end) {
          total = std::max<Total>(start, std::numeric_limits<T>::lowest());
        }
        bool has_nan = false;  // Kept apart, so that a maximum needs no branch.
        for_elements(w, plane, z, y, x, [&](Index i) {
          total = combine(total, in[i]);
          has_nan |= std::isnan(in[i]);
        });
        if (has_nan) total = std::numeric_limits<Total>::quiet_NaN();
        if (is_mean) total /= static_cast<Total>(mean_divisor(pool.counts_padding, z, y, x));
        if (root > 1) total = root == 2 ? std::sqrt(total) : std::cbrt(total);
        args.outputs[0].as<T>()[output] = static_cast<T>(total);
      });
}

template <class T>
void unpool(const Pool& pool, const KernelArgs& args) {
  const Shape& shape = args.inputs[0].shape();
  const Window w(shape, args.inputs[1].shape(), pool.sliding);
  const T* const in = args.inputs[0].as<T>();
  T* const dx = args.outputs[0].as<T>();
  const bool is_max = pool.function == "max";
  const bool is_mean = pool.function == "mean";
  std::fill_n(dx, args.outputs[0].size(), 0);
  for_windows(
      w, shape[0] * shape[1], args.num_threads,
      [&](Index plane, Index output, const PoolSpan& z, const PoolSpan& y, const PoolSpan& x) {
        T dy = args.inputs[1].as<T>()[output];
        if (is_mean) dy /= static_cast<T>(mean_divisor(pool.counts_padding, z, y, x));
        if (!is_max) return for_elements(w, plane, z, y, x, [&](Index i) { dx[i] += dy; });
        Index best = -1;
        for_elements(w, plane, z, y, x,
                     [&](Index i) { best = best < 0 || beats(in[i], in[best]) ? i : best; });
        if (best >= 0) dx[best] += dy;
      });
}

// The core set's mean leaves the padding out, so this one is a scaled sum.
bool is_padded_mean(const Pool& pool) {
  return pool.function == "mean" && pool.counts_padding &&
         std::ranges::max(pool.sliding.before) > 0;
}

// From a padded mean's sums to its output. Only windows that overhang the padding count less.
Tensor over_window_sizes(const Pool& pool, const Shape& image, const Tensor& sums) {
  const Shape shape = sums.shape();
  const Window window(image, shape, pool.sliding);
  Tensor sizes;
  bool overhangs = false;
  for (int back = -1; back >= -pool.sliding.rank(); --back) {
    const WindowAxis& axis = window[3 + back];
    std::vector<Index> counts;
    for (Index i = 0; i < axis.output; ++i) {
      counts.push_back(std::max<Index>(PoolSpan(axis, i).with_padding, 1));
    }
    overhangs |= counts.back() != axis.kernel;
    const Tensor table = as_dtype(Tensor::from(counts, along(shape, back)), sums.dtype());
    sizes = sizes.defined() ? sizes * table : table;
  }
  if (overhangs) return sums / core::constant(sizes);
  return sums * (1 / static_cast<double>(window.taps()));
}

Options core_pool_attrs(const Pool& pool, const Shape& image, const Shape& output) {
  const Sliding sliding = pool.sliding.fitted(image, output);
  return {{"function", is_padded_mean(pool) ? "sum" : pool.function},
          {"window", sliding.window},
          {"strides", sliding.strides},
          {"before", sliding.before},
          {"after", sliding.after}};
}

}  // namespace

void Pool::compute(const KernelArgs& args) const {
  if (try_pooling_by_axis(*this, args)) return;
  dispatch_real(args.outputs[0].spec.dtype, [&]<class T>() {
    if (function == "max") {
      pool_with<T>(*this, args, -std::numeric_limits<T>::infinity(),
                   [](T best, T x) { return std::max(best, x); });
    } else if (power == 1) {
      pool_with<T>(*this, args, 0.0, [](double sum, T x) { return sum + x; });
    } else {
      pool_with<T>(*this, args, 0.0, [cubes = power == 3](double sum, double x) {
        return sum + x * x * (cubes ? x : 1);
      });
    }
  });
}

void Pool::compute_gradient(const KernelArgs& args) const {
  dispatch_real(args.outputs[0].spec.dtype, [&]<class T>() { unpool<T>(*this, args); });
}

Tensor Pool::lower(const Tensor& x, const Shape& output) const {
  const Options attrs = core_pool_attrs(*this, x.shape(), output);
  const auto pooled = [&](const Tensor& terms) { return call("core.pool", {terms}, attrs); };
  if (power == 1) {
    return is_padded_mean(*this) ? over_window_sizes(*this, x.shape(), pooled(x)) : pooled(x);
  }
  const auto norm = [&](double unit) {
    const Tensor z = unit == 1 ? x : x * (1 / unit);
    const Tensor y = power == 2 ? sqrt(pooled(z * z)) : call("cbrt", {pooled(z * z * z)});
    return unit == 1 ? y : y * unit;
  };
  if (x.dtype() == DType::float64) return norm(1);
  // The kernel takes its powers in float64. Here each window takes the first of three units in
  // which its powers do not overflow.
  const auto first_finite = [](const Tensor& a, const Tensor& b) {
    return core::select(core::apply("less", abs(a), INFINITY), a, b);
  };
  const Tensor smallest = norm(0x1p-85);
  const Tensor usual = norm(1);
  return first_finite(smallest, first_finite(usual, norm(0x1p85)));
}

Tensor Pool::lower_gradient(const Tensor& x, const Tensor& dy) const {
  return call("core.pool_gradient",
              {x, is_padded_mean(*this) ? over_window_sizes(*this, x.shape(), dy) : dy},
              core_pool_attrs(*this, x.shape(), dy.shape()));
}

}  // namespace parton::ops
