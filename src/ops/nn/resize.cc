// Operators that change the height and width of images.
#include <cmath>

#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/backward_kernel.h"
#include "ops/nn/resampling.h"

namespace parton::ops {
namespace {

enum class Method { nearest, corners_aligned, centers_aligned, mean };

template <class T>
AxisMap<T> resize_axis(Method method, Index from, Index to) {
  AxisMap<T> map;
  const Index gaps = method == Method::corners_aligned ? 1 : 0;
  const T step = to > 1 ? static_cast<T>(from - gaps) / static_cast<T>(to - gaps) : 0;
  const T half = method == Method::corners_aligned ? 0 : 0.5;
  for (Index i = 0; i < to; ++i) {
    map.next();
    if (method == Method::mean) {
      map.add_mean(i * from / to, ceil_div((i + 1) * from, to));
    } else if (method == Method::nearest) {
      map.add(i * from / to, 1);
    } else if (from == to) {
      map.add(i, 1);
    } else {
      map.add_between(step * (static_cast<T>(i) + half) - half, from, 1);
    }
  }
  return map;
}

// Adds the resized `x` to the channels of `y` from `channel` on; or, backwards, the reverse.
template <class T>
void resize(Method method, const TensorView& x, const TensorView& y, Index channel, bool backwards,
            int threads) {
  const Shape& from = x.shape();
  const Shape& to = y.shape();
  const Resampling<T> maps{resize_axis<T>(method, from[2], to[2]),
                           resize_axis<T>(method, from[3], to[3]), from[3]};
  const Index cost = from[2] * from[3] + to[2] * to[3];
  for_ranges(from[0] * from[1], cost, threads, [&](Index first, Index last) {
    std::vector<T> room;
    for (Index plane = first; plane < last; ++plane) {
      T* const source = x.as<T>() + plane * from[2] * from[3];
      T* const target =
          y.as<T>() + (plane / from[1] * to[1] + channel + plane % from[1]) * to[2] * to[3];
      backwards ? maps.backward(target, source, room) : maps.forward(source, target, room);
    }
  });
}

// An output with fewer taps than others shares its last weight among the rest, since a weight of 0
// would turn an infinity into NaN.
template <class T>
Tensor lower_axis_map(const AxisMap<T>& map, const Tensor& x, int axis) {
  const Index outputs = map.size();
  Index taps = 0;
  for (Index i = 0; i < outputs; ++i) taps = std::max(taps, std::ssize(map.weights(i)));
  const auto weighted = [&](Index first_tap, Index end_tap, const Shape& table) {
    std::vector<Index> sources;
    std::vector<T> weights;
    for (Index tap = first_tap; tap < end_tap; ++tap) {
      for (Index i = 0; i < outputs; ++i) {
        const Index last = std::ssize(map.weights(i)) - 1;
        sources.push_back(map.first(i) + std::min(tap, last));
        weights.push_back(tap < last ? map.weights(i)[tap]
                                     : map.weights(i)[last] / static_cast<T>(taps - last));
      }
    }
    return core::gather(x, core::constant(Tensor::from(sources, table)), axis) *
           core::constant(Tensor::from(weights, joined(table, Shape::filled(3 - axis, 1))));
  };
  // An interpolation stays elementwise, which a backend can fuse.
  if (taps == 2) return weighted(0, 1, {outputs}) + weighted(1, 2, {outputs});
  return core::reshape(core::reduce("sum", weighted(0, taps, {taps, outputs}), {axis}),
                       with_axis_replaced(x.shape(), axis, {outputs}));
}

Tensor lower_resize(Method method, Tensor x, Index height, Index width) {
  const Shape from = x.shape();
  const Shape to{from[0], from[1], height, width};
  if (from == to) return x;
  if (method == Method::nearest) {  // Only by whole factors.
    const Shape spread{from[0], from[1], from[2], height / from[2], from[3], width / from[3]};
    return core::reshape(
        core::broadcast(core::reshape(x, {from[0], from[1], from[2], 1, from[3], 1}), spread), to);
  }
  if (method == Method::mean && from[2] % height == 0 && from[3] % width == 0) {
    const Shape window{from[2] / height, from[3] / width};
    return pooling(x, window, {.type = "avg", .stride = window});
  }
  // As in the kernel, the columns are mixed on the side with fewer rows.
  for (const int axis : from[2] < height ? std::array{3, 2} : std::array{2, 3}) {
    if (from[axis] == to[axis]) continue;
    dispatch_real(x.dtype(), [&]<class T>() {
      x = lower_axis_map(resize_axis<T>(method, from[axis], to[axis]), x, axis);
    });
  }
  return x;
}

// Resizes each of the inputs that have a gradient, and sums them or joins their channels.
struct Resize : BackwardKernel {
  Method method = Method::nearest;
  bool joins = false;

  void resize_all(std::span<const TensorView> inputs, const TensorView& y, bool backwards,
                  int threads) const {
    Index channel = 0;
    for (const TensorView& x : inputs) {
      dispatch_real(y.spec.dtype,
                    [&]<class T>() { resize<T>(method, x, y, channel, backwards, threads); });
      if (joins) channel += x.shape()[1];
    }
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    std::fill_n(y.as<std::byte>(), y.spec.num_bytes(), std::byte{0});
    resize_all(args.inputs.first(num_input_grads()), y, false, args.num_threads);
  }

