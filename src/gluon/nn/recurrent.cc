#include <parton/nn/recurrent.h>
#include <parton/operator.h>

#include "gluon/nn/arguments.h"
#include "gluon/nn/diagnosis.h"
#include "gluon/nn/sequences.h"
#include "tensor/values/tensor_impl.h"

namespace parton::nn {
namespace {

// A block that is never called. It gives parameters the paths that Gluon saves them under.
struct Scope : HybridBlock {
  using Block::param;
  Scope& nest(const std::string& name) { return add(name, Scope()); }
};

std::string mode_for(const std::string& activation) {
  require(activation == "relu" || activation == "tanh",
          "RNN: the activation is '{}', but must be relu or tanh", activation);
  return "rnn_" + activation;
}

}  // namespace

RecurrentLayer::RecurrentLayer(const std::string& mode, std::int64_t hidden_size,
                               const RecurrentOptions& options)
    : attrs_{{"mode", mode},
             {"state_size", positive("hidden_size", hidden_size)},
             {"num_layers", options.num_layers},
             {"bidirectional", options.bidirectional},
             {"p", options.dropout},
             {"state_outputs", true},  // Without them, a projection crashes MXNet.
             {"projection_size", options.projection_size},
             {"lstm_state_clip_min", options.state_clip_min},
             {"lstm_state_clip_max", options.state_clip_max},
             {"lstm_state_clip_nan", options.state_clip_nan},
             {"use_sequence_length", options.use_sequence_length}},
      batch_first_(is_batch_first(options.layout)),
      has_lengths_(options.use_sequence_length),
      state_sizes_{options.projection_size.value_or(hidden_size)} {
  Operator::create("RNN", attrs_);  // It checks the options.
  if (mode == "lstm") state_sizes_.push_back(hidden_size);
  const std::int64_t width = hidden_size * (mode == "lstm" ? 4 : mode == "gru" ? 3 : 1);
  const std::int64_t state = state_sizes_[0];
  const int directions = options.bidirectional ? 2 : 1;
  const RecurrentInitializers& init = options.initializers;

  Scope& all = add("_unfused", Scope());
  std::int64_t input = deferrable("input_size", options.input_size);
  for (std::int64_t index = 0; index < options.num_layers; ++index) {
    Scope& layer = all.nest(std::to_string(index));
    for (int direction = 0; direction < directions; ++direction, ++passes_) {
      Scope& pass = directions == 1 ? layer : layer.nest(direction == 0 ? "l_cell" : "r_cell");
      matrices_.push_back(&pass.param("i2h_weight", {width, input}, {.init = init.i2h_weight}));
      matrices_.push_back(&pass.param("h2h_weight", {width, state}, {.init = init.h2h_weight}));
      biases_.push_back(&pass.param("i2h_bias", {width}, {.init = init.i2h_bias}));
      biases_.push_back(&pass.param("h2h_bias", {width}, {.init = init.h2h_bias}));
      if (!options.projection_size) continue;
      matrices_.push_back(
          &pass.param("h2r_weight", {state, hidden_size}, {.init = init.h2r_weight}));
    }
    input = directions * state;
  }
}

Tensors RecurrentLayer::begin_state(std::int64_t batch_size) const {
  Tensors states;
  for (const std::int64_t size : state_sizes_) {
    states.push_back(zeros({passes_, batch_size, size}, biases_[0]->dtype()));
  }
  return states;
}

void RecurrentLayer::set_packed_parameters(const Tensor& packed) {
  std::vector<Parameter*> all = matrices_;
  all.insert(all.end(), biases_.begin(), biases_.end());
  std::int64_t known = 0;
  std::int64_t for_each_feature = 0;  // In the matrices whose input size is still deferred.
  for (const Parameter* parameter : all) {
    const Shape shape = parameter->shape();
    shape.is_known() ? known += shape.num_elements() : for_each_feature += shape[0];
  }
  const std::int64_t rest = packed.shape().num_elements() - known;
  const std::int64_t features =
      std::max<std::int64_t>(1, for_each_feature ? rest / for_each_feature : 1);
  const TensorSpec expected{{known + features * for_each_feature}, all[0]->dtype()};
  require(packed.spec() == expected, "set_packed_parameters: got {}, expected {} values of {}{}",
          packed.spec(), known, expected.dtype,
          for_each_feature ? fmt::format(", and {} more for each input feature", for_each_feature)
                           : "");
  std::int64_t done = 0;
  for (Parameter* parameter : all) {
    Shape shape = parameter->shape();
    if (!shape.is_known()) shape[1] = features;
    const std::int64_t begin = std::exchange(done, done + shape.num_elements());
    parameter->set_data(reshape(slice(packed.detach(), {{begin, done}}), shape));
  }
}

Tensor RecurrentLayer::packed_parameters(const Tensor& x) const {
  Tensors parts;
  for (const Parameter* matrix : matrices_) {
    // A product whose result is dropped settles the deferred shape without reading that of `x`.
    if (!matrix->shape().is_known()) {
      fully_connected(slice_axis(x, 0, 0, 1), matrix->data(), {}, false);
    }
    parts.push_back(reshape(matrix->data(), {-1}));
  }
  for (const Parameter* bias : biases_) parts.push_back(bias->data());
  return concat(parts, 0);
}

Tensors RecurrentLayer::forward_many(const Tensors& inputs) {
  const std::size_t least = has_lengths_ ? 2 : 1;
  const bool has_states = inputs.size() == least + state_sizes_.size();
  require(has_states || inputs.size() == least, "got {} inputs, expected x, then {} or none{}",
          inputs.size(), state_sizes_.size() == 1 ? "one state" : "two states",
          has_lengths_ ? ", then the lengths" : "");
  return diagnosed(
      inputs, [&] { return run(inputs, has_states); },
      [&](const TensorSpecs& /*specs*/) { diagnose(inputs, has_states); });
}

Tensors RecurrentLayer::run(const Tensors& inputs, bool has_states) const {
  const Tensor x = batch_first_ ? swapaxes(inputs[0], 0, 1) : inputs[0];
  Tensors operands = has_states ? Tensors() : zero_states(x, passes_, state_sizes_);
  operands.insert(operands.begin(), {x, packed_parameters(x)});
  operands.insert(operands.end(), inputs.begin() + 1, inputs.end());
  Tensors outputs = invoke("RNN", operands, attrs_);
  if (!has_states) outputs.resize(1);
  if (batch_first_) outputs[0] = swapaxes(outputs[0], 0, 1);
  return outputs;
}

void RecurrentLayer::diagnose(const Tensors& inputs, bool has_states) const {
  const Parameter& input_weight = *matrices_[0];
  const auto [x, dtype] = spec_of(inputs[0]);
  require_shape("the input", x, sequence_axes(batch_first_, -1, input_weight.shape()[1]),
                x.rank() == 3 ? size_is_fixed : "");
  require_type("the input", dtype, input_weight.dtype());
  const std::int64_t batch = x[batch_first_ ? 0 : 1];
  const std::string layout = batch_in_layout(batch_first_, x);
  for (std::size_t i = 0; has_states && i < state_sizes_.size(); ++i) {
    const TensorSpec state = spec_of(inputs[1 + i]);
    const std::string name = fmt::format("state {}", i);
    require_shape(name, state.shape,
                  {{"layers*directions", passes_}, {"batch", batch}, {"features", state_sizes_[i]}},
                  fmt::format("{}, and begin_state({}) gives states for it", layout, batch));
    require_type(name, state.dtype, input_weight.dtype());
  }
  if (has_lengths_) {
    require_shape("the lengths", spec_of(inputs.back()).shape, {{"batch", batch}}, layout);
  }
}

RNN::RNN(std::int64_t hidden_size, const RecurrentOptions& options, const std::string& activation)
    : RecurrentLayer(mode_for(activation), hidden_size, options) {}

LSTM::LSTM(std::int64_t hidden_size, const RecurrentOptions& options)
    : RecurrentLayer("lstm", hidden_size, options) {}

GRU::GRU(std::int64_t hidden_size, const RecurrentOptions& options)
    : RecurrentLayer("gru", hidden_size, options) {}

}  // namespace parton::nn
