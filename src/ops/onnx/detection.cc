// ONNX's operators on the boxes of a detector: pooling within them, and choosing among them.
#include "ops/checks.h"
#include "ops/contrib/boxes.h"
#include "ops/contrib/regions.h"
#include "ops/core/core.h"
#include "ops/onnx/extents.h"
#include "ops/onnx/interpolation.h"

namespace parton::onnx {
namespace {

Tensor checked_image_numbers(const Call& call, const Tensor& numbers) {
  return checked(numbers, {"a batch index", 0, static_cast<double>(call.x().shape()[0] - 1)});
}

Tensors pool_region_maxima(const Call& call) {
  const Tensor& regions = call.input("rois");
  require_shape(call, "rois", {regions.shape()[0], 5});
  const Tensor images = checked_image_numbers(call, core::narrow(regions, 1, 0, 1));
  return invoke("ROIPooling",
                {call.x(), core::concatenate({images, core::narrow(regions, 1, 1, 4)}, 1)},
                {{"pooled_size", Shape(call.integers("pooled_shape"))},
                 {"spatial_scale", call.real("spatial_scale", 1)}});
}

class RegionAligner {
 public:
  explicit RegionAligner(const Call& call)
      : x_(call.x()),
        corners_(call.input("rois")),
        count_(corners_.shape()[0]),
        bins_{counts_of(call, "output_height", 1, 1)[0], counts_of(call, "output_width", 1, 1)[0]},
        samples_(counts_of(call, "sampling_ratio", 1, 0)[0]),
        scale_(call.real("spatial_scale", 1)),
        is_shifted_((call.opset() >= 16 || call.has("coordinate_transformation_mode")) &&
                    call.text("coordinate_transformation_mode") == "half_pixel") {
    ops::require_images(x_.spec());
    require_shape(call, "rois", {count_, 4});
    require_shape(call, "batch_indices", {count_});
    images_ = checked_image_numbers(call, call.input("batch_indices"));
  }

  Tensors averages() const {
    const Tensor images = core::reshape(core::cast(images_, corners_.dtype()), {count_, 1});
    return invoke("_contrib_ROIAlign", {x_, core::concatenate({images, corners_}, 1)},
                  {{"pooled_size", bins_},
                   {"spatial_scale", scale_},
                   {"sample_ratio", samples_},
                   {"aligned", is_shifted_}});
  }

  // ONNX takes the largest of the weighted pixels, and never adds them up to a sample.
  Tensors maxima() const {
    const auto [pixels, weights] = taps_on_rows(
        x_.shape(), core::reshape(core::cast(images_, DType::int64), {1, 1, count_, 1, 1}),
        {taps(0), taps(1)});
    const Tensor terms = core::gather(pixel_rows(x_), pixels, 0) * expand_dims(weights, -1);
    const Tensor y = core::reshape(core::reduce("max", terms, {0, 1, 2}),
                                   {count_, bins_[0], bins_[1], x_.shape()[1]});
    return {core::transpose(y, {0, 3, 1, 2})};
  }

 private:
  // Along the height or the width, for samples down x samples across x regions x rows x columns.
  Taps taps(int axis) const {
    const Index extent = x_.shape()[axis + 2];
    const Index most = samples_ > 0 ? samples_ : ops::ceil_div(2 * extent, bins_[axis]);
    const Shape all{most, most, count_, bins_[0], bins_[1]};
    const auto numbers = [&](int of) { return core::cast(core::coordinates(all, of), x_.dtype()); };
    const auto corner = [&](int column) {
      const Tensor given = core::reshape(core::narrow(corners_, 1, column, 1), {count_, 1, 1});
      return given * scale_ - (is_shifted_ ? 0.5 : 0);
    };
    const Tensor start = corner(1 - axis), length = corner(3 - axis) - start;
    const Tensor bin =
        (is_shifted_ ? length : maximum(length, 1)) / static_cast<double>(bins_[axis]);
    Tensor samples = core::scalar(static_cast<double>(most), x_.dtype());
    if (samples_ == 0) {
      samples = core::check(ceil(bin), core::apply("less_equal", {bin, samples}),
                            "with mode='max' and no sampling_ratio, a region may be at most twice "
                            "as large as the image");
    }
    // A bin with fewer samples than the most repeats its last one.
    const Tensor position = start + numbers(axis + 3) * bin +
                            (minimum(numbers(axis), samples - 1) + 0.5) * bin / maximum(samples, 1);
    const auto end = static_cast<double>(extent);
    const Tensor counts = (position >= -1) * (position <= end) * (samples > 0);
    const auto [pixels, weights] = linear_taps(core::clamp(position, 0, end - 1));
    return {pixels, weights * counts};
  }

