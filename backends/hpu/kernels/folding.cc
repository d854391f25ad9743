#include "kernels/folding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/core.h>

namespace parton::hpu {

namespace {

// Swaps channels and filters within each group, and mirrors each window.
std::vector<float> untransposed(const float* weights, const Shape& shape, Index groups) {
  const Index channels = shape[0] / groups;
  const Index filters = shape[1];
  const Index taps = shape.slice(2).num_elements();
  const std::span<const float> from(weights, shape.num_elements());
  std::vector<float> result(from.size());
  for (Index window = 0; window < shape[0] * filters; ++window) {
    const Index channel = window / filters;
    const Index target =
        (channel / channels * filters + window % filters) * channels + channel % channels;
    std::reverse_copy(from.begin() + window * taps, from.begin() + (window + 1) * taps,
                      result.begin() + target * taps);
  }
  return result;
}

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
  key_ += fmt::format(" norm({}, {})", map.epsilon, static_cast<bool>(map.gamma));
  if (map.gamma) sources_.push_back(map.gamma);
  sources_.insert(sources_.end(), {map.beta, map.mean, map.variance});
}

std::vector<ChannelMap::Scalar> ChannelMap::evaluate(const Frame& frame) const {
  std::vector<Scalar> whole(channels_, {1, 0});
  for (const auto& map : maps_) {
    for (Index channel = 0; channel < channels_; ++channel) {
      const auto weight = [&](const View& view) { return double{frame[view][channel]}; };
      Scalar next{1, 0};
      if (const auto* const scalar = std::get_if<Scalar>(&map)) next = *scalar;
      if (const auto* const bias = std::get_if<Bias>(&map)) next.shift = weight(bias->shifts);
      if (const auto* const norm = std::get_if<BatchNorm>(&map)) {
        next.scale = (norm->gamma ? weight(norm->gamma) : 1) /
                     std::sqrt(weight(norm->variance) + norm->epsilon);
        next.shift = weight(norm->beta) - weight(norm->mean) * next.scale;
      }
      whole[channel] = {whole[channel].scale * next.scale,
                        whole[channel].shift * next.scale + next.shift};
    }
  }
  return whole;
}

View ChannelMap::add_part(Program& program, const std::string& name, double Scalar::*part) const {
  return program.add_prepared({fmt::format("{} {}{}", name, channels_, key_), sources_, channels_,
                               [map = *this, part](const Frame& frame, float* out) {
                                 for (const Scalar& channel : map.evaluate(frame)) {
                                   *out++ = static_cast<float>(channel.*part);
                                 }
                               }});
}

View Filters::add_packed(Program& program, const std::string& key, Index size, Fill fill) const {
  std::vector<View> sources = map.sources();
  sources.push_back(weights);
  const Isa& isa = program.isa();
  auto pack = [filters = *this, fill = std::move(fill), size, &isa](const Frame& frame,
                                                                    float* out) {
    std::vector<float> scales;
    for (const ChannelMap::Scalar& channel : filters.map.evaluate(frame)) {
      scales.push_back(static_cast<float>(channel.scale));
    }
    const float* given = frame[filters.weights];
    std::vector<float> plain;
    if (filters.transposed_groups != 0) {
      plain = untransposed(given, filters.weights.shape, filters.transposed_groups);
      given = plain.data();
    }
    if (!filters.bfloat16) return fill(given, scales, out);
    std::vector<float> wide(size);
    fill(given, scales, wide.data());
    narrow_to_bfloat16(isa, wide, out);
  };
  return program.add_prepared(
      {fmt::format("{} {} {} {} {}{}", isa.name, key, to_string(weights.shape), transposed_groups,
                   bfloat16, map.key()),
       std::move(sources), bfloat16 ? ceil_div(size, 2) : size, std::move(pack)});
}

}  // namespace parton::hpu
