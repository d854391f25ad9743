// Suppression, overlap and coding of bounding boxes.
#include "ops/contrib/boxes.h"

#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/backward_kernel.h"

namespace parton::ops {
namespace {

Box<Tensor> boxes_in(const Tensor& coordinates, bool centered = false) {
  return Box<Tensor>::read(split(coordinates, 4, -1).data(), centered);
}

// The rows that survive come first, by falling score. All other rows are -1.
struct BoxNms final : KernelPair<BoxNms> {
  float overlap_thresh = 0.5F;
  float valid_thresh = 0;
  int topk = -1;
  int coord_start = 2;
  int score_index = 1;
  int id_index = -1;
  int background_id = -1;
  bool force_suppress = false;
  std::string in_format = "corner";
  std::string out_format = "corner";

  void fields(Fields& fields) override {
    fields.optional("overlap_thresh", overlap_thresh);
    fields.optional("valid_thresh", valid_thresh);
    fields.optional("topk", topk);
    fields.optional("coord_start", coord_start);
    fields.optional("score_index", score_index);
    fields.optional("id_index", id_index);
    fields.optional("background_id", background_id);
    fields.optional("force_suppress", force_suppress);
    fields.choice("in_format", in_format, {"corner", "center"});
    fields.choice("out_format", out_format, {"corner", "center"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape.rank() >= 2, "the input needs an axis of boxes and one of their values");
    const Index width = x.shape[-1];
    require(
        coord_start >= 0 && coord_start <= width - 4 && score_index >= 0 && score_index < width &&
            id_index < width,
        "a box has {} values, which does not fit coord_start {}, score_index {} and id_index {}",
        width, coord_start, score_index, id_index);
    return {x};
  }

  // Calls `visit(from, to)` with the offsets of each surviving row in the input and the output.
  template <class T>
  void for_survivors(const TensorView& input, int threads,
                     FunctionRef<void(Index from, Index to)> visit) const {
    const Index count = input.shape()[-2];
    const Index width = input.shape()[-1];
    const bool centered = in_format == "center";
    parallel_for(input.size() / (count * width), threads, [&](Index image, int /*worker*/) {
      std::vector<Detection<T>> found;
      for (Index row = image * count; row < (image + 1) * count; ++row) {
        const T* const v = input.as<T>() + row * width;
        const bool is_background = id_index >= 0 && v[id_index] == static_cast<T>(background_id);
        if (topk == 0) {  // MXNet then leaves the input as it is.
          visit(row * width, row * width);
        } else if (v[score_index] > valid_thresh && !is_background) {
          found.push_back({Box<T>::read(v + coord_start, centered), v[score_index],
                           id_index >= 0 ? convert<Index>(v[id_index]) : 0, row});
        }
      }
      keep_best(found, topk);
      suppress(found, {.threshold = overlap_thresh, .across_categories = force_suppress});
      Index row = image * count;
      for (const Detection<T>& detection : found) {
        if (!detection.suppressed) visit(detection.source * width, row++ * width);
      }
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    T* const y = args.outputs[0].as<T>();
    std::fill_n(y, args.outputs[0].size(), -1);
    for_survivors<T>(args.inputs[0], args.num_threads, [&](Index from, Index to) {
      std::copy_n(args.inputs[0].as<T>() + from, args.inputs[0].shape()[-1], y + to);
      T* const v = y + to + coord_start;
      // MXNet takes a negative first coordinate for the mark of an empty row.
      if (in_format == out_format || topk == 0 || v[0] < 0) return;
      const auto box = Box<T>::read(v, in_format == "center");
      (out_format == "center" ? Box<T>{box.x(), box.y(), box.width(), box.height()} : box).write(v);
    });
  }

  // As in MXNet, a change of format does not count.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    for_survivors<T>(args.inputs[0], args.num_threads, [&](Index from, Index to) {
      std::copy_n(args.output_grads[0].as<T>() + to, args.inputs[0].shape()[-1],
                  args.input_grads[0].as<T>() + from);
    });
  }
};

struct BoxIou final : BoxOperator<BoxIou> {
  std::string format = "corner";

