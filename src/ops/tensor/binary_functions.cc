// The functions of two elements, and their names in the classic and NumPy dialects. NumPy mode's
// operators keep their own names, so that an export stays a NumPy-mode graph.
#include <cmath>

#include "ops/core/core.h"
#include "ops/tensor/binary.h"

namespace parton::ops {
namespace {

template <class Function>
KernelFor real_kernels_of(Function /*function*/) {
  return [](DType dtype) {
    return dispatch_real(dtype, []<class T>() -> RowKernel { return apply_to_row<T, Function>; });
  };
}

template <class Function>
KernelFor integer_kernels_of(Function /*function*/) {
  return [](DType dtype) {
    return dispatch_number(dtype, [dtype]<class T>() -> RowKernel {
      if constexpr (std::is_integral_v<T>) return apply_to_row<T, Function>;
      fail("expected integers or booleans, got {}", dtype);
    });
  };
}

void add_classic(BinaryFunction function, const BinaryForms& forms) {
  register_forms(function, Typing::classic, forms);
}

enum class OperandOrder { commutes, matters };

void add_numpy(const std::string& name, BinaryFunction function,
               OperandOrder order = OperandOrder::commutes, Typing typing = Typing::numpy) {
  BinaryForms forms{.broadcast = {"_npi_" + name}, .scalar = {"_npi_" + name + "_scalar"}};
  if (order == OperandOrder::matters) forms.scalar_first = {"_npi_r" + name + "_scalar"};
  register_forms(function, typing, forms);
}

// `old_name` is the spelling of early releases, such as "Not_Equal".
void add_test(const std::string& name, const std::string& old_name, const std::string& numpy_name,
              KernelFor kernel_for, BinaryLowering lowering) {
  const BinaryFunction test{kernel_for, lowering, nullptr, true};
  std::string old_scalar = "_" + old_name + "Scalar";
  old_scalar.erase(std::remove(old_scalar.begin() + 1, old_scalar.end(), '_'), old_scalar.end());
  add_classic(
      test,
      {{"_" + name, "_" + old_name}, {"broadcast_" + name}, {"_" + name + "_scalar", old_scalar}});
  add_numpy(numpy_name, test, OperandOrder::commutes, Typing::test);
}

constexpr auto plus = [](auto a, auto b) { return a + b; };

constexpr const char* division_by_zero = "integer division by zero";

constexpr auto quotient = [](auto a, auto b) {
  if constexpr (std::is_integral_v<decltype(a)>) require(b != 0, division_by_zero);
  return truncated_quotient(a, b);
};

// Python's remainder, except that MXNet gives 0 for a divisor of 0.
constexpr auto modulo = []<class T>(T a, T b) -> T {
  if (b == 0) return 0;
  const T rest = truncated_remainder(a, b);
  return rest != 0 && (rest > 0) != (b > 0) ? rest + b : rest;
};

constexpr auto floored_quotient = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    const T rest = modulo(a, b);
    return quotient(a, b) - (rest != 0 && (a > 0) != (b > 0) ? 1 : 0);
  } else {
    return std::floor(a / b);
  }
};

Tensor lowered_quotient(const Operands& x) {
  const Tensor y = core::apply("divide", {x.a, x.b});
  // No integer type wraps a divisor of this size to 0.
  const double size = std::abs(x.scalar_b.value_or(0));
  if (is_floating(y.dtype()) || (size >= 1 && size < 256)) return y;
  return core::check(y, core::cast(x.b, DType::boolean), division_by_zero);
}

// Where truncating a quotient, which left `rest`, is not flooring it.
Tensor differs_in_sign(In rest, In divisor) {
  const Tensor differs =
      core::apply("xor", {core::apply("less", 0, rest), core::apply("less", 0, divisor)});
  return core::apply("and", {core::cast(rest, DType::boolean), differs});
}

Tensor lowered_modulo(const Operands& x) {
  const Tensor rest = core::apply("remainder", {x.a, x.b});
  const Tensor y = core::select(differs_in_sign(rest, x.b), rest + x.b, rest);
  return core::select(core::cast(x.b, DType::boolean), y, core::scalar(0, y.dtype()));
}

Tensor lowered_floored_quotient(const Operands& x) {
  const Tensor y = lowered_quotient(x);
  if (is_floating(y.dtype())) return core::apply("floor", {y});
  return y - core::cast(differs_in_sign(core::apply("remainder", {x.a, x.b}), x.b), y.dtype());
}

Tensor lowered_power(const Operands& x) {
  if (!is_floating(x.a.dtype())) {
    const Tensor y =
        core::apply("power", {core::cast(x.a, DType::float64), core::cast(x.b, DType::float64)});
    return core::cast(y, x.a.dtype());
  }
  return x.scalar_b == 2 ? core::apply("multiply", {x.a, x.a}) : core::apply("power", {x.a, x.b});
}

