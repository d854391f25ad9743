// ONNX's Fourier transforms, and the windows and filter banks that go with them. The last axis of a
// signal holds a real number, or a real and an imaginary part.
#include <cmath>
#include <numbers>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/onnx/extents.h"
#include "tensor/values/tensor_impl.h"

namespace parton::onnx {
namespace {

// The discrete Fourier transform without its scale, of lines x samples x parts. Samples that are
// missing from the length are zeros.
struct FourierSums {
  Index length;
  Index bins;  // How many of the results are wanted.
  bool is_inverse;

  Tensor operator()(const Tensor& x) const {
    // Up to here a matrix product, which any backend takes, costs little more than an FFT.
    constexpr Index longest_product = 1024;
    return length <= longest_product ? by_product(x) : by_fft(x);
  }

  Tensor by_product(const Tensor& x) const {
    const Index samples = x.shape()[1], parts = x.shape()[2];
    Reals roots;  // Each root of unity, and for an imaginary part the same times i.
    for (Index k = 0; k < length; ++k) {
      const double angle = (is_inverse ? 2 : -2) * std::numbers::pi * static_cast<double>(k) /
                           static_cast<double>(length);
      roots.insert(roots.end(), {std::cos(angle), std::sin(angle)});
      if (parts == 2) roots.insert(roots.end(), {-std::sin(angle), std::cos(angle)});
    }
    const Tensor powers =
        core::apply("remainder", core::coordinates({samples, 1}, 0) * core::range(bins),
                    static_cast<double>(length));
    const Tensor table =
        core::constant(converted(Tensor::from(roots, {length, parts, 2}), x.dtype()));
    const Tensor basis = core::transpose(core::gather(table, powers, 0), {0, 2, 1, 3});
    const Index lines = x.shape()[0];
    return core::reshape(core::matmul(core::reshape(x, {lines, samples * parts}),
                                      core::reshape(basis, {samples * parts, bins * 2})),
                         {lines, bins, 2});
  }

