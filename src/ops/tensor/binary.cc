// Functions of two elements, in their elementwise, broadcasting and scalar forms.
#include <cmath>

#include "ops/gradients.h"
#include "ops/strided.h"

namespace parton::ops {
namespace {

// Applies a function along one row. The result's step is 1, and each input's is 0 or 1.
using RowKernel = void (*)(const void* a, const void* b, void* result, const Row& row);
using KernelFor = RowKernel (*)(DType);

template <class T, class Function>
void apply_to_row(const void* a_base, const void* b_base, void* result, const Row& row) {
  const T* const a = static_cast<const T*>(a_base) + row.offset[0];
  const T* const b = static_cast<const T*>(b_base) + row.offset[1];
  T* const y = static_cast<T*>(result) + row.offset[2];
  const Index count = row.count;
  const auto f = [](T left, T right) { return convert<T>(Function()(left, right)); };
  if constexpr (std::is_floating_point_v<T>) {  // Steps that the compiler knows let it vectorize.
    if (row.step[0] == 1 && row.step[1] == 1) {
      for (Index i = 0; i < count; ++i) y[i] = f(a[i], b[i]);
      return;
    }
    if (row.step[0] == 1) {
      const T right = *b;
      for (Index i = 0; i < count; ++i) y[i] = f(a[i], right);
      return;
    }
  }
  for (Index i = 0; i < count; ++i) y[i] = f(a[i * row.step[0]], b[i * row.step[1]]);
}

template <class Function>
KernelFor kernels_of(Function /*function*/) {
  return [](DType dtype) {
    return dispatch_number(dtype, []<class T>() -> RowKernel { return apply_to_row<T, Function>; });
  };
}

// The gradient for one side, before it is summed over what was broadcast. Null where it is zero.
using In = const Tensor&;
using Partial = Tensor (*)(int side, In a, In b, In y, In dy);

struct BinaryFunction {
  KernelFor kernel_for;
  Partial partial = nullptr;
};

struct Binary final : Operator {
  Binary(BinaryFunction function, bool broadcasts) : function(function), broadcasts(broadcasts) {}

  BinaryFunction function;
  bool broadcasts;

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const int known = inputs.is_known(0) ? 0 : 1;
    const TensorSpec& one = require_number(inputs[known]);
    inputs.expect(1 - known, {broadcasts ? inputs[1 - known].shape : one.shape, one.dtype});
    return {{broadcast_shapes(inputs[0].shape, inputs[1].shape), one.dtype}};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& a = args.inputs[0];
    const TensorView& b = args.inputs[1];
    const TensorView& y = args.outputs[0];
    const RowKernel kernel = function.kernel_for(y.spec.dtype);
    const StridedLoop loop(y.shape(),
                           {broadcast_strides(a.shape(), y.shape()),
                            broadcast_strides(b.shape(), y.shape()), row_major_strides(y.shape())});
    loop.run(args.num_threads, [&](const Row& row) { kernel(a.data, b.data, y.data, row); });
  }

  Tensors gradient(const GradientArgs& args) const override {
    Tensors grads(2);
    for (int side = 0; side < 2 && function.partial != nullptr; ++side) {
      if (args.needed[side]) {
        grads[side] = sum_to(function.partial(side, args.inputs[0], args.inputs[1], args.outputs[0],
                                              args.output_grads[0]),
                             args.inputs[side].shape());
      }
    }
    return grads;
  }
};

struct WithScalar final : Operator {
  WithScalar(BinaryFunction function, bool scalar_first)
      : function(function), scalar_first(scalar_first) {}

  BinaryFunction function;
  bool scalar_first;
  double scalar = 1;
  bool is_int = true;

