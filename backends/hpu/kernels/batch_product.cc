#include "kernels/batch_product.h"

#include <algorithm>

#include <parton/threads.h>

#include "kernels/block_copy.h"
#include "kernels/division.h"

namespace parton::hpu {
namespace {

constexpr Index least_chunk_columns = 64;
constexpr Index most_chunk_columns = 256;
constexpr Index product_block_rows = 96;
// A transposed left side is copied, this much of its depth at a time. Read in place, each step of a
// tile would touch another page.
constexpr Index transposed_depth = 128;
constexpr Index left_stride = product_block_rows + 16;
constexpr Index deepest_transposed = transposed_depth * 8192;

bool has_dense_rows(const View& matrices) {
  return matrices.strides[-1] == 1 || matrices.shape[-1] == 1;
}

class BatchProduct final : public Kernel {
 public:
  BatchProduct(Program& program, const View& a, const View& b, const View& output)
      : isa_(program.isa()),
        a_(a),
        b_(b),
        output_(output),
        block_depth_(has_dense_rows(a) ? a.shape[-1] : std::min(a.shape[-1], transposed_depth)),
        items_(a.shape.slice(0, a.shape.rank() - 2).num_elements()),
        // A chunk of the right side stays in cache.
        chunk_columns_(std::clamp(program.processor().cache_bytes / 8 / block_depth_ /
                                      least_chunk_columns * least_chunk_columns,
                                  least_chunk_columns, most_chunk_columns)),
        chunks_(ceil_div(b.shape[-1], chunk_columns_)),
        threads_(program.threads_for(static_cast<double>(output.shape.num_elements()) *
                                     static_cast<double>(a.shape[-1]))),
        panels_size_(block_depth_ * std::min(chunk_columns_, round_up(b.shape[-1], isa_.lanes))),
        worker_size_(panels_size_ + (has_dense_rows(a) ? 0 : block_depth_ * left_stride)),
        panels_(program.add_temporary(threads_ * worker_size_)) {
    // Each band of rows packs the right side again, so there are only as many as threads need.
    constexpr Index packing_rows = 8;  // Packing takes as long as multiplying this many rows.
    bands_ = Division{a.shape[-2], 1, items_ * chunks_, packing_rows}.best_parts(threads_);
    for (Index k = 0; k < (has_dense_rows(a) ? 1 : block_depth_); ++k) {
      run_offsets_.push_back(k * left_stride);
    }
  }

  std::vector<View> views() const override { return {a_, b_, output_, panels_}; }
  std::string describe() const override { return "batched matrix product"; }

  void run(const Frame& frame) const override {
    parallel_for(items_ * chunks_ * bands_, threads_, [&](Index task, int worker) {
      for (Index k = 0; k < a_.shape[-1]; k += block_depth_) {
        multiply(frame, task / bands_ / chunks_,
                 {part_of(a_.shape[-2], bands_, task % bands_),
                  task / bands_ % chunks_ * chunk_columns_, k},
                 frame[panels_] + worker * worker_size_);
      }
    });
  }

 private:
  struct Corner {
    Range rows;
    Index column;
    Index k;
  };

  static float* element_of(const Frame& frame, const View& view, Index item, Index row,
                           Index column) {
    float* start = frame[view] + row * view.strides[-2] + column * view.strides[-1];
    for (int axis = view.shape.rank() - 3; axis >= 0; item /= view.shape[axis--]) {
      start += item % view.shape[axis] * view.strides[axis];
    }
    return start;
  }

  void multiply(const Frame& frame, Index item, Corner corner, float* panels) const {
    const Index columns = std::min(chunk_columns_, b_.shape[-1] - corner.column);
    const Index depth = std::min(block_depth_, a_.shape[-1] - corner.k);
    const Index runs = std::min(depth, std::ssize(run_offsets_));
    const float* const b = element_of(frame, b_, item, corner.k, corner.column);
    pack_panels(isa_, {b, b_.strides[-2], b_.strides[-1]}, depth, columns, panels);
    const Index end = corner.rows.last;
    for (Index row = corner.rows.first; row < end; row += product_block_rows) {
      float* const c = element_of(frame, output_, item, row, corner.column);
      const Index rows = std::min(product_block_rows, end - row);
      const float* a = element_of(frame, a_, item, row, corner.k);
      if (!has_dense_rows(a_)) {
        isa_.copy_rows(a, a_.strides[-1], panels + panels_size_, left_stride, depth, rows);
        a = panels + panels_size_;
      }
      isa_.multiply({.rows = rows,
                     .columns = columns,
                     .a = a,
                     .a_stride = a_.strides[-2],
                     .run_offsets = std::span(run_offsets_).first(runs),
                     .run_length = depth / runs,
                     .b = panels,
                     .next_b = panels,
                     .c = c,
                     .c_stride = output_.strides[-2],
                     .epilogue = {.residual = corner.k > 0 ? c : nullptr,
                                  .residual_stride = output_.strides[-2]}});
    }
  }

  const Isa& isa_;
  View a_;
  View b_;
  View output_;
  Index block_depth_;
  Index items_;
  Index chunk_columns_;
  Index chunks_;
  int threads_;
  Index panels_size_;
  Index worker_size_;
  View panels_;
  Index bands_ = 1;
  std::vector<Index> run_offsets_;
};

}  // namespace

bool suits_left_side(const View& a) {
  return has_dense_rows(a) || (a.strides[-2] == 1 && a.shape[-1] <= deepest_transposed);
}

void add_batch_product(Program& program, const View& a, const View& b, const View& output) {
  program.add_kernel(std::make_unique<BatchProduct>(program, a, b, output));
}

}  // namespace parton::hpu
