// Operators whose results are positions or extents, or that turn positions into masks.
#include <cstring>

#include "ops/core/core.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

struct OneHot final : PiecewiseConstant {
  Index depth = 0;
  double on_value = 1;
  double off_value = 0;
  DType dtype = DType::float32;

  void fields(Fields& fields) override {
    fields.required("depth", depth);
    fields.optional("on_value", on_value);
    fields.optional("off_value", off_value);
    fields.optional("dtype", dtype);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("depth", depth, 0);
    return {{joined(inputs[0].shape, {depth}), dtype}};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    const Element on(on_value, y.spec.dtype);
    const std::size_t bytes = size_of(y.spec.dtype);
    fill_tensor(y, off_value, args.num_threads);
    std::byte* row = y.as<std::byte>();
    for (const Index index : read_indices(args.inputs[0])) {
      if (index >= 0 && index < depth) std::memcpy(row + index * bytes, on.data(), bytes);
      row += depth * bytes;
    }
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const DType type = args.outputs[0].dtype;
    const Tensor indices = core::reshape(core::cast(x, DType::int64), joined(x.shape(), {1}));
    return {core::select(core::apply("equal", {indices, core::range(depth)}),
                         core::scalar(on_value, type), core::scalar(off_value, type))};
  }
};

// An operator that reads only its input's shape.
struct OfShape : PiecewiseConstant {
  bool takes_16_bit_floats() const final { return true; }
  bool reads_only_shapes() const final { return true; }
};

struct ShapeArray final : OfShape {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {{{inputs[0].shape.rank()}, DType::int64}};
  }
  void compute(const KernelArgs& args) const override {
    std::ranges::copy(args.inputs[0].shape(), args.outputs[0].as<Index>());
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    return {core::constant(Tensor::from(std::vector(x.begin(), x.end()), {x.rank()}))};
  }
};

struct SizeArray final : OfShape {
  TensorSpecs infer(ShapeInputs& /*inputs*/) const override { return {{{1}, DType::int64}}; }
  void compute(const KernelArgs& args) const override {
    *args.outputs[0].as<Index>() = args.inputs[0].size();
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core::constant(Tensor::from(std::vector{args.inputs[0].shape().num_elements()}, {1}))};
  }
};

// Each element's coordinates on the listed axes, or on all.
struct IndexArray final : OfShape {
  std::optional<Shape> axes;

  void fields(Fields& fields) override { fields.optional("axes", axes); }

  Shape chosen_axes(const Shape& x) const {
    Shape chosen;
    for (int i = 0; i < axes.value_or(x).rank(); ++i) {
      chosen.push_back(axes ? axis_in(x, (*axes)[i]) : i);
    }
    return chosen;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape& x = inputs[0].shape;
    return {{joined(x, {chosen_axes(x).rank()}), DType::int64}};
  }

  void compute(const KernelArgs& args) const override {
    const Shape& x = args.inputs[0].shape();
    const Shape strides = row_major_strides(x);
    const Shape chosen = chosen_axes(x);
    Index* y = args.outputs[0].as<Index>();
    for (Index i = 0, count = x.num_elements(); i < count; ++i) {
      for (const Index axis : chosen) {
        *y++ = i / strides[static_cast<int>(axis)] % x[static_cast<int>(axis)];
      }
    }
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    const Shape column = joined(x, {1});
    Tensors columns;
    for (const Index axis : chosen_axes(x)) {
      columns.push_back(core::broadcast(core::coordinates(column, static_cast<int>(axis)), column));
    }
    return {core::concatenate(columns, -1)};
  }
};

// Between flat positions in `shape` and coordinates, which are along the first axis. The first
// extent of `shape` is not needed, and may be -1.
struct Ravel final : PiecewiseConstant {
  explicit Ravel(bool to_coordinates) : to_coordinates(to_coordinates) {}

  bool to_coordinates;
  Shape shape;

