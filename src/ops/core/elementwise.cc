// The elementwise core operators.
#include <numbers>

#include "ops/core/core.h"
#include "ops/core/restriction.h"
#include "ops/tensor/binary.h"

namespace parton::ops {
namespace {

enum class OperandTypes { any, numbers, floats };

struct CoreFunction : Restriction {
  CoreFunction(std::string_view lenient_name, OperandTypes types)
      : lenient_name(lenient_name), types(types) {}

  std::string_view lenient_name;
  OperandTypes types;

  std::shared_ptr<const Operator> lenient_form() const override { return create(lenient_name); }

  void check(ShapeInputs& inputs) const final {
    if (types == OperandTypes::numbers) require_number(inputs[0]);
    if (types == OperandTypes::floats) require_real(inputs[0]);
    if (inputs.size() == 2) inputs.expect(1, {inputs[1].shape, inputs.dtype(0)});
  }
};

struct CoreSigmoid final : CoreFunction {
  CoreSigmoid() : CoreFunction("sigmoid", OperandTypes::floats) {}

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor odds = core::apply("exp", {core::apply("negate", args.inputs)});
    return {core::apply("divide", 1, core::apply("add", odds, 1))};
  }
};

struct CoreGelu final : CoreFunction {
  CoreGelu() : CoreFunction("LeakyReLU", OperandTypes::floats) {}

  std::shared_ptr<const Operator> lenient_form() const override {
    return create(lenient_name, {{"act_type", "gelu"}});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    return {x * 0.5 * (erf(x / std::numbers::sqrt2) + 1)};
  }
};

struct CoreDivide final : CoreFunction {
  CoreDivide() : CoreFunction("broadcast_div", OperandTypes::numbers) {}

  void compute(const KernelArgs& args) const override {
    apply_broadcasting(kernels_of(truncated_quotient)(args.outputs[0].spec.dtype), args);
  }
};

struct CoreRemainder final : CoreFunction {
  CoreRemainder() : CoreFunction("broadcast_mod", OperandTypes::numbers) {}

  void compute(const KernelArgs& args) const override {
    apply_broadcasting(kernels_of(truncated_remainder)(args.outputs[0].spec.dtype), args);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& a = args.inputs[0];
    const Tensor& b = args.inputs[1];
    const Tensor& dy = args.output_grads[0];
    return {sum_to(dy, a.shape()),
            args.needed[1] ? sum_to(-dy * trunc(a / b), b.shape()) : Tensor()};
  }
};

struct CoreSelect final : Restriction {
  std::shared_ptr<const Operator> lenient_form() const override { return create("_npi_where"); }
  void check(ShapeInputs& inputs) const override {
    inputs.expect(0, {inputs[0].shape, DType::boolean});
  }
};

struct CoreCast final : Restriction {
  DType dtype = DType::float32;

  void fields(Fields& fields) override { fields.required("dtype", dtype); }
  std::shared_ptr<const Operator> lenient_form() const override { return create("Cast", attrs()); }
  void check(ShapeInputs& /*inputs*/) const override {}
};

void register_core_elementwise() {
  using enum OperandTypes;
  const auto unary = [](const std::string& name) {
    return OpSchema{"core." + name, {"x"}, OpKind::elementwise};
  };
  const auto binary = [](const std::string& name) {
    return OpSchema{"core." + name, {"a", "b"}, OpKind::elementwise};
  };
  register_operator<CoreFunction>(unary("negate"), "negative", numbers);
  register_operator<CoreFunction>(unary("abs"), "abs", numbers);
  for (const char* name :
       {"floor", "sqrt", "exp", "log", "expm1", "log1p", "sin", "cos", "tanh", "erf"}) {
    register_operator<CoreFunction>(unary(name), name, floats);
  }
  register_operator<CoreSigmoid>(unary("sigmoid"));
  register_operator<CoreGelu>(unary("gelu"));
  register_operator<CoreCast>(unary("cast"));

  register_operator<CoreFunction>(binary("add"), "broadcast_add", numbers);
  register_operator<CoreFunction>(binary("subtract"), "broadcast_sub", numbers);
  register_operator<CoreFunction>(binary("multiply"), "broadcast_mul", numbers);
  register_operator<CoreDivide>(binary("divide"));
  register_operator<CoreRemainder>(binary("remainder"));
  register_operator<CoreFunction>(binary("maximum"), "broadcast_maximum", numbers);
  register_operator<CoreFunction>(binary("minimum"), "broadcast_minimum", numbers);
  register_operator<CoreFunction>(binary("power"), "broadcast_power", floats);
  register_operator<CoreFunction>(binary("atan2"), "_npi_arctan2", floats);
  register_operator<CoreFunction>(binary("and"), "_npi_bitwise_and", any);
  register_operator<CoreFunction>(binary("or"), "_npi_bitwise_or", any);
  register_operator<CoreFunction>(binary("xor"), "_npi_bitwise_xor", any);
  register_operator<CoreFunction>(binary("equal"), "_npi_equal", any);
  register_operator<CoreFunction>(binary("not_equal"), "_npi_not_equal", any);
  register_operator<CoreFunction>(binary("less"), "_npi_less", any);
  register_operator<CoreFunction>(binary("less_equal"), "_npi_less_equal", any);
  register_operator<CoreSelect>({"core.select", {"condition", "a", "b"}, OpKind::elementwise});
}

const Family core_elementwise_family(register_core_elementwise);

}  // namespace
}  // namespace parton::ops
