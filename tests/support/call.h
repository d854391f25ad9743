// What the tests of operators share.
#pragma once

#include <string_view>

#include <parton/tensor.h>

namespace parton::test {

/// The operator's first output.
inline Tensor call(std::string_view op, const Tensors& inputs, const Options& attrs = {}) {
  return invoke(op, inputs, attrs)[0];
}

}  // namespace parton::test
