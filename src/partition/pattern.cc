#include <algorithm>

#include <parton/pattern.h>

namespace parton {
namespace {

struct ChainMatcher {
  const Symbol& graph;
  const Uses& uses;
  const Pattern& pattern;
  FunctionRef<bool(const Node&)> available;

  std::vector<int> chain_from(int start) const {
    return match(0, start).value_or(std::vector<int>());
  }

  bool fits(const PatternLink& link, const Node& node) const {
    return std::ranges::count(link.ops, node.op()) > 0 && available(node) &&
           (!link.where || link.where(node));
  }

  std::optional<int> next_after(int node) const {
    return graph.node(node).num_outputs() == 1 ? uses.sole_consumer({node, 0}) : std::nullopt;
  }

  // The longest match of the links from `link` on, starting at `node` if there is one.
  std::optional<std::vector<int>> match(std::size_t link, std::optional<int> node) const {
    if (link == pattern.size()) return std::vector<int>();
    std::optional<std::vector<int>> taken;
    if (node && fits(pattern[link], graph.node(*node))) {
      taken = match(link + 1, next_after(*node));
      if (taken) taken->insert(taken->begin(), *node);
    }
    if (!pattern[link].optional) return taken;
    std::optional<std::vector<int>> skipped = match(link + 1, node);
    return skipped && (!taken || skipped->size() > taken->size()) ? skipped : taken;
  }
};

}  // namespace

std::vector<int> match_chain(const Symbol& graph, const Uses& uses, int start,
                             const Pattern& pattern) {
  const auto any = [](const Node& /*node*/) { return true; };
  return ChainMatcher{graph, uses, pattern, any}.chain_from(start);
}

Verdict PatternPartitioner::supports(const Node& node) {
  const auto is_free = [this](const Node& other) { return !match_start_.contains(other.index()); };
  for (const Pattern& pattern : patterns_) {
    if (!is_free(node)) break;
    const ChainMatcher matcher{context().graph(), context().uses(), pattern, is_free};
    for (const int member : matcher.chain_from(node.index())) {
      match_start_[member] = node.index();
    }
  }
  return is_free(node) ? Verdict::decline("it is in none of the backend's patterns")
                       : Verdict::in_group(match_start_[node.index()]);
}

}  // namespace parton
