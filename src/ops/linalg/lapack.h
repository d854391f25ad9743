// The LAPACK routines that are used, on dense row-major matrices, in place. The caller holds a
// BlasTurn. A matrix that has no result is an InvalidValue.
#pragma once

#include <vector>

#include "ops/common.h"

namespace parton::ops::lapack {

/// Both read and write one triangle only.
void cholesky(double* a, Index size, bool lower);
void invert_from_cholesky(double* factor, Index size, bool lower);

/// LU with pivoting.
class Elimination {
 public:
  Elimination(const double* a, Index size);

  /// The determinant's, 0 for a singular matrix.
  double sign() const;
  double log_abs_determinant() const;
  double determinant() const;
  void write_inverse(double* inverse) const;

 private:
  double pivot(Index i) const { return factors_[i * size_ + i]; }

  Index size_;
  std::vector<double> factors_;
  std::vector<int> swaps_;
};

/// `a` becomes Q, with orthonormal rows, and `l` the lower triangular factor before it.
void lq(double* a, Index rows, Index columns, double* l);

/// Reads the lower triangle. The rows of `a` become the eigenvectors, by rising eigenvalue.
void symmetric_eigenvectors(double* a, Index size, double* eigenvalues);

}  // namespace parton::ops::lapack
