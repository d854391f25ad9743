// The anchors of single-shot detectors and region proposal networks, and what is found from them.
#include "ops/contrib/boxes.h"
#include "ops/core/core.h"
#include "ops/indices.h"
#include "ops/real_tuple.h"

namespace parton::ops {
namespace {

// For rows that start with the number of a class or an image. The kernel sees float32 either way.
DType holding_numbers_below(Index count, DType dtype) {
  return count - 1 <= largest_exact_integer(dtype) ? dtype : widened(dtype);
}

// At each pixel, a box for each size with the first ratio, then one for each other ratio.
struct MultiBoxPrior final : BoxOperator<MultiBoxPrior> {
  RealTuple sizes{"(1,)"};
  RealTuple ratios{"(1,)"};
  RealTuple steps{"(-1, -1)"};
  RealTuple offsets{"(0.5, 0.5)"};
  bool clip = false;

  void fields(Fields& fields) override {
    fields.optional("sizes", sizes.text);
    fields.optional("ratios", ratios.text);
    fields.optional("steps", steps.text);
    fields.optional("offsets", offsets.text);
    fields.optional("clip", clip);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    sizes.parse("sizes");
    ratios.parse("ratios");
    steps.parse("steps", 2);
    offsets.parse("offsets", 2);
  }

  Index per_pixel() const { return sizes.size() + ratios.size() - 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape.rank() >= 4, "the input must have 4 axes: batch, channels, height and width");
    return {{{1, Shape{x.shape[2], x.shape[3], per_pixel()}.num_elements(), 4}, x.dtype}};
  }

  // From one pixel to the next: down for axis 0, and across for axis 1.
  template <class T>
  T step(const Shape& image, int axis) const {
    return steps[0] > 0 && steps[1] > 0 ? steps[axis] : 1 / static_cast<T>(image[2 + axis]);
  }

  // The width and the height of one of a pixel's boxes.
  template <class T>
  std::array<T, 2> sides(const Shape& image, Index kind) const {
    const T size = sizes[kind < sizes.size() ? kind : 0];
    const T stretch = std::sqrt(T{ratios[kind < sizes.size() ? 0 : kind - sizes.size() + 1]});
    return {size * static_cast<T>(image[2]) / static_cast<T>(image[3]) * stretch, size / stretch};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& image = args.inputs[0].shape();
    const Index columns = image[3];
    const Index pixels = image[2] * columns;
    const T down = step<T>(image, 0), across = step<T>(image, 1);
    for (Index kind = 0; kind < per_pixel(); ++kind) {
      const auto [width, height] = sides<T>(image, kind);
      for (Index pixel = 0; pixel < pixels; ++pixel) {
        const Index row = pixel / columns;
        const auto box = Box<T>::around((static_cast<T>(pixel % columns) + offsets[1]) * across,
                                        (static_cast<T>(row) + offsets[0]) * down, width, height);
        (clip ? box.clipped(1, 1) : box)
            .write(args.outputs[0].as<T>() + 4 * (pixel * per_pixel() + kind));
      }
    }
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape image = args.inputs[0].shape();
    const DType dtype = args.outputs[0].dtype;
    const Shape grid{image[2], image[3], 1, 1};
    const auto centers = [&](int axis) {
      const Tensor places = core::cast(core::coordinates(grid, axis), dtype) + offsets[axis];
      return core::broadcast(places * step<double>(image, axis), grid);
    };
    std::vector<double> corners;
    for (Index kind = 0; kind < per_pixel(); ++kind) {
      const auto [width, height] = sides<double>(image, kind);
      corners.insert(corners.end(), {-width / 2, -height / 2, width / 2, height / 2});
    }
    const Tensor x = centers(1);
    const Tensor y = centers(0);
    const Tensor boxes = core::concatenate({x, y, x, y}, 3) +
                         core::constant(as_dtype(Tensor::from(corners, {per_pixel(), 4}), dtype));
    return {core::reshape(clip ? core::clamp(boxes, 0, 1) : boxes, args.outputs[0].shape)};
  }
};

// Rows of class, score and corners. A suppressed row keeps its place, with a class of -1.
struct MultiBoxDetection final : BoxOperator<MultiBoxDetection> {
  bool clip = true;
  float threshold = 0.01F;
  int background_id = 0;
  float nms_threshold = 0.5F;
  bool force_suppress = false;
  RealTuple variances{"(0.1, 0.1, 0.2, 0.2)"};
  int nms_topk = -1;

