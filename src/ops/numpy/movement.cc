// NumPy's ways to move elements: rolling, padding, triangles and diagonals.
#include "base/text.h"
#include "ops/core/core.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

Index wrapped(Index position, Index period) { return checked_index(position % period, period); }

struct MoveAxis final : Permuting {
  Shape source;
  Shape destination;

  void fields(Fields& fields) override {
    fields.required("source", source);
    fields.required("destination", destination);
  }

  Shape order(const Shape& x) const override {
    require(source.rank() == destination.rank(),
            "source {} and destination {} must be equally long", source, destination);
    const Shape moved = listed_axes(x, source);
    const Shape taken = listed_axes(x, destination);
    Shape axes = Shape::filled(x.rank(), 0);
    for (int i = 0; i < source.rank(); ++i) axes[axis_in(x, destination[i])] = source[i];
    for (int axis = 0, next = 0; axis < x.rank(); ++axis) {
      if (taken[axis] != 0) continue;
      while (moved[next] != 0) ++next;
      axes[axis] = next++;
    }
    return axes;
  }
};

// Without axes, the elements roll as one sequence.
struct Roll final : LoweredOperator {
  Shape shift;
  std::optional<Shape> axis;

  void fields(Fields& fields) override {
    fields.required("shift", shift);
    fields.optional("axis", axis);
  }

  bool takes_16_bit_floats() const override { return true; }
  Shape seen(const Shape& x) const { return axis ? x : Shape{x.num_elements()}; }

  Shape shifts(const Shape& x) const {
    const Shape axes = axis.value_or(Shape{0});
    require(shift.rank() == 1 || shift.rank() == axes.rank(),
            "shift {} must have one entry, or one for each axis", shift);
    Shape total = Shape::filled(x.rank(), 0);
    for (int i = 0; i < axes.rank(); ++i) {
      total[axis_in(x, axes[i])] += shift[shift.rank() == 1 ? 0 : i];
    }
    return total;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    shifts(seen(inputs[0].shape));
    return {inputs[0]};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape x = seen(args.inputs[0].shape());
    const Shape by = shifts(x);
    Tensor y = core::reshape(args.inputs[0], x);
    for (int i = 0; i < x.rank(); ++i) {
      const Index moved = wrapped(by[i], x[i]);
      if (moved == 0) continue;
      y = core::concatenate(
          {core::narrow(y, i, x[i] - moved, moved), core::narrow(y, i, 0, x[i] - moved)}, i);
    }
    return {core::reshape(y, args.outputs[0].shape)};
  }
};

struct NumpyPad final : LoweredOperator {
  std::string pad_width;  // ((before, after), ...), with one pair for all axes or one for each.
  std::string mode = "constant";
  double constant_value = 0;
  std::string reflect_type = "even";
  std::vector<Index> widths;

  void fields(Fields& fields) override {
    fields.required("pad_width", pad_width);
    fields.choice("mode", mode, {"constant", "edge", "reflect", "symmetric"});
    fields.optional("constant_value", constant_value);
    fields.choice("reflect_type", reflect_type, {"even"});
  }

  void configure(const Options& given) override {
    Options attrs = given;
    if (attrs.contains("constant_values")) {  // MXNet 2.0's name for it.
      attrs.set("constant_value", attrs.get<std::string>("constant_values"));
      attrs.erase("constant_values");
    }
    Operator::configure(attrs);
    std::string numbers = pad_width;
    std::erase_if(numbers, [](char c) { return std::string_view("()[]").find(c) < 4; });
    for (const std::string_view item : split(numbers, ',')) {
      const std::optional<Index> width = parse_integer(item);
      require(width.has_value(), "'pad_width' is '{}', but must be pairs of integers", pad_width);
      require_count("pad_width", widths.emplace_back(width.value_or(0)), 0);
    }
  }

  bool takes_16_bit_floats() const override { return true; }
  Index width(int axis, int side) const { return widths[(2 * axis + side) % widths.size()]; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = inputs[0];
    require(widths.size() == 2 || std::ssize(widths) == 2 * y.shape.rank(),
            "'pad_width' is '{}', but needs one pair, or one for each axis", pad_width);
    for (int axis = 0; axis < y.shape.rank(); ++axis) {
      require(y.shape[axis] > 0 || mode == "constant", "axis {} has nothing to pad with", axis);
      y.shape[axis] += width(axis, 0) + width(axis, 1);
    }
    return {y};
  }

  // The element that stands at position `at`, which is outside an axis of `extent`.
  Index source_of(Index at, Index extent) const {
    if (mode == "edge" || extent == 1) return std::clamp<Index>(at, 0, extent - 1);
    const Index repeated = mode == "symmetric" ? 1 : 0;  // Whether a mirror shows the edge again.
    const Index period = 2 * (extent - 1 + repeated);
    const Index phase = wrapped(at, period);
    return phase < extent ? phase : period - repeated - phase;
  }

  Tensors lower(const LoweringArgs& args) const override {
    Tensor y = args.inputs[0];
    const Shape x = y.shape();
    if (mode == "constant") {
      Shape before;
      Shape after;
      for (int axis = 0; axis < x.rank(); ++axis) {
        before.push_back(width(axis, 0));
        after.push_back(width(axis, 1));
      }
      return {core::pad(y, core::scalar(constant_value, y.dtype()), before, after,
                        Shape::filled(x.rank(), 0))};
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      Tensors parts{y};
      for (const int side : {0, 1}) {
        const Index count = width(axis, side);
        if (count == 0) continue;
        std::vector<Index> table(count);
        for (Index i = 0; i < count; ++i)
          table[i] = source_of(i + (side == 0 ? -count : x[axis]), x[axis]);
        parts.insert(side == 0 ? parts.begin() : parts.end(),
                     core::gather(y, core::constant(Tensor::from(table, {count})), axis));
      }
      y = core::concatenate(parts, axis);
    }
    return {y};
  }
};

