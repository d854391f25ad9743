#include "ops/blas.h"

#include <dlfcn.h>
#include <limits>

#include <cblas.h>

#include "base/process_mutex.h"

namespace parton::ops {
namespace {

constexpr Index tile_rows = 128;
constexpr double least_parallel_flops = 4e5;

struct BlasBuild {
  int threading = openblas_get_parallel();
  // Those of whichever OpenMP library it was linked with.
  int (*get_openmp_threads)() = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT,
                                                                  "omp_get_max_threads"));
  void (*set_openmp_threads)(int) = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT,
                                                                          "omp_set_num_threads"));
  ProcessMutex mutex{};

  bool follows_openmp() const {
    return threading == OPENBLAS_OPENMP && get_openmp_threads && set_openmp_threads;
  }
  // The serial build shares its buffers among callers, without a lock.
  bool needs_lock() const { return threading != OPENBLAS_THREAD && !follows_openmp(); }
};

BlasBuild& blas_build() {
  static auto* const build = new BlasBuild;
  return *build;
}

// Splits `total` into equal parts of at most `most`, a multiple of 16 where there are several.
Index even_part(Index total, Index most) {
  return std::min(total, ceil_div(ceil_div(total, ceil_div(total, most)), 16) * 16);
}

}  // namespace

BlasTurn::BlasTurn() {
  BlasBuild& build = blas_build();
  if (build.needs_lock()) {
    build.mutex.lock();
  } else if (build.follows_openmp()) {  // That setting is this thread's own.
    openmp_threads_ = build.get_openmp_threads();
    if (openmp_threads_ != 1) build.set_openmp_threads(1);
  } else if (openblas_get_num_threads() != 1) {  // The application shares this one.
    openblas_set_num_threads(1);
  }
}

BlasTurn::~BlasTurn() {
  if (blas_build().needs_lock()) blas_build().mutex.unlock();
  if (openmp_threads_ != 1) blas_build().set_openmp_threads(openmp_threads_);
}

int blas_size(Index size) {
  static_assert(std::is_same_v<blasint, int>, "OpenBLAS must be a build with 32-bit integers");
  require(size <= std::numeric_limits<int>::max(), "a matrix side of {} is too long for BLAS",
          size);
  return static_cast<int>(std::max<Index>(size, 1));
}

template <class T>
void gemm(ProductSize size, MatrixRef<T> a, MatrixRef<T> b, T* c, Index c_stride, bool accumulate) {
  if (size.depth == 0) {
    for (Index row = 0; row < size.rows && !accumulate; ++row) {
      std::fill_n(c + row * c_stride, size.columns, 0);
    }
    return;
  }
  const BlasTurn turn;
  const auto form = [](const MatrixRef<T>& m) { return m.transposed ? CblasTrans : CblasNoTrans; };
  const auto call = [&](auto routine) {
    routine(CblasRowMajor, form(a), form(b), blas_size(size.rows), blas_size(size.columns),
            blas_size(size.depth), 1, a.data, blas_size(a.stride), b.data, blas_size(b.stride),
            accumulate ? 1 : 0, c, blas_size(c_stride));
  };
  // One row against rows of weights: GEMM would spend its time packing them.
  const auto call_for_row = [&](auto routine) {
    if (!accumulate) std::fill_n(c, size.columns, 0);
    routine(CblasRowMajor, CblasNoTrans, blas_size(size.columns), blas_size(size.depth), 1, b.data,
            blas_size(b.stride), a.data, 1, 1, c, 1);
  };
  const bool one_row = size.rows == 1 && !a.transposed && b.transposed;
  if constexpr (std::is_same_v<T, float>) {
    one_row ? call_for_row(cblas_sgemv) : call(cblas_sgemm);
  } else {
    one_row ? call_for_row(cblas_dgemv) : call(cblas_dgemm);
  }
}

template void gemm(ProductSize, MatrixRef<float>, MatrixRef<float>, float*, Index, bool);
template void gemm(ProductSize, MatrixRef<double>, MatrixRef<double>, double*, Index, bool);

void for_tiles(Index batch, ProductSize size, int threads,
               FunctionRef<void(const Tile&, int)> work) {
  if (batch * size.rows * size.columns == 0) return;
  const Index columns = even_part(size.columns, tile_columns);
  const Index across = ceil_div(size.columns, columns);
  // Whole columns of tiles share their packed operand, so rows are split only for want of tasks.
  const Index rows = batch * across >= 8 ? size.rows : even_part(size.rows, tile_rows);
  const Index down = ceil_div(size.rows, rows);
  const bool worth_sharing = size.flops() * static_cast<double>(batch) >= least_parallel_flops;
  parallel_for(batch * down * across, worth_sharing ? threads : 1, [&](Index task, int worker) {
    const Index row = task / across % down * rows;
    const Index column = task % across * columns;
    work({task / across / down,
          row,
          column,
          {std::min(rows, size.rows - row), std::min(columns, size.columns - column), size.depth}},
         worker);
  });
}

}  // namespace parton::ops