// The longer side is taken out of the root, where its square could overflow.
Tensor lowered_hypot(const Operands& x) {
  const Tensor a = abs(x.a);
  const Tensor b = abs(x.b);
  const Tensor longer = maximum(a, b);
  const Tensor y = longer * sqrt(square(minimum(a, b) / longer) + 1);
  const Tensor is_infinite =
      core::apply("or", {core::apply("equal", a, HUGE_VAL), core::apply("equal", b, HUGE_VAL)});
  return core::select(is_infinite, core::scalar(HUGE_VAL, y.dtype()),
                      core::select(core::apply("equal", longer, 0), longer, y));
}

Tensor directly(std::string_view name, const Operands& x) { return core::apply(name, {x.a, x.b}); }

Tensor on_truths(std::string_view name, const Operands& x) {
  return core::apply(name, {core::cast(x.a, DType::boolean), core::cast(x.b, DType::boolean)});
}

struct AddN final : Operator {
  int num_args = 0;

  void fields(Fields& fields) override { fields.required("num_args", num_args); }
  int num_inputs() const override { return num_args; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    for (int i = 1; i < inputs.size(); ++i) inputs.expect(i, inputs[0]);
    return {require_number(inputs[0])};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    const RowKernel add = kernels_of(plus)(y.spec.dtype);
    copy_region(y.shape(), {args.inputs[0]}, {y}, args.num_threads);
    for_ranges(y.size(), num_args, args.num_threads, [&](Index first, Index last) {
      for (const TensorView& x : args.inputs.subspan(1)) {
        add(y.data, x.data, y.data, {{first, first, first}, {1, 1, 1}, last - first});
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    Tensors grads(num_args, args.output_grads[0]);
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override {
    Tensor total = args.inputs[0];
    for (int i = 1; i < num_args; ++i) total = core::apply("add", {total, args.inputs[i]});
    return {total};
  }
};

void register_arithmetic() {
  const BinaryFunction add{kernels_of(plus), [](const Operands& x) { return directly("add", x); },
                           [](int, In, In, In, In dy) { return dy; }};
  add_classic(add, {{"elemwise_add", "_add", "_plus", "_Plus"},
                    {"broadcast_add", "broadcast_plus"},
                    {"_plus_scalar", "_PlusScalar"}});
  add_classic(add, {{"_grad_add"}});
  add_numpy("add", add);
  register_operator<AddN>({"add_n", {}, OpKind::elementwise, {"ElementWiseSum", "_npx_add_n"}});

  const BinaryFunction subtract{kernels_of([](auto a, auto b) { return a - b; }),
                                [](const Operands& x) { return directly("subtract", x); },
                                [](int side, In, In, In, In dy) { return side == 0 ? dy : -dy; }};
  add_classic(subtract, {{"elemwise_sub", "_sub", "_minus", "_Minus"},
                         {"broadcast_sub", "broadcast_minus"},
                         {"_minus_scalar", "_MinusScalar"},
                         {"_rminus_scalar", "_RMinusScalar"}});
  add_numpy("subtract", subtract, OperandOrder::matters);

  const BinaryFunction multiply{
      kernels_of([](auto a, auto b) { return a * b; }),
      [](const Operands& x) { return directly("multiply", x); },
      [](int side, In a, In b, In, In dy) { return dy * (side == 0 ? b : a); }};
  add_classic(multiply,
              {{"elemwise_mul", "_mul", "_Mul"}, {"broadcast_mul"}, {"_mul_scalar", "_MulScalar"}});
  add_numpy("multiply", multiply);

  const BinaryFunction divide{
      kernels_of(quotient), lowered_quotient,
      [](int side, In, In b, In y, In dy) { return side == 0 ? dy / b : -dy * y / b; }};
  add_classic(divide, {{"elemwise_div", "_div", "_Div"},
                       {"broadcast_div"},
                       {"_div_scalar", "_DivScalar"},
                       {"_rdiv_scalar", "_RDivScalar"}});
  add_numpy("true_divide", divide, OperandOrder::matters, Typing::quotient);
  add_numpy("floor_divide", {kernels_of(floored_quotient), lowered_floored_quotient},
            OperandOrder::matters);

  const BinaryFunction mod{kernels_of(modulo), lowered_modulo, [](int side, In a, In b, In, In dy) {
                             return side == 0 ? dy : -dy * floor(a / b);
                           }};
  add_classic(mod, {{"_mod", "_Mod"},
                    {"broadcast_mod"},
                    {"_mod_scalar", "_ModScalar"},
                    {"_rmod_scalar", "_RModScalar"}});
  add_numpy("mod", mod, OperandOrder::matters);

  const BinaryFunction power{kernels_of([](auto a, auto b) { return std::pow(a, b); }),
                             lowered_power, [](int side, In a, In b, In y, In dy) {
                               return dy * (side == 0 ? b * pow(a, b - 1) : y * log(a));
                             }};
  add_classic(power, {{"_power", "_Power"},
                      {"broadcast_power"},
                      {"_power_scalar", "_PowerScalar"},
                      {"_rpower_scalar", "_RPowerScalar"}});
  add_numpy("power", power, OperandOrder::matters);
}

void register_geometry() {
  // As in MXNet, a NaN on either side is the result.
  add_classic({kernels_of([](auto a, auto b) { return a > b || std::isnan(a) ? a : b; }),
               [](const Operands& x) { return directly("maximum", x); },
               [](int side, In a, In b, In, In dy) { return dy * (side == 0 ? a >= b : a < b); }},
              {{"_maximum", "_Maximum"},
               {"broadcast_maximum", "_npi_maximum"},
               {"_maximum_scalar", "_MaximumScalar", "_npi_maximum_scalar"}});
  add_classic({kernels_of([](auto a, auto b) { return a < b || std::isnan(a) ? a : b; }),
               [](const Operands& x) { return directly("minimum", x); },
               [](int side, In a, In b, In, In dy) { return dy * (side == 0 ? a <= b : a > b); }},
              {{"_minimum", "_Minimum"},
               {"broadcast_minimum", "_npi_minimum"},
               {"_minimum_scalar", "_MinimumScalar", "_npi_minimum_scalar"}});

  const BinaryFunction hypot{
      real_kernels_of([](auto a, auto b) { return std::hypot(a, b); }), lowered_hypot,
      [](int side, In a, In b, In y, In dy) { return dy * (side == 0 ? a : b) / y; }};
  add_classic(hypot, {{"_hypot", "_Hypot"},
                      {"broadcast_hypot"},
                      {"_hypot_scalar", "_HypotScalar", "_npi_hypot_scalar"}});
  register_forms(hypot, Typing::numpy, {.broadcast = {"_npi_hypot"}});
  add_numpy("arctan2",
            {real_kernels_of([](auto a, auto b) { return std::atan2(a, b); }),
             [](const Operands& x) { return directly("atan2", x); },
             [](int side, In a, In b, In, In dy) {
               return dy * (side == 0 ? b : -a) / (square(a) + square(b));
             }},
            OperandOrder::matters);
}

void register_logic() {
  add_test("equal", "Equal", "equal", kernels_of([](auto a, auto b) { return a == b; }),
           [](const Operands& x) { return directly("equal", x); });
  add_test("not_equal", "Not_Equal", "not_equal", kernels_of([](auto a, auto b) { return a != b; }),
           [](const Operands& x) { return directly("not_equal", x); });
  add_test("greater", "Greater", "greater", kernels_of([](auto a, auto b) { return a > b; }),
           [](const Operands& x) {
             return core::apply("less", {x.b, x.a});
           });
  add_test("greater_equal", "Greater_Equal", "greater_equal",
           kernels_of([](auto a, auto b) { return a >= b; }), [](const Operands& x) {
             return core::apply("less_equal", {x.b, x.a});
           });
  add_test("lesser", "Lesser", "less", kernels_of([](auto a, auto b) { return a < b; }),
           [](const Operands& x) { return directly("less", x); });
  add_test("lesser_equal", "Lesser_Equal", "less_equal",
           kernels_of([](auto a, auto b) { return a <= b; }),
           [](const Operands& x) { return directly("less_equal", x); });
  add_test("logical_and", "Logical_And", "logical_and",
           kernels_of([](auto a, auto b) { return a != 0 && b != 0; }),
           [](const Operands& x) { return on_truths("and", x); });
  add_test("logical_or", "Logical_Or", "logical_or",
           kernels_of([](auto a, auto b) { return a != 0 || b != 0; }),
           [](const Operands& x) { return on_truths("or", x); });
  add_test("logical_xor", "Logical_Xor", "logical_xor",
           kernels_of([](auto a, auto b) { return (a != 0) != (b != 0); }),
           [](const Operands& x) { return on_truths("xor", x); });
  add_numpy("bitwise_and", {integer_kernels_of([](auto a, auto b) { return a & b; }),
                            [](const Operands& x) { return directly("and", x); }, nullptr, true});
  add_numpy("bitwise_or", {integer_kernels_of([](auto a, auto b) { return a | b; }),
                           [](const Operands& x) { return directly("or", x); }, nullptr, true});
  add_numpy("bitwise_xor", {integer_kernels_of([](auto a, auto b) { return a ^ b; }),
                            [](const Operands& x) { return directly("xor", x); }, nullptr, true});
}

void register_binary_functions() {
  register_arithmetic();
  register_geometry();
  register_logic();
}

const Family binary_functions_family(register_binary_functions);

}  // namespace
}  // namespace parton::ops
