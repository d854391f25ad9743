// Factoring matrices. The gradients are from Seeger et al., "Auto-Differentiating Linear Algebra".
#include "ops/linalg/lapack.h"
#include "ops/linalg/matrices.h"

namespace parton::ops {
namespace {

// The symmetric matrix that has the lower triangle of `x`.
Tensor mirrored_lower(const Tensor& x) {
  return triangle_of(x, true) + transposed(call("_npi_tril", {x}, {{"k", -1}}));
}

Tensor solve_transposed(const Tensor& lower, const Tensor& x) {
  return call("_linalg_trsm", {lower, x}, {{"transpose", true}});
}

struct Cholesky final : MatrixOperator {
  bool lower = true;

  void fields(Fields& fields) override { fields.optional("lower", lower); }
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {require_square(require_real(inputs[0]))};
  }

  void compute_one(const MatrixArgs& args) const override {
    const Index n = args.rows;
    for (Index i = 0; i < n * n; ++i) {
      const bool is_inside = lower ? i % n <= i / n : i % n >= i / n;
      args.outputs[0][i] = is_inside ? args.inputs[0][i] : 0;
    }
    lapack::cholesky(args.outputs[0], n, lower);
  }

  // The gradient is symmetric, as the input is taken to be.
  Tensors gradient(const GradientArgs& args) const override {
    const Tensor l = lower ? args.outputs[0] : transposed(args.outputs[0]);
    const Tensor middle = mirrored_lower(matrix_product(l, args.output_grads[0], {true, !lower}));
    return invoke("_linalg_trsm", {l, solve_transposed(l, middle)},
                  {{"rightside", true}, {"alpha", 0.5}});
  }
};

// Q and L, where the input is L times Q.
struct LqFactors final : MatrixOperator {
  int num_outputs() const override { return 2; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& a = require_real(inputs[0]);
    require(require_matrices(a.shape)[-2] <= a.shape[-1],
            "the matrices must not have more rows than columns");
    return {a, {joined(batch_axes(a.shape), {a.shape[-2], a.shape[-2]}), a.dtype}};
  }

  void compute_one(const MatrixArgs& args) const override {
    std::copy_n(args.inputs[0], args.rows * args.columns, args.outputs[0]);
    lapack::lq(args.outputs[0], args.rows, args.columns, args.outputs[1]);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& q = args.outputs[0];
    const Tensor& l = args.outputs[1];
    const Tensor& dq = args.output_grads[0];
    const Tensor middle = matrix_product(l, args.output_grads[1], {.transpose_a = true}) -
                          matrix_product(dq, q, {.transpose_b = true});
    return {solve_transposed(l, dq + matrix_product(mirrored_lower(middle), q))};
  }
};

// The eigenvectors as rows, each with its largest entry positive, and the eigenvalues.
struct SymmetricEigenvectors final : MatrixOperator {
  int num_outputs() const override { return 2; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& a = require_square(require_real(inputs[0]));
    return {a, {a.shape.slice(0, a.shape.rank() - 1), a.dtype}};
  }

  void compute_one(const MatrixArgs& args) const override {
    const Index n = args.rows;
    std::copy_n(args.inputs[0], n * n, args.outputs[0]);
    lapack::symmetric_eigenvectors(args.outputs[0], n, args.outputs[1]);
    for (Index i = 0; i < n; ++i) {
      const std::span<double> row(args.outputs[0] + i * n, n);
      if (std::ranges::max(row, {}, [](double x) { return std::abs(x); }) >= 0) continue;
      for (double& x : row) x = -x;
    }
  }

  // The gradient is symmetric. Rotations among the vectors of equal eigenvalues contribute nothing.
  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& u = args.outputs[0];
    const Tensor gaps = expand_dims(args.outputs[1], -1) - expand_dims(args.outputs[1], -2);
    const Tensor turns = matrix_product(args.output_grads[0], u, {.transpose_b = true});
    const Tensor middle =
        (turns - transposed(turns)) * not_equal(gaps, 0) / (2 * (gaps + equal(gaps, 0))) +
        call("_linalg_makediag", {args.output_grads[1]});
    return {matrix_product(u, matrix_product(middle, u), {.transpose_a = true})};
  }
};

void register_decompositions() {
  constexpr OpKind general = OpKind::general;
  register_operator<Cholesky>({"_linalg_potrf", {"A"}, general, {"linalg_potrf"}});
  register_operator<LqFactors>({"_linalg_gelqf", {"A"}, general, {"linalg_gelqf"}});
  register_operator<SymmetricEigenvectors>({"_linalg_syevd", {"A"}, general, {"linalg_syevd"}});
}

const Family decompositions_family(register_decompositions);

}  // namespace
}  // namespace parton::ops
