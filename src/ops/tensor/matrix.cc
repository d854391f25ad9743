// Matrix products.
#include "ops/blas.h"
#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

struct FullyConnected final : RealOperator<FullyConnected> {
  Index num_hidden = 0;
  bool no_bias = false;
  bool flatten = true;

  void fields(Fields& fields) override {
    fields.required("num_hidden", num_hidden);
    fields.optional("no_bias", no_bias);
    fields.optional("flatten", flatten);
  }

  int num_inputs() const override { return no_bias ? 2 : 3; }

  // The axes before this one are rows, and the others are features.
  int first_feature_axis(const Shape& x) const { return flatten ? 1 : x.rank() - 1; }

  ProductSize size(const Shape& x) const {
    const int split = first_feature_axis(x);
    return {x.slice(0, split).num_elements(), num_hidden, x.slice(split).num_elements()};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape.rank() > 0, "the input needs at least one axis");
    require_count("num_hidden", num_hidden, 1);
    inputs.expect(1, {{num_hidden, size(x.shape).depth}, x.dtype});
    if (!no_bias) inputs.expect(2, {{num_hidden}, x.dtype});
    return {{joined(x.shape.slice(0, first_feature_axis(x.shape)), {num_hidden}), x.dtype}};
  }

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    return size(inputs[0].shape).flops();
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const ProductSize whole = size(args.inputs[0].shape());
    const MatrixRef<T> x{args.inputs[0].as<T>(), whole.depth};
    const MatrixRef<T> weight{args.inputs[1].as<T>(), whole.depth, true};
    for_tiles(1, whole, args.num_threads, [&](const Tile& tile, int /*worker*/) {
      T* const y = args.outputs[0].as<T>() + tile.row * num_hidden + tile.column;
      for (Index row = 0; row < tile.size.rows && !no_bias; ++row) {
        std::copy_n(args.inputs[2].as<T>() + tile.column, tile.size.columns, y + row * num_hidden);
      }
      gemm(tile.size, x.from(tile.row, 0), weight.from(0, tile.column), y, num_hidden, !no_bias);
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const ProductSize n = size(args.inputs[0].shape());
    const Tensor dy = as_shape(args.output_grads[0], {n.rows, n.columns});
    Tensors grads(args.inputs.size());
    if (args.needed[0]) grads[0] = as_shape(dot(dy, args.inputs[1]), args.inputs[0].shape());
    if (args.needed[1]) {
      grads[1] = dot(dy, as_shape(args.inputs[0], {n.rows, n.depth}), {.transpose_a = true});
    }
    if (!no_bias && args.needed[2]) grads[2] = sum_along(dy, 1);
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override {
    Tensor x = args.inputs[0];
    const ProductSize n = size(x.shape());
    if (flatten || x.shape().rank() == 1) x = core::reshape(x, {n.rows, n.depth});
    Tensor y = core::matmul(x, core::transpose(args.inputs[1], {1, 0}));
    if (!no_bias) y = core::apply("add", {y, args.inputs[2]});
    return {core::reshape(y, args.outputs[0].shape)};
  }
};

// `dot` contracts the last axis of one input with the first of the other, or the opposite ends if
// transposed. `batch_dot` multiplies the matrices in the last two axes.
struct Dot final : RealOperator<Dot> {
  explicit Dot(bool batched) : batched(batched) {}

  bool batched;
  bool transpose_a = false;
  bool transpose_b = false;

  struct Geometry {
    Shape output;
    Index batch;
    ProductSize size;
  };

  void fields(Fields& fields) override {
    fields.optional("transpose_a", transpose_a);
    fields.optional("transpose_b", transpose_b);
    fields.hints({"forward_stype"});
  }

  Geometry geometry(const Shape& a, const Shape& b) const {
    const int lead = batched ? a.rank() - 2 : 0;
    require(a.rank() > 0 && b.rank() > 0, "the inputs need at least one axis");
    require(!batched || (lead > 0 && a.rank() == b.rank() && a.slice(0, lead) == b.slice(0, lead)),
            "the inputs need three or more axes, equal in all but the last two");
    const Shape rows = transpose_a ? a.slice(lead + 1) : a.slice(lead, a.rank() - 1);
    const Shape columns = transpose_b ? b.slice(lead, b.rank() - 1) : b.slice(lead + 1);
    const Index depth = transpose_a ? a[lead] : a[-1];
    const Index other_depth = transpose_b ? b[-1] : b[lead];
    require(depth == other_depth, "the contracted extents are {} and {}, but must be equal", depth,
            other_depth);
    return {at_least_1d(joined(joined(a.slice(0, lead), rows), columns)),
            a.slice(0, lead).num_elements(),
            {rows.num_elements(), columns.num_elements(), depth}};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& a = require_real(inputs[0]);
    inputs.expect(1, {inputs[1].shape, a.dtype});
    return {{geometry(a.shape, inputs[1].shape).output, a.dtype}};
  }

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    const Geometry g = geometry(inputs[0].shape, inputs[1].shape);
    return static_cast<double>(g.batch) * g.size.flops();
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Geometry g = geometry(args.inputs[0].shape(), args.inputs[1].shape());
    multiply_batch(g.batch, g.size, args.inputs[0].as<T>(), transpose_a, args.inputs[1].as<T>(),
                   transpose_b, args.outputs[0].as<T>(), args.num_threads);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Geometry g = geometry(args.inputs[0].shape(), args.inputs[1].shape());
    const auto matrices = [&](const Tensor& x, Index rows, Index columns, bool transposed) {
      return as_shape(x, {g.batch, transposed ? columns : rows, transposed ? rows : columns});
    };
    const Tensor a = matrices(args.inputs[0], g.size.rows, g.size.depth, transpose_a);
    const Tensor b = matrices(args.inputs[1], g.size.depth, g.size.columns, transpose_b);
    const Tensor dy = matrices(args.output_grads[0], g.size.rows, g.size.columns, false);
    Tensors grads(2);
    if (args.needed[0]) {
      grads[0] = as_shape(transpose_a ? batch_dot(b, dy, {transpose_b, true})
                                      : batch_dot(dy, b, {false, !transpose_b}),
                          args.inputs[0].shape());
    }
    if (args.needed[1]) {
      grads[1] = as_shape(transpose_b ? batch_dot(dy, a, {true, transpose_a})
                                      : batch_dot(a, dy, {!transpose_a, false}),
                          args.inputs[1].shape());
    }
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape shape = args.inputs[0].shape();
    const Shape lead = shape.slice(0, batched ? shape.rank() - 2 : 0);
    const auto matrices = [&](const Tensor& x, Index rows, Index columns, bool transposed) {
      if (!transposed) return core::reshape(x, joined(lead, {rows, columns}));
      Shape order;
      for (int axis = 0; axis < lead.rank(); ++axis) order.push_back(axis);
      return core::transpose(core::reshape(x, joined(lead, {columns, rows})),
                             joined(order, {lead.rank() + 1, lead.rank()}));
    };
    const Geometry g = geometry(shape, args.inputs[1].shape());
    const Tensor a = matrices(args.inputs[0], g.size.rows, g.size.depth, transpose_a);
    const Tensor b = matrices(args.inputs[1], g.size.depth, g.size.columns, transpose_b);
    return {core::reshape(core::matmul(a, b), g.output)};
  }
};

void register_matrix_products() {
  register_operator<FullyConnected>(
      {"FullyConnected", {"data", "weight", "bias"}, OpKind::general, {"_npx_fully_connected"}});
  register_operator<Dot>({"dot", {"lhs", "rhs"}}, false);
  register_operator<Dot>({"batch_dot", {"lhs", "rhs"}, OpKind::general, {"_npx_batch_dot"}}, true);
}

const Family matrix_products_family(register_matrix_products);

}  // namespace
}  // namespace parton::ops
