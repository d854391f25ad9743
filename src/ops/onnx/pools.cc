// ONNX's pools, MaxUnpool, and LRN, which pools over channels.
#include <limits>

#include "ops/call.h"
#include "ops/checks.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/onnx/windows.h"

namespace parton::onnx {
namespace {

using ops::joined;
using ops::Sliding;

// A pool's windows, with the padding that they read.
struct PoolWindows {
  explicit PoolWindows(const Call& call)
      : stated(sliding_of(call, call.x().shape(), Shape(call.integers("kernel_shape")))),
        sliding(stated) {
    for (int axis = 0; axis < sliding.rank() && call.flag("ceil_mode"); ++axis) {
      // One more window may hang over the end, but none starts after the image.
      const Index end = sliding.before[axis] + call.x().shape()[axis + 2];
      const Index stride = sliding.strides[axis];
      const Index latest =
          std::min(end + stated.after[axis] - sliding.reach(axis) + stride, end) - 1;
      if (latest < 0) continue;
      sliding.after[axis] =
          std::max<Index>(0, latest / stride * stride + sliding.reach(axis) - end);
    }
  }

  Sliding stated;   // With the file's padding.
  Sliding sliding;  // With as much after the image as ceil_mode takes.
};

// Batch x channels x taps x positions, with `fill` in the padding.
Tensor filled_windows(const Tensor& x, const Sliding& sliding, double fill) {
  const Tensor padded =
      core::pad(x, core::scalar(fill, x.dtype()), joined({0, 0}, sliding.before),
                joined({0, 0}, sliding.after), Shape::filled(x.shape().rank(), 0));
  return ops::gather_windows(padded, without_padding(sliding));
}

bool suits_core_pool(const Tensor& x, const Sliding& sliding) {
  return is_floating(x.dtype()) && sliding.rank() <= 3 &&
         sliding.dilations == Shape::filled(sliding.rank(), 1);
}

// `function` is "max" or "sum", or "mean" where core.pool suits.
Tensor pool_windows(std::string_view function, const Tensor& x, const Sliding& sliding) {
  if (suits_core_pool(x, sliding)) {
    return parton::call("core.pool", {x},
                        {{"function", function},
                         {"window", sliding.window},
                         {"strides", sliding.strides},
                         {"before", sliding.before},
                         {"after", sliding.after}});
  }
  const Shape y = joined(x.shape().slice(0, 2), sliding.positions(x.shape()));
  const double neutral = function == "max" ? -std::numeric_limits<double>::infinity() : 0;
  return core::reshape(core::reduce(function, filled_windows(x, sliding, neutral), {2}), y);
}

// For each pixel of an image with these `extents`, its number in column-major order.
Tensor column_major_numbers(const Shape& extents) {
  Shape axes, reversed;
  for (int axis = extents.rank() - 1; axis >= 0; --axis) {
    axes.push_back(axis);
    reversed.push_back(extents[axis]);
  }
  const Index count = extents.num_elements();
  return core::reshape(core::transpose(core::reshape(core::range(count), reversed), axes), {count});
}

// Where in all of `x` each window first has its maximum.
Tensor places_of_maxima(const Tensor& x, const Sliding& sliding, bool is_column_major) {
  const Shape extents = x.shape().slice(2);
  const auto pixels = static_cast<double>(extents.num_elements());
  const Tensor values = filled_windows(x, sliding, -std::numeric_limits<double>::infinity());
  const Tensor places = filled_windows(
      core::reshape(core::range(extents.num_elements()), joined({1, 1}, extents)), sliding, pixels);
  // An argmax would not do, since the padding can tie with a pixel.
  const Tensor wins =
      core::apply("or", {core::apply("equal", {values, core::reduce("max", values, {2})}),
                         core::apply("not_equal", {values, values})});
  Tensor first =
      core::reduce("min", core::select(wins, places, core::scalar(pixels, DType::int64)), {2});
  if (is_column_major) first = core::gather(column_major_numbers(extents), first, 0);
  const Shape planes = x.shape().slice(0, 2);
  return first + core::reshape(core::range(planes.num_elements()), joined(planes, {1, 1})) * pixels;
}

Tensors pool_maxima(const Call& call) {
  const Sliding sliding = PoolWindows(call).sliding;
  const Tensor y = pool_windows("max", call.x(), sliding);
  if (call.num_outputs() == 1) return {y};
  return {
      y, core::reshape(places_of_maxima(call.x(), sliding, call.flag("storage_order")), y.shape())};
}

Tensors pool_averages(const Call& call) {
  const Tensor& x = call.x();
  const auto [stated, sliding] = PoolWindows(call);
  // The divisor is the same pool over ones, which cover the file's padding if that counts.
  const Shape image = joined({1, 1}, x.shape().slice(2));
  Shape ones = image;
  Sliding over_ones = sliding;
  for (int axis = 0; axis < sliding.rank() && call.flag("count_include_pad"); ++axis) {
    const Index after = std::min(stated.after[axis], sliding.after[axis]);
    ones[axis + 2] += std::exchange(over_ones.before[axis], 0) + after;
    over_ones.after[axis] -= after;
  }
  if (ones == image && suits_core_pool(x, sliding)) return {pool_windows("mean", x, sliding)};
  const Tensor counts = pool_windows("sum", core::full(ones, 1, x.dtype()), over_ones);
  return {pool_windows("sum", x, sliding) / maximum(counts, 1)};
}

Tensor pool_planes(std::string_view function, const Tensor& x) {
  require(x.shape().rank() >= 2, "the input needs axes of batch and channels");
  Shape axes;
  for (int axis = 2; axis < x.shape().rank(); ++axis) axes.push_back(axis);
  return core::reduce(function, x, axes);
}

Tensors pool_norms(const Call& call, bool is_global) {
  const auto p = static_cast<double>(call.integer("p", 2));
  require(p >= 1, "'p' is {}, but must be at least 1", p);
  const Tensor powers = p == 2 ? square(call.x()) : pow(abs(call.x()), p);
  const Tensor sums = is_global ? pool_planes("sum", powers)
                                : pool_windows("sum", powers, PoolWindows(call).sliding);
  return {p == 2 ? sqrt(sums) : pow(sums, 1 / p)};
}

Tensors unpool_maxima(const Call& call) {
  const Tensor& x = call.x();
  Shape y = x.shape();
  const Sliding sliding = stated_sliding(call, y, Shape(call.integers("kernel_shape")));
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    ops::require_count("the input's extent", y[axis + 2], 1);
    y[axis + 2] = (y[axis + 2] - 1) * sliding.strides[axis] + sliding.window[axis] -
                  sliding.before[axis] - sliding.after[axis];
  }
  if (call.has("output_shape")) y = counts_of(call, "output_shape", y.rank(), 0);
  require(std::ranges::min(y) >= 0, "the padding is larger than the output");
  require_shape(call, "I", x.shape());
  const Index count = y.num_elements();
  const Tensor places = checked(call.input("I"), {"an index", 0, static_cast<double>(count - 1)});
  return {
      core::reshape(core::scatter(core::full({count}, 0, x.dtype()), places, x, 0, "replace"), y)};
}

Tensors normalize_responses(const Call& call) {
  const Tensor& x = call.x();
  const Index size = call.integer("size");
  const double alpha = call.real("alpha", 1e-4), beta = call.real("beta", 0.75);
  const double bias = call.real("bias", 1);
  ops::require_count("size", size, 1);
  constexpr Index most_unrolled_channels = 63;  // The lowering of LRN has nodes for each.
  if (size % 2 == 1 && size <= most_unrolled_channels) {
    return invoke("LRN", {x}, {{"nsize", size}, {"alpha", alpha}, {"beta", beta}, {"knorm", bias}});
  }
  const Shape shape = x.shape();
  const Tensor squares =
      core::reshape(square(x), {shape[0], 1, shape[1], shape.slice(2).num_elements()});
  const Sliding over_channels{{size, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}, {1, 1}};
  const Tensor sums = core::reshape(pool_windows("sum", squares, over_channels), shape);
  return {x * pow(sums * (alpha / static_cast<double>(size)) + bias, -beta)};
}

const ops::Family pool_definitions([] {
  const std::string windows =
      "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID pads strides dilations kernel_shape ceil_mode ";
  const auto global = [](const char* function) {
    return [function](const Call& call) { return Tensors{pool_planes(function, call.x())}; };
  };
  define({
      {"MaxPool", "X", windows + "storage_order", pool_maxima, 2},
      {"AveragePool", "X", windows + "count_include_pad", pool_averages},
      {"LpPool", "X", windows + "p", [](const Call& call) { return pool_norms(call, false); }},
      {"GlobalMaxPool", "X", "", global("max")},
      {"GlobalAveragePool", "X", "", global("mean")},
      {"GlobalLpPool", "X", "p", [](const Call& call) { return pool_norms(call, true); }},
      {"MaxUnpool", "X I $output_shape", "pads strides kernel_shape", unpool_maxima},
      {"LRN", "X", "size alpha beta bias", normalize_responses},
  });
});

}  // namespace
}  // namespace parton::onnx
