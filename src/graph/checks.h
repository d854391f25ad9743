// Operators that validate their inputs, and throw for a label that names no class, say. On valid
// inputs each acts as an operator of MXNet, and is exported as that operator with hidden
// attributes. In memory it has its own name, so that no backend mistakes it for the unchecked one.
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
