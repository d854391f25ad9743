// Between square matrices and the vectors of their diagonals or triangles.
#include "ops/core/core.h"
#include "ops/linalg/matrices.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

// A diagonal, or the triangle that ends at it: above for a positive offset, below for a negative.
struct MatrixPart : Moving {
  explicit MatrixPart(bool is_triangle) : is_triangle(is_triangle) {}

  bool is_triangle;
  int offset = 0;
  bool is_lower = true;

  void fields(Fields& fields) override {
    fields.optional("offset", offset);
    if (is_triangle) fields.optional("lower", is_lower);
  }

  Index margin() const { return std::abs(Index{offset}); }
  Index length(Index side) const {
    return is_triangle ? Shape{side, side + 1}.num_elements() / 2 : side;
  }

  // Where its elements are in a matrix of `size`: row by row below, and column by column above.
  std::vector<Index> positions(Index size) const {
    const bool is_below = offset == 0 ? is_lower : offset < 0;
    std::vector<Index> all;
    for (Index line = 0; line < size - margin(); ++line) {
      for (Index i = is_triangle ? 0 : line; i <= line; ++i) {
        all.push_back(is_below ? (line + margin()) * size + i : i * size + line + margin());
      }
    }
    return all;
  }

  Tensor lowered_positions(Index size) const {
    const std::vector<Index> all = positions(size);
    return core::constant(Tensor::from(all, {std::ssize(all)}));
  }
};

Shape as_lines(const Shape& matrices) {
  return joined(batch_axes(matrices), {matrices[-2] * matrices[-1]});
}

struct ExtractPart final : MatrixPart {
  using MatrixPart::MatrixPart;

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& a = require_square(inputs[0]);
    require(margin() < a.shape[-1], "'offset' is {}, which is outside the matrices", offset);
    return {{joined(batch_axes(a.shape), {length(a.shape[-1] - margin())}), a.dtype}};
  }

  void compute(const KernelArgs& args) const override {
    const Index size = args.inputs[0].shape()[-1];
    const std::vector<Index> sources = positions(size);
    const Index count = std::ssize(sources);
    gather_rows(args, 1, [&](Index i) { return i / count * size * size + sources[i % count]; });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& a = args.inputs[0];
    return {
        core::gather(core::reshape(a, as_lines(a.shape())), lowered_positions(a.shape()[-1]), -1)};
  }
};

struct MakeFromPart final : MatrixPart {
  using MatrixPart::MatrixPart;

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& a = inputs[0];
    require(a.shape.rank() > 0, "the input needs at least one axis");
    const Index count = a.shape[-1];
    const Index side =
        is_triangle ? static_cast<Index>(std::sqrt(2 * static_cast<double>(count))) : count;
    require(length(side) == count, "{} elements do not fill a triangle", count);
    return {{with_axis_replaced(a.shape, a.shape.rank() - 1, Shape::filled(2, side + margin())),
             a.dtype}};
  }

  void compute(const KernelArgs& args) const override {
    const Index size = args.outputs[0].shape()[-1];
    std::vector<Index> sources(size * size, -1);
    Index count = 0;
    for (const Index position : positions(size)) sources[position] = count++;
    gather_rows(args, 1, [&](Index i) {
      const Index source = sources[i % (size * size)];
      return source < 0 ? source : i / (size * size) * count + source;
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const auto& [shape, dtype] = args.outputs[0];
    return {
        core::reshape(core::scatter(core::full(as_lines(shape), 0, dtype),
                                    lowered_positions(shape[-1]), args.inputs[0], -1, "replace"),
                      shape)};
  }
};

struct SumLogDiagonal final : LoweredOperator {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& a = require_square(require_real(inputs[0]));
    return {{at_least_1d(batch_axes(a.shape)), a.dtype}};
  }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    return static_cast<double>(outputs[0].shape.num_elements() * inputs[0].shape[-1]);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape a = args.inputs[0].shape();
    const int last = a.rank() - 2;
    const Tensor diagonal =
        core::narrow(core::reshape(args.inputs[0], as_lines(a)), last, 0, a[-1], a[-1] + 1);
    return {core::reshape(core::reduce("sum", log(diagonal), {last}), args.outputs[0].shape)};
  }
};

void register_diagonals() {
  constexpr OpKind general = OpKind::general;
  for (const bool is_triangle : {false, true}) {
    const std::string part = is_triangle ? "trian" : "diag";
    register_operator<ExtractPart>(
        {"_linalg_extract" + part, {"A"}, general, {"linalg_extract" + part}}, is_triangle);
    register_operator<MakeFromPart>({"_linalg_make" + part, {"A"}, general, {"linalg_make" + part}},
                                    is_triangle);
  }
  register_operator<SumLogDiagonal>({"_linalg_sumlogdiag", {"A"}, general, {"linalg_sumlogdiag"}});
}

const Family diagonals_family(register_diagonals);

}  // namespace
}  // namespace parton::ops
