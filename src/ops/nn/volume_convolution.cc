#include "ops/nn/volume_convolution.h"

#include <atomic>
#include <bit>
#include <cstring>

#include "ops/vector_width.h"

namespace parton::ops {
namespace {

constexpr Index widest_lanes = 16;
constexpr Index vectors_per_tile = 3;
constexpr Index positions_per_task = 8 * vectors_per_tile * widest_lanes;
constexpr Index most_filters_per_task = 64;
constexpr Index least_filters_per_task = 8;
// What a tile reads for this many taps stays in the first-level cache, for the next filters.
constexpr Index taps_per_pass = 400;

Index last_tap_of(const WindowAxis& axis) { return (axis.kernel - 1) * axis.dilate; }
Index phases_of(const WindowAxis& axis) { return std::min(axis.stride, last_tap_of(axis) + 1); }
Index phase_extent(const WindowAxis& axis) { return axis.output + last_tap_of(axis) / axis.stride; }

// The zeros at the end of a row that can be those at the start of the next.
Index shared_padding(const WindowAxis& width) {
  const Index after = phase_extent(width) - width.input - width.pad;
  if (width.stride > 1) return 0;
  return std::max<Index>(0, std::min({width.pad, after, last_tap_of(width)}));
}

// The steps from 0 to `count` at which `start + step * stride` is inside the input.
std::pair<Index, Index> steps_inside(const WindowAxis& axis, Index start, Index stride,
                                     Index count) {
  const auto steps_to = [&](Index bound) {
    return std::min(count, ceil_div(std::max<Index>(0, bound - start), stride));
  };
  return {steps_to(0), steps_to(axis.input)};
}

bool has_only_finite_floats(const TensorView& x, int threads) {
  constexpr std::int32_t exponent_bits = 0x7f800000;
  std::atomic<bool> is_finite = true;
  for_ranges(x.size(), 1, threads, [&](Index first, Index last) {
    with_widest_vectors([&]<int>() {
      std::int32_t largest = 0;
      for (const float value : std::span(x.as<float>() + first, last - first)) {
        largest = std::max(largest, std::bit_cast<std::int32_t>(value) & exponent_bits);
      }
      if (largest == exponent_bits) is_finite = false;
    });
  });
  return is_finite;
}

// A call to memcpy would take longer than the copy.
template <Index Piece = widest_lanes>
[[gnu::always_inline]] inline void copy_short_row(const float* from, Index count, float* to) {
  if constexpr (Piece > 1) {
    if (count < Piece) return copy_short_row<Piece / 2>(from, count, to);
  }
  for (Index next = 0; next < count; next += Piece) {
    const Index i = std::min(next, count - Piece);
    std::memcpy(to + i, from + i, Piece * sizeof(float));
  }
}

// Some taps of some channels, for a few filters at a few vectors of positions.
struct TapProduct {
  const float* pixels;
  Index channel_stride;
  Index channels;
  std::span<const Index> offsets;  // Of the taps, from `pixels`.
  const float* weights;
  Index taps;  // From one channel's weights to the next's.
  Index filter_stride;
  float* sums;
  Index next_weights = 0;  // The distance to the weights to prefetch, or 0.
};

template <int VectorBytes, int Filters, int Vectors>
[[gnu::always_inline]] inline void add_tile(const TapProduct& product) {
  using Vector = typename FloatVector<VectorBytes>::Type;
  constexpr Index lanes = VectorBytes / sizeof(float);
  Vector sums[Filters][Vectors] = {};
  for (Index channel = 0; channel < product.channels; ++channel) {
    const float* const pixels = product.pixels + channel * product.channel_stride;
    const float* weight = product.weights + channel * product.taps;
    for (Index tap = 0; product.next_weights != 0 && tap < product.taps; tap += widest_lanes) {
#pragma GCC unroll 8
      for (int filter = 0; filter < Filters; ++filter) {
        __builtin_prefetch(weight + product.next_weights + filter * product.filter_stride + tap, 0,
                           2);
      }
    }
    for (const Index offset : product.offsets) {
      Vector row[Vectors];
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i)
        std::memcpy(&row[i], pixels + offset + i * lanes, VectorBytes);
#pragma GCC unroll 8
      for (int filter = 0; filter < Filters; ++filter) {
#pragma GCC unroll 4
        for (int i = 0; i < Vectors; ++i) {
          sums[filter][i] += row[i] * weight[filter * product.filter_stride];
        }
      }
      __builtin_prefetch(pixels + offset + (Vectors + 1) * lanes);
      ++weight;
    }
  }
#pragma GCC unroll 8
  for (int filter = 0; filter < Filters; ++filter) {
#pragma GCC unroll 4
    for (int i = 0; i < Vectors; ++i) {
      float* const target = product.sums + filter * positions_per_task + i * lanes;
      Vector total;
      std::memcpy(&total, target, VectorBytes);
      total += sums[filter][i];
      std::memcpy(target, &total, VectorBytes);
    }
  }
}

// As many tiles of `Filters` as fit, and then smaller ones.
template <int VectorBytes, int Filters, int Vectors>
[[gnu::always_inline]] inline void add_tiles(TapProduct product, Index filters) {
  for (; filters >= Filters; filters -= Filters) {
    add_tile<VectorBytes, Filters, Vectors>(product);
    product.weights += Filters * product.filter_stride;
    product.sums += Filters * positions_per_task;
  }
  if constexpr (Filters > 1) {
    add_tiles<VectorBytes, (Filters > 4 ? 4 : 1), Vectors>(product, filters);
  }
}

// A run of positions in one plane of results, for some filters of one group.
struct VolumeTask {
  TapProduct product;  // With all channels, and from the first position on.
  Index filters;
  Index positions;
};

template <int VectorBytes>
[[gnu::always_inline]] inline void add_all_tiles(const VolumeTask& task) {
  constexpr Index lanes = VectorBytes / sizeof(float);
  constexpr int filters = VectorBytes == 64 ? 8 : 4;  // The sums fill 3 in 4 registers.
  const Index channels = task.product.channels;
  const Index channels_per_pass = ceil_div(taps_per_pass, task.product.taps);
  for (Index channel = 0; channel < channels; channel += channels_per_pass) {
    TapProduct product = task.product;
    product.pixels += channel * product.channel_stride;
    product.weights += channel * product.taps;
    product.channels = std::min(channels_per_pass, channels - channel);
    if (channel + 2 * channels_per_pass <= channels) {
      product.next_weights = channels_per_pass * product.taps;
    }
    for (Index left = ceil_div(task.positions, lanes); left > 0;) {
      const Index vectors = left == 4 ? 2 : std::min(left, vectors_per_tile);
      switch (vectors) {
        case 1: add_tiles<VectorBytes, filters, 1>(product, task.filters); break;
        case 2: add_tiles<VectorBytes, filters, 2>(product, task.filters); break;
        default: add_tiles<VectorBytes, filters, vectors_per_tile>(product, task.filters);
      }
      left -= vectors;
      product.next_weights = 0;
      product.pixels += vectors * lanes;
      product.sums += vectors * lanes;
    }
  }
}

}  // namespace

