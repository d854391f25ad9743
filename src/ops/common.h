// What the operator families share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include <parton/operator.h>
#include <parton/threads.h>

#include "base/dtype.h"
#include "base/error.h"
#include "tensor/dispatch/conversion.h"

namespace parton::ops {

using Index = std::int64_t;
using SpecSpan = std::span<const TensorSpec>;

/// Runs a family's registrations when the library loads.
struct Family {
  explicit Family(void (*register_all)()) noexcept { register_all(); }
};

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

/// Whether `x` takes the place of the maximum so far. The first NaN wins.
template <class T>
bool beats(T x, T maximum) {
  return !(x <= maximum) && !std::isnan(maximum);
}

/// Returns `spec` if its kernel will see float32 or float64, and throws otherwise.
inline const TensorSpec& require_real(const TensorSpec& spec) {
  dispatch_real(widened(spec.dtype), []<class T>() {});
  return spec;
}

/// Returns `spec` if its type has arithmetic, and throws otherwise.
inline const TensorSpec& require_number(const TensorSpec& spec) {
  dispatch_number(widened(spec.dtype), []<class T>() {});
  return spec;
}

/// Keeps an attribute that counts something in a range where sums and products cannot overflow.
inline void require_count(std::string_view key, Index value, Index least) {
  constexpr Index most = (Index{1} << 31) - 1;
  require(value >= least && value <= most, "'{}' is {}, but must be from {} to {}", key, value,
          least, most);
}

/// The same for an attribute that gives the number of outputs, which is needed before any shape.
inline void require_output_count(std::string_view key, Index value) {
  constexpr Index most = 1 << 16;
  require(value >= 1 && value <= most, "'{}' is {}, but must be from 1 to {}", key, value, +most);
}

/// A tensor seen as three axes: those before one axis, that axis, and those after it.
struct AxisSplit {
  AxisSplit(const Shape& shape, int axis)
      : outer(shape.slice(0, shape.index_of(axis)).num_elements()),
        extent(shape[axis]),
        inner(shape.slice(shape.index_of(axis) + 1).num_elements()) {}

  /// Where one of the outer x inner lines along the axis starts.
  Index line_start(Index line) const { return line / inner * extent * inner + line % inner; }

  Index outer;
  Index extent;
  Index inner;
};

/// Calls `work(first, last)` on ranges that cover `count` items of `item_cost` elements each, in
/// parallel if there is enough to do. The ranges do not depend on the number of threads.
inline void for_ranges(Index count, Index item_cost, int threads,
                       FunctionRef<void(Index first, Index last)> work) {
  constexpr Index elements_per_task = 1 << 14;
  const Index items = std::max<Index>(1, elements_per_task / std::max<Index>(1, item_cost));
  parallel_for(ceil_div(count, items), threads, [&](Index task, int /*worker*/) {
    work(task * items, std::min(count, (task + 1) * items));
  });
}

/// Calls `kernel` with every input and output in one type.
inline void run_as(DType dtype, const KernelArgs& args,
                   FunctionRef<void(const KernelArgs&)> kernel) {
  run_converted(
      args, [dtype](DType /*own*/) { return dtype; }, kernel);
}

/// An operator with a float32 and a float64 kernel, both from `Derived::run<T>`.
template <class Derived>
class RealOperator : public Operator {
 public:
  void compute(const KernelArgs& args) const override {
    dispatch_real(args.outputs[0].spec.dtype,
                  [&]<class T>() { static_cast<const Derived*>(this)->template run<T>(args); });
  }
};

}  // namespace parton::ops
