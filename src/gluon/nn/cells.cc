#include <algorithm>

#include <parton/nn/recurrent.h>

#include "gluon/nn/arguments.h"
#include "gluon/nn/diagnosis.h"
#include "gluon/nn/sequences.h"
#include "ops/checks.h"
#include "tensor/values/tensor_impl.h"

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

void require_cell_states(std::span<const TensorSpec> states, std::span<const std::int64_t> sizes,
                         std::int64_t batch, std::string_view advice) {
  for (std::size_t i = 0; i < std::min(states.size(), sizes.size()); ++i) {
    require_shape(fmt::format("state {}", i), states[i].shape,
                  {{"batch", batch}, {"features", sizes[i]}}, advice);
    require(states[i].dtype == states[0].dtype,
            "state {} is {}, but state 0 is {}; convert one of them with cast()", i,
            states[i].dtype, states[0].dtype);
  }
}

// Unlike +, add_n refuses to broadcast.
Tensor with_residual(const Tensor& y, const Tensor& x) {
  const Tensors terms{y, x};
  return diagnosed(
      terms, [&] { return add_n(terms); },
      [](const TensorSpecs& specs) {
        require(specs[0].shape == specs[1].shape,
                "the base cell gives {}, which cannot be added to the input {}; give the cell as "
                "many output features as the input has",
                specs[0].shape, specs[1].shape);
      });
}

}  // namespace

Tensors RecurrentCell::begin_state(std::int64_t batch_size, DType dtype) const {
  Tensors states;
  for (const std::int64_t size : state_sizes()) states.push_back(zeros({batch_size, size}, dtype));
  return states;
}

Tensors RecurrentCell::forward_many(const Tensors& inputs) {
  const std::vector<std::int64_t> sizes = state_sizes();
  require(inputs.size() == 1 + sizes.size(),
          "got {} inputs, expected x and {} states; begin_state() gives the first step's",
          inputs.size(), sizes.size());
  return diagnosed(
      inputs, [&] { return step(inputs); },
      [&](const TensorSpecs& specs) {
        const Shape& x = specs[0].shape;
        require_shape("the input", x, {{"batch"}, {"features"}},
                      "a cell takes one step, so for a whole sequence call unroll()");
        require_cell_states(std::span(specs).subspan(1), sizes, x[0],
                            fmt::format("begin_state({}) gives states for this input", x[0]));
      });
}

RecurrentCell& RecurrentCell::cell(std::size_t index) const {
  auto* const found = dynamic_cast<RecurrentCell*>(&child(index));
  require(found != nullptr, "child {} is not a recurrent cell", index);
  return *found;
}

Unrolled RecurrentCell::unroll(int length, const Tensor& inputs, const UnrollOptions& options) {
  positive("unroll: length", length);
  const bool batch_first = is_batch_first(options.layout);
  const std::vector<std::int64_t> sizes = state_sizes();
  require(options.begin_state.empty() || options.begin_state.size() == sizes.size(),
          "unroll: got {} states, but the cell has {}", options.begin_state.size(), sizes.size());
  const auto run = [&] {
    const Tensor x = batch_first ? swapaxes(inputs, 0, 1) : inputs;
    Tensors states = options.begin_state;
    if (states.empty()) {
      for (const Tensor& zero : zero_states(x, 1, sizes)) states.push_back(squeeze(zero, Shape{0}));
    }
    Tensor lengths = options.valid_length;
    if (lengths.defined()) lengths = checked(lengths, {"a length", 0, static_cast<double>(length)});
    Unrolled result = scan(length, x, states, lengths);
    if (batch_first) result.outputs = swapaxes(result.outputs, 0, 1);
    return result;
  };
  return diagnosed(inputs, run, [&](const TensorSpec& x) {
    require_shape("unroll's inputs", x.shape, sequence_axes(batch_first, length, -1),
                  "unroll's length must be the number of steps");
    const std::int64_t batch = x.shape[batch_first ? 0 : 1];
    const std::string layout = batch_in_layout(batch_first, x.shape);
    require_cell_states(specs_of(options.begin_state), sizes, batch, layout);
    if (options.valid_length.defined()) {
      require_shape("valid_length", spec_of(options.valid_length).shape, {{"batch", batch}},
                    layout);
    }
  });
}

Unrolled RecurrentCell::scan(int length, const Tensor& inputs, const Tensors& states,
                             const Tensor& valid_length) {
  Tensors steps = split(inputs, length, 0);
  for (Tensor& x : steps) x = squeeze(x, Shape{0});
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
  return diagnosed(
      x, [&] { return fully_connected(x, i2h_weight_.data(), i2h_bias_.data()); },
      [&](const TensorSpec& input) {
        require_shape("a step's input", input.shape,
                      {{"batch"}, {"features", i2h_weight_.shape()[1]}}, size_is_fixed);
        require_type("the input", input.dtype, i2h_weight_.dtype());
      });
}

Tensor GatedCell::from_state(const Tensor& state) const {
  return diagnosed(
      state, [&] { return fully_connected(state, h2h_weight_.data(), h2h_bias_.data()); },
      [&](const TensorSpec& given) {
        require_type("the state", given.dtype, h2h_weight_.dtype());
      });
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
  outputs[0] = with_residual(outputs[0], inputs[0]);
  return outputs;
}

Unrolled ResidualCell::scan(int length, const Tensor& inputs, const Tensors& states,
                            const Tensor& valid_length) {
  Unrolled result = unroll_time_first(cell(0), length, inputs, states, valid_length);
  result.outputs = with_residual(result.outputs, masked(inputs, valid_length));
  return result;
}

DropoutCell::DropoutCell(double rate, const Shape& axes)
    : rate_(dropout_rate("DropoutCell", rate)), axes_(axes) {}

Tensors DropoutCell::step(const Tensors& inputs) { return {dropout(inputs[0], rate_, axes_)}; }

}  // namespace parton::nn
