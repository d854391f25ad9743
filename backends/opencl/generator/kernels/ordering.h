// Sorting, and scattering, which sorts its indices so that it needs no atomics.
#pragma once

#include "generator/kernels/team.h"
#include "generator/schedule.h"

namespace parton::opencl {

/// For each line of int64 keys, its positions in rising order, as int32. The sort is stable.
Expr sorted_order(Schedule& schedule, const Lines& keys);

/// `x` is outer × extent × inner, and `updates` is outer × count × inner. `targets` has `count`
/// int64 indices below `extent`.
struct Scatter {
  Expr x;
  Expr targets;
  Expr updates;
  Index outer;
  Index extent;
  Index count;
  Index inner;
  bool adds;
};

Expr scattered(Schedule& schedule, const Scatter& scatter);

}  // namespace parton::opencl
