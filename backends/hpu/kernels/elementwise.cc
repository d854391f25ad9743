#include "kernels/elementwise.h"

#include <algorithm>
#include <array>

#include <parton/threads.h>

#include "kernels/block_code.h"

namespace parton::hpu {
namespace {

constexpr Index block_size = BlockCode::block_size;
constexpr Index transposed_block_columns = 32;
constexpr Index most_task_blocks = 32;

class Elementwise final : public Kernel {
 public:
  /// The views are the operands, and then the outputs, all of one shape.
  Elementwise(Program& program, std::string name, const Formula& formula, std::vector<View> views)
      : name_(std::move(name)), code_(program.isa(), formula, views), views_(std::move(views)) {
    merge_axes();
    // A few channels are too short for the inner loop, so they become the rows of a block.
    const bool is_narrow = axes_[0].extent < 8 && axes_[1].extent > axes_[0].extent;
    if (is_narrow) std::swap(axes_[0], axes_[1]);
    // Two short axes would leave most of a block empty, as the halves of a head do.
    if (!is_narrow && axes_[1].extent < 4 && axes_[0].extent <= block_size / 8) {
      std::swap(axes_[1],
                *std::ranges::max_element(axes_.begin() + 1, axes_.end(), {}, &Axis::extent));
    }
    const bool transposes =
        std::ranges::any_of(axes_[0].strides, [](Index stride) { return std::abs(stride) > 1; });
    block_columns_ =
        std::min(axes_[0].extent, transposes && axes_[1].extent >= 8
                                      ? transposed_block_columns
                                      : block_size / (is_narrow ? axes_[1].extent : 1));
    // Rows with gaps between them would have to be copied to share a block.
    constexpr Index long_row = block_size / 4;
    const auto has_gaps = [&](Index stride) { return stride != 0 && stride != axes_[0].extent; };
    const bool goes_by_rows = !transposes && block_columns_ >= long_row &&
                              std::ranges::any_of(axes_[1].strides, has_gaps);
    block_rows_ = goes_by_rows ? 1 : block_size / block_columns_;
    threads_ = program.threads_for(static_cast<double>(shape().num_elements()) * 3 *
                                   (code_.size() + static_cast<double>(views_.size())));
    const Index blocks_per_task =
        threads_ == 1
            ? most_task_blocks
            : std::clamp<Index>(shape().num_elements() / block_size / (4 * Index{threads_}), 4,
                                most_task_blocks);
    // A task runs along the rows, since memory is fastest in long runs. A transpose goes down them.
    const Index across = ceil_div(axes_[0].extent, block_columns_);
    const bool goes_down = axes_[1].extent > 1 && !is_narrow && transposes;
    const Index blocks_across = goes_down ? 1 : std::min(across, blocks_per_task);
    task_rows_ = block_rows_ * (blocks_per_task / blocks_across);
    task_columns_ = block_columns_ * blocks_across;
    scratch_ =
        program.add_temporary({{threads_ * code_.scratch_bytes()}, DType::uint8}, row_major(1));
  }

  std::vector<View> views() const override {
    std::vector<View> all = views_;
    all.push_back(scratch_);
    return all;
  }
  std::string describe() const override { return name_; }
  bool never_fails() const override { return true; }

  std::vector<View> overwritable_by(const View& output) const override {
    const auto index = std::ranges::find(views_, output) - views_.begin();
    std::vector<View> done;
    for (const int operand : code_.operands_done_before(static_cast<int>(index))) {
      const View& read = views_[operand];
      if (read.dtype == output.dtype && is_dense(read, layout_of(output)) &&
          std::ranges::count(views_, read.buffer, &View::buffer) == 1) {
        done.push_back(read);
      }
    }
    return done;
  }

  void run(const Frame& frame) const override {
    const Index across = ceil_div(axes_[0].extent, task_columns_);
    const Index down = ceil_div(axes_[1].extent, task_rows_);
    const Index planes = shape().num_elements() / axes_[0].extent / axes_[1].extent;
    parallel_for(planes * down * across, threads_, [&](Index task, int worker) {
      run_task(frame, task / across / down, task / across % down * task_rows_,
               task % across * task_columns_, worker);
    });
  }