bool VolumeConvolution::suits(const Window& window) {
  if (window[0].kernel == 1 || window.input_size() == 0 || window.output_size() == 0) return false;
  const auto fits = [](const WindowAxis& axis) {
    return phase_extent(axis) <= 2 * axis.output &&
           phases_of(axis) * phase_extent(axis) <= 2 * axis.input;
  };
  return fits(window[1]) && fits(window[2]) && window[1].output * window[2].output >= widest_lanes;
}

VolumeConvolution::VolumeConvolution(const Window& window, Index groups, Index channels,
                                     Index filters)
    : window_(window),
      groups_(groups),
      channels_(channels),
      filters_(filters),
      pitch_(phase_extent(window[2]) - shared_padding(window[2])),
      phase_size_(phase_extent(window[1]) * pitch_ + shared_padding(window[2])),
      plane_size_(phases_of(window[1]) * phases_of(window[2]) * phase_size_),
      positions_((window[1].output - 1) * pitch_ + window[2].output) {}

// The last vector reads past the last plane.
Index VolumeConvolution::copy_size() const {
  const Index planes = groups_ * channels_ * window_[0].input;
  return (ceil_div(planes * plane_size_, widest_lanes) + 1) * widest_lanes;
}

Index VolumeConvolution::scratch_size(int threads) const {
  return copy_size() + threads * most_filters_per_task * positions_per_task;
}

void VolumeConvolution::copy_plane(const float* from, float* to) const {
  const WindowAxis& height = window_[1];
  const WindowAxis& width = window_[2];
  std::fill_n(to, plane_size_, 0);
  for (Index phase = 0; phase * phase_size_ < plane_size_; ++phase) {
    const Index top = phase / phases_of(width) - height.pad;
    const Index left = phase % phases_of(width) - width.pad;
    const auto [first_y, last_y] = steps_inside(height, top, height.stride, phase_extent(height));
    const auto [first_x, last_x] = steps_inside(width, left, width.stride, pitch_);
    for (Index y = first_y; y < last_y; ++y) {
      const Index source = (top + y * height.stride) * width.input + left;
      float* const row = to + phase * phase_size_ + y * pitch_;
      if (width.stride == 1) {
        copy_short_row(from + (source + first_x), last_x - first_x, row + first_x);
        continue;
      }
      for (Index x = first_x; x < last_x; ++x) row[x] = from[source + x * width.stride];
    }
  }
}

