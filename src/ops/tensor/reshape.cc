// Operators that change a shape and leave the elements where they are.
#include <iterator>

#include "ops/gradients.h"

namespace parton::ops {
namespace {

Shape reversed(const Shape& shape) {
  Shape result;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) result.push_back(shape[axis]);
  return result;
}

// Gives the one extent of -1, if there is one, what the others leave of `total` elements.
Shape with_rest_inferred(Shape shape, Index total) {
  const auto* const open = std::find(shape.begin(), shape.end(), -1);
  if (open == shape.end()) return shape;
  require(std::count(open, shape.end(), -1) == 1, "at most one extent may be -1");
  Index& extent = shape[static_cast<int>(open - shape.begin())];
  extent = 1;
  const Index others = shape.num_elements();
  require(others > 0 && total % others == 0,
          "the extent -1 cannot be inferred: {} elements do not divide by {}", total, others);
  extent = total / others;
  return shape;
}

// MXNet's codes: 0 copies an extent, -1 is inferred, -2 copies all that are left, -3 merges two,
// and -4 splits one into the next two entries.
Shape decode(const Shape& codes, const Shape& input) {
  Shape result;
  int axis = 0;
  for (int i = 0; i < codes.rank(); ++i) {
    const Index code = codes[i];
    require(code >= -4, "{} is neither an extent nor one of the codes 0 to -4", code);
    if (code == -2) {
      while (axis < input.rank()) result.push_back(input[axis++]);
    } else if (code == -3) {
      result.push_back(input[axis] * input[axis + 1]);
      axis += 2;
    } else if (code == -4) {
      require(i + 2 < codes.rank(), "the code -4 needs two extents after it");
      const Shape parts = with_rest_inferred({codes[i + 1], codes[i + 2]}, input[axis]);
      require(parts.num_elements() == input[axis], "extent {} cannot be split into {}", input[axis],
              parts);
      for (const Index part : parts) result.push_back(part);
      ++axis;
      i += 2;
    } else {
      result.push_back(code == 0 ? input[axis] : code);
      ++axis;
    }
  }
  return with_rest_inferred(result, input.num_elements());
}

struct Reshaping : Operator {
  Tensors gradient(const GradientArgs& args) const override {
    return {as_shape(args.output_grads[0], args.inputs[0].shape())};
  }
};

struct Reshape final : Reshaping {
  Shape shape;
  bool reverse = false;
  Shape target_shape;  // The spelling of MXNet 0.8, in which 0 is the inferred extent.
  bool keep_highest = false;

  void fields(Fields& fields) override {
    fields.optional("shape", shape);
    fields.optional("reverse", reverse);
    fields.optional("target_shape", target_shape);
    fields.optional("keep_highest", keep_highest);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    if (shape.rank() > 0) {
      return {
          {reverse ? reversed(decode(reversed(shape), reversed(x.shape))) : decode(shape, x.shape),
           x.dtype}};
    }
    require(target_shape.rank() > 0, "'shape' must have at least one extent");
    Shape target;
    for (const Index extent : target_shape) target.push_back(extent == 0 ? -1 : extent);
    if (keep_highest) target[0] = x.shape[0];
    return {{with_rest_inferred(target, x.shape.num_elements()), x.dtype}};
  }
};

struct NumpyReshape final : Reshaping {
  Shape newshape;
  std::string order = "C";

  void fields(Fields& fields) override {
    fields.required("newshape", newshape);
    fields.choice("order", order, {"C"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {{with_rest_inferred(newshape, inputs[0].shape.num_elements()), inputs[0].dtype}};
  }
};

struct ReshapeLike final : Reshaping {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {{inputs[1].shape, inputs[0].dtype}};
  }
};

struct Flatten final : Reshaping {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    return {{{x.shape[0], x.shape.slice(1).num_elements()}, x.dtype}};
  }
};

struct ExpandDims final : Reshaping {
  int axis = 0;

  void fields(Fields& fields) override { fields.required("axis", axis); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    const int position = Shape::filled(x.shape.rank() + 1, 1).index_of(axis);
    Shape shape = x.shape.slice(0, position);
    shape.push_back(1);
    for (const Index extent : x.shape.slice(position)) shape.push_back(extent);
    return {{shape, x.dtype}};
  }
};

struct Squeeze final : Reshaping {
  std::optional<Shape> axis;

  void fields(Fields& fields) override { fields.optional("axis", axis); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    Shape marked = inputs[0].shape;
    for (const Index entry : axis.value_or(Shape())) {
      require(
          entry >= -marked.rank() && entry < marked.rank() && marked[static_cast<int>(entry)] == 1,
          "axis {} must exist, have extent 1 and be listed once", entry);
      marked[static_cast<int>(entry)] = -1;
    }
    Shape shape;
    for (const Index extent : marked) {
      if (extent != (axis ? -1 : 1)) shape.push_back(extent);
    }
    return {{shape.rank() == 0 ? Shape{1} : shape, inputs[0].dtype}};
  }
};

struct Identity final : Reshaping {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
};

struct BlockGrad final : PiecewiseConstant {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
};

void register_all() {
  constexpr OpKind view = OpKind::view;
  register_operator<Reshape>({"Reshape", {"data"}, view, {"reshape"}});
  register_operator<NumpyReshape>({"_np_reshape", {"a"}, view});
  register_operator<ReshapeLike>({"reshape_like", {"lhs", "rhs"}, view});
  register_operator<Flatten>({"Flatten", {"data"}, view, {"flatten"}});
  register_operator<ExpandDims>({"expand_dims", {"data"}, view});
  register_operator<Squeeze>({"squeeze", {"data"}, view});
  register_operator<Identity>({"_copy", {"data"}, view, {"identity"}});
  register_operator<BlockGrad>({"BlockGrad", {"data"}, view, {"stop_gradient"}});
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
