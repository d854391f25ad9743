// ONNX's Resize and Upsample, one axis after another.
#include <cmath>
#include <numeric>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/onnx/interpolation.h"
#include "ops/quantized/coding.h"

namespace parton::onnx {
namespace {

// A quotient in lowest terms, so that a position which is exactly between two pixels stays so.
struct PixelStep {
  double pixels = 1;
  double steps = 1;

  static PixelStep of(Index pixels, Index steps) {
    if (steps == 0) return {0, 1};
    const Index common = std::gcd(pixels, steps);
    const Index above = pixels / common, below = steps / common;
    return {static_cast<double>(above), static_cast<double>(below)};
  }
  double value() const { return pixels / steps; }
};

struct ResizedAxis {
  int axis = 0;
  Index from = 0;
  Index to = 0;
  PixelStep step{};  // The inverse of the scale.
  double start = 0;  // Of the region that is cropped.
  double end = 1;

  bool changes() const { return from != to || step.value() != 1 || start != 0 || end != 1; }
};

Index resized_extent(double extent) {
  require(extent >= 0 && extent < 0x1p31, "an extent of {} is out of range", extent);
  return static_cast<Index>(extent);
}

void resize_by_scales(std::vector<ResizedAxis>& axes, const Reals& scales) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto scale = convert<float>(scales[i]);
    require(scale > 0, "a scale of {} is not positive", scale);
    // In float32, ten times 0.7 is 7.
    axes[i].to = resized_extent(static_cast<float>(static_cast<double>(axes[i].from) * scale));
    if (scale == 1) axes[i].to = axes[i].from;
    axes[i].step = {1, scale};
  }
}

void resize_to_sizes(std::vector<ResizedAxis>& axes, const Integers& sizes,
                     const std::string& policy) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i].to = resized_extent(static_cast<double>(sizes[i]));
    axes[i].step = PixelStep::of(axes[i].from, axes[i].to);
  }
  if (policy == "stretch") return;
  const auto scale = [](const ResizedAxis& axis) {
    return axis.to == 0 ? 0 : 1 / axis.step.value();
  };
  const ResizedAxis model = policy == "not_larger" ? std::ranges::min(axes, {}, scale)
                                                   : std::ranges::max(axes, {}, scale);
  for (ResizedAxis& axis : axes) {
    const double extent = static_cast<double>(axis.from) * static_cast<double>(model.to);
    axis.to = resized_extent(extent / static_cast<double>(model.from) + 0.5);
    axis.step = model.step;
  }
}

class Resizer {
 public:
  Resizer(const Call& call, bool is_upsample)
      : call_(call),
        is_legacy_(is_upsample || call.opset() < 11),
        mode_(call.text("mode")),
        coordinates_(is_legacy_ ? "asymmetric" : call.text("coordinate_transformation_mode")) {}

  Tensor run() const {
    const Tensor& x = call_.x();
    std::vector<ResizedAxis> axes = listed_axes();
    std::erase_if(axes, [](const ResizedAxis& axis) { return !axis.changes(); });
    Shape shape = x.shape();
    for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;
    if (shape.num_elements() == 0) return core::full(shape, 0, x.dtype());
    require(!ops::is_empty(x), "the input is empty, but the output is {}", shape);

    Tensor y = mode_ == "nearest" ? x : core::cast(x, interpolation_type(x.dtype()));
    if (suits_bilinear_kernel(axes)) {
      y = parton::call("_contrib_BilinearResize2D", {y},
                       {{"height", shape[2]},
                        {"width", shape[3]},
                        {"align_corners", coordinates_ == "align_corners"}});
    } else {
      // The innermost axis costs the most for each element, so it goes when there are the fewest.
      std::ranges::sort(axes, {}, [](const ResizedAxis& axis) {
        return axis.to < axis.from ? axis.axis - 2 * Shape::max_rank : -axis.axis;
      });
      for (const ResizedAxis& axis : axes) y = along(y, axis);
    }
    return y.dtype() == x.dtype() ? y : saturated(y, x.dtype());
  }

