// Pooling over one to three axes.
#include <cmath>
#include <limits>

#include "ops/gradients.h"
#include "ops/nn/channels_last.h"
#include "ops/nn/window.h"

namespace parton::ops {
namespace {

// The part of one window along one axis.
struct Span {
  Span(const WindowAxis& axis, Index position) {
    const Index start = axis.source(position, 0);
    const Index stop = std::min(start + axis.kernel, axis.input + axis.pad);
    with_padding = stop - start;
    begin = std::max<Index>(start, 0);
    end = std::max(begin, std::min(stop, axis.input));
  }

  Index begin;
  Index end;
  Index with_padding;
};

template <class Derived>
struct PoolingWindow : RealOperator<Derived> {
  Shape kernel;
  Shape stride;
  Shape pad;
  std::string pool_type = "max";
  std::string pooling_convention = "valid";
  bool global_pool = false;
  std::optional<bool> count_include_pad;
  std::optional<int> p_value;
  std::string layout = "None";

  void fields(Fields& fields) override {
    fields.optional("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("pad", pad);
    fields.choice("pool_type", pool_type, {"max", "avg", "sum", "lp"});
    fields.choice("pooling_convention", pooling_convention, {"valid", "full", "same"});
    fields.optional("global_pool", global_pool);

    fields.optional("count_include_pad", count_include_pad);
    fields.optional("p_value", p_value);
    fields.choice("layout", layout, {"None", "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"});
    fields.hints({"cudnn_off", "output_size"});  // 2.0 writes the latter, for adaptive pooling.
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    count_include_pad = count_include_pad.value_or(true);
    require(pool_type != "lp" || (power() >= 1 && power() <= 3),
            "lp pooling needs a 'p_value' of 1, 2 or 3");
    if (global_pool) return;
    Shape dilate;
    complete_window(kernel, stride, dilate, pad);
    require(pooling_convention != "same" || pad == Shape{0},
            "the 'same' convention is for one axis with no padding");
  }

  int power() const { return pool_type == "lp" ? p_value.value_or(0) : 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = require_real(inputs[0]);
    const int rank = global_pool ? std::clamp(y.shape.rank() - 2, 1, 3) : kernel.rank();
    require_spatial_input(y.shape, rank);
    for (int axis = 0; axis < rank; ++axis) {
      Index& extent = y.shape[axis + 2];
      require(extent > 0, "the input's spatial axes must not be empty");
      if (global_pool) {
        extent = 1;
        continue;
      }
      const Index padded = extent + 2 * pad[axis];
      require(padded >= kernel[axis], "the kernel covers {} elements, but the padded input has {}",
              kernel[axis], padded);
      const Index room = padded - (pooling_convention == "same" ? 1 : kernel[axis]);
      extent =
          1 + (pooling_convention == "full" ? ceil_div(room, stride[axis]) : room / stride[axis]);
    }
    return {y};
  }

  Window window(const Shape& x, const Shape& y) const {
    const Shape ones = Shape::filled(x.rank() - 2, 1);
    if (global_pool) return {x, y, x.slice(2), ones, ones, Shape::filled(ones.rank(), 0)};
    return {x, y, kernel, stride, ones, pad};
  }

  Index divisor(const Span& z, const Span& y, const Span& x) const {
    if (pool_type != "avg") return 1;
    const Index count = count_include_pad.value_or(true)
                            ? z.with_padding * y.with_padding * x.with_padding
                            : (z.end - z.begin) * (y.end - y.begin) * (x.end - x.begin);
    return std::max<Index>(count, 1);  // A window may miss the input, and then gives 0.
  }

  // Calls `visit(plane, output, z, y, x)` for every window, with the first element of its input
  // plane and the element of the output.
  template <class Visit>
  static void for_windows(const Window& w, Index planes, int threads, const Visit& visit) {
    for_ranges(planes, w.input_size(), threads, [&](Index first, Index last) {
      Index output = first * w.output_size();
      for (Index plane = first; plane < last; ++plane) {
        for (Index line = 0; line < w[0].output * w[1].output; ++line) {
          const Span z(w[0], line / w[1].output);
          const Span y(w[1], line % w[1].output);
          for (Index x = 0; x < w[2].output; ++x) {
            visit(plane * w.input_size(), output++, z, y, Span(w[2], x));
          }
        }
      }
    });
  }
};

template <class Visit>
void for_elements(const Window& w, Index plane, const Span& z, const Span& y, const Span& x,
                  const Visit& visit) {
  for (Index k = z.begin; k < z.end; ++k) {
    for (Index j = y.begin; j < y.end; ++j) {
      const Index line = plane + (k * w[1].input + j) * w[2].input;
      for (Index i = x.begin; i < x.end; ++i) visit(line + i);
    }
  }
}

struct Pooling : PoolingWindow<Pooling> {
  template <class T>
  void run(const KernelArgs& args) const {
    if (pool_type == "max") {
      pool<T>(args, -std::numeric_limits<T>::infinity(),
              [](T best, T x) { return std::max(best, x); });
    } else if (power() == 1) {
      pool<T>(args, 0.0, [](double sum, T x) { return sum + x; });
    } else {
      const bool cubes = power() == 3;
      pool<T>(args, 0.0, [=](double sum, double x) { return sum + x * x * (cubes ? x : 1); });
    }
  }

