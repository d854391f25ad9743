// Elementwise operators in terms of the vector functions.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/lowering.h"

namespace parton::hpu {

using F = Function;

/// A node as one function, whose arguments are the node's inputs and then these scalars. The first
/// two change places if it is `reversed`.
struct Pointwise {
  Function function;
  std::string name;
  std::vector<float> scalars{};
  bool reversed = false;
};

/// Nothing if the node is not such an operator.
std::optional<Pointwise> as_pointwise(const Node& node);

}  // namespace parton::hpu
