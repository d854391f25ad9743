// Gluon's Resize transform. MXNet leaves it to OpenCV, whose rounding of bytes this follows.
#include <numbers>

#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

// OpenCV's numbers. MXNet's manual has 2 and 3 the other way round, but passes them on as they are.
enum class Interpolation { nearest, linear, cubic, area, lanczos };

struct Tap {
  Index source;
  float weight;
};
using Taps = std::vector<std::vector<Tap>>;  // For each output along an axis.

// Keys' kernel with a = -0.75.
std::vector<float> cubic_weights(float t) {
  constexpr float a = -0.75F;
  const auto near = [](float d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const float d = t + 1;
  std::vector<float> weights{((a * d - 5 * a) * d + 8 * a) * d - 4 * a, near(t), near(1 - t)};
  weights.push_back(1 - weights[0] - weights[1] - weights[2]);
  return weights;
}

std::vector<float> lanczos_weights(float t) {
  constexpr int lobes = 4;
  std::vector<float> weights;
  float total = 0;
  for (int i = 1 - lobes; i <= lobes; ++i) {
    const double angle = (static_cast<double>(t) - i) * std::numbers::pi;
    const double weight =
        angle == 0 ? 1 : lobes * std::sin(angle) * std::sin(angle / lobes) / (angle * angle);
    total += weights.emplace_back(static_cast<float>(weight));
  }
  for (float& weight : weights) weight /= total;
  return weights;
}

// The share of each pixel that lies in a cell of `scale` pixels. Slivers count for nothing.
std::vector<Tap> covered_pixels(Index cell, double scale, Index extent) {
  const double start = static_cast<double>(cell) * scale;
  const double end = std::min(start + scale, static_cast<double>(extent));
  std::vector<Tap> taps;
  for (auto pixel = static_cast<Index>(start); static_cast<double>(pixel) < end; ++pixel) {
    const auto left = static_cast<double>(pixel);
    const double covered = std::min(left + 1, end) - std::max(left, start);
    if (covered > 1e-3) taps.push_back({pixel, static_cast<float>(covered / (end - start))});
  }
  return taps;
}

// The pixels beyond an edge repeat it.
Taps taps_along(Index extent, Index outputs, Interpolation method, bool averages) {
  const double growth = static_cast<double>(outputs) / static_cast<double>(extent);
  const double scale = 1 / growth;
  Taps all(outputs);
  for (Index i = 0; i < outputs; ++i) {
    const auto start = static_cast<Index>(static_cast<double>(i) * scale);
    if (averages || method == Interpolation::nearest) {
      all[i] = averages ? covered_pixels(i, scale, extent)
                        : std::vector<Tap>{{std::min(start, extent - 1), 1}};
      continue;
    }
    const auto center = static_cast<float>((static_cast<double>(i) + 0.5) * scale - 0.5);
    auto low = static_cast<Index>(std::floor(center));
    float t = center - static_cast<float>(low);
    if (method == Interpolation::area) {  // A cell that grows lies in one pixel, or in two.
      low = start;
      t = std::max(0.F, static_cast<float>(static_cast<double>(i + 1) -
                                           static_cast<double>(low + 1) * growth));
      t -= std::floor(t);
    }
    const std::vector<float> weights = method == Interpolation::cubic     ? cubic_weights(t)
                                       : method == Interpolation::lanczos ? lanczos_weights(t)
                                                                          : std::vector{1 - t, t};
    Index source = low + 1 - std::ssize(weights) / 2;
    for (const float weight : weights)
      all[i].push_back({std::clamp<Index>(source++, 0, extent - 1), weight});
  }
  return all;
}

// The weighted sums along one axis. An output with few taps splits its last one, since a weight of
// 0 would turn an infinity into NaN.
Tensor lowered_sums(const Tensor& x, int axis, Taps taps) {
  const std::size_t most = std::ranges::max(taps, {}, std::ranges::size).size();
  for (std::vector<Tap>& output : taps) {
    while (output.size() < most) {
      output.back().weight /= 2;
      output.push_back(output.back());
    }
  }
  Tensor total;
  for (std::size_t i = 0; i < most; ++i) {
    std::vector<Index> sources;
    std::vector<float> weights;
    for (const std::vector<Tap>& output : taps) {
      sources.push_back(output[i].source);
      weights.push_back(output[i].weight);
    }
    Tensor term = core::gather(x, core::constant(Tensor::from(sources, {std::ssize(taps)})), axis);
    if (std::ranges::count(weights, 1) < std::ssize(weights)) {
      term *=
          core::cast(core::constant(Tensor::from(weights, along(term.shape(), axis))), x.dtype());
    }
    total = i == 0 ? term : total + term;
  }
  return total;
}

struct ImageResize final : PiecewiseConstant {
  Shape size;  // Width and height, or one number for both or for the shorter side.
  bool keep_ratio = false;
  int interp = 1;

  void fields(Fields& fields) override {
    fields.optional("size", size);
    fields.optional("keep_ratio", keep_ratio);
    fields.optional("interp", interp);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = require_number(inputs[0]);
    require((y.shape.rank() == 3 || y.shape.rank() == 4) && y.shape[-3] > 0 && y.shape[-2] > 0,
            "expected an image or a batch of images, with the channels last");
    require(size.rank() == 1 || size.rank() == 2, "'size' is {}, but must have 1 or 2 entries",
            size);
    require(interp >= 0 && interp <= 4, "'interp' is {}, but must be from 0 to 4", interp);
    for (const Index extent : size) require_count("size", extent, 1);
    const Index shorter = std::min(y.shape[-3], y.shape[-2]);
    for (const int axis : {-3, -2}) {
      y.shape[axis] = size.rank() == 1 && keep_ratio
                          ? Shape{y.shape[axis], size[0]}.num_elements() / shorter
                          : size[axis == -2 ? 0 : -1];
    }
    return {y};
  }

  // Bytes are interpolated with weights of 11 bits, and two rows are mixed with fewer still.
  static constexpr double unit = 2048;
  static double mix_two_rows(const std::vector<Tap>& rows, const std::vector<double>& lines) {
    double total = 2;
    for (int i = 0; i < 2; ++i)
      total += std::floor(rows[i].weight * std::floor(lines[i] / 16) / 65536);
    return std::floor(total / 4);
  }

  static bool is_halved(const Shape& from, const Shape& to) {
    return from[-3] == 2 * to[-3] && from[-2] == 2 * to[-2];
  }

  bool takes_averages(const Shape& from, const Shape& to) const {
    const auto method = static_cast<Interpolation>(interp);
    return (method == Interpolation::area && from[-3] >= to[-3] && from[-2] >= to[-2]) ||
           (method == Interpolation::linear && is_halved(from, to));
  }

  void compute(const KernelArgs& given) const override {
    const Shape& from = given.inputs[0].shape();
    const Shape& to = given.outputs[0].shape();
    const DType dtype = given.inputs[0].spec.dtype;
    const auto method = static_cast<Interpolation>(interp);
    const bool halves = is_halved(from, to);
    const bool averages = takes_averages(from, to);
    const bool is_fixed_point =
        dtype == DType::uint8 && !averages && method != Interpolation::nearest;
    std::array taps{taps_along(from[-3], to[-3], method, averages),
                    taps_along(from[-2], to[-2], method, averages)};
    for (Taps& axis : taps) {
      for (std::vector<Tap>& output : axis) {
        for (Tap& tap : output)
          tap.weight = is_fixed_point ? std::nearbyint(tap.weight * float{unit}) : tap.weight;
      }
    }
    const auto finish = [&](const std::vector<Tap>& rows, const std::vector<double>& lines) {
      if (is_fixed_point && rows.size() == 2) return mix_two_rows(rows, lines);
      double total = 0;
      for (std::size_t i = 0; i < rows.size(); ++i) total += rows[i].weight * lines[i];
      if (is_floating(dtype)) return total;
      if (is_fixed_point) return std::clamp(std::floor(total / (unit * unit) + 0.5), 0.0, 255.0);
      return halves ? std::floor(total + 0.5) : std::nearbyint(static_cast<float>(total));
    };
    run_as(DType::float64, given, [&](const KernelArgs& args) {
      const Index width = to[-2] * to[-1];
      for_ranges(args.outputs[0].size() / width, 4 * width, args.num_threads,
                 [&](Index first, Index last) {
                   std::vector<double> lines;
                   for (Index at = first * width; at < last * width; ++at) {
                     const std::vector<Tap>& rows = taps[0][at / width % to[-3]];
                     const Index top = at / width / to[-3] * from[-3];
                     lines.clear();
                     for (const Tap row : rows) {
                       const double* const x = args.inputs[0].as<double>() +
                                               (top + row.source) * from[-2] * to[-1] + at % to[-1];
                       double& line = lines.emplace_back(0);
                       for (const Tap column : taps[1][at % width / to[-1]])
                         line += column.weight * x[column.source * to[-1]];
                     }
                     args.outputs[0].as<double>()[at] = finish(rows, lines);
                   }
                 });
    });
  }

  // OpenCV's ways of rounding integers are left to the kernel.
  Tensors lower(const LoweringArgs& args) const override {
    Tensor y = args.inputs[0];
    const Shape from = y.shape();
    const Shape& to = args.outputs[0].shape;
    const auto method = static_cast<Interpolation>(interp);
    if (!is_floating(y.dtype()) && method != Interpolation::nearest) return {};
    for (const int axis : {-2, -3}) {
      y = lowered_sums(y, axis, taps_along(from[axis], to[axis], method, takes_averages(from, to)));
    }
    return {y};
  }
};

void register_image_resize() {
  register_operator<ImageResize>(
      {"_image_resize", {"data"}, OpKind::general, {"_npx__image_resize"}});
}

const Family image_resize_family(register_image_resize);

}  // namespace
}  // namespace parton::ops