  template <class T, class Total, class Combine>
  void pool(const KernelArgs& args, Total start, const Combine& combine) const {
    const Shape& shape = args.inputs[0].shape();
    const Window w = window(shape, args.outputs[0].shape());
    const T* const in = args.inputs[0].as<T>();
    const bool average = pool_type == "avg";
    const int root = power();
    for_windows(w, shape[0] * shape[1], args.num_threads,
                [&](Index plane, Index output, const Span& z, const Span& y, const Span& x) {
                  Total total = start;
                  // As in MXNet, the maximum of a window that misses the input is finite.
                  if (z.begin == z.end || y.begin == y.end || x.begin == x.end) {
                    total = std::max<Total>(start, std::numeric_limits<T>::lowest());
                  }
                  bool has_nan = false;  // Kept apart, so that a maximum needs no branch.
                  for_elements(w, plane, z, y, x, [&](Index i) {
                    total = combine(total, in[i]);
                    has_nan |= std::isnan(in[i]);
                  });
                  if (has_nan) total = std::numeric_limits<Total>::quiet_NaN();
                  if (average) total /= static_cast<Total>(divisor(z, y, x));
                  if (root > 1) total = root == 2 ? std::sqrt(total) : std::cbrt(total);
                  args.outputs[0].as<T>()[output] = static_cast<T>(total);
                });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    Options window = attrs();
    window.erase("layout");
    if (pool_type == "lp") window.set("pool_type", "sum");
    if (power() == 1) return invoke("_pooling_gradient", {x, dy}, window);
    const Tensor shares = dy / pow(args.outputs[0], power() - 1);
    return {invoke("_pooling_gradient", {x, shares}, window)[0] * pow(x, power() - 1)};
  }
};

// The input's gradient, from the input and the output's gradient. As in MXNet, the first of several
// equal maxima gets it, or the first NaN.
struct PoolingGradient final : PoolingWindow<PoolingGradient> {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(pool_type != "lp" && !layout.ends_with('C'),
            "it takes neither lp pooling nor channels that come last");
    inputs.expect(1, PoolingWindow::infer(inputs)[0]);
    return {inputs[0]};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& shape = args.inputs[0].shape();
    const Window w = window(shape, args.inputs[1].shape());
    const T* const in = args.inputs[0].as<T>();
    T* const dx = args.outputs[0].as<T>();
    const bool is_max = pool_type == "max";
    std::fill_n(dx, args.outputs[0].size(), 0);
    for_windows(w, shape[0] * shape[1], args.num_threads,
                [&](Index plane, Index output, const Span& z, const Span& y, const Span& x) {
                  const T dy = args.inputs[1].as<T>()[output];
                  if (!is_max) {
                    const T share = dy / static_cast<T>(divisor(z, y, x));
                    return for_elements(w, plane, z, y, x, [&](Index i) { dx[i] += share; });
                  }
                  Index best = -1;
                  for_elements(w, plane, z, y, x, [&](Index i) {
                    best = best < 0 || beats(in[i], in[best]) ? i : best;
                  });
                  if (best >= 0) dx[best] += dy;
                });
  }
};

// The first version pads with zeros even to find a maximum, and averages over the whole kernel even
// past the padding. It is today's pooling of a padded copy.
struct FirstPooling final : Operator {
  Shape kernel;
  Shape stride;
  Shape pad;
  std::string pool_type = "max";
  std::string pooling_convention = "valid";
  bool global_pool = false;
  std::shared_ptr<const Operator> padding;
  std::shared_ptr<const Operator> pooling;

