#include "kernels/integer_panels.h"

#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

// Reads one filter at a time in a ByteOrder.
class OrderedFilters {
 public:
  OrderedFilters(const Frame& frame, const View& weights, const ByteOrder& order)
      : weights_(reinterpret_cast<const std::int8_t*>(frame.bytes(weights))),
        size_(weights.shape.slice(1).num_elements()) {
    for (Index run = 0; run < order.runs; ++run) {
      for (Index byte = 0; byte < order.run_words * word_bytes; ++byte)
        positions_.push_back(order.position(run, byte));
    }
  }

  std::vector<std::int8_t> read(Index filter) const {
    std::vector<std::int8_t> bytes(positions_.size());
    const std::int8_t* const own = weights_ + filter * size_;
    std::ranges::transform(positions_, bytes.begin(), [own](Index position) {
      return position == ByteOrder::zero ? std::int8_t{0} : own[position];
    });
    return bytes;
  }

 private:
  const std::int8_t* weights_;
  Index size_;
  std::vector<Index> positions_;
};

// Times codes of up to 255, the pair's sum would not fit in 16 bits.
bool could_saturate(const std::int8_t* pair) { return std::abs(pair[0] + pair[1]) > 128; }

// Appends the entries of `count` filters, which are one vector of columns.
Word* append_remainders(const OrderedFilters& filters, Index first, Index count, Index lanes,
                        const ByteOrder& order, Word* out) {
  std::map<Index, std::vector<std::int8_t>> by_word;
  for (Index lane = 0; lane < count; ++lane) {
    const std::vector<std::int8_t> bytes = filters.read(first + lane);
    for (Index i = 0; i < std::ssize(bytes); i += 2) {
      if (!could_saturate(&bytes[i])) continue;
      std::vector<std::int8_t>& vector = by_word[i / word_bytes];
      vector.resize(lanes * word_bytes);
      vector[lane * word_bytes + i % word_bytes + 1] = bytes[i + 1];
    }
  }
  for (const auto& [word, vector] : by_word) {
    *out++ = static_cast<Word>(word / order.run_words);
    *out++ = static_cast<Word>(word % order.run_words * word_bytes);
    std::memcpy(out, vector.data(), vector.size());
    out += lanes;
  }
  return out;
}

// Remainders::begins, and then the entries.
View add_remainders(Program& program, const std::string& key, const View& weights, Index groups,
                    const ByteOrder& order) {
  const Index lanes = program.isa().lanes;
  const Index filters = weights.shape[0] / groups;
  const Index vectors = groups * ceil_div(filters, lanes);
  const auto fill = [=](const Frame& frame, float* out) {
    const OrderedFilters source(frame, weights, order);
    auto* const words = reinterpret_cast<Word*>(out);
    Word* begin = words;
    Word* end = words + vectors + 1;
    for (Index group = 0; group < groups; ++group) {
      for (Index first = 0; first < filters; first += lanes) {
        *begin++ = static_cast<Word>(end - words);
        end = append_remainders(source, group * filters + first, std::min(lanes, filters - first),
                                lanes, order, end);
      }
    }
    *begin = static_cast<Word>(end - words);
  };
  const Index most_entries = vectors * order.runs * order.run_words;
  return program.add_packed({key + " remainders",
                             {weights},
                             vectors + 1 + most_entries * (Remainders::header_words + lanes),
                             fill,
                             [vectors](const float* filled) -> Index {
                               return reinterpret_cast<const Word*>(filled)[vectors];
                             }});
}

}  // namespace

CodePanels::CodePanels(Program& program, const View& weights, Index groups,
                       std::optional<int> zero_point, const ByteOrder& order, bool takes_remainders)
    : lanes_(program.isa().lanes),
      depth_(order.runs * order.run_words),
      padded_filters_(round_up(weights.shape[0] / groups, lanes_)),
      all_filters_(groups * padded_filters_) {
  const NarrowIsa& narrow = program.narrow();
  const bool splits = takes_remainders && narrow.needs_remainders;
  const Index filters = weights.shape[0] / groups;
  const Index panel_width = program.isa().panel_width;
  const Index panels = ceil_div(filters, panel_width);
  const int shift = zero_point ? narrow.code_offset - *zero_point : 1;
  const auto fill = [=, depth = depth_, padded = padded_filters_,
                     threads = program.threads_to_pack(weights)](const Frame& frame, float* out) {
    const OrderedFilters source(frame, weights, order);
    parallel_for(groups * panels, threads, [&](Index task, int /*worker*/) {
      const Index first = task % panels * panel_width;
      const Index width = std::min(panel_width, padded - first);
      const Index column = task / panels * padded + first;
      Word* const starts = reinterpret_cast<Word*>(out) + column;
      Word* const panel = reinterpret_cast<Word*>(out) + groups * padded + column * depth;
      for (Index i = 0; i < width; ++i) {
        std::vector<std::int8_t> bytes = first + i < filters
                                             ? source.read(task / panels * filters + first + i)
                                             : std::vector<std::int8_t>(depth * word_bytes);
        starts[i] = shift * std::accumulate(bytes.begin(), bytes.end(), 0);
        for (std::size_t pair = 0; splits && pair < bytes.size(); pair += 2) {
          if (could_saturate(&bytes[pair])) bytes[pair + 1] = 0;
        }
        for (Index k = 0; k < depth; ++k)
          std::memcpy(panel + k * width + i, &bytes[k * word_bytes], word_bytes);
      }
    });
  };
  const std::string key = fmt::format("{} {} {}", narrow.name, order.name, groups);
  panels_ = program.add_packed(
      {fmt::format("{} shifted by {}", key, shift), {weights}, all_filters_ * (1 + depth_), fill});
  if (splits) remainders_ = add_remainders(program, key, weights, groups, order);
}

void CodePanels::bind(const Frame& frame, Index group, Index first, NarrowProduct& product) const {
  const Index column = group * padded_filters_ + first;
  const auto* const words = reinterpret_cast<const Word*>(frame[panels_]);
  product.starts = words + column;
  product.b = words + all_filters_ + column * depth_;
  if (!remainders_) return;
  const auto* const remainders = reinterpret_cast<const Word*>(frame[remainders_]);
  product.remainders = {remainders + column / lanes_, remainders};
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
