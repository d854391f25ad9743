// Applying an epilogue.
namespace parton::hpu::HWY_NAMESPACE {

/// Applies the epilogue without its tail, in registers.
template <class D, class V>
HWY_INLINE V finished(D d, V sum, const Epilogue& epilogue, Index row, Index column) {
  if (epilogue.bias != nullptr) sum = hn::Add(sum, hn::LoadU(d, epilogue.bias + column));
  if (epilogue.residual != nullptr) {
    sum = hn::Add(sum, hn::LoadU(d, epilogue.residual + row * epilogue.residual_stride + column));
  }
  sum = clamped(sum, hn::Set(d, epilogue.low), hn::Set(d, epilogue.high));
  if (epilogue.slopes != nullptr) sum = leaky(d, sum, hn::LoadU(d, epilogue.slopes + column));
  return epilogue.rounds ? rounded_to_bfloat16(d, sum) : sum;
}

inline void run_tail(const Epilogue& epilogue, Index first_row, float* results, Index stride,
                     Index rows, Index columns) {
  constexpr Index block = 256;
  constexpr int most_registers = 1 + Tail::most_operands + Tail::most_steps;
  const Tail& tail = *epilogue.tail;
  const auto runs_on = [&](const Tail::Operand& operand) {
    return operand.row_stride == operand.column_stride * columns;
  };
  if (stride == columns && std::ranges::all_of(tail.operands, runs_on)) {
    columns *= std::exchange(rows, 1);
  }
  HWY_ALIGN float memory[most_registers][block];
  std::array<const float*, most_registers> registers{};
  std::array<const float*, most_registers> spread_from{};
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; column += block) {
      float* const target = results + row * stride + column;
      registers[0] = target;
      int next = 1;
      for (const Tail::Operand& operand : tail.operands) {
        const float* const source = epilogue.buffers[operand.buffer] + operand.offset +
                                    (epilogue.first_row + first_row + row) * operand.row_stride +
                                    (epilogue.first_column + column) * operand.column_stride;
        if (operand.column_stride == 0 && std::exchange(spread_from[next], source) != source) {
          std::fill_n(memory[next], std::min(block, columns), *source);
        }
        registers[next] = operand.column_stride == 0 ? memory[next] : source;
        ++next;
      }
      for (const Tail::Step& step : tail.steps) {
        float* const out = &step == &tail.steps.back() ? target : memory[next];
        apply(step.function, registers[step.registers[0]], registers[step.registers[1]],
              registers[step.registers[2]], out, std::min(block, columns - column));
        registers[next++] = out;
      }
    }
  }
}

/// Applies the tail, if there is one, to the rows from `first_row` on, which were just stored and
/// are still in cache.
HWY_INLINE void apply_tail(const Epilogue& epilogue, Index first_row, float* results, Index stride,
                           Index rows, Index columns) {
  if (epilogue.tail != nullptr) run_tail(epilogue, first_row, results, stride, rows, columns);
}

}  // namespace parton::hpu::HWY_NAMESPACE
