// Which nodes of a core graph are computed before the launches, and how.
#pragma once

#include <vector>

#include <parton/symbol.h>

#include "graph/operations.h"

namespace parton::hpu {

class Constants {
 public:
  /// Without `weights_are_fixed`, only what follows from literals is known ahead.
  Constants(const Symbol& graph, bool weights_are_fixed);

  bool is_known_ahead(int node) const { return kinds_[node] != Kind::varying; }
  /// Whether such a node is better computed ahead. Views cost nothing as they are, and a large
  /// tensor of literals costs less to compute again than to keep.
  bool should_fold(int index) const;
  /// A Literal or a Folded for a value that is known ahead. The core's kernels compute it.
  Operation fold(Value value) const;

 private:
  enum class Kind { literal, weight, varying };  // The least constant of a node's sources.

  const Symbol& graph_;
  std::vector<Kind> kinds_;
  std::vector<int> input_of_;  // By node, for variables.
};

}  // namespace parton::hpu
