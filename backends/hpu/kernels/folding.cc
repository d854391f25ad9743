#include "kernels/folding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/format.h>

#include "kernels/block_copy.h"

namespace parton::hpu {

namespace {

void narrow_to_bfloat16(const Isa& isa, std::vector<float>& values, void* out) {
  isa.apply(Function::round_to_bfloat16, values.data(), nullptr, nullptr, values.data(),
            std::ssize(values));
  std::ranges::transform(values, static_cast<std::uint16_t*>(out),
                         [](float value) { return std::bit_cast<std::uint32_t>(value) >> 16; });
}

}  // namespace

void ChannelMap::append(Scalar map) {
  maps_.emplace_back(map);
  key_ += fmt::format(" *{}+{}", map.scale, map.shift);
}

void ChannelMap::append(const Bias& map) {
  maps_.emplace_back(map);
  key_ += " bias";
  sources_.push_back(map.shifts);
}

void ChannelMap::append(const BatchNorm& map) {
  maps_.emplace_back(map);
  key_ += fmt::format(" norm({}", map.epsilon);
  for (const View& view : {map.gamma, map.beta, map.mean, map.variance, map.inverse_deviation}) {
    key_ += view ? " +" : " -";
    if (view) sources_.push_back(view);
  }
  key_ += ")";
}

ChannelMap::Scalar ChannelMap::evaluate(const Frame& frame, Index channel) const {
  const auto weight = [&](const View& view, double absent = 0) {
    return view ? frame[view][channel] : absent;
  };
  Scalar whole{1, 0};
  for (const auto& map : maps_) {
    Scalar next{1, 0};
    if (const auto* const scalar = std::get_if<Scalar>(&map)) next = *scalar;
    if (const auto* const bias = std::get_if<Bias>(&map)) next.shift = weight(bias->shifts);
    if (const auto* const norm = std::get_if<BatchNorm>(&map)) {
      whole.shift -= weight(norm->mean);  // Before any scaling, so that a large bias cancels it.
      next.scale =
          weight(norm->gamma, 1) * (norm->inverse_deviation
                                        ? weight(norm->inverse_deviation)
                                        : 1 / std::sqrt(weight(norm->variance) + norm->epsilon));
      next.shift = weight(norm->beta);
    }
    whole = {whole.scale * next.scale, whole.shift * next.scale + next.shift};
  }
  return whole;
}

std::vector<float> ChannelMap::evaluate(const Frame& frame, double Scalar::*part) const {
  std::vector<float> parts(channels_);
  for (Index channel = 0; channel < channels_; ++channel) {
    parts[channel] = static_cast<float>(evaluate(frame, channel).*part);
  }
  return parts;
}

View ChannelMap::add_part(Program& program, const std::string& name, double Scalar::*part) const {
  return program.add_prepared({fmt::format("{} {}{}", name, channels_, key_), sources_, channels_,
                               [map = *this, part](const Frame& frame, float* out) {
                                 std::ranges::copy(map.evaluate(frame, part), out);
                               }});
}

FilterReader::FilterReader(const float* weights, const Filters& filters, std::vector<float> scales)
    : weights_(weights),
      scales_(std::move(scales)),
      taps_(filters.weights.shape.slice(2).num_elements()),
      is_transposed_(filters.transposed_groups != 0),
      inner_(filters.weights.shape[1]),
      group_rows_(filters.weights.shape[0] / std::max<Index>(filters.transposed_groups, 1)) {}

void FilterReader::read(Index filter, Index filters, Index channel, Index channels, float* out,
                        Index width) const {
  if (is_transposed_) {
    const float* const start =
        weights_ + ((filter / inner_ * group_rows_ + channel) * inner_ + filter % inner_) * taps_;
    for (Index i = 0; i < channels; ++i) {  // With the taps mirrored.
      copy_block({start + i * inner_ * taps_, 1, taps_},
                 {out + ((i + 1) * taps_ - 1) * width, -width, 1}, taps_, filters);
    }
  } else {
    copy_block({weights_ + (filter * inner_ + channel) * taps_, 1, inner_ * taps_}, {out, width, 1},
               channels * taps_, filters);
  }
  const std::span<const float> scales(scales_.data() + filter, filters);
  if (filters == width && std::ranges::count(scales, 1.0F) == filters) return;
  for (float* row = out; row < out + channels * taps_ * width; row += width) {
    for (Index i = 0; i < filters; ++i) row[i] *= scales[i];
    std::fill(row + filters, row + width, 0.0F);
  }
}

View Filters::add_packed(Program& program, const std::string& key, Index size, Fill fill) const {
  std::vector<View> sources = map.sources();
  sources.push_back(weights);
  const Isa& isa = program.isa();
  auto pack = [filters = *this, fill = std::move(fill), size, &isa](const Frame& frame,
                                                                    float* out) {
    const FilterReader given(frame[filters.weights], filters,
                             filters.map.evaluate(frame, &ChannelMap::Scalar::scale));
    if (!filters.bfloat16) return fill(given, out);
    std::vector<float> wide(size);
    fill(given, wide.data());
    narrow_to_bfloat16(isa, wide, out);
  };
  return program.add_prepared(
      {fmt::format("{} {} {} {} {}{}", isa.name, key, to_string(weights.shape), transposed_groups,
                   bfloat16, map.key()),
       std::move(sources), bfloat16 ? ceil_div(size, 2) : size, std::move(pack)});
}

}  // namespace parton::hpu
