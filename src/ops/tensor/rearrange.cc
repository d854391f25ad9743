// Operators that reorder or repeat all elements: transposes, flips, broadcasts and tiles.
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

// Without axes it reverses them. NumPy's form spells that None.
struct Transpose final : Permuting {
  explicit Transpose(const Shape& no_axes) : axes(no_axes) {}

  Shape axes;

  void fields(Fields& fields) override { fields.optional("axes", axes); }

  Shape order(const Shape& x) const override {
    if (axes.rank() > 0) return axes;
    Shape reversed;
    for (int axis = x.rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
    return reversed;
  }
};

struct SwapAxis final : Selecting {
  int dim1 = 0;
  int dim2 = 0;

  void fields(Fields& fields) override {
    fields.optional("dim1", dim1);
    fields.optional("dim2", dim2);
  }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    Selection result(x);
    std::swap(result.shape[dim1], result.shape[dim2]);
    std::swap(result.strides[dim1], result.strides[dim2]);
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {swapaxes(args.output_grads[0], dim1, dim2)};
  }
};

// NumPy's form reverses every axis when it is given None.
struct Reverse final : Selecting {
  Shape axis;

  void fields(Fields& fields) override { fields.required("axis", axis); }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    const Shape listed = listed_axes(x, axis);
    Selection result(x);
    for (int i = 0; i < x.rank(); ++i) {
      if (listed[i] != 0 || axis.rank() < 0) result.reverse(i);
    }
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    return invoke(schema().name, {args.output_grads[0]}, attrs());
  }
};

// The channels are (block, block, depth), and each axis of the image is (extent, block).
struct DepthAndSpace final : Selecting {
  explicit DepthAndSpace(bool to_space) : to_space(to_space) {}

  bool to_space;
  Index block = 0;

  void fields(Fields& fields) override { fields.required("block_size", block); }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    require_count("block_size", block, 1);
    require(x.rank() == 4, "expected an NCHW input");
    const Index area = block * block;
    if (to_space) {
      require(x[1] % area == 0, "{} channels do not divide into blocks of {}", x[1], area);
      Selection result({x[0], block, block, x[1] / area, x[2], x[3]});
      result.permute({0, 3, 4, 1, 5, 2});
      result.result_shape = {x[0], x[1] / area, x[2] * block, x[3] * block};
      return result;
    }
    require(x[2] % block == 0 && x[3] % block == 0, "the height and width must divide by {}",
            block);
    Selection result({x[0], x[1], x[2] / block, block, x[3] / block, block});
    result.permute({0, 3, 5, 1, 2, 4});
    result.result_shape = {x[0], x[1] * area, x[2] / block, x[3] / block};
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    return invoke(to_space ? "space_to_depth" : "depth_to_space", {args.output_grads[0]}, attrs());
  }
};

// An extent of 0 keeps the input's. In NumPy's form that is -2, and leading axes may be added.
struct BroadcastTo final : Repeating {
  explicit BroadcastTo(bool numpy) : numpy(numpy) {}

  bool numpy;
  Shape shape;

  void fields(Fields& fields) override { fields.required("shape", shape); }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    const int added = shape.rank() - x.rank();
    require(added == 0 || (numpy && added > 0), "shape {} must have the input's rank", shape);
    Selection result(joined(Shape::filled(added, 1), x));
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] != (numpy ? -2 : 0)) result.broadcast(axis, shape[axis]);
    }
    return result;
  }
};

struct BroadcastAxis final : Repeating {
  Shape axis;
  Shape size;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("size", size);
  }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    require(axis.rank() == size.rank(), "axis {} and size {} must be equally long", axis, size);
    Selection result(x);
    for (int i = 0; i < axis.rank(); ++i) result.broadcast(axis_in(x, axis[i]), size[i]);
    return result;
  }
};

struct BroadcastLike final : Repeating {
  std::optional<Shape> lhs_axes;
  std::optional<Shape> rhs_axes;

