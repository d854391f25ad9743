#include <parton/vision.h>

#include "base/error.h"
#include "ops/call.h"

namespace parton::vision {
namespace {

std::string tuple_of(const std::vector<double>& numbers) {
  std::string items;
  for (const double number : numbers) {
    items += fmt::format("{}{}", items.empty() ? "" : ", ", number);
  }
  return "(" + items + ")";
}

}  // namespace

Tensor resize_bilinear(const Tensor& x, std::int64_t height, std::int64_t width,
                       bool align_corners) {
  return call("_contrib_BilinearResize2D", {x},
              {{"height", height}, {"width", width}, {"align_corners", align_corners}});
}

Tensor resize_like(const Tensor& x, const Tensor& like, bool align_corners) {
  return call("_contrib_BilinearResize2D", {x, like},
              {{"mode", "like"}, {"align_corners", align_corners}});
}

Tensor upsample_nearest(const Tensor& x, std::int64_t scale) {
  return call("UpSampling", {x}, {{"scale", scale}, {"sample_type", "nearest"}});
}

Tensor adaptive_avg_pool(const Tensor& x, std::int64_t height, std::int64_t width) {
  return call("_contrib_AdaptiveAvgPooling2D", {x}, {{"output_size", Shape{height, width}}});
}

Tensor pad_image(const Tensor& x, const Shape& margins, const std::string& mode, double value) {
  require(margins.rank() == 4,
          "pad_image: the margins are {}, expected top, bottom, left and right", margins);
  const Shape widths{0, 0, 0, 0, margins[0], margins[1], margins[2], margins[3]};
  return call("Pad", {x}, {{"pad_width", widths}, {"mode", mode}, {"constant_value", value}});
}

Tensor grid_sample(const Tensor& x, const Tensor& grid) {
  return call("BilinearSampler", {x, grid});
}

Tensor anchor_boxes(const Tensor& x, const std::vector<double>& sizes,
                    const std::vector<double>& ratios) {
  return call("_contrib_MultiBoxPrior", {x},
              {{"sizes", tuple_of(sizes)}, {"ratios", tuple_of(ratios)}});
}

Tensor box_iou(const Tensor& a, const Tensor& b) { return call("_contrib_box_iou", {a, b}); }

Tensor box_nms(const Tensor& boxes, const NmsOptions& options) {
  return call("_contrib_box_nms", {boxes},
              {{"overlap_thresh", options.overlap_thresh},
               {"valid_thresh", options.valid_thresh},
               {"topk", options.topk},
               {"coord_start", options.coord_start},
               {"score_index", options.score_index},
               {"id_index", options.id_index}});
}

Tensor roi_pool(const Tensor& x, const Tensor& regions, const Shape& size, double spatial_scale) {
  return call("ROIPooling", {x, regions},
              {{"pooled_size", size}, {"spatial_scale", spatial_scale}});
}

Tensor roi_align(const Tensor& x, const Tensor& regions, const Shape& size, double spatial_scale,
                 int samples, bool aligned) {
  return call("_contrib_ROIAlign", {x, regions},
              {{"pooled_size", size},
               {"spatial_scale", spatial_scale},
               {"sample_ratio", samples},
               {"aligned", aligned}});
}

}  // namespace parton::vision
