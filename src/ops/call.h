// The usual case of invoke().
#pragma once

#include <string_view>
#include <utility>

#include <parton/tensor.h>

namespace parton {

/// The operator's first output.
inline Tensor call(std::string_view op, const Tensors& inputs, const Options& attrs = {}) {
  return std::move(invoke(op, inputs, attrs).front());
}

}  // namespace parton
