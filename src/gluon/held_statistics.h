#pragma once

#include <vector>

#include <parton/symbol.h>

namespace parton {

/// The graph in which each operator that would update a marked input, at any depth, acts as in
/// prediction mode. `is_held` has an entry for each input.
Symbol with_statistics_held(const Symbol& graph, const std::vector<bool>& is_held);

}  // namespace parton
