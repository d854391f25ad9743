// ONNX's general matrix product.
#include <parton/ops.h>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"

namespace parton::onnx {
namespace {

Tensors general_product(const Call& call) {
  const auto operand = [&](std::string_view name, std::string_view transposes) {
    const Tensor& x = call.input(name);
    return call.flag(transposes) && x.shape().rank() >= 2 ? swapaxes(x, -1, -2) : x;
  };
  const auto scaled = [&](const Tensor& x, std::string_view key) {
    return call.real(key, 1) == 1 ? x : x * call.real(key);
  };
  require(call.input("B").shape().rank() == 2, "'B' must be a matrix");
  const Tensor y = scaled(matmul(operand("A", "transA"), operand("B", "transB")), "alpha");
  if (!call.has("C") || call.real("beta", 1) == 0) return {y};
  const Tensor total = y + scaled(call.input("C"), "beta");
  require(total.shape() == y.shape(), "'C' does not broadcast to the product's {}", y.shape());
  return {total};
}

const ops::Family onnx_gemm_family([] {
  define({{"Gemm", "A B C", "alpha beta transA transB", general_product}});
});

}  // namespace
}  // namespace parton::onnx
