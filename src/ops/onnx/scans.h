// Running results of any associative function, in a logarithmic number of whole-tensor steps.
#pragma once

#include <parton/function_ref.h>

#include "ops/core/core.h"

namespace parton::onnx {

/// Element i along `axis` combines those up to i. If `groups` is given, which is sorted and has the
/// shape of `x`, it combines only those of its own group.
inline Tensor running(Tensor x, int axis, FunctionRef<Tensor(const Tensor&, const Tensor&)> combine,
                      const Tensor& groups = {}) {
  const std::int64_t extent = x.shape()[axis];
  for (std::int64_t reach = 1; reach < extent; reach *= 2) {
    const auto earlier = [&](const Tensor& t) { return core::narrow(t, axis, 0, extent - reach); };
    const auto later = [&](const Tensor& t) {
      return core::narrow(t, axis, reach, extent - reach);
    };
    Tensor combined = combine(earlier(x), later(x));
    if (groups.defined()) {
      combined =
          core::select(core::apply("equal", {earlier(groups), later(groups)}), combined, later(x));
    }
    x = core::concatenate({core::narrow(x, axis, 0, reach), combined}, axis);
  }
  return x;
}

}  // namespace parton::onnx
