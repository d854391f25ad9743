// Steps and gates are taken with split(), whose gradient is one concatenation. That of each slice
// would be as large as the whole.
#include "ops/nn/recurrent_unrolled.h"

#include <parton/ops.h>

#include "base/error.h"
#include "ops/core/core.h"

namespace parton::ops {
namespace {

// As in the kernel, no gradient passes at the bounds.
Tensor clipped_memory(const Cell& cell, const Tensor& memory) {
  const Tensor low = core::scalar(cell.clip_min, memory.dtype());
  const Tensor high = core::scalar(cell.clip_max, memory.dtype());
  const Tensor capped = core::select(core::apply("less_equal", {high, memory}), high, memory);
  return cell.clips_nan ? core::select(core::apply("less", {low, capped}), capped, low)
                        : core::select(core::apply("less_equal", {capped, low}), low, capped);
}

// One step of a cell. `given` and `recurrent` are the input's and the state's terms of the gates.
RecurrentState lower_cell(const Cell& cell, const Tensor& given, const Tensor& recurrent,
                          const RecurrentState& old) {
  if (cell.kind == CellKind::gru) {
    const Tensors x = split(given, 3);
    const Tensors h = split(recurrent, 3);
    const Tensor candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
    return {candidate + sigmoid(x[1] + h[1]) * (old.state - candidate), {}};
  }
  const Tensor total = given + recurrent;
  if (cell.kind != CellKind::lstm)
    return {cell.kind == CellKind::relu ? relu(total) : tanh(total), {}};
  const Tensors gates = split(total, 4);
  Tensor memory = sigmoid(gates[1]) * old.memory + sigmoid(gates[0]) * tanh(gates[2]);
  if (cell.clips) memory = clipped_memory(cell, memory);
  return {sigmoid(gates[3]) * tanh(memory), memory};
}

}  // namespace

Tensors parts_of_vector(const Tensor& vector, std::span<const Shape> shapes) {
  std::vector<std::string> starts;  // Not a Shape: a deep layer has more parts than that holds.
  Index start = 0;
  for (const Shape& shape : shapes) {
    starts.push_back(std::to_string(start));
    start += shape.num_elements();
  }
  Tensors parts =
      invoke("_split_v2", {vector}, {{"indices", '(' + join(starts) + ')'}, {"axis", 0}});
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = core::reshape(parts[i], shapes[i]);
  return parts;
}

Tensor UnrolledPass::run(const Tensor& x, RecurrentState& carried) const {
  const Cell& cell = shape.cell;
  const Tensor input_weight = core::transpose(matrices[0], {1, 0});
  const Tensor state_weight = core::transpose(matrices[1], {1, 0});
  const Tensor projection = shape.projected ? core::transpose(matrices[2], {1, 0}) : Tensor();
  const Tensors bias = split(biases, 2, 0);
  // A GRU's reset gate multiplies the state's bias. The other cells add both ahead of the steps.
  const bool biases_apart = cell.kind == CellKind::gru;

  Tensor given = core::matmul(core::reshape(x, {shape.rows(), shape.input}), input_weight) +
                 (biases_apart ? bias[0] : bias[0] + bias[1]);
  const Tensor zero = core::scalar(0, x.dtype());
  // A NaN past a sample's length must not reach the gradients of its steps.
  if (running.defined()) given = core::select(running, given, zero);

  const Tensors steps = split(given, static_cast<int>(shape.steps), 0);
  Tensors outputs(shape.steps);
  for (Index done = 0; done < shape.steps; ++done) {
    const Index t = reversed ? shape.steps - 1 - done : done;
    const Tensor recurrent = core::matmul(carried.state, state_weight);
    RecurrentState next =
        lower_cell(cell, steps[t], biases_apart ? recurrent + bias[1] : recurrent, carried);
    if (shape.projected) next.state = core::matmul(next.state, projection);
    if (stored) next.state = stored(next.state);
    if (running.defined()) {
      const Tensor runs = core::narrow(running, 0, t * shape.batch, shape.batch);
      next.state = core::select(runs, next.state, carried.state);
      if (next.memory.defined()) next.memory = core::select(runs, next.memory, carried.memory);
    }
    carried = next;
    outputs[t] = next.state;
  }
  Tensor y = core::concatenate(outputs, 0);
  if (running.defined()) y = core::select(running, y, zero);
  return core::reshape(y, {shape.steps, shape.batch, shape.state});
}

}  // namespace parton::ops