  void fields(Fields& fields) override {
    fields.optional("scalar", scalar);
    fields.optional("is_int", is_int);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_number(inputs[0]);
    require(is_floating(x.dtype) || (is_int && scalar == std::trunc(scalar)),
            "the scalar {} is not an integer, but the tensor is; cast the tensor first", scalar);
    return {x};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& x = args.inputs[0];
    alignas(double) std::array<std::byte, sizeof(double)> number{};
    convert_elements(&scalar, DType::float64, number.data(), x.spec.dtype, 1);
    const RowKernel kernel = function.kernel_for(x.spec.dtype);
    void* const y = args.outputs[0].data;
    for_ranges(x.size(), 1, args.num_threads, [&](Index first, Index last) {
      if (scalar_first) {
        kernel(number.data(), x.data, y, {{0, first, first}, {0, 1, 1}, last - first});
      } else {
        kernel(x.data, number.data(), y, {{first, 0, first}, {1, 0, 1}, last - first});
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    if (function.partial == nullptr) return {};
    const Tensor& x = args.inputs[0];
    const Tensor number = full({}, scalar, x.dtype());
    return {function.partial(scalar_first ? 1 : 0, scalar_first ? number : x,
                             scalar_first ? x : number, args.outputs[0], args.output_grads[0])};
  }
};

constexpr auto plus = [](auto a, auto b) { return a + b; };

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
};

struct Where final : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape& condition = require_number(inputs[0]).shape;
    const TensorSpec& x = require_number(inputs[1]);
    inputs.expect(2, x);
    require(condition == x.shape || (condition.rank() == 1 && condition == x.shape.slice(0, 1)),
            "the condition must have the shape of the other inputs, or one entry for each row");
    return {x};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& condition = args.inputs[0];
    const Index run = args.outputs[0].size() / condition.size();
    dispatch_number(condition.spec.dtype, [&]<class Condition>() {
      dispatch_number(args.outputs[0].spec.dtype, [&]<class T>() {
        for_ranges(condition.size(), run, args.num_threads, [&](Index first, Index last) {
          for (Index i = first; i < last; ++i) {
            const bool holds = condition.as<Condition>()[i] != 0;
            const T* const chosen = args.inputs[holds ? 1 : 2].as<T>();
            std::copy_n(chosen + i * run, run, args.outputs[0].as<T>() + i * run);
          }
        });
      });
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    const Tensor none = zeros_like(dy);
    return {{}, where(args.inputs[0], dy, none), where(args.inputs[0], none, dy)};
  }
};

// Each list is a canonical name, then its aliases.
using Names = std::vector<std::string>;
struct Forms {
  Names elementwise{};
  Names broadcast{};
  Names scalar{};
  Names scalar_first{};
};

void add_forms(BinaryFunction function, const Forms& forms) {
  const auto schema = [](const Names& names, Names inputs) {
    return OpSchema{
        names[0], std::move(inputs), OpKind::elementwise, {names.begin() + 1, names.end()}};
  };
  if (!forms.elementwise.empty()) {
    register_operator<Binary>(schema(forms.elementwise, {"lhs", "rhs"}), function, false);
  }
  register_operator<Binary>(schema(forms.broadcast, {"lhs", "rhs"}), function, true);
  register_operator<WithScalar>(schema(forms.scalar, {"data"}), function, false);
  if (!forms.scalar_first.empty()) {
    register_operator<WithScalar>(schema(forms.scalar_first, {"data"}), function, true);
  }
}

template <class Function>
void add_comparison(const std::string& name, Function function) {
  add_forms({kernels_of(function)},
            {{"_" + name}, {"broadcast_" + name}, {"_" + name + "_scalar"}});
}

void register_all() {
  const BinaryFunction add{kernels_of(plus), [](int, In, In, In, In dy) { return dy; }};
  const BinaryFunction subtract{kernels_of([](auto a, auto b) { return a - b; }),
                                [](int side, In, In, In, In dy) { return side == 0 ? dy : -dy; }};
  const BinaryFunction multiply{
      kernels_of([](auto a, auto b) { return a * b; }),
      [](int side, In a, In b, In, In dy) { return dy * (side == 0 ? b : a); }};
  const BinaryFunction power{kernels_of([](auto a, auto b) { return std::pow(a, b); }),
                             [](int side, In a, In b, In y, In dy) {
                               return dy * (side == 0 ? b * pow(a, b - 1) : y * log(a));
                             }};
  const KernelFor quotients = kernels_of([](auto a, auto b) {
    if constexpr (std::is_integral_v<decltype(a)>) {  // Both cases would stop the process.
      require(b != 0, "integer division by zero");
      if (std::cmp_equal(+b, -1)) return 0 - a;
    }
    return a / b;
  });
  const BinaryFunction divide{
      quotients, [](int side, In, In b, In y, In dy) { return side == 0 ? dy / b : -dy * y / b; }};
  add_forms(add, {{"elemwise_add", "_add", "_plus", "_Plus"},
                  {"broadcast_add", "broadcast_plus"},
                  {"_plus_scalar", "_PlusScalar"}});
  add_forms(subtract, {{"elemwise_sub", "_sub", "_minus", "_Minus"},
                       {"broadcast_sub", "broadcast_minus"},
                       {"_minus_scalar", "_MinusScalar"},
                       {"_rminus_scalar", "_RMinusScalar"}});
  add_forms(multiply,
            {{"elemwise_mul", "_mul", "_Mul"}, {"broadcast_mul"}, {"_mul_scalar", "_MulScalar"}});
  add_forms(divide, {{"elemwise_div", "_div", "_Div"},
                     {"broadcast_div"},
                     {"_div_scalar", "_DivScalar"},
                     {"_rdiv_scalar", "_RDivScalar"}});
  add_forms(power, {{"_power", "_Power"},
                    {"broadcast_power"},
                    {"_power_scalar", "_PowerScalar"},
                    {"_rpower_scalar", "_RPowerScalar"}});
  // As in MXNet, a NaN on either side is the result.
  add_forms(
      {kernels_of([](auto a, auto b) { return a > b || std::isnan(a) ? a : b; }),
       [](int side, In a, In b, In, In dy) { return dy * (side == 0 ? a >= b : a < b); }},
      {{"_maximum", "_Maximum"}, {"broadcast_maximum"}, {"_maximum_scalar", "_MaximumScalar"}});
  add_forms(
      {kernels_of([](auto a, auto b) { return a < b || std::isnan(a) ? a : b; }),
       [](int side, In a, In b, In, In dy) { return dy * (side == 0 ? a <= b : a > b); }},
      {{"_minimum", "_Minimum"}, {"broadcast_minimum"}, {"_minimum_scalar", "_MinimumScalar"}});
  add_comparison("equal", [](auto a, auto b) { return a == b; });
  add_comparison("not_equal", [](auto a, auto b) { return a != b; });
  add_comparison("greater", [](auto a, auto b) { return a > b; });
  add_comparison("greater_equal", [](auto a, auto b) { return a >= b; });
  add_comparison("lesser", [](auto a, auto b) { return a < b; });
  add_comparison("lesser_equal", [](auto a, auto b) { return a <= b; });

  // NumPy mode's operators keep their own names, so that an export stays a NumPy-mode graph.
  add_forms(add, {{}, {"_npi_add"}, {"_npi_add_scalar"}});
  add_forms(subtract, {{}, {"_npi_subtract"}, {"_npi_subtract_scalar"}, {"_npi_rsubtract_scalar"}});
  add_forms(multiply, {{}, {"_npi_multiply"}, {"_npi_multiply_scalar"}});
  add_forms(power, {{}, {"_npi_power"}, {"_npi_power_scalar"}, {"_npi_rpower_scalar"}});

  register_operator<AddN>({"add_n", {}, OpKind::elementwise, {"ElementWiseSum"}});
  register_operator<Where>({"where", {"condition", "x", "y"}});
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
