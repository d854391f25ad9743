// What the linear algebra operators share. The last two axes are a matrix, and the others a batch.
#pragma once

#include "ops/blas.h"
#include "ops/call.h"
#include "ops/gradients.h"

namespace parton::ops {

inline const Shape& require_matrices(const Shape& shape) {
  require(shape.rank() >= 2, "the input needs at least 2 axes");
  return shape;
}

inline const TensorSpec& require_square(const TensorSpec& spec) {
  require(require_matrices(spec.shape)[-1] == spec.shape[-2], "the matrices must be square");
  return spec;
}

inline Shape batch_axes(const Shape& matrices) { return matrices.slice(0, matrices.rank() - 2); }

/// One matrix of each input and output, in float64. The outputs are uninitialized.
struct MatrixArgs {
  std::vector<const double*> inputs;
  std::vector<double*> outputs;
  Index rows;  ///< These are the last input's.
  Index columns;
};

/// It computes in float64 whatever its type, matrix by matrix.
struct MatrixOperator : Operator {
  /// It may call OpenBLAS.
  virtual void compute_one(const MatrixArgs& args) const = 0;

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    return static_cast<double>(inputs.back().shape.num_elements()) *
           static_cast<double>(inputs[0].shape[-1]);
  }

  void compute(const KernelArgs& given) const final {
    run_as(DType::float64, given, [&](const KernelArgs& args) {
      const Shape& shape = args.inputs.back().shape();
      const Index count = batch_axes(shape).num_elements();
      const Index cost = shape[-2] * shape[-1] * shape[-1];
      for_ranges(count, cost, args.num_threads, [&](Index first, Index last) {
        const BlasTurn turn;
        for (Index i = first; i < last; ++i) {
          const auto matrix = [&](const TensorView& x) {
            return x.as<double>() + x.size() / count * i;
          };
          MatrixArgs one{{}, {}, shape[-2], shape[-1]};
          std::ranges::transform(args.inputs, std::back_inserter(one.inputs), matrix);
          std::ranges::transform(args.outputs, std::back_inserter(one.outputs), matrix);
          compute_one(one);
        }
      });
    });
  }
};

// These are for gradients and lowerings.

inline Tensor transposed(const Tensor& x) { return swapaxes(x, -1, -2); }

inline Tensor matrix_product(const Tensor& a, const Tensor& b, TransposeOptions options = {}) {
  return call("_linalg_gemm2", {a, b},
              {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}});
}

inline Tensor triangle_of(const Tensor& x, bool lower) {
  return call(lower ? "_npi_tril" : "_npi_triu", {x});
}

/// One number for each of `matrices`, in a shape that broadcasts over them.
inline Tensor by_matrix(const Tensor& numbers, const Tensor& matrices) {
  return as_shape(numbers, joined(batch_axes(matrices.shape()), {1, 1}));
}

}  // namespace parton::ops
