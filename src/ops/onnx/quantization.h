// What the quantized operators of ONNX share, with each other and with the import.
#pragma once

#include "ops/onnx/definition.h"

namespace parton::onnx {

/// Parton's own layers, which read codes and give float32. Their inputs are `layer_inputs`. An
/// absent scale is 1, and a bias of integers counts in the product of the scales.
inline constexpr const char* quantized_conv = "parton.QuantizedConv";
inline constexpr const char* quantized_gemm = "parton.QuantizedGemm";
inline constexpr const char* layer_inputs = "x x_scale x_zero_point w w_scale w_zero_point bias";

/// Their attributes for what only the import can see. Each takes the place of a zero point.
namespace keys {
inline constexpr const char* zero_point = "zero_point";  ///< That of x, as if x were uint8.
inline constexpr const char* symmetric = "symmetric";    ///< That of w is the middle of its type.
}  // namespace keys

/// Codes of int8 are this much lower than those of uint8 that stand for the same values.
inline constexpr int middle_code = 128;

constexpr bool is_8_bit(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

/// 8-bit codes in the other of the two types, unless they have `dtype`.
Tensor recoded(const Tensor& codes, DType dtype);

/// `codes` less `zero_point`, times `scale`, in `dtype`. The last two may be undefined.
Tensor dequantized(const Tensor& codes, const Tensor& scale, const Tensor& zero_point, DType dtype);

}  // namespace parton::onnx
