#include "kernels/elementwise.h"

#include <algorithm>
#include <array>

#include <parton/threads.h>

#include "kernels/block_copy.h"

namespace parton::hpu {
namespace {

// The chain is interpreted block by block: long enough to make that cheap, and short enough that
// the values in between stay in the first-level cache.
constexpr Index block_size = 512;
constexpr Index transposed_block_columns = 32;
constexpr Index blocks_per_task = 32;

class Elementwise final : public Kernel {
 public:
  Elementwise(Program& program, const Expression& expression, const View& output)
      : isa_(program.isa()), operands_{output} {
    compile(expression);
    merge_axes();
    // A few channels are too short a run. All of them then share a block, as its rows.
    const bool is_narrow = axes_[0].extent < 8 && axes_[1].extent > axes_[0].extent;
    if (is_narrow) std::swap(axes_[0], axes_[1]);
    const bool transposes =
        std::ranges::any_of(axes_[0].strides, [](Index stride) { return stride > 1; });
    block_columns_ =
        std::min(axes_[0].extent, transposes && axes_[1].extent >= 8
                                      ? transposed_block_columns
                                      : block_size / (is_narrow ? axes_[1].extent : 1));
    block_rows_ = block_size / block_columns_;
    // A task runs down the rows, which reuses what is the same in each, or else along one row.
    const bool has_rows = axes_[1].extent > 1 && !is_narrow;
    task_rows_ = block_rows_ * (has_rows ? blocks_per_task : 1);
    task_columns_ = block_columns_ * (has_rows ? 1 : blocks_per_task);
    threads_ = program.threads_for(static_cast<double>(output.shape.num_elements()) * 2 *
                                   expression.size());
    registers_ = program.add_temporary(threads_ * std::ssize(steps_) * block_size);
  }

  std::vector<View> views() const override {
    std::vector<View> all = operands_;
    all.push_back(registers_);
    return all;
  }

  std::string describe() const override {
    return names_.empty() ? "copy" : "elementwise " + names_;
  }

  void run(const Frame& frame) const override {
    const Index across = ceil_div(axes_[0].extent, task_columns_);
    const Index down = ceil_div(axes_[1].extent, task_rows_);
    const Index planes = operands_[0].shape.num_elements() / axes_[0].extent / axes_[1].extent;
    parallel_for(planes * down * across, threads_, [&](Index task, int worker) {
      run_task(frame, task / across / down, task / across % down * task_rows_,
               task % across * task_columns_, worker);
    });
  }

 private:
  // Step i leaves its block in register i: it loads an operand, or applies a function to others.
  struct Step {
    int operand = -1;
    Function function = Function::identity;
    std::array<int, 3> arguments{};
  };
  struct Axis {
    Index extent;
    std::vector<Index> strides;  // By operand.
  };
  struct Register {
    const float* values = nullptr;
    const float* loaded_from = nullptr;
    Index loaded_columns = 0;
  };

  int compile(const Expression& expression) {
    Step step{.function = expression.function};
    if (expression.view) {
      step.operand = static_cast<int>(operands_.size());
      operands_.push_back(broadcast(expression.view, operands_[0].shape));
    }
    for (std::size_t i = 0; i < expression.arguments.size(); ++i) {
      step.arguments[i] = compile(expression.arguments[i]);
    }
    if (!expression.name.empty()) names_ += (names_.empty() ? "" : " + ") + expression.name;
    steps_.push_back(step);
    return static_cast<int>(steps_.size()) - 1;
  }

  // In the output's order, innermost first, with axes merged wherever every operand runs on.
  void merge_axes() {
    const Layout layout = layout_of(operands_[0]);
    for (int i = layout.rank() - 1; i >= 0; --i) {
      const auto index = static_cast<int>(layout[i]);
      Axis axis{operands_[0].shape[index], {}};
      if (axis.extent == 1) continue;
      bool runs_on = !axes_.empty();
      for (const View& operand : operands_) {
        runs_on = runs_on && operand.strides[index] ==
                                 axes_.back().strides[axis.strides.size()] * axes_.back().extent;
        axis.strides.push_back(operand.strides[index]);
      }
      if (runs_on) {
        axes_.back().extent *= axis.extent;
      } else {
        axes_.push_back(std::move(axis));
      }
    }
    while (axes_.size() < 2) axes_.push_back({1, std::vector<Index>(operands_.size())});
  }

