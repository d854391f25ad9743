// Reading and writing at indices that are data.
#include "ops/core/core.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

struct Embedding final : Moving {
  Index input_dim = 0;
  Index output_dim = 0;
  DType dtype = DType::float32;

  void fields(Fields& fields) override {
    fields.required("input_dim", input_dim);
    fields.required("output_dim", output_dim);
    fields.optional("dtype", dtype);
    fields.hints({"sparse_grad"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("input_dim", input_dim, 1);
    require_count("output_dim", output_dim, 1);
    // As in MXNet, a weight that exists has the last word on the type.
    inputs.expect(1, {{input_dim, output_dim}, inputs.dtype(1)});
    return {{joined(inputs[0].shape, {output_dim}), inputs[1].dtype}};
  }

  double flops(SpecSpan /*inputs*/, SpecSpan outputs) const override {
    return static_cast<double>(outputs[0].shape.num_elements());
  }

  void compute(const KernelArgs& args) const override {
    const std::vector<Index> rows = read_indices(args.inputs[0], input_dim, "clip");
    KernelArgs from_weight = args;
    from_weight.inputs = args.inputs.subspan(1);
    gather_rows(from_weight, output_dim, [&](Index row) { return rows[row]; });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {{},
            invoke("_sum_rows", {args.inputs[0], args.output_grads[0]}, {{"rows", input_dim}})[0]};
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core::gather(args.inputs[1], core::cast(args.inputs[0], DType::int64), 0)};
  }
};

// Embedding's adjoint: adds each row of `data` to the row of the result that its index names.
struct SumRows final : Operator {
  Index rows = 0;

  void fields(Fields& fields) override { fields.required("rows", rows); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("rows", rows, 1);
    Shape shape = inputs[0].shape;
    shape.push_back(inputs[1].shape[-1]);
    inputs.expect(1, require_real({shape, inputs.dtype(1)}));
    return {{{rows, shape[-1]}, inputs.dtype(1)}};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    std::fill_n(y.as<std::byte>(), y.spec.num_bytes(), std::byte{0});
    add_rows(args.inputs[1], read_indices(args.inputs[0], rows, "clip"), y);
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {{}, embedding(args.inputs[0], args.output_grads[0])};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const TensorSpec& y = args.outputs[0];
    return {core::scatter(core::full(y.shape, 0, y.dtype), core::cast(args.inputs[0], DType::int64),
                          args.inputs[1], 0, "add")};
  }
};

struct Take : Moving {
  int axis = 0;
  std::string mode = "clip";

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.choice("mode", mode, {"clip", "wrap", "raise"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {{with_axis_replaced(inputs[0].shape, axis, inputs[1].shape), inputs.dtype(0)}};
  }

  double flops(SpecSpan /*inputs*/, SpecSpan outputs) const final {
    return static_cast<double>(outputs[0].shape.num_elements());
  }

  void compute(const KernelArgs& args) const final {
    const AxisSplit s(args.inputs[0].shape(), axis);
    const std::vector<Index> chosen = read_indices(args.inputs[1], s.extent, mode);
    const Index count = std::ssize(chosen);
    gather_rows(args, s.inner,
                [&](Index row) { return row / count * s.extent + chosen[row % count]; });
  }

  // Whole rows are summed, since the input may be a large table.
  Tensors gradient(const GradientArgs& args) const final {
    const Shape x = args.inputs[0].shape();
    if (x.num_elements() == 0) return {};
    const AxisSplit s(x, axis);
    const Index count = s.outer * s.extent;
    const Tensor numbers =
        as_shape(arange(0, static_cast<double>(count), 1, DType::int64), {s.outer, s.extent});
    const Tensor rows = invoke("take", {numbers, args.inputs[1]}, {{"axis", 1}, {"mode", mode}})[0];
    const Tensor dy = as_shape(args.output_grads[0], joined(rows.shape(), {s.inner}));
    return {as_shape(invoke("_sum_rows", {rows, dy}, {{"rows", count}})[0], x)};
  }

  Tensors lower(const LoweringArgs& args) const final {
    const Index extent = args.inputs[0].shape()[axis];
    if (extent == 0) return {};  // The kernel throws, whatever the indices are.
    return {core::gather(args.inputs[0], lowered_indices(args.inputs[1], extent, mode), axis)};
  }
};

// MXNet 2.0's x[indices].
struct AdvancedIndexing final : Take {
  AdvancedIndexing() { mode = "raise"; }

