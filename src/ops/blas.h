// Matrix products on OpenBLAS, which is kept to one thread: Parton's pool splits the work.
#pragma once

#include "ops/common.h"

namespace parton::ops {

/// While it lives, this thread may call OpenBLAS, which then starts no threads. Whether its
/// pthreads, OpenMP or serial build is installed is known only at run time, and each is held to one
/// thread in another way.
class BlasTurn {
 public:
  BlasTurn();
  BlasTurn(const BlasTurn&) = delete;
  BlasTurn& operator=(const BlasTurn&) = delete;
  ~BlasTurn();

 private:
  int openmp_threads_ = 1;
};

/// Throws for a size that BLAS cannot take.
int blas_size(Index size);

/// A row-major matrix in memory, which the product reads transposed or not.
template <class T>
struct MatrixRef {
  const T* data;
  Index stride;
  bool transposed = false;

  /// The part that starts at `row` and `column`, counted as the product sees them.
  MatrixRef from(Index row, Index column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
  }
};

struct ProductSize {
  Index rows;
  Index columns;
  Index depth;

  double flops() const {
    return 2.0 * static_cast<double>(rows * columns) * static_cast<double>(depth);
  }
};

/// c = a * b, or c += a * b, on this thread. For float and double.
template <class T>
void gemm(ProductSize size, MatrixRef<T> a, MatrixRef<T> b, T* c, Index c_stride, bool accumulate);

/// A block of one result of a batch of products.
struct Tile {
  Index item;
  Index row;
  Index column;
  ProductSize size;
};

/// Calls `work(tile, worker)` on tiles that cover `batch` products, in parallel if they are large
/// enough. The tiles do not depend on the number of threads, so neither does the rounding.
void for_tiles(Index batch, ProductSize size, int threads,
               FunctionRef<void(const Tile&, int worker)> work);

/// c = a * b for each of `batch` dense matrices, in parallel. For float and double.
template <class T>
void multiply_batch(Index batch, ProductSize size, const T* a, bool transpose_a, const T* b,
                    bool transpose_b, T* c, int threads) {
  const auto [rows, columns, depth] = size;
  const Index a_size = rows * depth;
  const Index b_size = depth * columns;
  const Index a_stride = transpose_a ? rows : depth;
  const Index b_stride = transpose_b ? depth : columns;
  for_tiles(batch, size, threads, [&](const Tile& tile, int /*worker*/) {
    const MatrixRef<T> left{a + tile.item * a_size, a_stride, transpose_a};
    const MatrixRef<T> right{b + tile.item * b_size, b_stride, transpose_b};
    gemm(tile.size, left.from(tile.row, 0), right.from(0, tile.column),
         c + (tile.item * size.rows + tile.row) * size.columns + tile.column, size.columns, false);
  });
}

/// The most columns in a tile.
inline constexpr Index tile_columns = 256;

}  // namespace parton::ops