 private:
  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }

  static Tensor saturated(const Tensor& y, DType dtype) {
    const auto limit = [&](double far) { return core::cast(core::scalar(far, dtype), y.dtype()); };
    const Tensor within = core::apply(
        "minimum", {core::apply("maximum", {ops::nearest_even(y), limit(-0x1p64)}), limit(0x1p64)});
    return core::cast(within, dtype);
  }

  std::vector<ResizedAxis> listed_axes() const {
    const Shape x = call_.x().shape();
    Integers all(x.rank());
    std::iota(all.begin(), all.end(), 0);
    std::vector<ResizedAxis> axes;
    for (const Index axis : axes_from_start(call_.integers("axes", all), x.rank())) {
      axes.push_back({static_cast<int>(axis), x[static_cast<int>(axis)]});
    }
    // In operator set 10, the scales are the second input.
    const Reals scales = call_.reals(is_legacy_ && call_.has("roi") ? "roi" : "scales");
    const Integers sizes = call_.integers("sizes", {});
    require(scales.empty() != sizes.empty(), "it needs either 'scales' or 'sizes'");
    require(scales.size() + sizes.size() == axes.size(), "'{}' must have {} entries",
            sizes.empty() ? "scales" : "sizes", axes.size());
    sizes.empty() ? resize_by_scales(axes, scales)
                  : resize_to_sizes(axes, sizes, call_.text("keep_aspect_ratio_policy"));
    if (!crops()) return axes;
    const Reals region = call_.reals("roi");
    require(region.size() == 2 * axes.size(), "'roi' must have {} entries", 2 * axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i].start = region[i];
      axes[i].end = region[axes.size() + i];
    }
    return axes;
  }

  double stretch(const ResizedAxis& axis) const {
    return call_.flag("antialias") ? std::max(1.0, axis.step.value()) : 1;
  }

  // Its default kernel does both axes in one pass. Its lowering spells out a table for each.
  bool suits_bilinear_kernel(const std::vector<ResizedAxis>& axes) const {
    constexpr Index most_table_rows = 4096;
    const auto suits = [&](const ResizedAxis& axis) {
      const bool spans_input = axis.step.pixels * static_cast<double>(axis.to) ==
                               axis.step.steps * static_cast<double>(axis.from);
      return axis.axis >= 2 && axis.to > 1 && axis.to <= most_table_rows && stretch(axis) == 1 &&
             (coordinates_ == "align_corners" ||
              (coordinates_.ends_with("half_pixel") && spans_input));
    };
    return mode_ == "linear" && call_.x().shape().rank() == 4 && !axes.empty() &&
           std::ranges::all_of(axes, suits);
  }

  // Where in the input each pixel of the output lies.
  Tensor positions(const ResizedAxis& axis, DType dtype) const {
    const auto spaced = [&](double shift, PixelStep step, double offset) {
      return (core::cast(core::range(axis.to), dtype) + shift) * step.pixels / step.steps + offset;
    };
    const auto from = static_cast<double>(axis.from), to = static_cast<double>(axis.to);
    if (crops()) {
      const double first = axis.start * (from - 1), span = (axis.end - axis.start) * (from - 1);
      return to > 1 ? spaced(0, {span, to - 1}, first) : spaced(0, {}, first + span / 2);
    }
    if (coordinates_ == "align_corners" || (coordinates_ == "pytorch_half_pixel" && to == 1)) {
      return spaced(0, PixelStep::of(axis.from - 1, axis.to - 1), 0);
    }
    if (coordinates_ == "asymmetric") return spaced(0, axis.step, 0);
    if (coordinates_ == "tf_half_pixel_for_nn") return spaced(0.5, axis.step, 0);
    const double margin = from - to * axis.step.pixels / axis.step.steps;
    return spaced(0.5, axis.step, coordinates_ == "half_pixel_symmetric" ? margin / 2 - 0.5 : -0.5);
  }

  Taps nearest_taps(const Tensor& position, const ResizedAxis& axis) const {
    const char* const legacy_rounding = axis.step.value() > 1 ? "ceil" : "floor";
    const std::string rounding = is_legacy_ ? legacy_rounding : call_.text("nearest_mode");
    if (rounding == "round_prefer_floor") return single_taps(ceil(position - 0.5));
    if (rounding == "round_prefer_ceil") return single_taps(floor(position + 0.5));
    return single_taps(rounding == "ceil" ? ceil(position) : floor(position));
  }

  Taps filter_taps(const Tensor& position, const ResizedAxis& axis) const {
    auto [pixels, weights] =
        mode_ == "cubic" ? cubic_taps(position, call_.real("cubic_coeff_a", -0.75), stretch(axis))
                         : linear_taps(position, stretch(axis));
    const bool excludes = call_.flag("exclude_outside");
    if (excludes) weights *= core::cast(is_on_axis(pixels, axis.from), weights.dtype());
    if (excludes || stretch(axis) > 1) weights /= core::reduce("sum", weights, {0});
    return {pixels, weights};
  }

  Tensor along(const Tensor& x, const ResizedAxis& axis) const {
    Tensor position = positions(axis, x.dtype() == DType::float64 ? x.dtype() : DType::float32);
    Tensor is_inside;
    if (crops()) {
      // A region that ends with the image must not be rounded out of it.
      const auto last = static_cast<double>(axis.from - 1);
      const Tensor inside = core::clamp(position, 0, last);
      is_inside = core::apply("less_equal", abs(position - inside), last * 0x1p-22);
      position = inside;
    }
    const Taps taps =
        mode_ == "nearest" ? nearest_taps(position, axis) : filter_taps(position, axis);
    Tensor y = interpolate(x, taps, axis.axis);
    if (!crops()) return y;
    return core::select(core::reshape(is_inside, ops::along(y.shape(), axis.axis)), y,
                        core::scalar(call_.real("extrapolation_value", 0), y.dtype()));
  }

  const Call& call_;
  bool is_legacy_;  // From before there were attributes for coordinates and rounding.
  std::string mode_;
  std::string coordinates_;
};

const ops::Family resizing_definitions([] {
  define({
      {"Resize", "X $roi $scales $sizes",
       "mode=nearest|linear|cubic antialias axes cubic_coeff_a exclude_outside extrapolation_value "
       "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
       "align_corners|asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize "
       "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
       "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
       [](const Call& call) { return Tensors{Resizer(call, false).run()}; }},
      {"Upsample", "X $scales", "mode=nearest|linear|bilinear",
       [](const Call& call) { return Tensors{Resizer(call, true).run()}; }},
  });
});

}  // namespace
}  // namespace parton::onnx