// Zeros on one side of the `k`th diagonal of the last two axes. A vector stands for every row.
struct Triangle final : Operator {
  explicit Triangle(bool is_lower) : is_lower(is_lower) {}

  bool is_lower;
  int k = 0;

  void fields(Fields& fields) override { fields.optional("k", k); }
  bool takes_16_bit_floats() const override { return true; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape& x = inputs[0].shape;
    return {{x.rank() > 1 ? x : Shape{x[0], x[0]}, inputs.dtype(0)}};
  }

  void compute(const KernelArgs& args) const override {
    const Index rows = args.outputs[0].shape()[-2];
    const Index columns = args.outputs[0].shape()[-1];
    const Index count = args.inputs[0].size();
    gather_rows(args, 1, [&](Index i) {
      const Index diagonal = i % columns - i / columns % rows;
      return (is_lower ? diagonal <= k : diagonal >= k) ? i % count : -1;
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor diagonals = diagonal_numbers(args.outputs[0].shape);
    const Tensor is_kept = is_lower ? core::apply("less_equal", diagonals, k)
                                    : core::apply("less_equal", k, diagonals);
    return {core::select(is_kept, args.inputs[0], core::scalar(0, args.outputs[0].dtype))};
  }
};

// The `k`th diagonal between two axes, as a new last axis; or a matrix, from a vector for it.
struct Diagonal final : Operator {
  Diagonal(const char* offset_key, bool has_axes) : offset_key(offset_key), has_axes(has_axes) {}

  const char* offset_key;
  bool has_axes;
  int k = 0;
  int axis1 = 0;
  int axis2 = 1;

  void fields(Fields& fields) override {
    fields.optional(offset_key, k);
    if (!has_axes) return;
    fields.optional("axis1", axis1);
    fields.optional("axis2", axis2);
  }

  bool takes_16_bit_floats() const override { return true; }
  Index first_row() const { return std::max<Index>(-Index{k}, 0); }
  Index first_column() const { return std::max(k, 0); }

  Selection diagonal_of(const Shape& x) const {
    const Shape listed = listed_axes(x, {axis1, axis2});
    const Shape strides = row_major_strides(x);
    Selection part;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (listed[axis] != 0) continue;
      part.shape.push_back(x[axis]);
      part.strides.push_back(strides[axis]);
    }
    part.shape.push_back(
        std::max<Index>(std::min(x[axis1] - first_row(), x[axis2] - first_column()), 0));
    part.strides.push_back(strides[axis1] + strides[axis2]);
    part.offset = first_row() * strides[axis1] + first_column() * strides[axis2];
    return part;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape& x = inputs[0].shape;
    const Index side = x[0] + first_row() + first_column();
    if (x.rank() > 1) return {{diagonal_of(x).shape, inputs.dtype(0)}};
    require(axis1 == 0 && axis2 == 1, "a vector takes no axes");
    return {{{side, side}, inputs.dtype(0)}};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& x = args.inputs[0];
    const TensorView& y = args.outputs[0];
    const bool extracts = x.shape().rank() > 1;
    const Selection part = diagonal_of(extracts ? x.shape() : y.shape());
    if (extracts)
      return copy_region(part.shape, {x, part.strides, part.offset}, {y}, args.num_threads);
    fill_tensor(y, 0, args.num_threads);
    copy_region(part.shape, {x}, {y, part.strides, part.offset}, args.num_threads);
  }

  // In a flattened matrix, a diagonal is a slice.
  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Shape from = x.shape();
    const Shape& to = args.outputs[0].shape;
    if (is_empty(x)) return {core::full(to, 0, x.dtype())};
    if (from.rank() == 1) {
      Selection part({to.num_elements()});
      part.narrow(0, first_row() * to[1] + first_column(), from[0], to[1] + 1);
      return {core::reshape(part.put_back(x, core::scalar(0, x.dtype())), to)};
    }
    const Shape listed = listed_axes(from, {axis1, axis2});
    Shape order;
    for (int axis = 0; axis < from.rank(); ++axis) {
      if (listed[axis] == 0) order.push_back(axis);
    }
    const Tensor matrices =
        core::transpose(x, joined(order, {from.index_of(axis1), from.index_of(axis2)}));
    const Index columns = from[axis2];
    const Tensor flat =
        core::reshape(matrices, with_axis_replaced(to, -1, {from[axis1] * columns}));
    return {core::narrow(flat, -1, first_row() * columns + first_column(), to[-1], columns + 1)};
  }
};

void register_numpy_movement() {
  constexpr OpKind general = OpKind::general;
  register_operator<MoveAxis>({"_np_moveaxis", {"a"}, general, {"_npi_moveaxis"}});
  register_operator<Roll>({"_np_roll", {"data"}, general, {"_npi_roll"}});
  register_operator<NumpyPad>({"_npi_pad", {"data"}});
  register_operator<Triangle>({"_npi_tril", {"data"}}, true);
  register_operator<Triangle>({"_npi_triu", {"data"}}, false);
  register_operator<Diagonal>({"diag", {"data"}}, "k", true);
  register_operator<Diagonal>({"_np_diag", {"data"}, general, {"_npi_diag"}}, "k", false);
  register_operator<Diagonal>({"_np_diagonal", {"data"}, general, {"_npi_diagonal"}}, "offset",
                              true);
}

const Family numpy_movement_family(register_numpy_movement);

}  // namespace
}  // namespace parton::ops
