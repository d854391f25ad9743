// Reductions, and the other work along axes.
#pragma once

#include "generator/kernels/team.h"
#include "generator/schedule.h"

namespace parton::opencl {

/// `x`, of this shape, as lines along some rising axes. Their float sums are compensated: see
/// Total.
Lines lines_along(Schedule& schedule, const Expr& x, const Extents& shape,
                  const std::vector<int>& axes);

/// These give an element for each line. `function` is one that a Total takes.
Expr reduce(Schedule& schedule, const Lines& lines, std::string_view function);
Expr mean(Schedule& schedule, Lines lines);
/// The position of each line's first maximum, as int32. Only terms for which `counts` holds may be
/// chosen, if it is given.
Expr first_maximum(Schedule& schedule, const Lines& lines, const Expr& counts = nullptr);
/// The four results of `core.moments`.
std::vector<Expr> moments(Schedule& schedule, const Lines& lines, float epsilon);

/// These give an element for each term, at its place.
Expr standardized(Schedule& schedule, const Lines& lines, float epsilon);
Expr softmax(Schedule& schedule, const Lines& lines, bool logarithm);
Expr running_sums(Schedule& schedule, const Lines& lines);

}  // namespace parton::opencl
