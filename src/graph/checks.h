// Operators that refuse nonsense, such as a label that names no class. On valid inputs each does
// what one of MXNet's does, and a file spells it as that one, with hidden attributes. In memory it
// has a name of its own, so that no backend takes it for the lenient one.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include <parton/symbol.h>

namespace parton {

struct Check {
  std::string_view op;
  std::string_view mxnet_op;
  std::optional<int> reads_values_of;  ///< The input whose values it checks, if any.
};

inline const Check* find_check(std::string_view op) {
  static constexpr std::array<Check, 4> checks{{{"_check_values", "_copy", 0},
                                                {"_check_shape", "_copy", {}},
                                                {"_pick_label", "pick", 1},
                                                {"_reshape_labels", "reshape_like", {}}}};
  const auto* const found = std::ranges::find(checks, op, &Check::op);
  return found == checks.end() ? nullptr : found;
}

/// A check that no backend claims is no fallback, and `strict` allows it.
inline bool is_check(const Node& node) { return find_check(node.op()) != nullptr; }

}  // namespace parton
