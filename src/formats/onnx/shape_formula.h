// A shape value that a file computes by way of floats or of large tensors, which inference does not
// follow. Those nodes become one operator from shape values to a shape value.
#pragma once

#include <memory>

#include <parton/symbol.h>

namespace parton::onnx {

/// `graph` has one output. An encoded one may be floats: see encoded_suffix.
std::shared_ptr<const Operator> shape_formula(const Symbol& graph, bool is_encoded);

}  // namespace parton::onnx
