#include "kernels/grouped.h"

#include <fmt/format.h>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

class Grouped final : public Kernel {
 public:
  Grouped(Program& program, const View& rows, const GroupedWeights& weights, Result result)
      : isa_(program.isa()),
        narrow_(program.narrow()),
        rows_(rows),
        panels_(add_grouped_panels(program, weights)),
        levels_(weights.levels),
        result_(std::move(result)),
        groups_(weights.groups()),
        group_size_(weights.group_size),
        filters_(weights.weights.shape[0]),
        threads_(program.threads_for(static_cast<double>(rows.shape.num_elements() * filters_))) {
    // A block's rows stay in the second-level cache while the weights pass.
    constexpr Index block_bytes = 384 << 10;
    constexpr Index tasks_per_thread = 4;
    const Index blocks = ceil_div(rows.shape.num_elements(), block_bytes);
    block_rows_ = round_up(ceil_div(rows.shape[0], blocks), 12);
    chunk_columns_ = round_up(ceil_div(filters_, threads_ == 1 ? 1 : threads_ * tasks_per_thread),
                              2 * isa_.lanes);
  }

  std::vector<View> views() const override { return result_.views_and({rows_, panels_, levels_}); }
  std::string describe() const override {
    return fmt::format("dense with {}-bit weights{}", levels_ ? 4 : 8, result_.fused);
  }

  void run(const Frame& frame) const override {
    const Index blocks = ceil_div(rows_.shape[0], block_rows_);
    const Index chunks = ceil_div(filters_, chunk_columns_);
    parallel_for(blocks * chunks, threads_, [&](Index task, int /*worker*/) {
      const Index row = task / chunks * block_rows_;
      const Index column = task % chunks * chunk_columns_;
      GroupedProduct product{
          .rows = std::min(block_rows_, rows_.shape[0] - row),
          .columns = std::min(chunk_columns_, filters_ - column),
          .groups = groups_,
          .group_words = group_size_ / word_bytes,
          .a = frame.bytes(rows_) + row * rows_.shape[1],
          .b = reinterpret_cast<const Word*>(frame[panels_]),
          .levels = levels_ ? reinterpret_cast<const std::int8_t*>(frame.bytes(levels_)) : nullptr,
          .target = result_.target(frame, row, column)};
      product.b += column / 2 * product.panel_vectors();
      narrow_.multiply_groups(product);
      finish(isa_, product.target, product.rows, product.columns);
    });
  }

 private:
  const Isa& isa_;
  const NarrowIsa& narrow_;
  View rows_;
  View panels_;
  View levels_;
  Result result_;
  Index groups_;
  Index group_size_;
  Index filters_;
  int threads_;
  Index block_rows_ = 0;
  Index chunk_columns_ = 0;
};

}  // namespace

void add_grouped(Program& program, const View& rows, const GroupedWeights& weights,
                 const Result& result) {
  program.add_kernel(std::make_unique<Grouped>(program, rows, weights, result));
}

}  // namespace parton::hpu
