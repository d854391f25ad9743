// Products with a triangular matrix or its inverse, and of a matrix with its transpose.
#include <cblas.h>

#include "ops/linalg/matrices.h"

namespace parton::ops {
namespace {

// alpha times op(A) times B, or B times op(A), where op transposes, inverts, or does both.
struct TriangularProduct final : MatrixOperator {
  explicit TriangularProduct(bool inverts) : inverts(inverts) {}

  bool inverts;
  bool transpose = false;
  bool rightside = false;
  bool is_lower = true;
  double alpha = 1;

  void fields(Fields& fields) override {
    fields.optional("transpose", transpose);
    fields.optional("rightside", rightside);
    fields.optional("lower", is_lower);
    fields.optional("alpha", alpha);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& b = require_real(inputs[1]);
    const Index size = require_matrices(b.shape)[rightside ? -1 : -2];
    inputs.expect(0, {joined(batch_axes(b.shape), {size, size}), b.dtype});
    return {b};
  }

  void compute_one(const MatrixArgs& args) const override {
    std::copy_n(args.inputs[1], args.rows * args.columns, args.outputs[0]);
    const int rows = blas_size(args.rows);
    const int columns = blas_size(args.columns);
    (inverts ? cblas_dtrsm : cblas_dtrmm)(
        CblasRowMajor, rightside ? CblasRight : CblasLeft, is_lower ? CblasLower : CblasUpper,
        transpose ? CblasTrans : CblasNoTrans, CblasNonUnit, rows, columns, alpha, args.inputs[0],
        rightside ? columns : rows, args.outputs[0], columns);
  }

  Tensors lower(const LoweringArgs& args) const override {
    if (inverts) return {};
    const Tensor a = triangle_of(args.inputs[0], is_lower);
    const Tensor& b = args.inputs[1];
    return {(rightside ? matrix_product(b, a, {.transpose_b = transpose})
                       : matrix_product(a, b, {.transpose_a = transpose})) *
            alpha};
  }

  Tensors gradient(const GradientArgs& args) const override {
    Options adjoint = attrs();
    adjoint.set("transpose", !transpose);
    adjoint.set("alpha", 1);
    const Tensor& dy = args.output_grads[0];
    const Tensor passed = call(schema().name, {args.inputs[0], dy}, adjoint);
    if (!args.needed[0]) return {{}, passed * alpha};
    const Tensor first = inverts ? -passed : dy * alpha;
    const Tensor& second = inverts ? args.outputs[0] : args.inputs[1];
    const Tensor da = rightside ? matrix_product(second, first, {.transpose_a = true})
                                : matrix_product(first, second, {.transpose_b = true});
    return {triangle_of(transpose ? transposed(da) : da, is_lower), passed * alpha};
  }
};

// alpha times A times its transpose, which comes first under `transpose`.
struct GramMatrix final : MatrixOperator {
  bool transpose = false;
  double alpha = 1;

  void fields(Fields& fields) override {
    fields.optional("transpose", transpose);
    fields.optional("alpha", alpha);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& a = require_real(inputs[0]);
    const Index size = require_matrices(a.shape)[transpose ? -1 : -2];
    return {{joined(batch_axes(a.shape), {size, size}), a.dtype}};
  }

  void compute_one(const MatrixArgs& args) const override {
    const Index n = transpose ? args.columns : args.rows;
    double* const y = args.outputs[0];
    std::fill_n(y, n * n, 0);
    if (args.rows * args.columns == 0) return;
    cblas_dsyrk(CblasRowMajor, CblasLower, transpose ? CblasTrans : CblasNoTrans, blas_size(n),
                blas_size(transpose ? args.rows : args.columns), alpha, args.inputs[0],
                blas_size(args.columns), 0, y, blas_size(n));
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < i; ++j) y[j * n + i] = y[i * n + j];
    }
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& a = args.inputs[0];
    return {matrix_product(a, a, {.transpose_a = transpose, .transpose_b = !transpose}) * alpha};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& a = args.inputs[0];
    const Tensor dy = (args.output_grads[0] + transposed(args.output_grads[0])) * alpha;
    return {transpose ? matrix_product(a, dy) : matrix_product(dy, a)};
  }
};

void register_triangular() {
  constexpr OpKind general = OpKind::general;
  register_operator<TriangularProduct>({"_linalg_trmm", {"A", "B"}, general, {"linalg_trmm"}},
                                       false);
  register_operator<TriangularProduct>({"_linalg_trsm", {"A", "B"}, general, {"linalg_trsm"}},
                                       true);
  register_operator<GramMatrix>({"_linalg_syrk", {"A"}, general, {"linalg_syrk"}});
}

const Family triangular_family(register_triangular);

}  // namespace
}  // namespace parton::ops
