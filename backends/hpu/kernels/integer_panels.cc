#include "kernels/integer_panels.h"

#include <cstring>

#include <fmt/format.h>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

// Writes one filter's words, `stride` apart, and returns the sum of its weights.
template <class Weight>
Word pack_column(const std::int8_t* filter, Index step, std::span<const Index> positions, Word* out,
                 Index stride) {
  Word sum = 0;
  for (auto next = positions.begin(); next != positions.end(); out += stride) {
    std::array<Weight, word_bytes / sizeof(Weight)> word{};
    for (Weight& weight : word) {
      if (const Index position = *next++; position != WeightOrder::zero)
        weight = Weight{filter[position * step]};
      sum += weight;
    }
    std::memcpy(out, word.data(), word_bytes);
  }
  return sum;
}

}  // namespace

CodePanels::CodePanels(Program& program, const View& weights, Index groups,
                       std::optional<int> zero_point, const WeightOrder& order)
    : depth_(order.runs * order.run_words),
      padded_filters_(round_up(weights.shape[0] / groups, program.isa().lanes)),
      all_filters_(groups * padded_filters_) {
  const NarrowIsa& narrow = program.narrow();
  const Index filters = weights.shape[0] / groups;
  const Index panel_width = program.isa().panel_width;
  const Index panels = ceil_div(filters, panel_width);
  const int shift = zero_point ? narrow.code_offset - *zero_point : 1;
  const auto pack = narrow.code_bytes == 1 ? pack_column<std::int8_t> : pack_column<std::int16_t>;
  const bool is_matrix = weights.shape.rank() == 2;
  const Index filter_step = is_matrix ? weights.strides[0] : weights.shape.slice(1).num_elements();
  const Index step = is_matrix ? weights.strides[1] : 1;
  const auto fill = [=, depth = depth_, padded = padded_filters_,
                     places = order.run_words * word_bytes / narrow.code_bytes,
                     threads = program.threads_to_pack(weights)](const Frame& frame, float* out) {
    std::vector<Index> positions;
    for (Index run = 0; run < order.runs; ++run) {
      for (Index place = 0; place < places; ++place)
        positions.push_back(order.position(run, place));
    }
    const auto* const source = reinterpret_cast<const std::int8_t*>(frame.bytes(weights));
    parallel_for(groups * panels, threads, [&](Index task, int /*worker*/) {
      const Index first = task % panels * panel_width;
      const Index width = std::min(panel_width, padded - first);
      const Index column = task / panels * padded + first;
      Word* const starts = reinterpret_cast<Word*>(out) + column;
      Word* const panel = reinterpret_cast<Word*>(out) + groups * padded + column * depth;
      std::fill_n(starts, width, 0);
      std::fill_n(panel, width * depth, 0);
      for (Index i = 0; i < std::min(width, filters - first); ++i) {
        const Index filter = task / panels * filters + first + i;
        starts[i] = shift * pack(source + filter * filter_step, step, positions, panel + i, width);
      }
    });
  };
  panels_ = program.add_packed(
      {fmt::format("{} {} {} shifted by {}", narrow.name, order.name, groups, shift),
       {weights},
       all_filters_ * (1 + depth_),
       fill});
}

void CodePanels::bind(const Frame& frame, Index group, Index first, NarrowProduct& product) const {
  const Index column = group * padded_filters_ + first;
  const auto* const words = reinterpret_cast<const Word*>(frame[panels_]);
  product.starts = words + column;
  product.b = words + all_filters_ + column * depth_;
}

View add_grouped_panels(Program& program, const GroupedWeights& source) {
  const Index lanes = program.isa().lanes;
  const Index filters = source.weights.shape[0];
  const Index panels = ceil_div(filters, 2 * lanes);
  const bool has_indices = static_cast<bool>(source.levels);
  const Index row_words = has_indices ? lanes : 2 * lanes;
  const Index group_words = lanes + source.group_size / word_bytes * row_words;
  const Index panel_words = source.groups() * group_words;
  const int offset = program.narrow().weight_offset;
  const auto pack_filter = [=](const Frame& frame, Index filter, Word* panel) {
    const Index lane = filter % lanes;
    const Index vector = filter / lanes % 2;
    const auto* const stored = reinterpret_cast<const Code*>(frame.bytes(source.weights)) +
                               filter * source.weights.shape[1];
    const auto* const scales = reinterpret_cast<const std::uint16_t*>(frame.bytes(source.scales)) +
                               filter * source.groups();
    for (Index group = 0; group < source.groups(); ++group, panel += group_words) {
      panel[lane] |= static_cast<Word>(std::uint32_t{scales[group]} << (16 * vector));
      auto* const column =
          reinterpret_cast<Code*>(panel + lanes + lane + (has_indices ? 0 : vector * lanes));
      const Index first = group * source.group_size;
      // What is past the row's end meets codes of 0.
      for (Index k = first; k < std::min(first + source.group_size, source.channels); ++k) {
        column[((k - first) & -word_bytes) * row_words + (k & 3)] |=
            has_indices ? ((stored[k >> 1] >> (4 * (k & 1))) & 0xF) << (4 * vector)
                        : stored[k] + offset;
      }
    }
  };
  const auto fill = [=, threads = program.threads_to_pack(source.weights)](const Frame& frame,
                                                                           float* out) {
    parallel_for(panels, threads, [&](Index task, int /*worker*/) {
      Word* const panel = reinterpret_cast<Word*>(out) + task * panel_words;
      std::fill_n(panel, panel_words, 0);
      for (Index filter = task * 2 * lanes; filter < std::min(filters, (task + 1) * 2 * lanes);
           ++filter)
        pack_filter(frame, filter, panel);
    });
  };
  return program.add_packed({fmt::format("{} groups of {} in {}", program.narrow().name,
                                         source.group_size, source.channels),
                             {source.weights, source.scales},
                             panels * panel_words,
                             fill});
}

}  // namespace parton::hpu
