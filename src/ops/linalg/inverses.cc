// Inverses and determinants.
#include "ops/linalg/lapack.h"
#include "ops/linalg/matrices.h"

namespace parton::ops {
namespace {

struct MatrixInverse final : MatrixOperator {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {require_square(require_real(inputs[0]))};
  }

  void compute_one(const MatrixArgs& args) const override {
    lapack::Elimination(args.inputs[0], args.rows).write_inverse(args.outputs[0]);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& inverse = args.outputs[0];
    const Tensor left = matrix_product(inverse, args.output_grads[0], {.transpose_a = true});
    return {-matrix_product(left, inverse, {.transpose_b = true})};
  }
};

// The inverse of the matrix whose Cholesky factor it gets.
struct CholeskyInverse final : MatrixOperator {
  bool lower = true;

  void fields(Fields& fields) override { fields.optional("lower", lower); }
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {require_square(require_real(inputs[0]))};
  }

  void compute_one(const MatrixArgs& args) const override {
    const Index n = args.rows;
    double* const y = args.outputs[0];
    std::copy_n(args.inputs[0], n * n, y);
    lapack::invert_from_cholesky(y, n, lower);
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < i; ++j) y[i * n + j] = y[j * n + i] = y[lower ? i * n + j : j * n + i];
    }
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& inverse = args.outputs[0];
    const Tensor dy = args.output_grads[0] + transposed(args.output_grads[0]);
    const Tensor solved =
        call("_linalg_trsm",
             {args.inputs[0], lower ? matrix_product(inverse, dy) : matrix_product(dy, inverse)},
             {{"transpose", true}, {"rightside", lower}, {"lower", lower}, {"alpha", -1}});
    return {triangle_of(solved, lower)};
  }
};

// The determinant, or its sign and the logarithm of its magnitude.
struct Determinant final : MatrixOperator {
  Determinant(bool logarithmic, bool keeps_scalars)
      : logarithmic(logarithmic), keeps_scalars(keeps_scalars) {}

  bool logarithmic;
  bool keeps_scalars;

  int num_outputs() const override { return logarithmic ? 2 : 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& a = require_square(require_real(inputs[0]));
    const Shape batch = batch_axes(a.shape);
    return TensorSpecs(num_outputs(), {keeps_scalars ? batch : at_least_1d(batch), a.dtype});
  }

  void compute_one(const MatrixArgs& args) const override {
    const lapack::Elimination factors(args.inputs[0], args.rows);
    *args.outputs[0] = logarithmic ? factors.sign() : factors.determinant();
    if (logarithmic) *args.outputs[1] = factors.log_abs_determinant();
  }

  // As in MXNet, it is zero for a singular matrix, in whose place the identity is inverted.
  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& a = args.inputs[0];
    const Tensor is_regular = by_matrix(not_equal(args.outputs[0], 0), a);
    const Tensor regular = a * is_regular + eye(a.shape()[-1], a.dtype()) * (1 - is_regular);
    const Tensor scale =
        logarithmic ? args.output_grads[1] : args.output_grads[0] * args.outputs[0];
    return {transposed(call("_linalg_inverse", {regular})) * (by_matrix(scale, a) * is_regular)};
  }
};

void register_inverses() {
  constexpr OpKind general = OpKind::general;
  register_operator<MatrixInverse>(
      {"_linalg_inverse", {"A"}, general, {"linalg_inverse", "_npi_inv"}});
  register_operator<CholeskyInverse>({"_linalg_potri", {"A"}, general, {"linalg_potri"}});
  register_operator<Determinant>({"_linalg_det", {"A"}, general, {"linalg_det"}}, false, false);
  register_operator<Determinant>({"_linalg_slogdet", {"A"}, general, {"linalg_slogdet"}}, true,
                                 false);
  register_operator<Determinant>({"_npi_det", {"A"}}, false, true);
  register_operator<Determinant>({"_npi_slogdet", {"A"}}, true, true);
}

const Family inverses_family(register_inverses);

}  // namespace
}  // namespace parton::ops
