#include "kernels/batch_product.h"

#include <algorithm>

#include <parton/threads.h>

#include "kernels/block_copy.h"

namespace parton::hpu {
namespace {

constexpr Index chunk_columns = 128;
constexpr Index product_block_rows = 96;

class BatchProduct final : public Kernel {
 public:
  BatchProduct(Program& program, const View& a, const View& b, const View& output)
      : isa_(program.isa()),
        a_(a),
        b_(b),
        output_(output),
        depth_(a.shape[-1]),
        threads_(program.threads_for(static_cast<double>(output.shape.num_elements()) *
                                     static_cast<double>(depth_))),
        panels_size_(depth_ * std::min(chunk_columns, round_up(b.shape[-1], isa_.lanes))),
        panels_(program.add_temporary(threads_ * panels_size_)) {}

  std::vector<View> views() const override { return {a_, b_, output_, panels_}; }
  std::string describe() const override { return "batched matrix product"; }

  void run(const Frame& frame) const override {
    const Index chunks = ceil_div(b_.shape[-1], chunk_columns);
    const Index items = a_.shape.slice(0, a_.shape.rank() - 2).num_elements();
    parallel_for(items * chunks, threads_, [&](Index task, int worker) {
      run_task(frame, task / chunks, task % chunks * chunk_columns,
               frame[panels_] + worker * panels_size_);
    });
  }

 private:
  static float* matrix_of(const Frame& frame, const View& view, Index item) {
    float* start = frame[view];
    for (int axis = view.shape.rank() - 3; axis >= 0; item /= view.shape[axis--]) {
      start += item % view.shape[axis] * view.strides[axis];
    }
    return start;
  }

  void run_task(const Frame& frame, Index item, Index column, float* panels) const {
    const Index columns = std::min(chunk_columns, b_.shape[-1] - column);
    const float* const b = matrix_of(frame, b_, item) + column * b_.strides[-1];
    pack_panels(isa_, {b, b_.strides[-2], b_.strides[-1]}, depth_, columns, panels);
    for (Index row = 0; row < a_.shape[-2]; row += product_block_rows) {
      isa_.multiply({.rows = std::min(product_block_rows, a_.shape[-2] - row),
                     .columns = columns,
                     .a = matrix_of(frame, a_, item) + row * a_.strides[-2],
                     .a_stride = a_.strides[-2],
                     .run_length = depth_,
                     .b = panels,
                     .next_b = panels,
                     .c = matrix_of(frame, output_, item) + row * output_.strides[-2] + column,
                     .c_stride = output_.strides[-2]});
    }
  }

  const Isa& isa_;
  View a_;
  View b_;
  View output_;
  Index depth_;
  int threads_;
  Index panels_size_;
  View panels_;
};

}  // namespace

void add_batch_product(Program& program, const View& a, const View& b, const View& output) {
  program.add_kernel(std::make_unique<BatchProduct>(program, a, b, output));
}

}  // namespace parton::hpu
