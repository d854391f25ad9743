#include "kernels/filters.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include <fmt/format.h>
#include <hwy/base.h>

#include <parton/threads.h>

#include "kernels/block_copy.h"

namespace parton::hpu {

namespace {

struct alignas(64) CacheLine {
  float floats[16];
};

// It rounds first, because Highway 1.0's conversion truncates.
void narrow_to_bfloat16(const Isa& isa, std::vector<float>& values, void* out) {
  isa.apply(Function::round_to_bfloat16, values.data(), nullptr, nullptr, values.data(),
            std::ssize(values));
  std::ranges::transform(values, static_cast<hwy::bfloat16_t*>(out),
                         [](float value) { return hwy::BF16FromF32(value); });
}

}  // namespace

FilterReader::FilterReader(const Isa& isa, const float* weights, const Filters& filters,
                           std::vector<float> scales)
    : isa_(isa),
      weights_(weights),
      scales_(std::move(scales)),
      taps_(filters.weights.shape.slice(2).num_elements()),
      is_transposed_(filters.transposed_groups != 0),
      inner_(filters.weights.shape[1]),
      group_rows_(filters.weights.shape[0] / std::max<Index>(filters.transposed_groups, 1)) {}

void FilterReader::read(Index filter, Index filters, Index channel, Index channels, float* out,
                        Index width) const {
  if (filters < width) std::fill_n(out, channels * taps_ * width, 0.0F);
  if (is_transposed_) {
    const float* const start =
        weights_ + ((filter / inner_ * group_rows_ + channel) * inner_ + filter % inner_) * taps_;
    if (taps_ == 1) copy_block(isa_, {start, inner_, 1}, {out, width, 1}, channels, filters);
    for (Index i = 0; i < channels && taps_ > 1; ++i) {  // With the taps mirrored.
      copy_block(isa_, {start + i * inner_ * taps_, 1, taps_},
                 {out + ((i + 1) * taps_ - 1) * width, -width, 1}, taps_, filters);
    }
  } else {
    const float* const start = weights_ + (filter * inner_ + channel) * taps_;
    copy_block(isa_, {start, 1, inner_ * taps_}, {out, width, 1}, channels * taps_, filters);
  }
  const std::span<const float> scales(scales_.data() + filter, filters);
  if (std::ranges::count(scales, 1.0F) == filters) return;
  for (float* row = out; row < out + channels * taps_ * width; row += width)
    isa_.apply(Function::multiply, row, scales.data(), nullptr, row, filters);
}

// Long contiguous accesses are several times as fast, so a block is contiguous both in the weights
// and in the panels. A transposed convolution's rows cross the panels, so its blocks have several
// panels.
void FilterReader::for_blocks(const Geometry& g, int threads,
                              FunctionRef<void(const FilterBlock&)> visit) const {
  constexpr Index block_floats = 72 << 10;
  constexpr Index transposed_filters = 256;
  const Index channels = g.channels / g.groups;
  const Index filters = g.filters / g.groups;
  const Index block_filters =
      is_transposed_ ? std::min(transposed_filters, round_up(filters, isa_.panel_width))
                     : isa_.panel_width;
  const Index block_channels = std::min(channels, ceil_div(block_floats, taps_ * block_filters));
  const Index across = ceil_div(filters, block_filters);
  const Index down = ceil_div(channels, block_channels);
  const Index count = g.groups * across * down;
  const Index tasks = std::min<Index>(count, threads);
  parallel_for(tasks, threads, [&](Index task, int /*worker*/) {
    const Index size = block_channels * taps_ * block_filters;
    const auto lines = std::make_unique_for_overwrite<CacheLine[]>(ceil_div(size, 16));
    const Range part = part_of(count, tasks, task);
    for (Index i = part.first; i < part.last; ++i) {
      const Index first = i / down % across * block_filters;
      const Index channel = i % down * block_channels;
      read_block(i / down / across, filters, {first, std::min(first + block_filters, filters)},
                 {channel, std::min(channel + block_channels, channels)},
                 reinterpret_cast<float*>(lines.get()), visit);
    }
  });
}

void FilterReader::read_block(Index group, Index group_filters, Range filters, Range channels,
                              float* rows, FunctionRef<void(const FilterBlock&)> visit) const {
  const auto for_panels = [&](const auto& work) {
    for (Index first = filters.first; first < filters.last; first += isa_.panel_width) {
      const Index real = std::min(isa_.panel_width, filters.last - first);
      work(FilterBlock{group, first, round_up(real, isa_.lanes), channels,
                       rows + (first - filters.first) * channels.size() * taps_},
           real);
    }
  };
  const Index step = is_transposed_ ? 1 : channels.size();
  for (Index i = 0; i < channels.size(); i += step) {
    for_panels([&](const FilterBlock& block, Index real) {
      read(group * group_filters + block.first_filter, real, channels.first + i, step,
           block.rows + i * taps_ * block.width, block.width);
    });
  }
  for_panels([&](const FilterBlock& block, Index /*real*/) { visit(block); });
}

View Filters::add_packed(Program& program, const std::string& key, Index size, Fill fill) const {
  std::vector<View> sources = map.scale_sources();
  sources.push_back(weights);
  const Isa& isa = program.isa();
  auto pack = [filters = *this, fill = std::move(fill), size, &isa](const Frame& frame,
                                                                    float* out) {
    std::vector<float> scales(filters.map.channels());
    for (Index i = 0; i < std::ssize(scales); ++i) scales[i] = filters.map.scale(frame, i);
    const View& stored = filters.weights;
    std::vector<float> widened(stored.dtype == DType::float32 ? 0 : stored.shape.num_elements());
    convert_elements(frame.bytes(stored), stored.dtype, widened.data(), DType::float32,
                     std::ssize(widened));
    const FilterReader given(isa, widened.empty() ? frame[stored] : widened.data(), filters,
                             std::move(scales));
    if (!filters.bfloat16) return fill(given, out);
    std::vector<float> wide(size);
    fill(given, wide.data());
    narrow_to_bfloat16(isa, wide, out);
  };
  return program.add_packed(
      {fmt::format("{} {} {} {} {} {}", isa.name, key, to_string(weights.shape), transposed_groups,
                   bfloat16, map.scale_key()),
       std::move(sources), bfloat16 ? ceil_div(size, 2) : size, std::move(pack)});
}

}  // namespace parton::hpu
