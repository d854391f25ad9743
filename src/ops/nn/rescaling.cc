// Normalizations that divide by a sum of squares. They square in float64, where nothing overflows.
#include <cmath>

#include "ops/gradients.h"
#include "ops/nn/lines.h"

namespace parton::ops {
namespace {

struct L2Normalization final : RealOperator<L2Normalization> {
  float eps = 1e-10F;
  std::string mode = "instance";

  void fields(Fields& fields) override {
    fields.optional("eps", eps);
    fields.choice("mode", mode, {"instance", "channel", "spatial"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const int least = mode == "spatial" ? 3 : 2;
    require(inputs[0].shape.rank() >= least, "the input needs at least {} axes", least);
    return {require_real(inputs[0])};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& shape = args.inputs[0].shape();
    const AxisSplit s =
        mode == "channel" ? AxisSplit(shape, 1) : split_at_tail(shape, mode == "instance" ? 1 : 2);
    for_lines<T>(args, s, [&](Line<const T> x, Line<T> y, Index /*index*/) {
      double squares = 0;
      for (Index i = 0; i < s.extent; ++i) squares += double{x[i]} * x[i];
      const double scale = 1 / std::sqrt(squares + eps);
      for (Index i = 0; i < s.extent; ++i) y[i] = static_cast<T>(x[i] * scale);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& y = args.outputs[0];
    const Tensor& dy = args.output_grads[0];
    Shape lines = x.shape();
    for (int axis = mode == "spatial" ? 2 : 1; axis < (mode == "channel" ? 2 : lines.rank());
         ++axis) {
      lines[axis] = 1;
    }
    const Tensor scale = rsqrt(sum_to(square(as_dtype(x, DType::float64)), lines) + eps);
    return {(dy - y * sum_to(dy * y, lines)) * as_dtype(scale, x.dtype())};
  }
};

// Local response normalization, over a window of neighboring channels.
struct Lrn final : RealOperator<Lrn> {
  float alpha = 1e-4F;
  float beta = 0.75F;
  float knorm = 2;
  Index nsize = 0;

  void fields(Fields& fields) override {
    fields.optional("alpha", alpha);
    fields.optional("beta", beta);
    fields.optional("knorm", knorm);
    fields.required("nsize", nsize);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("nsize", nsize, 1);
    require(nsize % 2 == 1, "'nsize' is {}, but must be odd", nsize);
    require(inputs[0].shape.rank() >= 2, "the input needs axes of batch and channels");
    return {require_real(inputs[0])};
  }

  double weight() const { return alpha / static_cast<double>(nsize); }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.inputs[0].shape(), 1);
    const double factor = weight();
    for_ranges(s.outer * s.extent, s.inner * 8, args.num_threads, [&](Index first, Index last) {
      std::vector<double> squares;
      for (Index plane = first; plane < last; ++plane) {
        const T* const x = args.inputs[0].as<T>() + plane * s.inner;
        T* const y = args.outputs[0].as<T>() + plane * s.inner;
        const Index channel = plane % s.extent;
        squares.assign(s.inner, 0);
        for (Index k = -std::min(nsize / 2, channel); k <= nsize / 2 && channel + k < s.extent;
             ++k) {
          const T* const other = x + k * s.inner;
          for (Index i = 0; i < s.inner; ++i) squares[i] += double{other[i]} * other[i];
        }
        for (Index i = 0; i < s.inner; ++i) {
          // The power in float32 is faster, where its base and its result fit.
          const double norm = knorm + factor * squares[i];
          y[i] = norm < 1e15 ? x[i] * std::pow(static_cast<T>(norm), T{-beta})
                             : static_cast<T>(x[i] * std::pow(norm, -double{beta}));
        }
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const auto wide = [](const Tensor& values) { return as_dtype(values, DType::float64); };
    const Tensor x = wide(args.inputs[0]);
    const Tensor dy = wide(args.output_grads[0]);
    const AxisSplit s(x.shape(), 1);
    const auto window_sum = [&](const Tensor& values) {
      return as_shape(pooling(as_shape(values, {s.outer, 1, s.extent, s.inner}), {nsize, 1},
                              {.type = "sum", .stride = {1, 1}, .pad = {nsize / 2, 0}}),
                      x.shape());
    };
    const Tensor norm = window_sum(square(x)) * weight() + knorm;
    const Tensor dx = dy * pow(norm, -beta) -
                      x * window_sum(dy * wide(args.outputs[0]) / norm) * (2 * beta * weight());
    return {as_dtype(dx, args.inputs[0].dtype())};
  }
};

void register_rescaling() {
  register_operator<L2Normalization>({"L2Normalization", {"data"}});
  register_operator<Lrn>({"LRN", {"data"}});
}

const Family rescaling_family(register_rescaling);

}  // namespace
}  // namespace parton::ops
