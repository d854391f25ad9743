// Sums over many rows. Each kernel leaves a few partial sums, whose number depends on the shapes
// alone, and returns the expression that adds them up.
#pragma once

#include "kernels/elementwise.h"

namespace parton::hpu {

/// `place` turns a dense vector with an entry for each column into a view of the result's shape.
using Placing = std::function<View(const View& vector)>;

inline constexpr Index most_parts = 8;
/// The sum of the rows of `parts`.
Expression total_of(const View& parts, const Placing& place);

/// The views of ColumnTerms. `x` and `y` have one shape.
struct ColumnViews {
  View x;
  View y{};
  View center{};
};
Expression add_column_sums(Program& program, const ColumnViews& terms, const Placing& place);

}  // namespace parton::hpu
