// ONNX's conversions between floats and quantized integers (codes).
#include "ops/onnx/quantization.h"

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/quantized/coding.h"

namespace parton::onnx {
namespace {

// A scale or a zero point, in a shape that broadcasts to `x`. Undefined if it is absent.
Tensor spread_over(const Call& call, std::string_view name, const Shape& x) {
  if (!call.has(name)) return {};
  const Tensor& given = call.input(name);
  if (given.shape().num_elements() == 1) return core::reshape(given, {});
  const int axis = x.rank() == 1 ? 0 : call.axis("axis", 1, x.rank());
  const Index block = call.integer("block_size", 0);
  ops::require_count("block_size", block, 0);
  Shape expected{x[axis]};
  if (block > 0) {
    expected = x;
    expected[axis] = ops::ceil_div(x[axis], block);
  }
  require(given.shape() == expected, "'{}' is {}, but must be a scalar or {}", name, given.shape(),
          expected);
  if (block == 0) return core::reshape(given, ops::along(x, axis));
  const Tensor blocks = core::apply("divide", core::range(x[axis]), static_cast<double>(block));
  return core::gather(given, blocks, axis);
}

// uint8: the nearest whole numbers plus `zero_point`, which is a float, clamped.
Tensor nearest_codes(const Tensor& steps, const Tensor& zero_point) {
  const Tensor whole = core::cast(ops::nearest_even(steps), DType::float32);
  return call("core.quantize", {core::apply("add", {whole, zero_point})},
              {{"scale", 1}, {"zero_point", 0}});
}

Tensors quantize_linear(const Call& call) {
  const Shape shape = call.x().shape();
  const DType scale_type = call.input("y_scale").dtype();
  const DType precision =
      call.dtype("precision", is_floating(scale_type) ? scale_type : DType::float32);
  require(is_floating(precision), "it cannot divide in {}", precision);
  const Tensor steps =
      core::apply("divide", {core::cast(call.x(), precision),
                             core::cast(spread_over(call, "y_scale", shape), precision)});

  Tensor zero = spread_over(call, "y_zero_point", shape);
  const DType dtype = call.dtype("output_dtype", zero.defined() ? zero.dtype() : DType::uint8);
  if (!zero.defined()) zero = core::scalar(0, dtype);
  require(dtype == zero.dtype(), "'output_dtype' is {}, but the zero point {}", dtype,
          zero.dtype());
  zero = core::cast(recoded(zero, DType::uint8), DType::float32);
  return {recoded(nearest_codes(core::cast(steps, widened(precision)), zero), dtype)};
}

Tensors dequantize_linear(const Call& call) {
  const Shape shape = call.x().shape();
  const DType dtype = call.dtype("output_dtype", call.input("x_scale").dtype());
  require(is_floating(dtype), "it gives floats, not {}", dtype);
  return {core::cast(dequantized(call.x(), spread_over(call, "x_scale", shape),
                                 spread_over(call, "x_zero_point", shape), widened(dtype)),
                     dtype)};
}

Tensors dynamic_quantize_linear(const Call& call) {
  const Tensor& x = call.x();
  require(x.dtype() == DType::float32, "expected float32, got {}", x.dtype());
  const auto extreme = [&](const char* reduction, const char* with_zero) {
    const Tensor line = core::reshape(x, {x.shape().num_elements()});
    if (line.shape()[0] == 0) return core::scalar(0, DType::float32);
    return core::apply(with_zero, core::reshape(core::reduce(reduction, line, {0}), {}), 0);
  };
  const Tensor lowest = extreme("min", "minimum");
  const Tensor span = core::apply("subtract", {extreme("max", "maximum"), lowest});
  const Tensor scale = core::select(core::apply("equal", span, 0), core::scalar(1, DType::float32),
                                    core::apply("divide", span, UINT8_MAX));
  const Tensor below = core::apply("negate", {core::apply("divide", {lowest, scale})});
  const Tensor zero = core::clamp(ops::nearest_even(below), 0, UINT8_MAX);
  return {nearest_codes(core::apply("divide", {x, scale}), zero), scale,
          core::cast(zero, DType::uint8)};
}

void define_quantization() {
  for (const std::string domain : {"", "com.microsoft."}) {
    define({{.op_type = domain + "QuantizeLinear",
             .inputs = "x y_scale y_zero_point",
             .attributes = "axis block_size output_dtype:type precision:type saturate",
             .compute = quantize_linear,
             .keeps_16_bits = true},
            {.op_type = domain + "DequantizeLinear",
             .inputs = "x x_scale x_zero_point",
             .attributes = "axis block_size output_dtype:type",
             .compute = dequantize_linear,
             .keeps_16_bits = true}});
  }
  define({{"DynamicQuantizeLinear", "x", "", dynamic_quantize_linear, 3}});
}

const ops::Family onnx_quantization_family(define_quantization);

}  // namespace

Tensor recoded(const Tensor& codes, DType dtype) {
  require(is_8_bit(codes.dtype()), "codes must be uint8 or int8, not {}", codes.dtype());
  if (codes.dtype() == dtype) return codes;
  return core::apply("xor", core::cast(codes, dtype), middle_code);
}

Tensor dequantized(const Tensor& codes, const Tensor& scale, const Tensor& zero_point,
                   DType dtype) {
  require(!is_floating(codes.dtype()), "codes must be integers, not {}", codes.dtype());
  Tensor values = core::cast(codes, dtype);
  if (zero_point.defined()) {
    require(zero_point.dtype() == codes.dtype(), "the codes are {}, but their zero point is {}",
            codes.dtype(), zero_point.dtype());
    values = core::apply("subtract", {values, core::cast(zero_point, dtype)});
  }
  return scale.defined() ? core::apply("multiply", {values, core::cast(scale, dtype)}) : values;
}

}  // namespace parton::onnx
