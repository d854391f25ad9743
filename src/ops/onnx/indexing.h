// Indices as ONNX has them.
#pragma once

#include "ops/onnx/definition.h"

namespace parton::onnx {

/// As int64 from 0 on. Negative ones count from the end, and any other outside is an error.
Tensor positions_within(const Tensor& indices, Index extent);

/// The element that each of `indices` names along `axis`, at its own position on the other axes.
Tensor gather_elements(const Tensor& x, const Tensor& indices, int axis);

}  // namespace parton::onnx