  void fields(Fields& /*fields*/) override {}

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(inputs.dtype(1) != DType::boolean, "boolean indices are not supported");
    return Take::infer(inputs);
  }
};

struct Pick final : Moving {
  int axis = -1;
  bool keepdims = false;
  std::string mode = "clip";

  void fields(Fields& fields) override {
    if (schema().name == "batch_take") return;  // That is pick with the defaults.
    fields.optional("axis", axis);
    fields.optional("keepdims", keepdims);
    fields.choice("mode", mode, {"clip", "wrap"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    require(x.shape[axis] > 0, "the axis is empty");
    const Shape kept = with_axis_replaced(x.shape, axis, {1});
    const Shape dropped = at_least_1d(with_axis_replaced(x.shape, axis, {}));
    require(inputs[1].shape.num_elements() == kept.num_elements(),
            "the indices have shape {}, but must be {}: one for each line along axis {}",
            inputs[1].shape, dropped, axis);
    return {{keepdims ? kept : dropped, x.dtype}};
  }

  void compute(const KernelArgs& args) const override {
    const AxisSplit s(args.inputs[0].shape(), axis);
    const std::vector<Index> chosen = read_indices(args.inputs[1], s.extent, mode);
    gather_rows(args, 1, [&](Index i) {
      return (i / s.inner * s.extent + chosen[i]) * s.inner + i % s.inner;
    });
  }

  // A comparison and a product, which backends take: most losses pass through here.
  Tensors gradient(const GradientArgs& args) const override {
    const Shape shape = args.inputs[0].shape();
    const DType dtype = args.inputs[0].dtype();
    if (mode == "wrap" || is_16_bit(dtype) || shape[axis] > largest_exact_integer(DType::float32)) {
      return Moving::gradient(args);
    }
    const auto extent = static_cast<double>(shape[axis]);
    const Shape kept = with_axis_replaced(shape, axis, {1});
    const Tensor chosen = floor(clip(as_shape(cast(args.inputs[1], dtype), kept), 0, extent - 1));
    return {equal(chosen, as_shape(arange(0, extent, 1, dtype), along(shape, axis))) *
            as_shape(args.output_grads[0], kept)};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    Tensor chosen = lowered_indices(args.inputs[1], x[axis], mode);
    if (mode == "clip") chosen = core::clamp(chosen, 0, static_cast<double>(x[axis] - 1));
    chosen = core::reshape(chosen, with_axis_replaced(x, axis, {1}));
    return {gather_at(args.inputs[0], positions_along(x, axis, chosen), args.outputs[0].shape)};
  }
};

// The first axis of `indices` holds coordinates on the leading axes of `whole`, which name rows.
struct Coordinates {
  Coordinates(const Shape& whole, const Shape& indices) {
    require(indices.rank() > 0 && indices[0] <= whole.rank(),
            "the indices' first extent must be at most {}, the rank of {}", whole.rank(), whole);
    leading = whole.slice(0, static_cast<int>(indices[0]));
    width = whole.slice(leading.rank()).num_elements();
    count = indices.slice(1).num_elements();
    gathered = joined(indices.slice(1), whole.slice(leading.rank()));
  }

  std::vector<Index> rows(const TensorView& indices) const {
    const std::vector<Index> all = read_indices(indices);
    std::vector<Index> result(count);
    for (int axis = 0; axis < leading.rank(); ++axis) {
      for (Index i = 0; i < count; ++i) {
        result[i] = result[i] * leading[axis] + checked_index(all[axis * count + i], leading[axis]);
      }
    }
    return result;
  }

  Tensor lowered_rows(const Tensor& indices) const {
    const Tensor all = core::reshape(indices, {leading.rank(), count});
    Tensor result = core::full({1, count}, 0, DType::int64);
    for (int axis = 0; axis < leading.rank(); ++axis) {
      const Tensor index = lowered_indices(core::narrow(all, 0, axis, 1), leading[axis], "raise");
      result = axis == 0 ? index : result * static_cast<double>(leading[axis]) + index;
    }
    return core::reshape(result, {count});
  }

  Tensor as_rows(const Tensor& x) const {
    return core::reshape(x, {x.shape().num_elements() / width, width});
  }

  Shape leading;
  Shape gathered;
  Index width;
  Index count;
};

struct GatherNd final : Moving {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {{Coordinates(inputs[0].shape, inputs[1].shape).gathered, inputs.dtype(0)}};
  }

  void compute(const KernelArgs& args) const override {
    const Coordinates coordinates(args.inputs[0].shape(), args.inputs[1].shape());
    const std::vector<Index> rows = coordinates.rows(args.inputs[1]);
    gather_rows(args, coordinates.width, [&](Index row) { return rows[row]; });
  }

  Tensors lower(const LoweringArgs& args) const override {
    if (is_empty(args.inputs[0])) return {};  // The kernel throws, whatever the indices are.
    const Coordinates coordinates(args.inputs[0].shape(), args.inputs[1].shape());
    const Tensor rows = core::gather(coordinates.as_rows(args.inputs[0]),
                                     coordinates.lowered_rows(args.inputs[1]), 0);
    return {core::reshape(rows, coordinates.gathered)};
  }
};

// Into zeros, or into a first input that comes before the data and the indices.
struct ScatterNd final : Moving {
  Shape shape;

