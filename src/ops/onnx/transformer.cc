// The gated activations, and the fused operators that ONNX Runtime's optimizer writes into
// transformers.
#include <parton/ops.h>

#include "ops/call.h"
#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"

namespace parton::onnx {
namespace {

Tensor sigmoid_gated(const Tensor& x, double alpha) {
  return x * core::apply("sigmoid", {alpha == 1 ? x : x * alpha});
}

Tensor gelu_by_tanh(const Tensor& x) { return call("LeakyReLU", {x}, {{"act_type", "gelu_tanh"}}); }

Tensor gated_by(const Tensor& gate, const Call& call) {
  const Tensor& values = call.input("B");
  require(values.shape() == gate.shape(), "the gate is {}, but the values are {}", gate.shape(),
          values.shape());
  return gate * values;
}

Tensors swiglu(const Call& call) {
  return {gated_by(sigmoid_gated(call.x(), call.real("alpha", 1)), call)};
}

Tensors geglu(const Call& call) {
  const bool is_exact = call.text("approximate") == "none";
  return {gated_by(is_exact ? core::apply("gelu", {call.x()}) : gelu_by_tanh(call.x()), call)};
}

Tensor biased_input(const Call& call) {
  return call.has("bias") ? call.x() + call.input("bias") : call.x();
}

Tensors exact_bias_gelu(const Call& call) { return {core::apply("gelu", {biased_input(call)})}; }

Tensors fast_gelu(const Call& call) { return {gelu_by_tanh(biased_input(call))}; }

Tensors quick_gelu(const Call& call) {
  return {sigmoid_gated(call.x(), call.real("alpha", 1.702))};
}

template <bool Centers>
Tensors skip_normalization(const Call& call) {
  const Tensor sum = biased_input(call) + call.input("skip");
  const Tensor& gamma = call.input("gamma");
  const int axis = sum.shape().index_of(-1);
  const double epsilon = call.real("epsilon", 1e-12);
  const Options attrs{{"axis", axis}, {"epsilon", epsilon}};
  if (Centers) {
    const Tensor beta =
        call.has("beta") ? call.input("beta") : core::full(gamma.shape(), 0, gamma.dtype());
    const Tensors moments =
        invoke("core.moments", {sum}, {{"axes", Shape{axis}}, {"epsilon", epsilon}});
    return {parton::call("core.layer_norm", {sum, gamma, beta}, attrs), moments[0], moments[3],
            sum};
  }
  const Tensor inverse =
      1 / core::apply("sqrt", {core::reduce("mean", sum * sum, {axis}) + epsilon});
  return {parton::call("core.rms_norm", {sum, gamma}, attrs),
          core::full(inverse.shape(), 0, sum.dtype()), inverse, sum};
}

Tensors fused_matmul(const Call& call) {
  const auto factor = [&](const std::string& name) {
    const Tensor& x = call.input(name);
    const int rank = x.shape().rank();
    if (rank < 2 || !call.flag("trans" + name)) return x;
    Shape axes;
    for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
    std::swap(axes[-1], axes[-2]);
    return core::transpose(x, axes);
  };
  const Tensor y = parton::call("_npi_matmul", {factor("A"), factor("B")});
  const double alpha = call.real("alpha", 1);
  return {alpha == 1 ? y : y * alpha};
}

void define_transformer_operators() {
  define({{"SwiGLU", "A B", "alpha", swiglu},
          {"GeGLU", "A B", "approximate=none|tanh", geglu},
          {"com.microsoft.Gelu", "X", "", exact_bias_gelu},
          {"com.microsoft.BiasGelu", "X bias", "", exact_bias_gelu},
          {"com.microsoft.FastGelu", "X bias", "", fast_gelu},
          {"com.microsoft.QuickGelu", "X", "alpha", quick_gelu},
          {"com.microsoft.SkipLayerNormalization", "input skip gamma beta bias", "epsilon",
           skip_normalization<true>, 4},
          {"com.microsoft.SkipSimplifiedLayerNormalization", "input skip gamma bias", "epsilon",
           skip_normalization<false>, 4},
          {"com.microsoft.FusedMatMul", "A B", "alpha transA transB transBatchA=0 transBatchB=0",
           fused_matmul}});
}

const ops::Family transformer_family(define_transformer_operators);

}  // namespace
}  // namespace parton::onnx