  void fields(Fields& fields) override { fields.choice("format", format, {"corner", "center"}); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y{{}, require_real(inputs[0]).dtype};
    for (const int input : {0, 1}) {
      Shape shape = inputs[input].shape;
      require(shape.rank() >= 2, "each input needs an axis of boxes and one of their coordinates");
      shape[-1] = 4;
      inputs.expect(input, {shape, y.dtype});
      y.shape = joined(y.shape, with_axis_replaced(shape, -1, {}));
    }
    return {y};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const bool centered = format == "center";
    const Index columns = args.inputs[1].size() / 4;
    for_ranges(args.inputs[0].size() / 4, columns, args.num_threads, [&](Index first, Index last) {
      for (Index row = first; row < last; ++row) {
        const auto box = Box<T>::read(args.inputs[0].as<T>() + 4 * row, centered);
        for (Index i = 0; i < columns; ++i) {
          args.outputs[0].as<T>()[row * columns + i] =
              overlap(box, Box<T>::read(args.inputs[1].as<T>() + 4 * i, centered));
        }
      }
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const auto& [shape, dtype] = args.outputs[0];
    const auto count = [&](int input) { return args.inputs[input].shape().num_elements() / 4; };
    const auto a = boxes_in(core::reshape(args.inputs[0], {count(0), 4}), format == "center");
    const auto b = Box<Tensor>::read(
        split(transpose(core::reshape(args.inputs[1], {count(1), 4})), 4, 0).data(),
        format == "center");
    // These treat NaN as std::min and std::max do.
    const auto common = [](In a_low, In a_high, In b_low, In b_high) {
      return core::select(core::apply("less", {b_high, a_high}), b_high, a_high) -
             core::select(core::apply("less", {a_low, b_low}), b_low, a_low);
    };
    const Tensor width = common(a.left, a.right, b.left, b.right);
    const Tensor height = common(a.top, a.bottom, b.top, b.bottom);
    const Tensor shared = width * height;
    const Tensor share = shared / (a.width() * a.height() + b.width() * b.height() - shared);
    const Tensor meet = core::apply("less", 0, minimum(width, height));
    return {core::reshape(core::select(meet, share, core::scalar(0, dtype)), shape)};
  }
};

// The offsets from each positive anchor to the box that it was matched with, and a mask of those.
struct BoxEncode final : BoxOperator<BoxEncode> {
  int num_outputs() const override { return 2; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& samples = require_real(inputs[0]);
    require(samples.shape.rank() == 2, "'samples' must have 2 axes: batch and anchors");
    const TensorSpec boxes{{samples.shape[0], samples.shape[1], 4}, samples.dtype};
    inputs.expect(1, samples);
    inputs.expect(2, boxes);
    inputs.expect(3, {{samples.shape[0], inputs[3].shape[1], 4}, samples.dtype});
    for (const int input : {4, 5}) inputs.expect(input, {{4}, samples.dtype});
    return {boxes, boxes};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Index anchors = args.inputs[0].shape()[1];
    const Index refs = args.inputs[3].shape()[1];
    for (Index i = 0; i < args.inputs[0].size(); ++i) {
      T* const target = args.outputs[0].as<T>() + 4 * i;
      const bool positive = args.inputs[0].as<T>()[i] > 0.5;
      std::fill_n(args.outputs[1].as<T>() + 4 * i, 4, positive ? 1 : 0);
      std::fill_n(target, 4, 0);
      if (!positive) continue;
      const auto match = convert<Index>(args.inputs[1].as<T>()[i]);
      require(match >= 0 && match < refs, "anchor {} is matched with box {}, but there are {}",
              i % anchors, match, refs);
      const auto from = Box<T>::read(args.inputs[2].as<T>() + 4 * i);
      const auto to = Box<T>::read(args.inputs[3].as<T>() + 4 * (i / anchors * refs + match));
      const std::array<T, 4> offsets = from.offsets_to(to);
      for (int k = 0; k < 4; ++k) {
        target[k] = (offsets[k] - args.inputs[4].as<T>()[k]) / args.inputs[5].as<T>()[k];
      }
    }
  }

  Tensors lower(const LoweringArgs& args) const override {
    const auto& [shape, dtype] = args.outputs[0];
    const Index refs = args.inputs[3].shape()[1];
    if (refs == 0) return {};
    const auto count = static_cast<double>(refs);
    const Tensor positive = core::apply("less", 0.5, args.inputs[0]);
    Tensor matches = core::select(positive, core::cast(args.inputs[1], DType::int64),
                                  core::scalar(0, DType::int64));
    const Tensor valid = core::apply(
        "and", {core::apply("less_equal", 0, matches), core::apply("less", matches, count)});
    matches = core::check(matches, valid, "an anchor is matched with a box that does not exist");
    const Tensor matched = core::gather(core::reshape(args.inputs[3], {shape[0] * refs, 4}),
                                        core::coordinates(matches.shape(), 0) * count + matches, 0);
    const std::array offsets = boxes_in(args.inputs[2]).offsets_to(boxes_in(matched));
    const Tensor targets =
        (core::concatenate(Tensors(offsets.begin(), offsets.end()), 2) - args.inputs[4]) /
        args.inputs[5];
    const Tensor mask = core::broadcast(expand_dims(positive, 2), shape);
    return {core::select(mask, targets, core::scalar(0, dtype)), core::cast(mask, dtype)};
  }
};

struct BoxDecode final : BoxOperator<BoxDecode> {
  std::array<float, 4> stds{1, 1, 1, 1};
  float clip = -1;
  std::string format = "center";  // The anchors'. The results are corners.

  void fields(Fields& fields) override {
    fields.optional("std0", stds[0]);
    fields.optional("std1", stds[1]);
    fields.optional("std2", stds[2]);
    fields.optional("std3", stds[3]);
    fields.optional("clip", clip);
    fields.choice("format", format, {"corner", "center"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape.rank() == 3 && x.shape[2] == 4, "the input must be batch x anchors x 4");
    inputs.expect(1, {{1, x.shape[1], 4}, x.dtype});
    return {x};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const bool centered = format == "center";
    const T most = clip > 0 ? clip : INFINITY;
    const Index anchors = args.inputs[1].size();
    for (Index i = 0, end = args.inputs[0].size(); i < end; i += 4) {
      const T* const d = args.inputs[0].as<T>() + i;
      Box<T>::read(args.inputs[1].as<T>() + i % anchors, centered)
          .moved(d[0] * stds[0], d[1] * stds[1], std::min(d[2] * stds[2], most),
                 std::min(d[3] * stds[3], most))
          .write(args.outputs[0].as<T>() + i);
    }
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensors d = split(args.inputs[0], 4, -1);
    const auto growth = [&](int k) {
      return clip > 0 ? minimum(d[k] * stds[k], clip) : d[k] * stds[k];
    };
    const auto box = boxes_in(args.inputs[1], format == "center")
                         .moved(d[0] * stds[0], d[1] * stds[1], growth(2), growth(3));
    return {core::concatenate({box.left, box.top, box.right, box.bottom}, 2)};
  }
};

void register_boxes() {
  constexpr OpKind general = OpKind::general;
  register_operator<BoxNms>({"_contrib_box_nms",
                             {"data"},
                             general,
                             {"_contrib_box_non_maximum_suppression", "_npx_box_nms"}});
  register_operator<BoxIou>({"_contrib_box_iou", {"lhs", "rhs"}, general, {"_npx_box_iou"}});
  register_operator<BoxEncode>({"_contrib_box_encode",
                                {"samples", "matches", "anchors", "refs", "means", "stds"},
                                general,
                                {"_npx_box_encode"}});
  register_operator<BoxDecode>(
      {"_contrib_box_decode", {"data", "anchors"}, general, {"_npx_box_decode"}});
}

const Family boxes_family(register_boxes);

}  // namespace
}  // namespace parton::ops