  void fields(Fields& fields) override {
    fields.optional("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("pad", pad);
    fields.choice("pool_type", pool_type, {"max", "avg", "sum"});
    fields.choice("pooling_convention", pooling_convention, {"valid", "full"});
    fields.optional("global_pool", global_pool);
  }

  void configure(const Options& given) override {
    Operator::configure(given);
    const Shape margin = global_pool || pad.rank() <= 0 ? Shape{0, 0} : pad;
    require(margin.rank() == 2, "'pad' is {}, but must have 2 entries", pad);
    padding = create(
        "Pad", {{"mode", "constant"},
                {"pad_width", Shape{0, 0, 0, 0, margin[0], margin[0], margin[1], margin[1]}}});
    Options unpadded = attrs();
    unpadded.erase("pad");
    if (divisor() != 1) unpadded.set("pool_type", "sum");
    pooling = create("Pooling", unpadded);
  }

  double divisor() const {
    return pool_type == "avg" && !global_pool ? static_cast<double>(kernel.num_elements()) : 1;
  }

  static TensorSpec output_of(const Operator& op, TensorSpec x) {
    ShapeInputs inputs(op.schema(), {&x, 1});
    return op.infer(inputs)[0];
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_spatial_input(inputs[0].shape, 2);
    return {output_of(*pooling, output_of(*padding, inputs[0]))};
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan /*outputs*/, int /*threads*/) const override {
    return output_of(*padding, inputs[0]).num_bytes();
  }

  void compute(const KernelArgs& args) const override {
    const TensorView padded{args.scratch, output_of(*padding, args.inputs[0].spec)};
    const TensorView& y = args.outputs[0];
    padding->compute({args.inputs, {&padded, 1}, {}, nullptr, args.num_threads});
    pooling->compute({{&padded, 1}, args.outputs, {}, nullptr, args.num_threads});
    dispatch_real(y.spec.dtype, [&, n = divisor()]<class T>() {
      for (T& value : std::span(y.as<T>(), y.size())) value /= static_cast<T>(n);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensors padded = invoke("Pad", args.inputs, padding->attrs());
    const Tensors d_padded = pooling->gradient({padded,
                                                args.outputs,
                                                {args.output_grads[0] / divisor()},
                                                args.needed,
                                                args.training,
                                                args.random_key});
    return padding->gradient(
        {args.inputs, padded, d_padded, args.needed, args.training, args.random_key});
  }
};

void register_pooling() {
  register_operator<AnyLayout<Pooling, 1>>(
      {"Pooling", {"data"}, OpKind::general, {"_npx_pooling"}});
  register_operator<FirstPooling>({"Pooling_v1", {"data"}});
  register_operator<PoolingGradient>({"_pooling_gradient", {"data", "output_grad"}});
}

const Family pooling_family(register_pooling);

}  // namespace
}  // namespace parton::ops
