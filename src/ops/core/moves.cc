// The core operators that move elements.
#include "ops/core/core.h"
#include "ops/core/restriction.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

// core.reshape and core.broadcast.
struct CoreToShape final : Restriction {
  CoreToShape(const char* lenient_name, const char* key) : lenient_name(lenient_name), key(key) {}

  const char* lenient_name;
  const char* key;
  Shape shape;

  void fields(Fields& fields) override { fields.required("shape", shape); }
  std::shared_ptr<const Operator> lenient_form() const override {
    return create(lenient_name, {{key, shape}});
  }
  void check(ShapeInputs& /*inputs*/) const override { require_extents("shape", shape); }
};

struct CoreTranspose final : Restriction {
  Shape axes;

  void fields(Fields& fields) override { fields.required("axes", axes); }
  std::shared_ptr<const Operator> lenient_form() const override {
    return create("transpose", attrs());
  }

  void check(ShapeInputs& inputs) const override {
    require_entry_for_each_axis("axes", axes, inputs[0].shape);
    for (const Index axis : axes) require_axis(inputs[0].shape, axis);
  }
};

struct CoreSlice final : Selecting {
  Shape begin;
  Shape step;
  Shape shape;

  void fields(Fields& fields) override {
    fields.required("begin", begin);
    fields.required("step", step);
    fields.required("shape", shape);
  }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    require_extents("shape", shape);
    require_entry_for_each_axis("begin", begin, x);
    require_entry_for_each_axis("step", step, x);
    require_entry_for_each_axis("shape", shape, x);
    Selection part(x);
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Index first = begin[axis];
      const Index by = step[axis];
      require(by != 0, "a step cannot be 0");
      const bool starts_inside = first >= 0 && first < x[axis];
      require(shape[axis] == 0 ||
                  (starts_inside && shape[axis] - 1 <= ((by > 0 ? x[axis] - 1 : 0) - first) / by),
              "{} elements from {} in steps of {} leave axis {}, of extent {}", shape[axis], first,
              by, axis, x[axis]);
      part.narrow(axis, first, shape[axis], by);
    }
    return part;
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    if (is_empty(dy)) return {};
    const Shape x = args.inputs[0].shape();
    return {select(x, x).put_back(dy, core::scalar(0, dy.dtype()))};
  }

  Tensors lower(const LoweringArgs& /*args*/) const override { return {}; }
};

struct CoreConcatenate final : Restriction {
  int axis = 0;
  int count = 0;

  void fields(Fields& fields) override {
    fields.required("axis", axis);
    fields.required("count", count);
  }

  int num_inputs() const override { return count; }
  std::shared_ptr<const Operator> lenient_form() const override {
    return create("_npi_concatenate", {{"axis", axis}, {"num_args", count}});
  }
  void check(ShapeInputs& inputs) const override { require_axis(inputs[0].shape, axis); }

  Tensors lower(const LoweringArgs& args) const override {
    Tensors parts = args.inputs;
    if (std::erase_if(parts, is_empty) == 0) return {};
    return {core::concatenate(parts, axis)};
  }
};

struct CorePad final : Operator {
  Shape before;
  Shape after;
  Shape between;

  void fields(Fields& fields) override {
    fields.required("before", before);
    fields.required("after", after);
    fields.required("between", between);
  }

  bool takes_16_bit_floats() const override { return true; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = inputs[0];
    inputs.expect(1, {{}, y.dtype});
    for (const auto& [key, widths] :
         {std::pair{"before", before}, {"after", after}, {"between", between}}) {
      require_entry_for_each_axis(key, widths, y.shape);
      for (const Index width : widths) require_count(key, width, 0);
    }
    for (int axis = 0; axis < y.shape.rank(); ++axis) {
      const Shape gaps{std::max<Index>(y.shape[axis] - 1, 0), between[axis]};
      for (const Index added : {before[axis], after[axis], gaps.num_elements()}) {
        require(added <= INT64_MAX - y.shape[axis], "axis {} would be too long", axis);
        y.shape[axis] += added;
      }
    }
    return {y};
  }

