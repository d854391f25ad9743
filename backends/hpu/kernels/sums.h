// Sums over many rows. They are divided into parts, whose number depends on the shapes alone.
#pragma once

#include "program.h"

namespace parton::hpu {

/// Into how many parts to cut a sum of `terms`, if the work has `other_tasks` tasks for each part.
/// Each part's result costs something to add, so beyond a few, each must have several times
/// `least_terms`.
Index parts_of_sum(Index terms, Index least_terms, Index other_tasks = 1);

/// Finds `width` float64 sums over the rows of a matrix. Threads sum parts of the rows, and the
/// parts are then added in order.
class ColumnParts {
 public:
  ColumnParts(Program& program, const Shape& matrix, Index width);

  const View& view() const { return sums_; }
  /// `add(first_row, rows, sums)` adds to sums that start at 0. Returns the totals of all parts.
  const double* total(const Frame& frame, FunctionRef<void(Index, Index, double*)> add) const;

 private:
  Index stride() const { return round_up(width_, 8); }  // No two parts share a cache line.

  Index rows_;
  Index width_;
  Index parts_;
  int threads_;
  View sums_;
};

/// The views of ColumnTerms. `x` and `y` have one shape.
struct ColumnViews {
  View x;
  View y{};
};
/// Returns a dense vector of each column's sum over `divisor`.
View add_column_sums(Program& program, const ColumnViews& terms, double divisor);

}  // namespace parton::hpu