  void fields(Fields& fields) override {
    fields.optional("clip", clip);
    fields.optional("threshold", threshold);
    fields.optional("background_id", background_id);
    fields.optional("nms_threshold", nms_threshold);
    fields.optional("force_suppress", force_suppress);
    fields.optional("variances", variances.text);
    fields.optional("nms_topk", nms_topk);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    variances.parse("variances", 4);
    require(background_id == 0,
            "'background_id' is {}, but MXNet takes class 0 for the background whatever it says",
            background_id);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape.rank() == 3, "'cls_prob' must have 3 axes: batch, classes and anchors");
    inputs.expect(2, {{1, x.shape[2], 4}, x.dtype});
    inputs.expect(1, {{x.shape[0], inputs[2].shape.num_elements()}, x.dtype});
    return {{{x.shape[0], x.shape[2], 6}, holding_numbers_below(x.shape[1] - 1, x.dtype)}};
  }

  template <class T>
  std::vector<Detection<T>> candidates(const KernelArgs& args, Index image) const {
    const Index classes = args.inputs[0].shape()[1];
    const Index anchors = args.inputs[0].shape()[2];
    const T* const scores = args.inputs[0].as<T>() + image * classes * anchors;
    std::vector<Detection<T>> found;
    for (Index i = 0; i < anchors; ++i) {
      Detection<T> best{{}, -1, -1, i};
      for (Index k = 1; k < classes; ++k) {
        if (scores[k * anchors + i] > best.score) best = {{}, scores[k * anchors + i], k - 1, i};
      }
      if (best.category < 0 || best.score < threshold) continue;
      const T* const d = args.inputs[1].as<T>() + 4 * (image * anchors + i);
      best.box = Box<T>::read(args.inputs[2].as<T>() + 4 * i)
                     .moved(d[0] * variances[0], d[1] * variances[1], d[2] * variances[2],
                            d[3] * variances[3]);
      if (clip) best.box = best.box.clipped(1, 1);
      found.push_back(best);
    }
    return found;
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& shape = args.outputs[0].shape();
    std::fill_n(args.outputs[0].as<T>(), args.outputs[0].size(), -1);
    parallel_for(shape[0], args.num_threads, [&](Index image, int /*worker*/) {
      const auto write = [&](const std::vector<Detection<T>>& rows, bool with_classes) {
        T* row = args.outputs[0].as<T>() + image * shape[1] * 6;
        for (const Detection<T>& detection : rows) {
          if (with_classes && !detection.suppressed) row[0] = static_cast<T>(detection.category);
          row[1] = detection.score;
          detection.box.write(row + 2);
          row += 6;
        }
      };
      std::vector<Detection<T>> found = candidates<T>(args, image);
      if (nms_threshold > 0 && nms_threshold <= 1) {
        write(found, false);  // MXNet leaves these in the rows past nms_topk.
        keep_best(found, nms_topk);
        suppress(found, {nms_threshold, true, force_suppress});
      }
      write(found, true);
    });
  }
};

// Rows of image and corners, repeated if too few survive. Its boxes name their last pixels, so
// they are one wider and higher than the differences of their corners.
struct Proposal final : BoxOperator<Proposal> {
  Index rpn_pre_nms_top_n = 6000;
  Index rpn_post_nms_top_n = 300;
  float threshold = 0.7F;
  int rpn_min_size = 16;
  RealTuple scales{"(4, 8, 16, 32)"};
  RealTuple ratios{"(0.5, 1, 2)"};
  Index feature_stride = 16;
  bool output_score = false;
  bool iou_loss = false;

  void fields(Fields& fields) override {
    fields.optional("rpn_pre_nms_top_n", rpn_pre_nms_top_n);
    fields.optional("rpn_post_nms_top_n", rpn_post_nms_top_n);
    fields.optional("threshold", threshold);
    fields.optional("rpn_min_size", rpn_min_size);
    fields.optional("scales", scales.text);
    fields.optional("ratios", ratios.text);
    fields.optional("feature_stride", feature_stride);
    fields.optional("output_score", output_score);
    fields.optional("iou_loss", iou_loss);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    scales.parse("scales");
    ratios.parse("ratios");
    require_count("rpn_post_nms_top_n", rpn_post_nms_top_n, 1);
    require_count("feature_stride", feature_stride, 1);
  }

  int num_outputs() const override { return output_score ? 2 : 1; }
  Index per_pixel() const { return scales.size() * ratios.size(); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto [x, dtype] = require_real(inputs[0]);
    require(x.rank() == 4 && x[2] > 0 && x[3] > 0,
            "'cls_prob' must be batch x scores x height x width, with at least one pixel");
    inputs.expect(0, {{x[0], 2 * per_pixel(), x[2], x[3]}, dtype});
    inputs.expect(1, {{x[0], 4 * per_pixel(), x[2], x[3]}, dtype});
    inputs.expect(2, {{x[0], 3}, dtype});
    const Index rows = Shape{x[0], rpn_post_nms_top_n}.num_elements();
    TensorSpecs outputs{{{rows, 5}, holding_numbers_below(x[0], dtype)}, {{rows, 1}, dtype}};
    outputs.resize(num_outputs());
    return outputs;
  }

