// The operators that apply a function of two elements.
#include "ops/tensor/binary.h"

#include <cmath>

#include "ops/core/core.h"

namespace parton::ops {
namespace {

struct BinaryBase : Operator {
  BinaryBase(BinaryFunction function, Typing typing) : function(function), typing(typing) {}

  BinaryFunction function;
  Typing typing;

  // The type that the kernel sees, for inputs whose common type is given.
  DType working_type(DType common) const {
    if (typing == Typing::quotient && !is_floating(common)) return DType::float32;
    return common == DType::boolean ? DType::uint8 : widened(common);
  }

  DType result_type(DType common) const {
    function.kernel_for(working_type(common));
    if (typing == Typing::test) return DType::boolean;
    return typing == Typing::quotient && !is_floating(common) ? DType::float32 : common;
  }

  Tensor partial(int side, const Tensor& a, const Tensor& b, const GradientArgs& args) const {
    const Tensor& y = args.outputs[0];
    return function.partial(side, as_dtype(a, y.dtype()), as_dtype(b, y.dtype()), y,
                            args.output_grads[0]);
  }

  DType lowering_type(DType common) const {
    return common == DType::boolean && function.lowers_booleans ? common : working_type(common);
  }
};

struct Binary final : BinaryBase {
  Binary(BinaryFunction function, Typing typing, bool broadcasts)
      : BinaryBase(function, typing), broadcasts(broadcasts) {}

  bool broadcasts;

  TensorSpecs infer(ShapeInputs& inputs) const override {
    if (typing == Typing::classic) {
      const int known = inputs.is_known(0) ? 0 : 1;
      const TensorSpec& one = inputs[known];
      inputs.expect(1 - known, {broadcasts ? inputs[1 - known].shape : one.shape, one.dtype});
    }
    return {{broadcast_shapes(inputs[0].shape, inputs[1].shape),
             result_type(promoted(inputs.dtype(0), inputs.dtype(1)))}};
  }

  void compute(const KernelArgs& given) const override {
    const DType dtype =
        working_type(promoted(given.inputs[0].spec.dtype, given.inputs[1].spec.dtype));
    run_as(dtype, given, [kernel = function.kernel_for(dtype)](const KernelArgs& args) {
      apply_broadcasting(kernel, args);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    Tensors grads(2);
    for (int side = 0; side < 2 && function.partial != nullptr; ++side) {
      if (!args.needed[side]) continue;
      const Tensor& x = args.inputs[side];
      grads[side] = as_dtype(sum_to(partial(side, args.inputs[0], args.inputs[1], args), x.shape()),
                             x.dtype());
    }
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override {
    const DType dtype = lowering_type(promoted(args.inputs[0].dtype(), args.inputs[1].dtype()));
    const Tensor y =
        function.lowering({core::cast(args.inputs[0], dtype), core::cast(args.inputs[1], dtype)});
    return {core::cast(y, args.outputs[0].dtype)};
  }
};

struct WithScalar final : BinaryBase {
  WithScalar(BinaryFunction function, Typing typing, bool scalar_first,
             std::vector<std::string> broadcast_form)
      : BinaryBase(function, typing),
        broadcast_form(std::move(broadcast_form)),
        scalar_first(scalar_first) {}

  std::optional<TensorForm> tensor_form() const override {
    if (broadcast_form.empty()) return std::nullopt;
    // A square is part of a formula, not a setting, and backends have a kernel for it.
    if (scalar == 2 && !scalar_first && broadcast_form[0].ends_with("power")) return std::nullopt;
    return TensorForm{broadcast_form[0], scalar, scalar_first};
  }

  std::vector<std::string> broadcast_form;

  bool scalar_first;
  double scalar = 1;
  bool is_int = true;

  void fields(Fields& fields) override {
    fields.optional("scalar", scalar);
    fields.optional("is_int", is_int);
  }

  DType common_type(DType x) const {
    if (is_floating(x) || typing == Typing::quotient) return x;
    if (!is_int) return DType::float64;
    require(scalar == std::trunc(scalar),
            "the scalar {} is not an integer, but the tensor is; cast the tensor first", scalar);
    return x == DType::boolean ? DType::int64 : x;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {{inputs[0].shape, result_type(common_type(inputs.dtype(0)))}};
  }

  void compute(const KernelArgs& given) const override {
    const DType dtype = working_type(common_type(given.inputs[0].spec.dtype));
    const Element number(scalar, dtype);
    run_as(dtype, given, [&, kernel = function.kernel_for(dtype)](const KernelArgs& args) {
      const TensorView& x = args.inputs[0];
      void* const y = args.outputs[0].data;
      for_ranges(x.size(), 1, args.num_threads, [&](Index first, Index last) {
        if (scalar_first) {
          kernel(number.data(), x.data, y, {{0, first, first}, {0, 1, 1}, last - first});
        } else {
          kernel(x.data, number.data(), y, {{first, 0, first}, {1, 0, 1}, last - first});
        }
      });
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    if (function.partial == nullptr) return {};
    const Tensor& x = args.inputs[0];
    const Tensor number = full({}, scalar, x.dtype());
    return {scalar_first ? partial(1, number, x, args) : partial(0, x, number, args)};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const DType dtype = lowering_type(common_type(args.inputs[0].dtype()));
    const Tensor x = core::cast(args.inputs[0], dtype);
    const Tensor number = core::scalar(scalar, dtype);
    const Tensor y =
        function.lowering(scalar_first ? Operands{number, x} : Operands{x, number, scalar});
    return {core::cast(y, args.outputs[0].dtype)};
  }
};

}  // namespace

void apply_broadcasting(RowKernel kernel, const KernelArgs& args) {
  const TensorView& a = args.inputs[0];
  const TensorView& b = args.inputs[1];
  const TensorView& y = args.outputs[0];
  const StridedLoop loop(
      y.shape(), {broadcast_strides(a.shape(), y.shape()), broadcast_strides(b.shape(), y.shape()),
                  row_major_strides(y.shape())});
  loop.run(args.num_threads, [&](const Row& row) { kernel(a.data, b.data, y.data, row); });
}

DType promoted(DType a, DType b) {
  if (a == b) return a;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  if (a == DType::boolean || b == DType::boolean) return a == DType::boolean ? b : a;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_floating(a) ? DType::float32 : DType::int32;
}

void register_forms(BinaryFunction function, Typing typing, const BinaryForms& forms) {
  using Names = std::vector<std::string>;
  const auto schema = [](const Names& names, Names inputs) {
    return OpSchema{
        names[0], std::move(inputs), OpKind::elementwise, {names.begin() + 1, names.end()}};
  };
  const auto add_binary = [&](const Names& names, bool broadcasts) {
    if (names.empty()) return;
    register_operator<Binary>(schema(names, {"lhs", "rhs"}), function, typing, broadcasts);
  };
  const auto add_scalar = [&](const Names& names, bool first) {
    if (names.empty()) return;
    register_operator<WithScalar>(schema(names, {"data"}), function, typing, first,
                                  forms.broadcast);
  };
  add_binary(forms.elementwise, false);
  add_binary(forms.broadcast, true);
  add_scalar(forms.scalar, false);
  add_scalar(forms.scalar_first, true);
}

}  // namespace parton::ops