 private:
  struct Axis {
    Index extent;
    std::vector<Index> strides;  // By view.
  };

  const Shape& shape() const { return views_.back().shape; }

  // Lists the axes in the last output's order, innermost first. Two axes merge if every view is
  // contiguous across them.
  void merge_axes() {
    const Layout layout = layout_of(views_.back());
    for (int i = layout.rank() - 1; i >= 0; --i) {
      const auto index = static_cast<int>(layout[i]);
      Axis axis{shape()[index], {}};
      if (axis.extent == 1) continue;
      bool runs_on = !axes_.empty();
      for (const View& view : views_) {
        runs_on = runs_on && view.strides[index] ==
                                 axes_.back().strides[axis.strides.size()] * axes_.back().extent;
        axis.strides.push_back(view.strides[index]);
      }
      if (runs_on) {
        axes_.back().extent *= axis.extent;
      } else {
        axes_.push_back(std::move(axis));
      }
    }
    while (axes_.size() < 2) axes_.push_back({1, std::vector<Index>(views_.size())});
  }

  void run_task(const Frame& frame, Index plane, Index first_row, Index first_column,
                int worker) const {
    std::array<BlockCode::Block, BlockCode::most_views> blocks;
    std::array<Index, BlockCode::most_views> starts;
    const std::size_t count = views_.size();
    for (std::size_t i = 0; i < count; ++i) {
      const int buffer = views_[i].buffer;
      blocks[i] = {
          buffer == View::counting ? nullptr : reinterpret_cast<std::byte*>(frame.buffers[buffer]),
          0, axes_[1].strides[i], axes_[0].strides[i]};
      starts[i] = views_[i].offset;
    }
    for (std::size_t axis = 2; axis < axes_.size(); plane /= axes_[axis++].extent) {
      for (std::size_t i = 0; i < count; ++i) {
        starts[i] += plane % axes_[axis].extent * axes_[axis].strides[i];
      }
    }
    BlockCode::State state(code_, frame.bytes(scratch_) + worker * code_.scratch_bytes());
    const Index last_row = std::min(first_row + task_rows_, axes_[1].extent);
    const Index last_column = std::min(first_column + task_columns_, axes_[0].extent);
    for (Index row = first_row; row < last_row; row += block_rows_) {
      for (Index column = first_column; column < last_column; column += block_columns_) {
        for (std::size_t i = 0; i < count; ++i) {
          blocks[i].offset =
              starts[i] + row * blocks[i].row_stride + column * blocks[i].column_stride;
        }
        code_.run({blocks.data(), count}, std::min(block_rows_, last_row - row),
                  std::min(block_columns_, last_column - column), state);
      }
    }
  }

  std::string name_;
  BlockCode code_;
  std::vector<View> views_;
  std::vector<Axis> axes_;
  View scratch_;
  Index block_rows_ = 0;
  Index block_columns_ = 0;
  Index task_rows_ = 0;
  Index task_columns_ = 0;
  int threads_ = 1;
};

std::unique_ptr<Kernel> make_elementwise(Program& program, std::string name, const Formula& formula,
                                         std::vector<View> views,
                                         const std::vector<View>& outputs) {
  for (View& operand : views) operand = broadcast(operand, outputs[0].shape);
  views.insert(views.end(), outputs.begin(), outputs.end());
  return std::make_unique<Elementwise>(program, std::move(name), formula, std::move(views));
}

}  // namespace

void add_elementwise(Program& program, std::string name, const Formula& formula,
                     const std::vector<View>& operands, const std::vector<View>& outputs) {
  program.add_kernel(make_elementwise(program, std::move(name), formula, operands, outputs));
}

void add_copy(Program& program, const View& source, const View& target) {
  program.add_kernel(
      make_elementwise(program, "copy", {.results = {Formula::operand(0)}}, {source}, {target}),
      {});
}

}  // namespace parton::hpu
