// A formula as instructions over blocks of elements: long enough to make interpreting them cheap,
// and short enough that the values in between stay in the first-level cache.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/formula.h"
#include "view.h"

namespace parton::hpu {

class BlockCode {
 public:
  static constexpr Index block_size = 512;
  static constexpr int most_views = Formula::most_operands + Formula::most_steps;

  /// A block of one view, which starts `offset` elements after `data`. For a View::counting, `data`
  /// is null.
  struct Block {
    std::byte* data;
    Index offset;
    Index row_stride;
    Index column_stride;
  };

  /// What one thread keeps from block to block. Later blocks must never have more rows.
  struct State {
    struct Loaded {
      Index offset;
      Index columns;
    };

    State(const BlockCode& code, std::byte* scratch);

    std::byte* memory;
    std::array<Loaded, Formula::most_operands> loaded;
  };

  /// The views are the operands, and then the outputs.
  BlockCode(const Isa& isa, const Formula& formula, const std::vector<View>& views);

  Index scratch_bytes() const { return slots_ * slot_bytes_; }
  int size() const { return static_cast<int>(instructions_.size()); }
  /// The operands that are read for the last time before this output is written, the latest first.
  std::vector<int> operands_done_before(int output) const;

  void run(std::span<const Block> blocks, Index rows, Index columns, State& state) const;

 private:
  // Its arguments are registers: one for each operand, and then one for each instruction.
  struct Instruction {
    enum class Kind { floats, integers, conversion, store };
    Kind kind;
    Function function;
    std::vector<int> arguments;
    DType dtype;      // Of its result.
    int output = -1;  // The view that gets its result, if any.
    int slot = 0;
  };

  int add(Instruction instruction);
  DType dtype_of(int value) const;
  void assign_slots();
  std::byte* slot(const State& state, int index) const {
    return state.memory + index * slot_bytes_;
  }
  const void* load(int operand, const Block& block, Index rows, Index columns, State& state) const;
  void store(const void* values, int output, const Block& block, Index rows, Index columns,
             const State& state) const;

  const Isa& isa_;
  std::vector<DType> dtypes_;  // By view.
  int operands_;
  std::vector<Instruction> instructions_;
  std::vector<int> last_reader_;  // By register.
  int spare_slot_ = 0;            // Holds elements on their way to or from a working type.
  int slots_ = 0;
  Index slot_bytes_ = 0;
};

}  // namespace parton::hpu
