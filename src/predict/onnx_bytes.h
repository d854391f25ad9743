// MXNet's interface passes a model as a C string, but an ONNX file is full of zero bytes.
#pragma once

#include <optional>
#include <string_view>

namespace parton::predict {

/// The bytes of the ONNX file among MXPredCreate()'s arguments, or nothing if there is none.
std::optional<std::string_view> find_onnx_bytes(const char* model, const char* params,
                                                std::size_t param_size);

}  // namespace parton::predict