  Tensor x_;
  Tensor corners_;
  Tensor images_;
  Index count_;
  Shape bins_;
  Index samples_;  // In a bin, along each axis. With 0, there is about one for each pixel.
  double scale_;
  bool is_shifted_;
};

Tensors align_regions(const Call& call) {
  const RegionAligner aligner(call);
  return call.text("mode") == "max" ? aligner.maxima() : aligner.averages();
}

// Batch x classes x boxes.
Shape shape_of_scores(const Call& call) {
  const Shape scores = call.input("scores").shape();
  require(scores.rank() == 3, "the scores must have 3 axes: batch, classes and boxes");
  require_shape(call, "boxes", {scores[0], scores[2], 4});
  return scores;
}

Index most_boxes_per_class(const Call& call) {
  return std::clamp<Index>(call.integer("max_output_boxes_per_class", 0), 0,
                           shape_of_scores(call)[2]);
}

// Any two opposite corners may be given.
ops::Box<float> upright_box(const float* numbers, bool is_centered) {
  const auto [left, top, right, bottom] = ops::Box<float>::read(numbers, is_centered);
  if (is_centered) return {left, top, right, bottom};
  return {std::min(left, right), std::min(top, bottom), std::max(left, right),
          std::max(top, bottom)};
}

Tensors suppress_non_maxima(const Call& call) {
  const Shape shape = shape_of_scores(call);
  const std::vector<float> boxes = call.input("boxes").to_vector();
  const std::vector<float> scores = call.input("scores").to_vector();
  const ops::Suppression rule{.threshold = convert<float>(call.real("iou_threshold", 0)),
                              .enough = most_boxes_per_class(call)};
  require(rule.threshold >= 0 && rule.threshold <= 1, "'iou_threshold' must be from 0 to 1");
  const bool is_centered = call.flag("center_point_box"), takes_all = !call.has("score_threshold");
  const auto least = convert<float>(call.real("score_threshold", 0));

  Integers selected;
  for (Index first = 0; first < std::ssize(scores); first += shape[2]) {
    const Index image = first / shape[2] / shape[1], category = first / shape[2] % shape[1];
    std::vector<ops::Detection<float>> found;
    for (Index box = 0; box < shape[2]; ++box) {
      const float score = scores[first + box];
      if (!takes_all && !(score > least)) continue;
      found.push_back(
          {upright_box(&boxes[4 * (image * shape[2] + box)], is_centered), score, category, box});
    }
    ops::keep_best(found, 0);
    ops::suppress(found, rule);
    for (const ops::Detection<float>& one : found) {
      if (!one.suppressed) selected.insert(selected.end(), {image, category, one.source});
    }
  }
  return {Tensor::from(selected, {std::ssize(selected) / 3, 3})};
}

// As if no box were suppressed.
TensorSpecs most_selected_boxes(const Call& call) {
  Shape kept = shape_of_scores(call);
  kept[2] = most_boxes_per_class(call);
  return {{{kept.num_elements(), 3}, DType::int64}};
}

const ops::Family detection_definitions([] {
  define({
      {"MaxRoiPool", "X rois", "pooled_shape spatial_scale", pool_region_maxima},
      {"RoiAlign", "X rois batch_indices",
       "mode=avg|max coordinate_transformation_mode=half_pixel|output_half_pixel output_height "
       "output_width sampling_ratio spatial_scale",
       align_regions},
      {.op_type = "NonMaxSuppression",
       .inputs = "boxes scores $max_output_boxes_per_class $iou_threshold $score_threshold",
       .attributes = "center_point_box",
       .compute = suppress_non_maxima,
       .stand_in = most_selected_boxes},
  });
});

}  // namespace
}  // namespace parton::onnx
