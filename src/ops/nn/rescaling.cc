// Normalizations that divide by a sum of squares. So that nothing overflows, the kernels square in
// float64 where they must, and the lowerings and gradients in units of the largest term.
#include <array>
#include <cmath>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/lines.h"
#include "ops/vector_width.h"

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

  Tensor divisors(const Tensor& x) const {
    Shape axes;
    const int end = mode == "channel" ? 2 : x.shape().rank();
    for (int axis = mode == "spatial" ? 2 : 1; axis < end; ++axis) axes.push_back(axis);
    return call("_hypot_scalar", {norm(x, axes, true)}, {{"scalar", std::sqrt(double{eps})}});
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {args.inputs[0] / divisors(args.inputs[0])};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& y = args.outputs[0];
    const Tensor& dy = args.output_grads[0];
    const Tensor norms = divisors(args.inputs[0]);
    return {(dy - y * sum_to(dy * y, norms.shape())) / norms};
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

  static constexpr Index pixels_per_block = 512;

  // Normalizes up to a block of pixels of one channel, whose window is from `low` to `high`
  // channels away.
  template <class T>
  [[gnu::always_inline]] void normalize(const T* x, T* y, Index count, Index low, Index high,
                                        Index channel_stride) const {
    std::array<T, pixels_per_block> norms;
    const T* other = x + low * channel_stride;
    for (Index i = 0; i < count; ++i) norms[i] = other[i] * other[i];
    for (Index k = low; k < high; ++k) {
      other += channel_stride;
      for (Index i = 0; i < count; ++i) norms[i] += other[i] * other[i];
    }
    // Prefetches the next block, which arrives during this one's square roots.
    for (Index i = count; i < 2 * count; i += 64 / sizeof(T)) {
      __builtin_prefetch(other + i);
      __builtin_prefetch(y + i, 1);
    }
    // Outside this range, a square or the power may have left that of float32.
    const auto is_extreme = [](T norm) { return !((norm > T(1e-15)) & (norm < T(1e15))); };
    const auto factor = static_cast<T>(weight());
    const T offset = knorm;
    int extremes = 0;
    for (Index i = 0; i < count; ++i) {
      norms[i] = offset + factor * norms[i];
      extremes += is_extreme(norms[i]);
    }
    if (beta == 0.75F) {  // Nearly every model's, and vector units have square roots.
      for (Index i = 0; i < count; ++i) {
        const T root = std::sqrt(norms[i]);
        y[i] = x[i] / (root * std::sqrt(root));
      }
    } else {
      for (Index i = 0; i < count; ++i) y[i] = x[i] * std::pow(norms[i], T{-beta});
    }
    for (Index i = 0; extremes > 0 && i < count; ++i) {
      if (!is_extreme(norms[i])) continue;
      double squares = 0;
      for (Index k = low; k <= high; ++k) squares += std::pow(x[k * channel_stride + i], 2);
      y[i] = static_cast<T>(x[i] * std::pow(knorm + weight() * squares, -double{beta}));
    }
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.inputs[0].shape(), 1);
    const Index blocks = ceil_div(s.inner, pixels_per_block);
    const auto normalize_blocks = [&](Index first, Index last) {
      for (Index block = first; block < last; ++block) {
        const Index plane = block / blocks;
        const Index channel = plane % s.extent;
        const Index pixel = block % blocks * pixels_per_block;
        const Index start = plane * s.inner + pixel;
        with_widest_vectors([&]<int>() {
          normalize(args.inputs[0].as<T>() + start, args.outputs[0].as<T>() + start,
                    std::min(pixels_per_block, s.inner - pixel), -std::min(nsize / 2, channel),
                    std::min(nsize / 2, s.extent - 1 - channel), s.inner);
        });
      }
    };
    for_ranges(s.outer * s.extent * blocks, std::min(s.inner, pixels_per_block), args.num_threads,
               normalize_blocks);
  }

  // For each place in the window, `x` shifted along its channels, with `outside` past their ends.
  Tensors neighbors(const Tensor& x, double outside = 0) const {
    const Index channels = x.shape()[1];
    const Shape none = Shape::filled(x.shape().rank(), 0);
    const Shape reach = with_axis_replaced(none, 1, {std::min(nsize / 2, channels - 1)});
    const Tensor padded = core::pad(x, core::scalar(outside, x.dtype()), reach, reach, none);
    Tensors shifted;
    for (Index i = 0; i <= 2 * reach[1]; ++i) {
      shifted.push_back(i == reach[1] ? x : core::narrow(padded, 1, i, channels));
    }
    return shifted;
  }

  // The square root of the base of the power.
  Tensor roots(const Tensor& x) const {
    const Tensors sizes = neighbors(abs(x));
    Tensor largest = sizes[0];
    for (const Tensor& size : std::span(sizes).subspan(1)) largest = maximum(largest, size);
    const Tensor unit = core::clamp(largest, 1, 0x1p126).detach();
    Tensors squares;
    for (const Tensor& size : sizes) squares.push_back(square(size / unit));
    return sqrt(add_n(squares) * weight() + knorm / unit / unit) * unit;
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor factor = pow(roots(args.inputs[0]), -beta);
    return {args.inputs[0] * factor * factor};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& dy = args.output_grads[0];
    if (is_empty(x)) return {};
    const Tensor root = roots(x);
    const Tensors divisors = neighbors(root, INFINITY);
    Tensors terms = neighbors(dy * args.outputs[0] / root);
    for (std::size_t i = 0; i < terms.size(); ++i) terms[i] *= x / divisors[i];
    return {dy * pow(root, -2.0 * beta) - add_n(terms) * (2 * beta * weight())};
  }
};

void register_rescaling() {
  register_operator<L2Normalization>({"L2Normalization", {"data"}});
  register_operator<Lrn>({"LRN", {"data"}});
}

const Family rescaling_family(register_rescaling);

}  // namespace
}  // namespace parton::ops