  void fields(Fields& fields) override { fields.required("shape", shape); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    require(shape.rank() > 0 && shape.slice(1).num_elements() > 0,
            "'shape' is {}, but must have positive extents", shape);
    const bool is_open = shape[0] <= 0;
    const DType usual = is_open ? widened(x.dtype) : x.dtype;
    if (to_coordinates) {
      // No coordinate is above its position, but a 16-bit float holds only some positions.
      const Index most = std::min(*std::max_element(shape.begin(), shape.end()) - 1,
                                  largest_exact_integer(widened(x.dtype)));
      return {{joined({shape.rank()}, x.shape), type_holding(most, usual)}};
    }
    require(x.shape.rank() == 2 && x.shape[0] == shape.rank(),
            "expected a matrix with a row for each axis of {}", shape);
    return {{{x.shape[1]}, type_holding(shape.slice(is_open ? 1 : 0).num_elements() - 1, usual)}};
  }

  void compute(const KernelArgs& given) const override {
    const DType dtype = given.outputs[0].spec.dtype;
    run_as(DType::int64, given, [&](const KernelArgs& args) {
      const Index* const x = args.inputs[0].as<Index>();
      Index* const y = args.outputs[0].as<Index>();
      const Index count = (to_coordinates ? args.inputs : args.outputs)[0].size();
      for (Index i = 0; i < count; ++i) {
        if (to_coordinates) {
          Index rest = x[i];
          for (int axis = shape.rank() - 1; axis > 0; rest /= shape[axis--]) {
            y[axis * count + i] = rest % shape[axis];
          }
          y[i] = shape[0] > 0 ? rest % shape[0] : rest;
        } else {
          y[i] = 0;
          for (int axis = 0; axis < shape.rank(); ++axis) {
            y[i] = y[i] * shape[axis] + x[axis * count + i];
          }
          require(y[i] <= largest_exact_integer(dtype),
                  "{} cannot hold the position {}; give 'shape' its first extent", dtype, y[i]);
        }
      }
    });
  }

  Tensor lowered_coordinates(const Tensor& positions) const {
    Tensor rest = core::reshape(positions, joined({1}, positions.shape()));
    Tensors rows(shape.rank());
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      const auto extent = static_cast<double>(shape[axis]);
      rows[axis] = extent > 0 ? core::apply("remainder", rest, extent) : rest;
      rest = core::apply("divide", rest, extent);
    }
    return core::concatenate(rows, 0);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor x = core::cast(args.inputs[0], DType::int64);
    const TensorSpec& y = args.outputs[0];
    if (to_coordinates) return {core::cast(lowered_coordinates(x), y.dtype)};
    Tensor positions = core::narrow(x, 0, 0, 1);
    for (int axis = 1; axis < shape.rank(); ++axis) {
      positions = positions * static_cast<double>(shape[axis]) + core::narrow(x, 0, axis, 1);
    }
    const auto largest = static_cast<double>(largest_exact_integer(y.dtype));
    positions = core::check(
        positions, core::apply("less_equal", positions, largest),
        fmt::format("{} cannot hold a position; give 'shape' its first extent", y.dtype));
    return {core::reshape(core::cast(positions, y.dtype), y.shape)};
  }
};

void register_positions() {
  constexpr OpKind general = OpKind::general;
  register_operator<OneHot>({"one_hot", {"indices"}, general, {"_npx_one_hot"}});
  register_operator<ShapeArray>({"shape_array", {"data"}, general, {"_npx_shape_array"}});
  register_operator<SizeArray>({"size_array", {"data"}});
  register_operator<IndexArray>({"_contrib_index_array", {"data"}});
  register_operator<Ravel>({"_ravel_multi_index", {"data"}, general, {"ravel_multi_index"}}, false);
  register_operator<Ravel>({"_unravel_index", {"data"}, general, {"unravel_index"}}, true);
}

const Family positions_family(register_positions);

}  // namespace
}  // namespace parton::ops