  // The kernel takes real lines, and only goes forwards.
  Tensor by_fft(const Tensor& x) const {
    const Index lines = x.shape()[0];
    const Tensor padded = core::pad(x, core::scalar(0, x.dtype()), {0, 0, 0},
                                    {0, length - x.shape()[1], 0}, {0, 0, 0});
    const auto of_part = [&](Index part) {
      const Tensor line = core::reshape(core::narrow(padded, 2, part, 1), {lines, length});
      const Tensor pairs = core::reshape(parton::call("_contrib_fft", {line}), {lines, length, 2});
      const Tensors sums = split(core::narrow(pairs, 1, 0, bins), 2, 2);
      return std::pair(sums[0], is_inverse ? -sums[1] : sums[1]);
    };
    const auto [real, imaginary] = of_part(0);
    if (x.shape()[2] == 1) return core::concatenate({real, imaginary}, 2);
    const auto [turned_real, turned_imaginary] = of_part(1);
    return core::concatenate({real - turned_imaginary, imaginary + turned_real}, 2);
  }
};

Index parts_of_signal(const Tensor& x) {
  const Shape shape = ops::require_real(x.spec()).shape;
  require(shape.rank() >= 2 && (shape[-1] == 1 || shape[-1] == 2),
          "a signal of {} does not end in an axis of one or two parts", shape);
  return shape[-1];
}

Index length_of(const Call& call, const char* key, Index fallback) {
  const Index length = call.integer(key, fallback);
  ops::require_count(key, length, 1);
  return length;
}

// The real signal whose spectrum starts with `half`. The bins that it leaves out mirror its own,
// and so count these twice.
Tensor real_signal_of(const Tensor& half, Index length) {
  const Tensor bin = core::coordinates(half.shape(), 1);
  const Tensor counts = 1 + (bin > 0) * (bin * 2 < static_cast<double>(length));
  return core::narrow(FourierSums{length, length, true}(half * core::cast(counts, half.dtype())), 2,
                      0, 1);
}

Tensors transform_signal(const Call& call) {
  const Index parts = parts_of_signal(call.x());
  const Shape x = call.x().shape();
  const int axis = call.axis("axis", call.opset() < 20 ? 1 : -2, x.rank());
  require(axis < x.rank() - 1, "the last axis holds a number's parts, and cannot be transformed");
  const bool is_inverse = call.flag("inverse"), is_onesided = call.flag("onesided");
  require(!is_onesided || parts == (is_inverse ? 2 : 1), "a one-sided {}",
          is_inverse ? "inverse needs a complex input" : "transform needs a real input");
  const bool gives_reals = is_inverse && is_onesided;
  const Index length = length_of(call, "dft_length", gives_reals ? 2 * (x[axis] - 1) : x[axis]);
  const Index bins = is_onesided ? length / 2 + 1 : length;

  const Index outer = x.slice(0, axis).num_elements();
  const Index inner = x.slice(axis + 1, x.rank() - 1).num_elements();
  const Index samples = std::min(x[axis], gives_reals ? bins : length);
  const Tensor kept =
      core::reshape(core::narrow(call.x(), axis, 0, samples), {outer, samples, inner, parts});
  const Tensor lines = core::reshape(core::transpose(kept, {0, 2, 1, 3}),
                                     {Shape{outer, inner}.num_elements(), samples, parts});
  Tensor sums =
      gives_reals ? real_signal_of(lines, length) : FourierSums{length, bins, is_inverse}(lines);
  if (is_inverse) sums /= static_cast<double>(length);
  Shape y = x;
  y[axis] = sums.shape()[1];
  y[-1] = sums.shape()[2];
  return {core::reshape(
      core::transpose(core::reshape(sums, {outer, inner, y[axis], y[-1]}), {0, 2, 1, 3}), y)};
}

Tensors transform_frames(const Call& call) {
  // PyTorch's exporters leave out the axis of parts.
  const Tensor signal = call.x().shape().rank() == 2 ? expand_dims(call.x(), 2) : call.x();
  const Index parts = parts_of_signal(signal);
  const Shape x = signal.shape();
  require(x.rank() == 3, "the signal must have 3 axes: batch, samples and parts");
  const Tensor window = call.optional_input("window");
  const Index length = length_of(call, "frame_length", window.defined() ? window.shape()[0] : x[1]);
  require_shape(call, "window", {length});
  require(length <= x[1], "a frame has {} samples, but the signal only {}", length, x[1]);
  const bool is_onesided = call.flag("onesided", true);
  require(!is_onesided || parts == 1, "a one-sided transform needs a real input");
  const Index step = length_of(call, "frame_step", 0), count = (x[1] - length) / step + 1;

  const Tensor starts = core::coordinates({count, 1}, 0) * static_cast<double>(step);
  Tensor frames = core::gather(signal, starts + core::range(length), 1);
  if (window.defined()) frames *= core::reshape(window, {length, 1});
  const FourierSums sums{length, is_onesided ? length / 2 + 1 : length, false};
  return {core::reshape(sums(core::reshape(frames, {x[0] * count, length, parts})),
                        {x[0], count, sums.bins, 2})};
}

// The type in which to compute an output of the type that the attribute asks for.
DType type_for_table(const Call& call) {
  const DType wanted = call.dtype("output_datatype", DType::float32);
  return wanted == DType::float64 ? wanted : DType::float32;
}

// The sum of `terms[k]` times the cosine of k turns over the window.
Tensors cosine_window(const Call& call, const Reals& terms) {
  const Index size = counts_of(call, "size", 1, 0)[0];
  const DType wanted = call.dtype("output_datatype", DType::float32);
  const auto period = static_cast<double>(call.flag("periodic", true) ? size : size - 1);
  if (period <= 0) return {core::full({size}, 1, wanted)};
  const Tensor angles =
      core::cast(core::range(size), type_for_table(call)) * (2 * std::numbers::pi / period);
  Tensor window = cos(angles) * terms[1] + terms[0];
  if (terms.size() > 2) window += cos(angles * 2) * terms[2];
  return {core::cast(window, wanted)};
}

Tensors hamming_window(const Call& call) {
  const double alpha = call.opset() < 29 ? 25.0 / 46 : 0.54;
  return cosine_window(call, {call.real("alpha", alpha), -call.real("beta", 1 - alpha)});
}

// The bins where the triangles start, peak and end. They are evenly spaced in mels.
Reals mel_edges(const Call& call, Index bands, Index length) {
  const double low = call.real("lower_edge_hertz"), high = call.real("upper_edge_hertz");
  require(low >= 0 && low <= high && std::isfinite(high), "the edges of {} and {} Hz are no range",
          low, high);
  const auto rate = static_cast<double>(length_of(call, "sample_rate", 0));
  constexpr double corner_hertz = 700;
  const double first = std::log1p(low / corner_hertz);
  const double step = (std::log1p(high / corner_hertz) - first) / static_cast<double>(bands + 2);
  Reals edges;
  for (Index i = 0; i < bands + 2; ++i) {
    const double hertz =
        i == 0 ? low : corner_hertz * std::expm1(first + static_cast<double>(i) * step);
    edges.push_back(std::floor(static_cast<double>(length + 1) * hertz / rate));
  }
  return edges;
}

Tensors mel_weights(const Call& call) {
  constexpr Index most_bands = 1 << 16;
  const Index bands = length_of(call, "num_mel_bins", 0), length = length_of(call, "dft_length", 0);
  require(bands <= most_bands, "'num_mel_bins' is {}, but may be {} at most", bands, +most_bands);
  constexpr Index most_samples = 1 << 24;  // Up to which float32 counts the bins exactly.
  require(length <= most_samples, "'dft_length' is {}, but may be {} at most", length,
          +most_samples);
  const DType dtype = type_for_table(call);
  const Tensor edges =
      core::constant(converted(Tensor::from(mel_edges(call, bands, length), {bands + 2}), dtype));
  const Tensor widths =
      maximum(core::narrow(edges, 0, 1, bands + 1) - core::narrow(edges, 0, 0, bands + 1), 1);
  const Tensor past_peak = core::cast(core::coordinates({length / 2 + 1, 1}, 0), dtype) -
                           core::narrow(edges, 0, 1, bands);
  const Tensor drop = maximum(-past_peak / core::narrow(widths, 0, 0, bands),
                              past_peak / core::narrow(widths, 0, 1, bands));
  return {core::cast(relu(1 - drop), call.dtype("output_datatype", DType::float32))};
}

const ops::Family spectrum_definitions([] {
  const std::string of_windows = "periodic output_datatype:type";
  const auto window = [](const Reals& terms) {
    return [terms](const Call& call) { return cosine_window(call, terms); };
  };
  define({
      {"DFT", "input $dft_length $axis", "inverse onesided", transform_signal},
      {"STFT", "signal $frame_step window $frame_length", "onesided", transform_frames},
      {"HannWindow", "$size", of_windows, window({0.5, -0.5})},
      {"BlackmanWindow", "$size", of_windows, window({0.42, -0.5, 0.08})},
      {"HammingWindow", "$size", of_windows + " alpha beta", hamming_window},
      {"MelWeightMatrix",
       "$num_mel_bins $dft_length $sample_rate $lower_edge_hertz $upper_edge_hertz",
       "output_datatype:type", mel_weights},
  });
});

}  // namespace
}  // namespace parton::onnx
