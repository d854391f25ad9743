// Kernels that treat each line along one axis on its own.
#pragma once

#include "ops/common.h"

namespace parton::ops {

template <class T>
struct Line {
  T* start;
  Index step;

  T& operator[](Index i) const { return start[i * step]; }
};

/// Calls `work(x, y, index)` for each line of the first input and output, in parallel.
template <class T, class Work>
void for_lines(const KernelArgs& args, const AxisSplit& split, const Work& work) {
  for_ranges(split.outer * split.inner, split.extent * 4, args.num_threads,
             [&](Index first, Index last) {
               for (Index i = first; i < last; ++i) {
                 const Index offset = split.line_start(i);
                 work(Line<const T>{args.inputs[0].as<T>() + offset, split.inner},
                      Line<T>{args.outputs[0].as<T>() + offset, split.inner}, i);
               }
             });
}

/// `shape` with all axes from `first` on merged into the one that is worked along.
inline AxisSplit split_at_tail(const Shape& shape, int first) {
  return {{shape.slice(0, first).num_elements(), shape.slice(first).num_elements()}, 1};
}

}  // namespace parton::ops
