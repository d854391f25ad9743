// Matching chains of operators, such as convolution, BatchNorm, activation.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include <parton/backend.h>

namespace parton {

/// One link of a chain.
struct PatternLink {
  std::vector<std::string> ops;              ///< The operators that match, by canonical name.
  bool optional = false;                     ///< The chain may skip it.
  std::function<bool(const Node&)> where{};  ///< A further condition, if any.
};
/// From the first producer to the last consumer. A link may read the one before at any input.
using Pattern = std::vector<PatternLink>;

/// The indices of the longest chain from node `start` that fits `pattern`, or none. Each node but
/// the last is read by the next one alone, so the chain can be fused. `uses` must have been made
/// from `graph`.
PARTON_API std::vector<int> match_chain(const Symbol& graph, const Uses& uses, int start,
                                        const Pattern& pattern);

/// Makes one subgraph of each match. Where several patterns fit, the first wins.
class PARTON_API PatternPartitioner : public Partitioner {
 public:
  explicit PatternPartitioner(std::vector<Pattern> patterns) : patterns_(std::move(patterns)) {}

  /// An override may decline more, but must still call this for every node, in order.
  Verdict supports(const Node& node) override;

 private:
  std::vector<Pattern> patterns_;
  std::unordered_map<int, int> match_start_;  // By node.
};

}  // namespace parton
