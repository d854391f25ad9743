#include <parton/nn/recurrent.h>

#include "gluon/nn/arguments.h"
#include "gluon/nn/sequences.h"
#include "ops/checks.h"

namespace parton::nn {
namespace {

template <class T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

// Deals out a list of states to one cell after another.
class StateDealer {
 public:
  explicit StateDealer(Tensors::const_iterator first) : next_(first) {}

  Tensors for_cell(const RecurrentCell& cell) {
    const auto first = std::exchange(next_, next_ + std::ssize(cell.state_sizes()));
    return {first, next_};
  }

 private:
  Tensors::const_iterator next_;
};

Tensor masked(const Tensor& x, const Tensor& lengths) {
  return lengths.defined() ? sequence_mask(x, lengths) : x;
}

Unrolled unroll_time_first(RecurrentCell& cell, int length, const Tensor& inputs, Tensors states,
                           const Tensor& lengths) {
  return cell.unroll(length, inputs, {std::move(states), "TNC", lengths});
}

}  // namespace

Tensors RecurrentCell::begin_state(std::int64_t batch_size, DType dtype) const {
  Tensors states;
  for (const std::int64_t size : state_sizes()) states.push_back(zeros({batch_size, size}, dtype));
  return states;
}

Tensors RecurrentCell::forward_many(const Tensors& inputs) {
  const std::size_t states = state_sizes().size();
  require(inputs.size() == 1 + states, "got {} inputs, expected x and {} states", inputs.size(),
          states);
  return step(inputs);
}

RecurrentCell& RecurrentCell::cell(std::size_t index) const {
  auto* const found = dynamic_cast<RecurrentCell*>(&child(index));
  require(found != nullptr, "child {} is not a recurrent cell", index);
  return *found;
}

Unrolled RecurrentCell::unroll(int length, const Tensor& inputs, const UnrollOptions& options) {
  positive("unroll: length", length);
  const bool batch_first = is_batch_first(options.layout);
  const Tensor x = batch_first ? swapaxes(inputs, 0, 1) : inputs;
  const std::vector<std::int64_t> sizes = state_sizes();
  Tensors states = options.begin_state;
  if (states.empty()) {
    for (const Tensor& zero : zero_states(x, 1, sizes)) states.push_back(squeeze(zero, Shape{0}));
  }
  require(states.size() == sizes.size(), "unroll: got {} states, but the cell has {}",
          states.size(), sizes.size());
  Tensor lengths = options.valid_length;
  if (lengths.defined()) lengths = checked(lengths, {"a length", 0, static_cast<double>(length)});
  Unrolled result = scan(length, x, states, lengths);
  if (batch_first) result.outputs = swapaxes(result.outputs, 0, 1);
  return result;
}

Unrolled RecurrentCell::scan(int length, const Tensor& inputs, const Tensors& states,
                             const Tensor& valid_length) {
  const Tensors steps =
      with_context([&] { return fmt::format("unroll: expected a sequence of {} steps", length); },
                   [&] {
                     Tensors parts = split(inputs, length, 0);
                     for (Tensor& part : parts) part = squeeze(part, Shape{0});
                     return parts;
                   });
  Tensors values = states;
  values.insert(values.begin(), Tensor());
  std::vector<Tensors> history(valid_length.defined() ? values.size() : 1);
  for (const Tensor& x : steps) {
    values[0] = x;
    values = (*this)(values);
    require(values.size() == 1 + states.size(), "a step gave {} outputs, expected y and {} states",
            values.size(), states.size());
    for (std::size_t i = 0; i < history.size(); ++i) {
      history[i].push_back(expand_dims(values[i], 0));
    }
  }
  for (std::size_t i = 1; i < history.size(); ++i) {
    values[i] = sequence_last(concat(history[i], 0), valid_length);
  }
  return {masked(concat(history[0], 0), valid_length), {values.begin() + 1, values.end()}};
}

GatedCell::GatedCell(std::int64_t hidden_size, int gates, int states, const CellOptions& options)
    : state_sizes_(states, positive("hidden_size", hidden_size)),
      i2h_weight_(param("i2h_weight",
                        {gates * hidden_size, deferrable("input_size", options.input_size)},
                        {.init = options.initializers.i2h_weight})),
      h2h_weight_(param("h2h_weight", {gates * hidden_size, hidden_size},
                        {.init = options.initializers.h2h_weight})),
      i2h_bias_(param("i2h_bias", {gates * hidden_size}, {.init = options.initializers.i2h_bias})),
      h2h_bias_(param("h2h_bias", {gates * hidden_size}, {.init = options.initializers.h2h_bias})) {
}

Tensor GatedCell::from_input(const Tensor& x) const {
  return fully_connected(x, i2h_weight_.data(), i2h_bias_.data());
}

Tensor GatedCell::from_state(const Tensor& state) const {
  return fully_connected(state, h2h_weight_.data(), h2h_bias_.data());
}

RNNCell::RNNCell(std::int64_t hidden_size, const CellOptions& options,
                 const std::string& activation)
    : GatedCell(hidden_size, 1, 1, options), activation_(checked_activation(activation)) {}

Tensors RNNCell::step(const Tensors& inputs) {
  const Tensor state = activation(from_input(inputs[0]) + from_state(inputs[1]), activation_);
  return {state, state};
}

LSTMCell::LSTMCell(std::int64_t hidden_size, const CellOptions& options,
                   const std::string& activation, const std::string& recurrent_activation)
    : GatedCell(hidden_size, 4, 2, options),
      activation_(checked_activation(activation)),
      recurrent_activation_(checked_activation(recurrent_activation)) {}

Tensors LSTMCell::step(const Tensors& inputs) {
  const Tensors gates = split(from_input(inputs[0]) + from_state(inputs[1]), 4);
  const auto gate = [&](int index) { return activation(gates[index], recurrent_activation_); };
  const Tensor memory = gate(1) * inputs[2] + gate(0) * activation(gates[2], activation_);
  const Tensor state = gate(3) * activation(memory, activation_);
  return {state, state, memory};
}

GRUCell::GRUCell(std::int64_t hidden_size, const CellOptions& options)
    : GatedCell(hidden_size, 3, 1, options) {}

Tensors GRUCell::step(const Tensors& inputs) {
  const Tensors x = split(from_input(inputs[0]), 3);
  const Tensors h = split(from_state(inputs[1]), 3);
  const Tensor candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  const Tensor state = candidate + sigmoid(x[1] + h[1]) * (inputs[1] - candidate);
  return {state, state};
}

std::vector<std::int64_t> SequentialRNNCell::state_sizes() const {
  std::vector<std::int64_t> sizes;
  for (std::size_t i = 0; i < num_children(); ++i) append(sizes, cell(i).state_sizes());
  return sizes;
}

Tensors SequentialRNNCell::step(const Tensors& inputs) {
  StateDealer dealer(inputs.begin() + 1);
  Tensors outputs{inputs[0]};
  for (std::size_t i = 0; i < num_children(); ++i) {
    Tensors values{outputs[0]};
    append(values, dealer.for_cell(cell(i)));
    values = cell(i)(values);
    outputs[0] = values[0];
    outputs.insert(outputs.end(), values.begin() + 1, values.end());
  }
  return outputs;
}

Unrolled SequentialRNNCell::scan(int length, const Tensor& inputs, const Tensors& states,
                                 const Tensor& valid_length) {
  StateDealer dealer(states.begin());
  Unrolled result{inputs, {}};
  for (std::size_t i = 0; i < num_children(); ++i) {
    const Unrolled layer =
        unroll_time_first(cell(i), length, result.outputs, dealer.for_cell(cell(i)), valid_length);
    result.outputs = layer.outputs;
    append(result.states, layer.states);
  }
  return result;
}

std::vector<std::int64_t> BidirectionalCell::state_sizes() const {
  std::vector<std::int64_t> sizes = cell(0).state_sizes();
  append(sizes, cell(1).state_sizes());
  return sizes;
}

Tensors BidirectionalCell::step(const Tensors& /*inputs*/) {
  fail("a bidirectional cell needs the whole sequence; call unroll()");
}

Unrolled BidirectionalCell::scan(int length, const Tensor& inputs, const Tensors& states,
                                 const Tensor& valid_length) {
  const auto reversed = [&](const Tensor& x) {
    return valid_length.defined() ? sequence_reverse(x, valid_length) : flip(x, {0});
  };
  StateDealer dealer(states.begin());
  Unrolled result =
      unroll_time_first(cell(0), length, inputs, dealer.for_cell(cell(0)), valid_length);
  const Unrolled back =
      unroll_time_first(cell(1), length, reversed(inputs), dealer.for_cell(cell(1)), valid_length);
  result.outputs = concat({result.outputs, reversed(back.outputs)}, 2);
  append(result.states, back.states);
  return result;
}

Tensors ResidualCell::step(const Tensors& inputs) {
  Tensors outputs = cell(0)(inputs);
  outputs[0] = add_n({outputs[0], inputs[0]});  // Unlike +, it refuses to broadcast.
  return outputs;
}

Unrolled ResidualCell::scan(int length, const Tensor& inputs, const Tensors& states,
                            const Tensor& valid_length) {
  Unrolled result = unroll_time_first(cell(0), length, inputs, states, valid_length);
  result.outputs = add_n({result.outputs, masked(inputs, valid_length)});
  return result;
}

DropoutCell::DropoutCell(double rate, const Shape& axes)
    : rate_(dropout_rate("DropoutCell", rate)), axes_(axes) {}

Tensors DropoutCell::step(const Tensors& inputs) { return {dropout(inputs[0], rate_, axes_)}; }

}  // namespace parton::nn