  void fields(Fields& fields) override {
    fields.optional("lhs_axes", lhs_axes);
    fields.optional("rhs_axes", rhs_axes);
  }

  Selection select(const Shape& x, const Shape& like) const override {
    Selection result(x);
    if (!lhs_axes && !rhs_axes) {
      require(x.rank() == like.rank(), "without axes, the inputs must have one rank");
      for (int axis = 0; axis < x.rank(); ++axis) result.broadcast(axis, like[axis]);
      return result;
    }
    const Shape own = lhs_axes.value_or(Shape());
    const Shape other = rhs_axes.value_or(Shape());
    require(own.rank() == other.rank(), "lhs_axes {} and rhs_axes {} must be equally long", own,
            other);
    for (int i = 0; i < own.rank(); ++i) {
      result.broadcast(axis_in(x, own[i]), like[axis_in(like, other[i])]);
    }
    return result;
  }
};

struct Tiling final : Repeating {
  Shape reps;

  void fields(Fields& fields) override { fields.required("reps", reps); }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    const Selection whole(joined(Shape::filled(std::max(reps.rank() - x.rank(), 0), 1), x));
    Selection result;
    result.whole = x;
    Shape shape;
    for (int axis = -whole.shape.rank(); axis < 0; ++axis) {
      const Index times = axis >= -reps.rank() ? reps[axis] : 1;
      require_count("reps", times, 0);
      result.add_axis(times, 0);
      result.add_axis(whole.shape[axis], whole.strides[axis]);
      shape.push_back(times * whole.shape[axis]);
    }
    result.result_shape = shape;
    return result;
  }
};

// Without an axis, the input is flattened. MXNet 2.0 gives the count as a tuple.
struct Repeat final : Repeating {
  Index repeats = 1;
  std::optional<int> axis;

  void fields(Fields& fields) override {
    fields.required("repeats", repeats);
    fields.optional("axis", axis);
  }

  void configure(const Options& given) override {
    const auto counts = given.get<Shape>("repeats");
    require(counts.rank() == 1, "'repeats' is {}, but must be one count for all elements", counts);
    require_count("repeats", counts[0], 0);
    Options attrs = given;
    attrs.set("repeats", counts[0]);
    Operator::configure(attrs);
  }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    Shape shape = axis ? x : Shape{x.num_elements()};
    const AxisSplit split(shape, axis.value_or(0));
    Selection result({split.outer * split.extent, 1, split.inner});
    result.broadcast(1, repeats);
    shape[axis.value_or(0)] *= repeats;
    result.result_shape = shape;
    return result;
  }
};

void register_rearranging() {
  constexpr OpKind general = OpKind::general;
  register_operator<Transpose>({"transpose", {"data"}}, Shape());
  register_operator<Transpose>({"_np_transpose", {"a"}, general, {"_npi_transpose"}},
                               Shape::unknown());
  register_operator<SwapAxis>({"SwapAxis", {"data"}, general, {"swapaxes", "_npi_swapaxes"}});
  register_operator<Reverse>({"reverse", {"data"}, general, {"flip"}});
  register_operator<Reverse>({"_npi_flip", {"data"}});
  register_operator<DepthAndSpace>({"depth_to_space", {"data"}}, true);
  register_operator<DepthAndSpace>({"space_to_depth", {"data"}}, false);
  register_operator<BroadcastTo>({"broadcast_to", {"data"}}, false);
  register_operator<BroadcastTo>({"_npi_broadcast_to", {"array"}}, true);
  register_operator<BroadcastAxis>({"broadcast_axis", {"data"}, general, {"broadcast_axes"}});
  register_operator<BroadcastLike>(
      {"broadcast_like", {"lhs", "rhs"}, general, {"_npx_broadcast_like"}});
  register_operator<Tiling>({"tile", {"data"}, general, {"_npi_tile"}});
  register_operator<Repeat>({"repeat", {"data"}, general, {"_np_repeat", "_npi_repeats"}});
}

const Family rearranging_family(register_rearranging);

}  // namespace
}  // namespace parton::ops
