// The core operators that combine elements along axes: reductions, orders and matrix products.
#include "ops/core/core.h"
#include "ops/core/restriction.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

struct CoreReduce : Restriction {
  CoreReduce(const char* lenient_name, std::optional<double> of_nothing)
      : lenient_name(lenient_name), of_nothing(of_nothing) {}

  const char* lenient_name;
  std::optional<double> of_nothing;  // Without a result for no terms, it is an extreme.
  Shape axes;

  void fields(Fields& fields) override { fields.required("axes", axes); }
  std::shared_ptr<const Operator> lenient_form() const override {
    return create(lenient_name, {{"axis", axes}, {"keepdims", true}});
  }

  void check(ShapeInputs& inputs) const override {
    require(axes.rank() > 0 && std::ranges::is_sorted(axes),
            "'axes' is {}, but must have entries, which rise", axes);
    for (const Index axis : axes) require_axis(inputs[0].shape, axis);
    if (of_nothing) require_number(inputs[0]);
  }

  Tensors lower(const LoweringArgs& args) const override {
    if (!of_nothing || !is_empty(args.inputs[0])) return {};
    return {core::full(args.outputs[0].shape, *of_nothing, args.outputs[0].dtype)};
  }
};

struct CoreMean final : CoreReduce {
  CoreMean() : CoreReduce("_npi_mean", std::nullopt) {}

  void check(ShapeInputs& inputs) const override {
    CoreReduce::check(inputs);
    require_real(inputs[0]);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Index terms = x.shape().num_elements() / args.outputs[0].shape.num_elements();
    return {core::apply("divide", core::reduce("sum", x, axes), static_cast<double>(terms))};
  }
};

struct CoreAlongAxis : Restriction {
  int axis = 0;

  void fields(Fields& fields) override { fields.required("axis", axis); }
  void check(ShapeInputs& inputs) const override {
    require_axis(require_number(inputs[0]).shape, axis);
  }
};

struct CoreCumsum final : CoreAlongAxis {
  std::shared_ptr<const Operator> lenient_form() const override {
    return create("_np_cumsum", {{"axis", axis}});
  }
};

struct CoreArgmax final : CoreAlongAxis {
  std::shared_ptr<const Operator> lenient_form() const override {
    return create("_npi_argmax", {{"axis", axis}, {"keepdims", true}});
  }
};

struct CoreArgsort final : CoreAlongAxis {
  bool descending = false;
  int count = 0;

  void fields(Fields& fields) override {
    CoreAlongAxis::fields(fields);
    fields.required("descending", descending);
    fields.required("count", count);
  }

  std::shared_ptr<const Operator> lenient_form() const override {
    return create(
        "topk",
        {{"axis", axis}, {"k", count}, {"is_ascend", !descending}, {"dtype", DType::int64}});
  }

  void check(ShapeInputs& inputs) const override {
    CoreAlongAxis::check(inputs);
    const Index extent = inputs[0].shape[axis];
    require(count >= std::min<Index>(extent, 1) && count <= extent,
            "'count' is {}, but the axis has extent {}", count, extent);
  }

  // The sort takes 16-bit floats, but backends must not meet them.
  bool takes_16_bit_floats() const override { return false; }
};

struct CoreMatmul final : Restriction {
  std::shared_ptr<const Operator> lenient_form() const override { return create("_npi_matmul"); }

  void check(ShapeInputs& inputs) const override {
    require(inputs[0].shape.rank() >= 2 && inputs[1].shape.rank() >= 2,
            "the inputs need at least two axes");
  }

  Tensors lower(const LoweringArgs& args) const override {
    if (!is_empty(args.inputs[0])) return {};
    return {core::full(args.outputs[0].shape, 0, args.outputs[0].dtype)};
  }
};

void register_core_reductions() {
  register_operator<CoreReduce>({"core.reduce_sum", {"x"}}, "_np_sum", 0.0);
  register_operator<CoreReduce>({"core.reduce_product", {"x"}}, "_np_prod", 1.0);
  register_operator<CoreReduce>({"core.reduce_max", {"x"}}, "_np_max", std::nullopt);
  register_operator<CoreReduce>({"core.reduce_min", {"x"}}, "_np_min", std::nullopt);
  register_operator<CoreMean>({"core.reduce_mean", {"x"}});
  register_operator<CoreCumsum>({"core.cumsum", {"x"}});
  register_operator<CoreArgmax>({"core.argmax", {"x"}});
  register_operator<CoreArgsort>({"core.argsort", {"x"}});
  register_operator<CoreMatmul>({"core.matmul", {"a", "b"}});
}

const Family core_reductions_family(register_core_reductions);

}  // namespace
}  // namespace parton::ops