  void fields(Fields& fields) override { fields.required("shape", shape); }
  std::vector<int> moved_inputs() const override { return {0, 1}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const int last = inputs.size() - 1;
    const TensorSpec result{shape, inputs.dtype(0)};
    result.num_bytes();  // Throws for a negative extent.
    if (last == 2) inputs.expect(0, result);
    inputs.expect(last - 1, {Coordinates(shape, inputs[last].shape).gathered, result.dtype});
    return {result};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& indices = args.inputs.back();
    const TensorView& y = args.outputs[0];
    if (args.inputs.size() == 3) {
      copy_region(shape, {args.inputs[0]}, {y}, args.num_threads);
    } else {
      fill_tensor(y, 0, args.num_threads);
    }
    scatter_rows(args.inputs.last(2)[0], Coordinates(shape, indices.shape()).rows(indices), y);
  }

  Tensors gradient(const GradientArgs& args) const override {
    if (args.inputs.size() == 3) return Moving::gradient(args);
    return {gather_nd(args.output_grads[0], args.inputs[1])};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const std::size_t last = args.inputs.size() - 1;
    const Coordinates coordinates(shape, args.inputs[last].shape());
    const Tensor old = last == 2 ? args.inputs[0] : core::full(shape, 0, args.outputs[0].dtype);
    const Tensor rows =
        core::scatter(coordinates.as_rows(old), coordinates.lowered_rows(args.inputs[last]),
                      coordinates.as_rows(args.inputs[last - 1]), 0, "replace");
    return {core::reshape(rows, shape)};
  }
};

struct IndexCopy final : Moving {
  std::vector<int> moved_inputs() const override { return {0, 2}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(inputs[1].shape.rank() == 1, "the indices must be a vector");
    inputs.expect(2, {with_axis_replaced(inputs[0].shape, 0, inputs[1].shape), inputs.dtype(0)});
    return {inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    copy_region(y.shape(), {args.inputs[0]}, {y}, args.num_threads);
    scatter_rows(args.inputs[2], read_indices(args.inputs[1], y.shape()[0], "raise"), y);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor rows = lowered_indices(args.inputs[1], args.outputs[0].shape[0], "raise");
    return {core::scatter(args.inputs[0], rows, args.inputs[2], 0, "replace")};
  }
};

void register_indexing() {
  constexpr OpKind general = OpKind::general;
  register_operator<Embedding>({"Embedding", {"data", "weight"}, general, {"_npx_embedding"}});
  register_operator<SumRows>({"_sum_rows", {"indices", "data"}});
  register_operator<Take>({"take", {"a", "indices"}, general, {"_npi_take"}});
  register_operator<AdvancedIndexing>({"_npi_advanced_indexing", {"data", "indices"}});
  register_operator<Pick>(
      {"pick", {"data", "index"}, general, {"choose_element_0index", "_npx_pick"}});
  register_operator<Pick>({"batch_take", {"a", "indices"}});
  register_operator<GatherNd>(
      {"gather_nd", {"data", "indices"}, general, {"_npi_gather_nd", "_npx_gather_nd"}});
  register_operator<ScatterNd>({"scatter_nd", {"data", "indices"}});
  register_operator<ScatterNd>(
      {"_scatter_set_nd", {"lhs", "rhs", "indices"}, general, {"_npi_scatter_set_nd"}});
  register_operator<IndexCopy>(
      {"_contrib_index_copy", {"old_tensor", "index_vector", "new_tensor"}});
}

const Family indexing_family(register_indexing);

}  // namespace
}  // namespace parton::ops
