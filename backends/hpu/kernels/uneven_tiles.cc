#include "kernels/uneven_tiles.h"

#include <algorithm>
#include <array>

#include "kernels/block_copy.h"

namespace parton::hpu {

UnevenTiles::UnevenTiles(Program& program, Index size, const Geometry& geometry, Filters filters,
                         Index most_filters, int threads)
    : isa_(program.isa()),
      size_(size),
      g_(geometry),
      filters_(std::move(filters)),
      padded_pixels_(round_up(size * size, isa_.lanes)),
      block_size_(most_filters * padded_pixels_),
      worker_size_(g_.channels * g_.taps() * padded_pixels_ + 2 * block_size_ + most_filters),
      scratch_(program.add_temporary(threads * worker_size_)) {
  // A filter is one run, or in a transposed convolution one for each channel.
  for (Index run = 0; run < (filters_.transposed_groups != 0 ? g_.channels : 1); ++run) {
    run_offsets_.push_back(run * g_.filters * g_.taps());
  }
  views_ = filters_.map.scale_sources();
  views_.push_back(filters_.weights);
  views_.push_back(scratch_);
}

const float* UnevenTiles::pixel_at(Image<const float> input, Index y, Index x) const {
  y -= g_.vertical.pad;
  x -= g_.horizontal.pad;
  const bool is_inside = y >= 0 && y < input.height && x >= 0 && x < input.width;
  return is_inside ? input.data + (y * input.width + x) * input.pixel_stride : nullptr;
}

WinogradTile UnevenTiles::extent_of(WinogradTile corner) const {
  return {std::min(size_, g_.output_height - corner.y),
          std::min(size_, g_.output_width - corner.x)};
}

bool UnevenTiles::is_uneven(Image<const float> input, WinogradTile corner) const {
  constexpr double most_energy = 1e60;  // Beyond it, the transforms may overflow.
  std::array<std::array<double, 6>, 6> energies{};
  double total = 0;
  for (Index y = 0; y < size_ + 2; ++y) {
    for (Index x = 0; x < size_ + 2; ++x) {
      const float* const pixel = pixel_at(input, corner.y + y, corner.x + x);
      if (pixel == nullptr) continue;
      const Moments m = isa_.moments(pixel, g_.channels);
      total += energies[y][x] = m.variance + m.mean * m.mean;
    }
  }
  if (!(total < most_energy)) return true;
  const WinogradTile extent = extent_of(corner);
  for (Index output = 0; output < extent.y * extent.x; ++output) {
    double window = 0;
    for (Index tap = 0; tap < 9; ++tap) {
      window += energies[output / extent.x + tap / 3][output % extent.x + tap % 3];
    }
    if (total > window * winograd_most_energy_ratio) return true;
  }
  return false;
}

// As Product::b: a column for each output, and a row for each channel and tap.
void UnevenTiles::gather_windows(Image<const float> input, WinogradTile corner,
                                 float* panels) const {
  const Index depth = g_.channels * 9;
  std::fill_n(panels, depth * padded_pixels_, 0.0F);
  for (Index output = 0; output < size_ * size_; ++output) {
    const Index first = output / isa_.panel_width * isa_.panel_width;
    const Index width = std::min(isa_.panel_width, padded_pixels_ - first);
    for (Index tap = 0; tap < 9; ++tap) {
      const float* const pixel =
          pixel_at(input, corner.y + output / size_ + tap / 3, corner.x + output % size_ + tap % 3);
      if (pixel == nullptr) continue;
      const Index row = filters_.transposed_groups != 0 ? 8 - tap : tap;
      float* const column = panels + first * depth + row * width + output - first;
      for (Index c = 0; c < g_.channels; ++c) column[c * 9 * width] = pixel[c];
    }
  }
}

void UnevenTiles::compute(const Frame& frame, Image<const float> input, const TileOutputs& outputs,
                          int worker) const {
  const auto& [image, corner, first_filter, filters, epilogue] = outputs;
  float* const by_filter = frame[scratch_] + worker * worker_size_;
  float* const by_pixel = by_filter + block_size_;
  float* const windows = by_pixel + block_size_;
  float* const scales = windows + g_.channels * 9 * padded_pixels_;
  gather_windows(input, corner, windows);
  const Index run_length = g_.channels * 9 / std::ssize(run_offsets_);
  isa_.multiply({.rows = filters,
                 .columns = padded_pixels_,
                 .a = frame[filters_.weights] + first_filter * run_length,
                 .a_stride = run_length,
                 .run_offsets = run_offsets_,
                 .run_length = run_length,
                 .b = windows,
                 .next_b = windows,
                 .c = by_filter,
                 .c_stride = padded_pixels_});
  copy_block(isa_, {by_filter, 1, padded_pixels_}, {by_pixel, filters, 1}, size_ * size_, filters);

  for (Index i = 0; i < filters; ++i) scales[i] = filters_.map.scale(frame, first_filter + i);
  const WinogradTile extent = extent_of(corner);
  for (Index y = 0; y < extent.y; ++y) {
    const Index pixel = (corner.y + y) * image.width + corner.x;
    isa_.window_row({.mode = WindowRow::Mode::weighted,
                     .input = {by_pixel, size_, size_, filters},
                     .channels = filters,
                     .vertical = {},
                     .horizontal = {},
                     .weights = scales,
                     .center = nullptr,
                     .y = y,
                     .output_width = extent.x,
                     .output = image.data + pixel * image.pixel_stride,
                     .output_stride = image.pixel_stride,
                     .epilogue = epilogue.from(pixel, 0)});
  }
}

}  // namespace parton::hpu
