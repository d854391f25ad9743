// LAPACK's matrices are column-major, so it sees the transposes.
#include "ops/linalg/lapack.h"

#include "ops/blas.h"

// OpenBLAS holds LAPACK, but Debian's has no header for it. As in Fortran, the length of each
// string is passed last. NOLINTBEGIN(readability-identifier-naming)
extern "C" {
void dpotrf_(const char* uplo, const int* n, double* a, const int* lda, int* info, std::size_t);
void dpotri_(const char* uplo, const int* n, double* a, const int* lda, int* info, std::size_t);
void dgetrf_(const int* m, const int* n, double* a, const int* lda, int* ipiv, int* info);
void dgetri_(const int* n, double* a, const int* lda, const int* ipiv, double* work,
             const int* lwork, int* info);
void dgeqrf_(const int* m, const int* n, double* a, const int* lda, double* tau, double* work,
             const int* lwork, int* info);
void dorgqr_(const int* m, const int* n, const int* k, double* a, const int* lda, const double* tau,
             double* work, const int* lwork, int* info);
void dsyevd_(const char* jobz, const char* uplo, const int* n, double* a, const int* lda, double* w,
             double* work, const int* lwork, int* iwork, const int* liwork, int* info, std::size_t,
             std::size_t);
}
// NOLINTEND(readability-identifier-naming)

namespace parton::ops::lapack {
namespace {

constexpr Index block_size = 64;  // Room for this many columns lets a routine work in blocks.

const char* triangle_name(bool lower) { return lower ? "U" : "L"; }

void require_result(int info, const char* problem) {
  if (info != 0) throw InvalidValue(problem);
}

}  // namespace

void cholesky(double* a, Index size, bool lower) {
  const int n = blas_size(size);
  int info = 0;
  dpotrf_(triangle_name(lower), &n, a, &n, &info, 1);
  require_result(info, "a matrix is not positive definite");
}

void invert_from_cholesky(double* factor, Index size, bool lower) {
  const int n = blas_size(size);
  int info = 0;
  dpotri_(triangle_name(lower), &n, factor, &n, &info, 1);
  require_result(info, "a factor has a zero on its diagonal, so its matrix has no inverse");
}

Elimination::Elimination(const double* a, Index size)
    : size_(size), factors_(a, a + size * size), swaps_(size) {
  const int n = blas_size(size);
  int info = 0;
  if (size > 0) dgetrf_(&n, &n, factors_.data(), &n, swaps_.data(), &info);
}

double Elimination::sign() const {
  double product = 1;
  for (Index i = 0; i < size_; ++i) {
    if (pivot(i) == 0) return 0;
    product *= std::isnan(pivot(i)) ? pivot(i) : (pivot(i) < 0) == (swaps_[i] == i + 1) ? -1 : 1;
  }
  return product;
}

double Elimination::log_abs_determinant() const {
  double total = 0;
  for (Index i = 0; i < size_; ++i) total += std::log(std::abs(pivot(i)));
  return total;
}

double Elimination::determinant() const {
  double fraction = sign();
  int exponent = 0;  // Kept apart, so that no partial product overflows.
  for (Index i = 0; i < size_ && fraction != 0; ++i) {
    int power = 0;
    fraction = std::frexp(fraction * std::abs(pivot(i)), &power);
    exponent += power;
  }
  return std::ldexp(fraction, exponent);
}

void Elimination::write_inverse(double* inverse) const {
  const int n = blas_size(size_);
  const int room = blas_size(size_ * block_size);
  std::vector<double> work(room);
  int info = 0;
  std::ranges::copy(factors_, inverse);
  dgetri_(&n, inverse, &n, swaps_.data(), work.data(), &room, &info);
  require_result(info, "a matrix is singular");
}

void lq(double* a, Index rows, Index columns, double* l) {
  const int m = blas_size(columns);
  const int n = blas_size(rows);
  const int room = blas_size(rows * block_size);
  std::vector<double> work(room);
  std::vector<double> reflectors(rows);
  int info = 0;
  dgeqrf_(&m, &n, a, &m, reflectors.data(), work.data(), &room, &info);
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < rows; ++j) l[i * rows + j] = j <= i ? a[i * columns + j] : 0;
  }
  dorgqr_(&m, &n, &n, a, &m, reflectors.data(), work.data(), &room, &info);
}

void symmetric_eigenvectors(double* a, Index size, double* eigenvalues) {
  const int n = blas_size(size);
  const int room = blas_size(1 + (6 + block_size) * size + 2 * size * size);
  const int index_room = blas_size(3 + 5 * size);
  std::vector<double> work(room);
  std::vector<int> indices(index_room);
  int info = 0;
  dsyevd_("V", triangle_name(true), &n, a, &n, eigenvalues, work.data(), &room, indices.data(),
          &index_room, &info, 1, 1);
  require_result(info, "the eigenvalues of a matrix do not converge");
}

}  // namespace parton::ops::lapack
