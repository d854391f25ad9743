// Operators that change a shape and leave the elements where they are.
#include "ops/tensor/moving.h"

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

// The entries of a target shape that are not extents. In both sets, -1 is inferred.
struct Codes {
  Index copy;
  Index copy_rest;
  Index merge;                // Two extents into one.
  Index split;                // One extent into the next two entries.
  std::optional<Index> drop;  // An extent of 1.
};
constexpr Codes classic_codes{.copy = 0, .copy_rest = -2, .merge = -3, .split = -4, .drop = {}};
constexpr Codes numpy_codes{.copy = -2, .copy_rest = -4, .merge = -5, .split = -6, .drop = -3};

Shape decode(const Shape& target, const Shape& input, const Codes& codes) {
  Shape result;
  int axis = 0;
  for (int i = 0; i < target.rank(); ++i) {
    const Index code = target[i];
    require(code >= codes.split, "{} is neither an extent nor one of the codes down to {}", code,
            codes.split);
    if (code == codes.copy_rest) {
      while (axis < input.rank()) result.push_back(input[axis++]);
    } else if (code == codes.merge) {
      result.push_back(input[axis] * input[axis + 1]);
      axis += 2;
    } else if (code == codes.split) {
      require(i + 2 < target.rank(), "the code {} needs two extents after it", code);
      const Shape parts = with_rest_inferred({target[i + 1], target[i + 2]}, input[axis]);
      require(parts.num_elements() == input[axis], "extent {} cannot be split into {}", input[axis],
              parts);
      result = joined(result, parts);
      ++axis;
      i += 2;
    } else if (code == codes.drop) {
      require(input[axis] == 1, "the code {} needs an extent of 1, not {}", code, input[axis]);
      ++axis;
    } else {
      result.push_back(code == codes.copy ? input[axis] : code);
      ++axis;
    }
  }
  return with_rest_inferred(result, input.num_elements());
}

Shape decode(const Shape& target, const Shape& input, const Codes& codes, bool from_right) {
  return from_right ? reversed(decode(reversed(target), reversed(input), codes))
                    : decode(target, input, codes);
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
    if (shape.rank() > 0) return {{decode(shape, x.shape, classic_codes, reverse), x.dtype}};
    require(target_shape.rank() > 0, "'shape' must have at least one extent");
    Shape target;
    for (const Index extent : target_shape) target.push_back(extent == 0 ? -1 : extent);
    if (keep_highest) target[0] = x.shape[0];
    return {{with_rest_inferred(target, x.shape.num_elements()), x.dtype}};
  }
};

struct NumpyReshape final : Reshaping {
  explicit NumpyReshape(bool has_codes) : has_codes(has_codes) {}

  bool has_codes;
  Shape newshape;
  std::string order = "C";
  bool reverse = false;

  void fields(Fields& fields) override {
    fields.required("newshape", newshape);
    fields.choice("order", order, {"C"});
    if (has_codes) fields.optional("reverse", reverse);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    return {{has_codes ? decode(newshape, x.shape, numpy_codes, reverse)
                       : with_rest_inferred(newshape, x.shape.num_elements()),
             x.dtype}};
  }
};

// Replaces a range of the first input's axes by a range of the second's. By default, all by all.
struct ReshapeLike final : Reshaping {
  struct Range {
    std::optional<int> begin;
    std::optional<int> end;

    std::pair<int, int> in(const Shape& shape) const {
      const auto position = [&](int bound) { return bound < 0 ? bound + shape.rank() : bound; };
      const int first = position(begin.value_or(0));
      const int last = position(end.value_or(shape.rank()));
      require(first >= 0 && first <= last && last <= shape.rank(), "{} has no axes from {} to {}",
              shape, first, last);
      return {first, last};
    }
  };
  Range lhs;
  Range rhs;

  void fields(Fields& fields) override {
    fields.optional("lhs_begin", lhs.begin);
    fields.optional("lhs_end", lhs.end);
    fields.optional("rhs_begin", rhs.begin);
    fields.optional("rhs_end", rhs.end);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape& x = inputs[0].shape;
    const Shape& like = inputs[1].shape;
    const auto [first, last] = lhs.in(x);
    const auto [like_first, like_last] = rhs.in(like);
    return {{joined(joined(x.slice(0, first), like.slice(like_first, like_last)), x.slice(last)),
             inputs[0].dtype}};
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
    return {{with_axis_inserted(inputs[0].shape, axis, 1), inputs[0].dtype}};
  }
};

struct Squeeze final : Reshaping {
  explicit Squeeze(bool numpy) : numpy(numpy) {}

  bool numpy;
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
    return {{numpy ? shape : at_least_1d(shape), inputs[0].dtype}};
  }
};

struct Identity final : Reshaping {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
};

struct BlockGrad final : PiecewiseConstant {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
};

struct GradientMultiplier final : Operator {
  double scalar = 1;

  void fields(Fields& fields) override {
    fields.optional("scalar", scalar);
    fields.hints({"is_int"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
  Tensors gradient(const GradientArgs& args) const override {
    return {args.output_grads[0] * scalar};
  }
};

void register_reshaping() {
  constexpr OpKind view = OpKind::view;
  register_operator<Reshape>({"Reshape", {"data"}, view, {"reshape"}});
  register_operator<NumpyReshape>({"_np_reshape", {"a"}, view}, false);
  register_operator<NumpyReshape>({"_npx_reshape", {"a"}, view, {"_npi_reshape"}}, true);
  register_operator<ReshapeLike>({"reshape_like", {"lhs", "rhs"}, view, {"_npx_reshape_like"}});
  register_operator<Flatten>({"Flatten", {"data"}, view, {"flatten", "_npx_batch_flatten"}});
  register_operator<ExpandDims>({"expand_dims", {"data"}, view, {"_npi_expand_dims"}});
  register_operator<Squeeze>({"squeeze", {"data"}, view}, false);
  register_operator<Squeeze>({"_np_squeeze", {"a"}, view, {"_npi_squeeze"}}, true);
  register_operator<Identity>(
      {"_copy", {"data"}, view, {"identity", "_copyto", "_npi_copyto", "_CrossDeviceCopy"}});
  register_operator<Identity>({"_np_copy", {"a"}, view, {"_npi_copy"}});
  register_operator<Identity>({"_identity_with_attr_like_rhs", {"lhs", "rhs"}, view});
  register_operator<BlockGrad>(
      {"BlockGrad", {"data"}, view, {"stop_gradient", "_npx_stop_gradient"}});
  register_operator<GradientMultiplier>({"_contrib_gradientmultiplier", {"data"}, view});
}

const Family reshaping_family(register_reshaping);

}  // namespace
}  // namespace parton::ops