  Shape steps() const {
    Shape result = between;
    for (int axis = 0; axis < result.rank(); ++axis) ++result[axis];
    return result;
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& x = args.inputs[0];
    const TensorView& y = args.outputs[0];
    const int rank = y.shape().rank();
    Selection part(y.shape());
    for (int axis = 0; axis < rank; ++axis) {
      part.narrow(axis, before[axis], x.shape()[axis], between[axis] + 1);
    }
    copy_region(y.shape(), {args.inputs[1], Shape::filled(rank, 0)}, {y}, args.num_threads);
    copy_region(x.shape(), {x}, {y, part.strides, part.offset}, args.num_threads);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    const Tensor& dy = args.output_grads[0];
    Tensors grads{core::slice(dy, before, steps(), x)};
    if (!args.needed[1]) return grads;
    const Tensor is_padding = core::pad(core::full(x, 0, DType::boolean),
                                        core::scalar(1, DType::boolean), before, after, between);
    grads.push_back(sum_to(core::select(is_padding, dy, core::scalar(0, dy.dtype())), {}));
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override {
    if (!is_empty(args.inputs[0])) return {};
    return {core::broadcast(args.inputs[1], args.outputs[0].shape)};
  }
};

// The shape of the elements that the second input names along `axis` of the first.
Shape gathered_shape(ShapeInputs& inputs, int axis) {
  const Shape& x = inputs[0].shape;
  require_axis(x, axis);
  inputs.expect(1, {inputs[1].shape, DType::int64});
  const Shape shape = with_axis_replaced(x, axis, inputs[1].shape);
  require(x[axis] > 0 || shape.num_elements() == 0, "axis {} is empty", axis);
  return shape;
}

struct CoreGather final : Restriction {
  int axis = 0;

  void fields(Fields& fields) override { fields.required("axis", axis); }
  std::shared_ptr<const Operator> lenient_form() const override { return create("take", attrs()); }
  void check(ShapeInputs& inputs) const override { gathered_shape(inputs, axis); }
};

struct CoreScatter final : Moving {
  int axis = 0;
  std::string combine;

  void fields(Fields& fields) override {
    fields.required("axis", axis);
    fields.choice("combine", combine, {"replace", "add"});
  }

  bool adds() const { return combine == "add"; }
  bool takes_16_bit_floats() const override { return !adds(); }
  std::vector<int> moved_inputs() const override { return {0, 2}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(2, {gathered_shape(inputs, axis), inputs.dtype(0)});
    return {adds() ? require_number(inputs[0]) : inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    const AxisSplit s(y.shape(), axis);
    const std::vector<Index> chosen = read_indices(args.inputs[1], s.extent, "clip");
    std::vector<Index> rows;
    rows.reserve(s.outer * chosen.size());
    for (Index outer = 0; outer < s.outer; ++outer) {
      for (const Index index : chosen) rows.push_back(outer * s.extent + index);
    }
    convert_tensor(args.inputs[0], y, args.num_threads);
    adds() ? add_rows(args.inputs[2], rows, y) : scatter_rows(args.inputs[2], rows, y);
  }

  Tensors gradient(const GradientArgs& args) const override {
    if (!adds()) return Moving::gradient(args);
    const Tensor& dy = args.output_grads[0];
    return {dy, {}, core::gather(dy, args.inputs[1], axis)};
  }

  Tensors lower(const LoweringArgs& args) const override {
    return is_empty(args.inputs[2]) ? Tensors{args.inputs[0]} : Tensors();
  }
};

void register_core_moves() {
  register_operator<CoreToShape>({"core.reshape", {"x"}, OpKind::view}, "_np_reshape", "newshape");
  register_operator<CoreToShape>({"core.broadcast", {"x"}}, "_npi_broadcast_to", "shape");
  register_operator<CoreTranspose>({"core.transpose", {"x"}});
  register_operator<CoreSlice>({"core.slice", {"x"}});
  register_operator<CoreConcatenate>({"core.concatenate"});
  register_operator<CorePad>({"core.pad", {"x", "value"}});
  register_operator<CoreGather>({"core.gather", {"x", "indices"}});
  register_operator<CoreScatter>({"core.scatter", {"x", "indices", "updates"}});
}

const Family core_moves_family(register_core_moves);

}  // namespace
}  // namespace parton::ops
