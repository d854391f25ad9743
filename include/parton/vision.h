// Typed functions for the operators of detection and segmentation. Images are batch x channels x
// height x width, and a box is its left, top, right and bottom. Use invoke() for rarer operators.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <parton/tensor.h>

namespace parton::vision {

/// With `align_corners` the outermost pixels' centers stay in place, and otherwise the edges do.
PARTON_API Tensor resize_bilinear(const Tensor& x, std::int64_t height, std::int64_t width,
                                  bool align_corners = true);
/// To the height and width of `like`. One trace of a hybridized forward serves every size.
PARTON_API Tensor resize_like(const Tensor& x, const Tensor& like, bool align_corners = true);
/// Repeats each pixel `scale` times in both directions.
PARTON_API Tensor upsample_nearest(const Tensor& x, std::int64_t scale);
/// Averages over `height` x `width` bins that cover the image, and overlap where they do not divide
/// it.
PARTON_API Tensor adaptive_avg_pool(const Tensor& x, std::int64_t height, std::int64_t width);
/// `margins` are top, bottom, left and right. `mode` is "constant", "edge" or "reflect".
PARTON_API Tensor pad_image(const Tensor& x, const Shape& margins,
                            const std::string& mode = "constant", double value = 0);
/// Reads `x` at the points of `grid`, which is batch x (x, y) x height x width, with -1 and 1 at
/// the outermost pixels. There are zeros outside.
PARTON_API Tensor grid_sample(const Tensor& x, const Tensor& grid);

/// 1 x boxes x 4, as fractions of the image. Each pixel of `x` gets a box of each size with the
/// first ratio of width to height, then one of the first size with each other ratio.
PARTON_API Tensor anchor_boxes(const Tensor& x, const std::vector<double>& sizes,
                               const std::vector<double>& ratios = {1});
/// The intersection over union of every box of `a` with every box of `b`. The last axis of each
/// holds the four coordinates, and the result has their other axes.
PARTON_API Tensor box_iou(const Tensor& a, const Tensor& b);

/// The default columns fit rows of class, score and box.
struct NmsOptions {
  double overlap_thresh = 0.5;  ///< A better box that overlaps by more suppresses a box.
  double valid_thresh = 0;      ///< A score must be higher to count at all.
  int topk = -1;                ///< How many of the best boxes take part; by default, all.
  int coord_start = 2;          ///< Where a row has its box,
  int score_index = 1;          ///< its score,
  int id_index = -1;            ///< and its class, if only boxes of one class suppress each other.
};
/// Non-maximum suppression among the rows of the last two axes. The result has the input's shape:
/// the survivors by falling score, then rows of -1.
PARTON_API Tensor box_nms(const Tensor& boxes, const NmsOptions& options = {});

/// The maximum of each bin of each region. A row of `regions` is an index into the batch, then a
/// box that `spatial_scale` brings to the pixels of `x`. The result is regions x channels x `size`.
PARTON_API Tensor roi_pool(const Tensor& x, const Tensor& regions, const Shape& size,
                           double spatial_scale);
/// The same with the mean of `samples` x `samples` interpolated points in each bin; by default, one
/// for each pixel. `aligned` puts the pixels' centers at half-integers.
PARTON_API Tensor roi_align(const Tensor& x, const Tensor& regions, const Shape& size,
                            double spatial_scale, int samples = -1, bool aligned = false);

}  // namespace parton::vision