// Where each tap reads in the copy, for the first window of a plane.
std::vector<Index> VolumeConvolution::tap_offsets() const {
  const WindowAxis& height = window_[1];
  const WindowAxis& width = window_[2];
  std::vector<Index> offsets(window_.taps());
  for (Index tap = 0; tap < window_.taps(); ++tap) {
    const Index x = tap % width.kernel * width.dilate;
    const Index y = tap / width.kernel % height.kernel * height.dilate;
    const Index z = tap / width.kernel / height.kernel * window_[0].dilate;
    const Index phase = y % height.stride * phases_of(width) + x % width.stride;
    offsets[tap] =
        z * plane_size_ + phase * phase_size_ + y / height.stride * pitch_ + x / width.stride;
  }
  return offsets;
}

// Copies sums to the output, without those that lie between a row's end and the pitch.
[[gnu::always_inline]] inline void VolumeConvolution::store(const float* sums, Index first,
                                                            Index count, float* plane) const {
  const Index width = window_[2].output;
  for (Index y = first / pitch_; y * pitch_ < first + count; ++y) {
    const Index begin = std::max<Index>(0, first - y * pitch_);
    const Index end = std::min(width, first + count - y * pitch_);
    if (begin >= end) continue;
    copy_short_row(sums + (y * pitch_ + begin - first), end - begin, plane + y * width + begin);
  }
}

bool VolumeConvolution::try_run(const KernelArgs& args) const {
  if (!has_only_finite_floats(args.inputs[1], args.num_threads)) return false;
  run(args);
  return true;
}

void VolumeConvolution::run(const KernelArgs& args) const {
  const WindowAxis& depth = window_[0];
  const Index plane_results = window_[1].output * window_[2].output;
  const Index plane_pixels = window_[1].input * window_[2].input;
  const Index plane_taps = window_[1].kernel * window_[2].kernel;
  const Index planes = groups_ * channels_ * depth.input;
  const std::vector<Index> offsets = tap_offsets();
  const float* const bias = args.inputs.size() > 2 ? args.inputs[2].as<float>() : nullptr;
  float* const copy = reinterpret_cast<float*>(args.scratch);
  std::fill(copy + planes * plane_size_, copy + copy_size(), 0);

  // Each sum has one order however the filters are divided, so this may follow the threads.
  const Index runs = ceil_div(positions_, positions_per_task);
  Index task_filters = most_filters_per_task;
  const auto count_tasks = [&] {
    return groups_ * ceil_div(filters_, task_filters) * depth.output * runs;
  };
  while (task_filters > least_filters_per_task && count_tasks() < 4 * args.num_threads) {
    task_filters /= 2;
  }

  const auto compute = [&](Index index, float* sums, float* results) {
    const Index first = index % runs * positions_per_task;
    const Index z = index / runs % depth.output;
    const Index block = index / runs / depth.output;
    const Index group = block / ceil_div(filters_, task_filters);
    const Index in_group = block % ceil_div(filters_, task_filters) * task_filters;
    const Index filter = group * filters_ + in_group;
    const auto [front, back] = steps_inside(depth, depth.source(z, 0), depth.dilate, depth.kernel);
    const Index channel_stride = depth.input * plane_size_;
    const Index filter_stride = channels_ * window_.taps();
    // The offsets start again from 0 at the first plane inside the volume.
    const Index start = front < back ? depth.source(z, front) * plane_size_ + first : 0;
    const VolumeTask task{
        {.pixels = copy + group * channels_ * channel_stride + start,
         .channel_stride = channel_stride,
         .channels = channels_,
         .offsets = std::span(offsets).first((back - front) * plane_taps),
         .weights = args.inputs[1].as<float>() + filter * filter_stride + front * plane_taps,
         .taps = window_.taps(),
         .filter_stride = filter_stride,
         .sums = sums},
        std::min(task_filters, filters_ - in_group),
        std::min(positions_per_task, positions_ - first)};
    with_widest_vectors([&]<int VectorBytes>() {
      for (Index i = 0; i < task.filters; ++i) {
        std::fill_n(sums + i * positions_per_task, positions_per_task,
                    bias != nullptr ? bias[filter + i] : 0);
      }
      add_all_tiles<VectorBytes>(task);
      for (Index i = 0; i < task.filters; ++i) {
        store(sums + i * positions_per_task, first, task.positions,
              results + ((filter + i) * depth.output + z) * plane_results);
      }
    });
  };

  for (Index item = 0; item < args.outputs[0].shape()[0]; ++item) {
    const float* const image = args.inputs[0].as<float>() + item * planes * plane_pixels;
    for_ranges(planes, plane_size_, args.num_threads, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i)
        copy_plane(image + i * plane_pixels, copy + i * plane_size_);
    });
    parallel_for(count_tasks(), args.num_threads, [&](Index index, int worker) {
      compute(index, copy + copy_size() + worker * most_filters_per_task * positions_per_task,
              args.outputs[0].as<float>() + item * groups_ * filters_ * window_.output_size());
    });
  }
}

}  // namespace parton::ops
