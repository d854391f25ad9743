// Saying why a lazy graph had to be compiled, although one like it was cached.
#pragma once

#include <optional>
#include <span>
#include <string>

#include <parton/symbol.h>

namespace parton {

struct KnownGraph {
  Symbol graph;
  std::vector<GraphInput> inputs;
  int recompiles = 0;  ///< How many similar graphs were compiled before this one.
};

struct Recompile {
  std::string differences;  ///< From the nearest known graph: "input 2 was 128x10, now 96x10".
  std::string advice;       ///< Where a mark_step() would help, or what would.
  int count;
};

/// Compares `now` with the most similar of `known`. Returns nothing unless one of them starts with
/// the same operators, for at least half of the shorter graph.
std::optional<Recompile> explain_recompile(const KnownGraph& now,
                                           std::span<const KnownGraph* const> known);

}  // namespace parton
