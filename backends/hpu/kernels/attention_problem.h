// What the attention kernels share: the sizes, and the keys of one launch.
#pragma once

#include "kernels/attention.h"

namespace parton::hpu {

struct AttentionProblem : AttentionViews {
  /// Keys are taken in blocks, whose scores stay in the first-level cache.
  static constexpr Index block_keys = 96;

  AttentionProblem(const Isa& isa, const AttentionRules& rules, const AttentionViews& views)
      : AttentionViews(views), isa(isa), rules(rules) {}

  Index batch() const { return queries.shape[0]; }
  Index heads() const { return queries.shape[1]; }
  Index length() const { return queries.shape[2]; }
  Index groups() const { return keys.shape[1]; }
  /// How many query heads share each head of keys and values.
  Index sharers() const { return heads() / groups(); }
  Index capacity() const { return past_keys ? past_keys.shape[2] : 0; }
  /// The most keys that so many neighbouring queries see together.
  Index most_keys(Index neighbours) const {
    const Index all = capacity() + keys.shape[2];
    return rules.window > 0 && rules.window < all ? std::min(all, rules.window + neighbours) : all;
  }
  double multiply_adds() const {
    return static_cast<double>(batch() * heads() * length()) *
           static_cast<double>(most_keys(0) * (keys.shape[3] + values.shape[3]));
  }
  std::vector<View> views_and(std::vector<View> others) const {
    others.insert(others.end(), {queries, keys, values, mask, bias, past_keys, past_values,
                                 past_length, random_key});
    return others;
  }

  const Isa& isa;
  AttentionRules rules;
};

/// The keys and values of one group of heads of one sequence, by position.
class KeyGroup {
 public:
  /// Some consecutive keys, either all in the key/value cache or all new.
  struct Block {
    Index first;
    Index count;
    bool is_past;
  };

  KeyGroup(const AttentionProblem& problem, const Frame& frame, Index item, Index group)
      : p(problem),
        frame(frame),
        item(item),
        group(group),
        past(p.past_length ? std::clamp<Index>(integer(p.past_length), 0, p.capacity()) : 0) {}

  Index integer(const View& view) const {
    return *reinterpret_cast<const Index*>(frame.bytes(view));
  }

  Index end_seen_by(Index query) const {
    const Index all = past + p.keys.shape[2];
    return p.rules.causal ? all - p.length() + query + 1 : all;
  }
  Index first_seen_by(Index query) const {
    return p.rules.window > 0 ? std::max<Index>(end_seen_by(query) - p.rules.window, 0) : 0;
  }

  template <class Work>
  void for_blocks(Index first, Index last, const Work& work) const {
    while (first < last) {
      const Index end = first < past ? std::min(past, last) : last;
      const Index count =
          ceil_div(end - first, ceil_div(end - first, AttentionProblem::block_keys));
      work(Block{first, count, first < past});
      first += count;
    }
  }

  /// Of a view of batch x heads x tokens x anything. An axis of extent 1 is broadcast.
  Index offset_of(const View& view, Index head, Index token) const {
    const auto along = [&](int axis, Index i) {
      return view.shape[axis] == 1 ? 0 : i * view.strides[axis];
    };
    return along(0, item) + along(1, head) + along(2, token);
  }
  float* token_of(const View& view, Index head, Index token) const {
    return frame[view] + offset_of(view, head, token);
  }
  TokenRows rows_of(const View& view, Block block) const {
    return {token_of(view, group, block.first - (block.is_past ? 0 : past)), view.strides[2],
            block.count, view.shape[3]};
  }
  TokenRows keys(Block block) const { return rows_of(block.is_past ? p.past_keys : p.keys, block); }
  TokenRows values(Block block) const {
    return rows_of(block.is_past ? p.past_values : p.values, block);
  }

  /// Calls `work(row, element)` for a query's line of the mask or the bias.
  template <class T, class Work>
  void for_line(const View& table, Index head, Index query, Block block, const Work& work) const {
    const T* const line =
        reinterpret_cast<const T*>(frame.bytes(table)) + offset_of(table, head, query);
    const Index last = table.shape[3] - 1;
    const Index stride = table.strides[3];
    for (Index row = 0; row < block.count; ++row) {
      work(row, line[std::min(block.first + row, last) * stride]);
    }
  }

  const AttentionProblem& p;
  const Frame& frame;
  const Index item;
  const Index group;
  const Index past;
};

}  // namespace parton::hpu
