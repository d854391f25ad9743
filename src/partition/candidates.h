// Asking a partitioner which nodes it wants together.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "graph/analysis.h"
#include "partition/backend_options.h"

namespace parton {

/// Calls a partitioner's hooks, and notes whether any of them has read a shape.
struct HookCalls {
  /// `describe` names the hook in an error.
  template <class Describe, class Hook>
  auto operator()(const Describe& describe, const Hook& hook) {
    const auto reads_before = shape_reads;
    auto answer = with_context(describe, hook);
    read_shapes = read_shapes || shape_reads != reads_before;
    return answer;
  }

  bool read_shapes = false;
};

struct Candidates {
  std::vector<int> labels;           ///< For each node, its candidate, or no_label.
  std::vector<std::string> reasons;  ///< For each operator without a label, why.
  bool has_groups = false;           ///< Whether any verdict was in_group().
};

/// Asks the partitioner about each node, and grows groups of those that it accepts. Contracting a
/// group may still make a cycle. Under `withholds_random`, the partitioner is not asked about the
/// pure forms of random operators.
Candidates select_candidates(Partitioner& partitioner, HookCalls& call, const StageContext& context,
                             const ReservedOptions& reserved, bool withholds_random);

}  // namespace parton