  void compute_backward(const BackwardArgs& args) const override {
    resize_all(args.input_grads, args.output_grads[0], true, args.num_threads);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape& y = args.outputs[0].shape;
    Tensors parts(args.inputs.begin(), args.inputs.begin() + num_input_grads());
    for (Tensor& part : parts) part = lower_resize(method, part, y[2], y[3]);
    if (parts.size() == 1) return parts;
    return {joins ? core::concatenate(parts, 1) : add_n(parts)};
  }
};

struct BilinearResize final : Resize {
  Index height = 1;
  Index width = 1;
  std::optional<float> scale_height;
  std::optional<float> scale_width;
  std::string mode = "size";
  bool align_corners = true;

  void fields(Fields& fields) override {
    fields.optional("height", height);
    fields.optional("width", width);
    fields.optional("scale_height", scale_height);
    fields.optional("scale_width", scale_width);
    fields.choice(
        "mode", mode,
        {"size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"});
    fields.optional("align_corners", align_corners);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    method = align_corners ? Method::corners_aligned : Method::centers_aligned;
    const bool is_scaled = mode == "odd_scale" || (mode == "size" && scale_height);
    require(!is_scaled || (scale_height && scale_width),
            "scaling needs both 'scale_height' and 'scale_width'");
  }

  int num_inputs() const override { return mode == "like" ? 2 : 1; }

  Index new_extent(Index old, Index size, std::optional<float> scale) const {
    const auto scaled = [&](Index n) {
      return Index{convert<int>(std::min(static_cast<float>(n) * scale.value_or(1), 0x1p30F))};
    };
    if (mode == "size") return scale_height ? scaled(old) : size;
    if (mode == "odd_scale") return old % 2 == 0 ? scaled(old) : scaled(old - 1) + 1;
    if ((old % 2 == 0) == mode.starts_with("to_even")) return old;
    return mode.ends_with("up") ? old + 1 : old - 1;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = require_images(inputs[0]);
    const bool like = mode == "like";
    y.shape[2] = like ? inputs[1].shape[2] : new_extent(y.shape[2], height, scale_height);
    y.shape[3] = like ? inputs[1].shape[3] : new_extent(y.shape[3], width, scale_width);
    require_count("height", y.shape[2], 1);
    require_count("width", y.shape[3], 1);
    return {y};
  }
};

struct AdaptivePooling final : Resize {
  Shape output_size;

  AdaptivePooling() { method = Method::mean; }

  void fields(Fields& fields) override { fields.optional("output_size", output_size); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = require_images(inputs[0]);
    require(output_size.rank() <= 2, "'output_size' is {}, but may have two entries at most",
            output_size);
    for (const Index extent : output_size) require_count("output_size", extent, 1);
    y.shape[2] = output_size.rank() > 0 ? output_size[0] : 1;
    y.shape[3] = output_size.rank() > 0 ? output_size[-1] : 1;
    return {y};
  }
};

// "nearest" brings any number of images to the first one's scaled size. "bilinear" is a transposed
// convolution of each channel, whose weights are the second input.
struct UpSampling final : Resize {
  Index scale = 0;
  Index num_filter = 0;
  std::string sample_type;
  std::string multi_input_mode = "concat";
  int num_args = 1;

  void fields(Fields& fields) override {
    fields.required("scale", scale);
    fields.optional("num_filter", num_filter);
    fields.choice("sample_type", sample_type, {"nearest", "bilinear"});
    fields.choice("multi_input_mode", multi_input_mode, {"concat", "sum"});
    fields.optional("num_args", num_args);
    fields.hints({"workspace"});
  }

  std::shared_ptr<const Operator> deconvolution;

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require_count("scale", scale, 1);
    require_count("num_args", num_args, 1);
    joins = multi_input_mode == "concat";
    if (sample_type == "nearest") return;
    require_count("num_filter", num_filter, 1);
    deconvolution = create("Deconvolution", {{"kernel", Shape::filled(2, 2 * scale - scale % 2)},
                                             {"stride", Shape::filled(2, scale)},
                                             {"pad", Shape::filled(2, scale / 2)},
                                             {"num_filter", num_filter},
                                             {"num_group", num_filter}});
  }

  int num_inputs() const override { return deconvolution ? 2 : num_args; }
  int num_input_grads() const override { return deconvolution ? 0 : num_args; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    if (deconvolution) return deconvolution->infer(inputs);
    TensorSpec y = require_images(inputs[0]);
    for (const int axis : {2, 3}) y.shape[axis] = Shape{y.shape[axis], scale}.num_elements();
    for (int i = 1; i < num_args; ++i) {
      const Shape x = require_images(inputs[i]).shape;
      const Index factor = y.shape[2] / x[2];
      require(x[2] * factor == y.shape[2] && x[3] * factor == y.shape[3],
              "no whole factor brings input {} to the output's size, {}", i, y.shape.slice(2));
      inputs.expect(i, {{y.shape[0], joins ? x[1] : y.shape[1], x[2], x[3]}, y.dtype});
      if (joins) y.shape[1] += x[1];
    }
    return {y};
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan outputs, int threads) const override {
    return deconvolution ? deconvolution->scratch_bytes(inputs, outputs, threads) : 0;
  }
  void compute(const KernelArgs& args) const override {
    deconvolution ? deconvolution->compute(args) : Resize::compute(args);
  }
  Tensors gradient(const GradientArgs& args) const override {
    return deconvolution ? deconvolution->gradient(args) : Resize::gradient(args);
  }
  Tensors lower(const LoweringArgs& args) const override {
    return deconvolution ? deconvolution->lower(args) : Resize::lower(args);
  }
};

void register_resizing() {
  register_operator<BilinearResize>({"_contrib_BilinearResize2D", {"data", "like"}});
  register_operator<AdaptivePooling>({"_contrib_AdaptiveAvgPooling2D", {"data"}});
  register_operator<UpSampling>({"UpSampling", {"data", "weight"}});
}

const Family resizing_family(register_resizing);

}  // namespace
}  // namespace parton::ops
