// The operators of compact bilinear pooling, which MXNet has only on a GPU. All work on the last
// axis.
#include <complex>
#include <numbers>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/indices.h"

namespace parton::ops {
namespace {

using Complex = std::complex<double>;

Shape with_last_axis(Shape shape, Index extent) {
  shape[-1] = extent;
  return shape;
}

const TensorSpec& require_lines(const TensorSpec& x) {
  require(x.shape.rank() > 0, "the input needs at least one axis");
  return require_real(x);
}

// Cooley and Tukey's algorithm for any length. `roots` are the powers of the whole length's root of
// unity, and this call transforms every `stride`-th element.
void transform_line(const Complex* x, Index stride, const std::vector<Complex>& roots, Complex* y) {
  const Index length = std::ssize(roots) / stride;
  if (length == 1) return void(*y = *x);
  Index radix = 2;
  while (length % radix != 0) ++radix;
  const Index part = length / radix;
  for (Index r = 0; r < radix; ++r)
    transform_line(x + r * stride, stride * radix, roots, y + r * part);
  std::vector<Complex> parts(radix);
  for (Index k = 0; k < part; ++k) {
    for (Index r = 0; r < radix; ++r) parts[r] = y[r * part + k];
    for (Index at = k; at < length; at += part) {
      y[at] = 0;
      for (Index r = 0; r < radix; ++r) y[at] += parts[r] * roots[r * at % length * stride];
    }
  }
}

// From real numbers to pairs of a real and an imaginary part, or back to the real parts. Neither
// way divides by the length, so each is the other's gradient.
struct FourierTransform final : RealOperator<FourierTransform> {
  explicit FourierTransform(bool inverse) : inverse(inverse) {}

  bool inverse;

  void fields(Fields& fields) override { fields.hints({"compute_size"}); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_lines(inputs[0]);
    require(!inverse || x.shape[-1] % 2 == 0, "the last axis must hold pairs of numbers");
    const Index extent = inverse ? x.shape[-1] / 2 : Shape{x.shape[-1], 2}.num_elements();
    return {{with_last_axis(x.shape, extent), x.dtype}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Index length = (inverse ? args.outputs[0] : args.inputs[0]).shape()[-1];
    const double step = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
    std::vector<Complex> roots(length);
    for (Index i = 0; i < length; ++i) roots[i] = std::polar(1.0, step * static_cast<double>(i));
    const Index lines = args.inputs[0].size() / args.inputs[0].shape()[-1];
    for_ranges(lines, 16 * length, args.num_threads, [&](Index first, Index last) {
      std::vector<Complex> given(length);
      std::vector<Complex> result(length);
      const T* x = args.inputs[0].as<T>() + first * args.inputs[0].shape()[-1];
      T* y = args.outputs[0].as<T>() + first * args.outputs[0].shape()[-1];
      for (Index line = first; line < last; ++line) {
        for (Complex& value : given) {
          value = *x++;
          if (inverse) value.imag(*x++);
        }
        transform_line(given.data(), 1, roots, result.data());
        for (const Complex value : result) {
          *y++ = static_cast<T>(value.real());
          if (!inverse) *y++ = static_cast<T>(value.imag());
        }
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return invoke(inverse ? "_contrib_fft" : "_contrib_ifft", args.output_grads);
  }
};

// Adds each feature, times its sign in `s`, to the output that `h` names for it.
struct CountSketch final : RealOperator<CountSketch> {
  Index out_dim = 0;

  void fields(Fields& fields) override {
    fields.required("out_dim", out_dim);
    fields.hints({"processing_batch_size"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_lines(inputs[0]);
    require_count("out_dim", out_dim, 1);
    inputs.expect(1, {{1, x.shape[-1]}, inputs.dtype(1)});
    inputs.expect(2, {{1, x.shape[-1]}, x.dtype});
    return {{with_last_axis(x.shape, out_dim), x.dtype}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const std::vector<Index> places = read_indices(args.inputs[1], out_dim, "raise");
    const Index features = std::ssize(places);
    for_ranges(args.outputs[0].size() / out_dim, features, args.num_threads,
               [&](Index first, Index last) {
                 for (Index line = first; line < last; ++line) {
                   const T* const x = args.inputs[0].as<T>() + line * features;
                   T* const y = args.outputs[0].as<T>() + line * out_dim;
                   std::fill_n(y, out_dim, 0);
                   for (Index i = 0; i < features; ++i)
                     y[places[i]] += args.inputs[2].as<T>()[i] * x[i];
                 }
               });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const auto& [shape, dtype] = args.outputs[0];
    const Shape features{args.inputs[0].shape()[-1]};
    return {
        core::scatter(core::full(shape, 0, dtype),
                      lowered_indices(core::reshape(args.inputs[1], features), out_dim, "raise"),
                      args.inputs[0] * core::reshape(args.inputs[2], features), -1, "add")};
  }

  // As in MXNet, `s` is a constant.
  Tensors gradient(const GradientArgs& args) const override {
    const Shape features{args.inputs[0].shape()[-1]};
    return {call("take", {args.output_grads[0], as_shape(args.inputs[1], features)},
                 {{"axis", -1}, {"mode", "raise"}}) *
            as_shape(args.inputs[2], features)};
  }
};

void register_sketches() {
  register_operator<FourierTransform>({"_contrib_fft", {"data"}}, false);
  register_operator<FourierTransform>({"_contrib_ifft", {"data"}}, true);
  register_operator<CountSketch>({"_contrib_count_sketch", {"data", "h", "s"}});
}

const Family sketches_family(register_sketches);

}  // namespace
}  // namespace parton::ops
