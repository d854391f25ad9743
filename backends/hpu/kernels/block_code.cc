#include "kernels/block_code.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/block_copy.h"

namespace parton::hpu {
namespace {

using Block = BlockCode::Block;

bool is_one_run(const Block& block, Index rows, Index columns) {
  return block.column_stride == 1 && (rows == 1 || block.row_stride == columns);
}

bool is_working_type(DType dtype) { return dtype == DType::float32 || dtype == DType::int64; }

void* start_of(const Block& block, DType dtype) {
  return block.data +
         block.offset * (dtype == DType::float32 ? 4 : static_cast<Index>(size_of(dtype)));
}

Block in_rows_of(Index columns, const void* data) {
  return {static_cast<std::byte*>(const_cast<void*>(data)), 0, columns, 1};
}

void copy_between(const Isa& isa, const Block& from, const Block& to, DType dtype, Index rows,
                  Index columns) {
  if (dtype == DType::float32) {
    return copy_block(
        isa, {static_cast<float*>(start_of(from, dtype)), from.row_stride, from.column_stride},
        {static_cast<float*>(start_of(to, dtype)), to.row_stride, to.column_stride}, rows, columns);
  }
  with_element_size(dtype, [&]<Index bytes>() {
    for (Index row = 0; row < rows; ++row) {
      std::byte* const target = to.data + (to.offset + row * to.row_stride) * bytes;
      const std::byte* const source = from.data + (from.offset + row * from.row_stride) * bytes;
      if (from.column_stride == 1 && to.column_stride == 1) {
        std::memcpy(target, source, columns * bytes);
        continue;
      }
      for (Index i = 0; i < columns; ++i) {
        std::memcpy(target + i * to.column_stride * bytes, source + i * from.column_stride * bytes,
                    bytes);
      }
    }
  });
}

}  // namespace

BlockCode::State::State(const BlockCode& code, std::byte* scratch) : memory(scratch) {
  std::fill_n(loaded.begin(), code.operands_, Loaded{0, 0});
}

BlockCode::BlockCode(const Isa& isa, const Formula& formula, const std::vector<View>& views)
    : isa_(isa), operands_(static_cast<int>(views.size() - formula.results.size())) {
  using Kind = Instruction::Kind;
  for (const View& view : views) dtypes_.push_back(view.dtype);
  std::vector<int> registers;  // By step.
  const auto register_of = [&](int value) {
    return value < 0 ? Formula::operand(value) : registers[value];
  };
  for (const Formula::Step& step : formula.steps) {
    std::vector<int> arguments;
    for (const int argument : step.arguments) arguments.push_back(register_of(argument));
    int result = arguments[0];
    bool converts = step.function == Function::convert;
    if (step.function != Function::identity && !converts) {
      const bool on_integers = is_integer(dtype_of(arguments.back()));
      result = add({on_integers ? Kind::integers : Kind::floats, step.function,
                    std::move(arguments), working_type(step.dtype)});
      converts = is_integer(step.dtype) && step.dtype != DType::int64;  // Narrower integers wrap.
    }
    registers.push_back(converts ? add({Kind::conversion, Function::convert, {result}, step.dtype})
                                 : result);
  }
  for (int output = operands_; output < std::ssize(views); ++output) {
    int result = register_of(formula.results[output - operands_]);
    if (result < operands_ || instructions_[result - operands_].output >= 0) {
      result = add({Kind::store, Function::identity, {result}, dtypes_[output]});
    }
    instructions_[result - operands_].output = output;
  }
  assign_slots();
}

int BlockCode::add(Instruction instruction) {
  instructions_.push_back(std::move(instruction));
  return operands_ + size() - 1;
}

DType BlockCode::dtype_of(int value) const {
  return value < operands_ ? dtypes_[value] : instructions_[value - operands_].dtype;
}

// Each operand keeps a slot, where what is the same in every block is loaded once.
void BlockCode::assign_slots() {
  last_reader_.assign(operands_ + size(), -1);
  for (int i = 0; i < size(); ++i) {
    for (const int argument : instructions_[i].arguments) last_reader_[argument] = i;
  }
  std::vector<int> busy_until;
  for (int i = 0; i < size(); ++i) {
    const auto free = std::ranges::find_if(busy_until, [i](int last) { return last < i; });
    const auto index = static_cast<int>(free - busy_until.begin());
    busy_until.resize(std::max<std::size_t>(busy_until.size(), index + 1));
    busy_until[index] = last_reader_[operands_ + i];
    instructions_[i].slot = operands_ + index;
  }
  spare_slot_ = operands_ + static_cast<int>(busy_until.size());
  slots_ = spare_slot_ + 1;
  const bool has_integers = std::ranges::any_of(dtypes_, is_integer) ||
                            std::ranges::any_of(instructions_, is_integer, &Instruction::dtype);
  slot_bytes_ = block_size * (has_integers ? 8 : 4);
}

std::vector<int> BlockCode::operands_done_before(int output) const {
  const auto writer =
      std::ranges::find(instructions_, output, &Instruction::output) - instructions_.begin();
  std::vector<int> done;
  for (int operand = 0; operand < operands_; ++operand) {
    if (last_reader_[operand] <= writer) done.push_back(operand);
  }
  std::ranges::stable_sort(done, std::greater(),
                           [&](int operand) { return last_reader_[operand]; });
  return done;
}

const void* BlockCode::load(int operand, const Block& block, Index rows, Index columns,
                            State& state) const {
  const DType dtype = dtypes_[operand];
  const bool is_in_place = block.data != nullptr && is_one_run(block, rows, columns);
  if (is_in_place && is_working_type(dtype)) return start_of(block, dtype);
  std::byte* const values = slot(state, operand);
  State::Loaded& loaded = state.loaded[operand];
  const bool holds_columns = rows == 1 ? loaded.columns >= columns : loaded.columns == columns;
  if (loaded.offset == block.offset && holds_columns) return values;
  loaded = {block.offset, columns};
  if (block.data == nullptr) {
    for (Index row = 0; row < rows; ++row) {
      Index* const counts = reinterpret_cast<Index*>(values) + row * columns;
      const Index first = block.offset + row * block.row_stride;
      const Index step = block.column_stride;
      for (Index i = 0, count = first; i < columns; ++i, count += step) counts[i] = count;
    }
    return values;
  }
  void* const own = is_in_place              ? start_of(block, dtype)
                    : is_working_type(dtype) ? values
                                             : slot(state, spare_slot_);
  if (!is_in_place) copy_between(isa_, block, in_rows_of(columns, own), dtype, rows, columns);
  if (own != values) convert_elements(own, dtype, values, working_type(dtype), rows * columns);
  return values;
}

void BlockCode::store(const void* values, int output, const Block& block, Index rows, Index columns,
                      const State& state) const {
  const DType dtype = dtypes_[output];
  if (!is_working_type(dtype)) {
    const bool is_in_place = is_one_run(block, rows, columns);
    void* const own = is_in_place ? start_of(block, dtype) : slot(state, spare_slot_);
    convert_elements(std::exchange(values, own), working_type(dtype), own, dtype, rows * columns);
    if (is_in_place) return;
  }
  if (values != start_of(block, dtype))
    copy_between(isa_, in_rows_of(columns, values), block, dtype, rows, columns);
}

void BlockCode::run(std::span<const Block> blocks, Index rows, Index columns, State& state) const {
  using Kind = Instruction::Kind;
  if (blocks.size() == 2 && instructions_[0].kind == Kind::store && dtypes_[0] == dtypes_[1] &&
      blocks[0].data != nullptr) {
    if (start_of(blocks[0], dtypes_[0]) == start_of(blocks[1], dtypes_[1])) return;
    return copy_between(isa_, blocks[0], blocks[1], dtypes_[0], rows, columns);
  }
  const Index count = rows * columns;
  std::array<const void*, Formula::most_operands + 3 * Formula::most_steps> registers;
  int next = 0;
  for (; next < operands_; ++next) registers[next] = load(next, blocks[next], rows, columns, state);
  for (const Instruction& instruction : instructions_) {
    const auto& [kind, function, arguments, dtype, output, index] = instruction;
    const void* const a = registers[arguments.front()];
    const void* const b = registers[arguments[arguments.size() / 2]];
    const void* const c = registers[arguments.back()];
    const bool writes_in_place = output >= 0 && is_working_type(dtypes_[output]) &&
                                 is_one_run(blocks[output], rows, columns);
    void* const out =
        writes_in_place ? start_of(blocks[output], dtypes_[output]) : slot(state, index);
    if (kind == Kind::floats) {
      isa_.apply(function, static_cast<const float*>(a), static_cast<const float*>(b),
                 static_cast<const float*>(c), static_cast<float*>(out), count);
    } else if (kind == Kind::integers) {
      isa_.apply_to_integers(function, a, b, c, out, count);
    } else if (kind == Kind::conversion) {
      void* const own = is_working_type(dtype) ? out : slot(state, spare_slot_);
      convert_elements(a, working_type(dtype_of(arguments[0])), own, dtype, count);
      if (own != out) convert_elements(own, dtype, out, working_type(dtype), count);
    }
    registers[next] = kind == Kind::store ? a : out;
    if (output >= 0) store(registers[next], output, blocks[output], rows, columns, state);
    ++next;
  }
}

}  // namespace parton::hpu