  void run_task(const Frame& frame, Index plane, Index first_row, Index first_column,
                int worker) const {
    std::array<float*, max_expression_size + 1> starts;
    for (std::size_t i = 0; i < operands_.size(); ++i) starts[i] = frame[operands_[i]];
    for (std::size_t axis = 2; axis < axes_.size(); plane /= axes_[axis++].extent) {
      for (std::size_t i = 0; i < operands_.size(); ++i) {
        starts[i] += plane % axes_[axis].extent * axes_[axis].strides[i];
      }
    }
    std::array<Register, max_expression_size> registers;
    float* const memory = frame[registers_] + worker * std::ssize(steps_) * block_size;
    const Index last_row = std::min(first_row + task_rows_, axes_[1].extent);
    const Index last_column = std::min(first_column + task_columns_, axes_[0].extent);
    for (Index row = first_row; row < last_row; row += block_rows_) {
      for (Index column = first_column; column < last_column; column += block_columns_) {
        const auto block_of = [&](int operand) {
          const Index row_stride = axes_[1].strides[operand];
          const Index column_stride = axes_[0].strides[operand];
          return Strided<float>{starts[operand] + row * row_stride + column * column_stride,
                                row_stride, column_stride};
        };
        run_block(block_of, std::min(block_rows_, last_row - row),
                  std::min(block_columns_, last_column - column), registers, memory);
      }
    }
  }

  template <class BlockOf>
  void run_block(const BlockOf& block_of, Index rows, Index columns,
                 std::array<Register, max_expression_size>& registers, float* memory) const {
    const auto is_dense = [&](Strided<float> block) {
      return block.column_stride == 1 && (rows == 1 || block.row_stride == columns);
    };
    const auto reading = [](Strided<float> block) {
      return Strided<const float>{block.data, block.row_stride, block.column_stride};
    };
    const Strided<float> output = block_of(0);
    if (steps_.size() == 1) return copy_block(reading(block_of(1)), output, rows, columns);
    for (std::size_t i = 0; i < steps_.size(); ++i, memory += block_size) {
      const Step& step = steps_[i];
      Register& result = registers[i];
      if (step.operand < 0) {
        const bool is_last = i + 1 == steps_.size();
        float* const target = is_last && is_dense(output) ? output.data : memory;
        isa_.apply(step.function, registers[step.arguments[0]].values,
                   registers[step.arguments[1]].values, registers[step.arguments[2]].values, target,
                   rows * columns);
        if (is_last && target == memory) copy_block({memory, columns, 1}, output, rows, columns);
        result.values = target;
        continue;
      }
      const Strided<float> source = block_of(step.operand);
      if (is_dense(source)) {
        result = {source.data};
      } else if (result.loaded_from != source.data || result.loaded_columns != columns) {
        // Later blocks of a task never have more rows, so what was loaded once still serves.
        copy_block(reading(source), {memory, columns, 1}, rows, columns);
        result = {memory, source.data, columns};
      }
    }
  }

  const Isa& isa_;
  std::vector<View> operands_;  // The output comes first.
  std::vector<Step> steps_;
  std::vector<Axis> axes_;
  std::string names_;
  View registers_;
  Index block_rows_ = 0;
  Index block_columns_ = 0;
  Index task_rows_ = 0;
  Index task_columns_ = 0;
  int threads_ = 1;
};

void collect_nodes(const Expression& expression, std::vector<int>& nodes) {
  for (const Expression& argument : expression.arguments) collect_nodes(argument, nodes);
  if (expression.node >= 0) nodes.push_back(expression.node);
}

}  // namespace

int Expression::size() const {
  int total = 1;
  for (const Expression& argument : arguments) total += argument.size();
  return total;
}

void add_elementwise(Program& program, const Expression& expression, const View& output) {
  std::vector<int> nodes;
  collect_nodes(expression, nodes);
  program.add_kernel(std::make_unique<Elementwise>(program, expression, output), std::move(nodes));
}

}  // namespace parton::hpu