  // Like all boxes below, with the far corner past the last pixel.
  template <class T>
  Box<T> anchor(Index kind, Index row, Index column) const {
    const auto stride = static_cast<T>(feature_stride);
    const T ratio = ratios[kind / scales.size()];
    const T scale = scales[kind % scales.size()];
    const T width = std::round(std::sqrt(std::floor(stride * stride / ratio)));
    return Box<T>::around(stride * (static_cast<T>(column) + T{0.5}),
                          stride * (static_cast<T>(row) + T{0.5}), width * scale,
                          std::round(width * ratio) * scale);
  }

  template <class T>
  std::vector<Detection<T>> candidates(const KernelArgs& args, Index image) const {
    const Index columns = args.inputs[0].shape()[3];
    const Index pixels = args.inputs[0].shape()[2] * columns;
    const T* const info = args.inputs[2].as<T>() + 3 * image;  // Height, width and scale.
    const auto used_rows = convert<Index>(info[0] / static_cast<T>(feature_stride));
    const auto used_columns = convert<Index>(info[1] / static_cast<T>(feature_stride));
    const T least = static_cast<T>(rpn_min_size) * info[2];
    std::vector<Detection<T>> found;
    for (Index i = 0; i < pixels * per_pixel(); ++i) {
      const Index pixel = i / per_pixel();
      const Index kind = i % per_pixel();
      const T* const deltas = args.inputs[1].as<T>() + 4 * (image * per_pixel() + kind) * pixels;
      const auto d = [&](Index k) { return deltas[k * pixels + pixel]; };
      Box<T> b = anchor<T>(kind, pixel / columns, pixel % columns);
      b = iou_loss ? Box<T>{b.left + d(0), b.top + d(1), b.right + d(2), b.bottom + d(3)}
                   : b.moved(d(0), d(1), d(2), d(3));
      b = Box<T>{b.left, b.top, b.right - 1, b.bottom - 1}.clipped(info[1] - 1, info[0] - 1);
      b = {b.left, b.top, b.right + 1, b.bottom + 1};
      const bool small = b.width() < least || b.height() < least;
      if (small) b = Box<T>::around(b.x(), b.y(), b.width() + least, b.height() + least);
      const bool in_padding = pixel / columns >= used_rows || pixel % columns >= used_columns;
      const Index foreground = ((2 * image + 1) * per_pixel() + kind) * pixels + pixel;
      found.push_back({b, small || in_padding ? -1 : args.inputs[0].as<T>()[foreground], 0, i});
    }
    return found;
  }

  template <class T>
  void run(const KernelArgs& args) const {
    parallel_for(args.inputs[0].shape()[0], args.num_threads, [&](Index image, int /*worker*/) {
      std::vector<Detection<T>> found = candidates<T>(args, image);
      keep_best(found, rpn_pre_nms_top_n);
      suppress(found, {.threshold = threshold, .enough = rpn_post_nms_top_n});
      std::erase_if(found, [](const Detection<T>& detection) { return detection.suppressed; });
      for (Index i = 0; i < rpn_post_nms_top_n; ++i) {
        const Detection<T>& detection = found[i % found.size()];
        const Box<T>& b = detection.box;
        const Index row = image * rpn_post_nms_top_n + i;
        args.outputs[0].as<T>()[5 * row] = static_cast<T>(image);
        Box<T>{b.left, b.top, b.right - 1, b.bottom - 1}.write(args.outputs[0].as<T>() + 5 * row +
                                                               1);
        if (output_score) args.outputs[1].as<T>()[row] = detection.score;
      }
    });
  }
};

void register_anchors() {
  constexpr OpKind general = OpKind::general;
  // The names without a prefix date from when these were plugins of the examples.
  register_operator<MultiBoxPrior>(
      {"_contrib_MultiBoxPrior", {"data"}, general, {"_npx_multibox_prior", "MultiBoxPrior"}});
  register_operator<MultiBoxDetection>({"_contrib_MultiBoxDetection",
                                        {"cls_prob", "loc_pred", "anchor"},
                                        general,
                                        {"_npx_multibox_detection", "MultiBoxDetection"}});
  const std::vector<std::string> inputs{"cls_prob", "bbox_pred", "im_info"};
  register_operator<Proposal>({"_contrib_Proposal", inputs, general, {"Proposal"}});
  register_operator<Proposal>({"_contrib_MultiProposal", inputs});
}

const Family anchors_family(register_anchors);

}  // namespace
}  // namespace parton::ops
