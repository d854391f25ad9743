// ONNX's RNN, GRU and LSTM. Each direction is Parton's fused operator if that has its cell, and is
// otherwise unrolled.
#include <map>

#include "base/text.h"
#include "ops/checks.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/onnx/extents.h"

namespace parton::onnx {
namespace {

// In each direction. Every step adds some tens of nodes to the graph.
constexpr Index most_steps_of_unusual_cells = 2048;

struct CellType {
  std::vector<std::string> activations;  // The defaults.
  std::string fused_mode;
  Integers fused_gates;  // ONNX's gates, in the fused operator's order.
};

struct GateActivation {
  std::string name;  // In lower case.
  double alpha = 0;
  double beta = 0;

  Tensor operator()(const Tensor& x) const {
    const auto from = [&](double threshold, const Tensor& below) {
      return core::select(core::apply("less", x, threshold), below, x);
    };
    if (name == "affine") return x * alpha + beta;
    if (name == "leakyrelu") return from(0, x * alpha);
    if (name == "thresholdedrelu") return from(alpha, core::scalar(0, x.dtype()));
    if (name == "scaledtanh") return tanh(x * beta) * alpha;
    if (name == "hardsigmoid") return core::clamp(x * alpha + beta, 0, 1);
    if (name == "elu") return from(0, expm1(minimum(x, 0)) * alpha);
    return activation(x, name == "softplus" ? "softrelu" : name);
  }
};

// Those of all directions. Each takes as many of the alphas and betas as it has.
std::vector<GateActivation> gate_activations(const Call& call, const CellType& type,
                                             int directions) {
  static const std::map<std::string, Reals> defaults{{"relu", {}},
                                                     {"tanh", {}},
                                                     {"sigmoid", {}},
                                                     {"softsign", {}},
                                                     {"softplus", {}},
                                                     {"elu", {1}},
                                                     {"leakyrelu", {0.01}},
                                                     {"thresholdedrelu", {1}},
                                                     {"hardsigmoid", {0.2, 0.5}},
                                                     {"affine", {1, 0}},
                                                     {"scaledtanh", {1, 1}}};
  std::vector<std::string> names = call.texts("activations");
  const std::size_t count = type.activations.size();
  for (int i = names.empty() ? 0 : directions; i < directions; ++i) {
    names.insert(names.end(), type.activations.begin(), type.activations.end());
  }
  // RNN's default lists two, whatever the direction.
  require(names.size() == count * directions || (count == 1 && names.size() == 2),
          "'activations' has {} entries, but must have {}", names.size(), count * directions);
  const std::array given{call.reals("activation_alpha"), call.reals("activation_beta")};
  std::array<std::size_t, 2> taken{};
  std::vector<GateActivation> activations;
  for (const std::string& name : names) {
    const auto known = defaults.find(lower_case(name));
    require(known != defaults.end(), "there is no activation '{}'", name);
    std::array<double, 2> values{};
    for (std::size_t i = 0; i < known->second.size(); ++i) {
      values[i] = taken[i] < given[i].size() ? given[i][taken[i]++] : known->second[i];
    }
    activations.push_back({known->first, values[0], values[1]});
  }
  return activations;
}

// One direction, which always runs forwards. Its results are the states of all steps, the last
// state, and an LSTM's last memory.
class RecurrentDirection {
 public:
  RecurrentDirection(const Call& call, const CellType& type, int index,
                     std::span<const GateActivation> activations)
      : call_(call),
        type_(type),
        activations_(activations),
        index_(index),
        size_(call.input("R").shape()[2]),
        width_(call.input("R").shape()[1]) {}

  // `x` is steps x batch x features, and each of `states` is batch x features.
  Tensors run(const Tensor& x, const Tensors& states, const Tensor& lengths) const {
    const Tensor biases =
        call_.has("B") ? own("B", {2, width_}) : core::full({2, width_}, 0, x.dtype());
    const bool has_steps = x.shape()[0] > 0;
    return has_steps && !is_fused() ? unrolled(x, biases, states, lengths)
                                    : fused(x, biases, states, lengths);
  }

 private:
  bool is_lstm() const { return type_.fused_mode == "lstm"; }
  bool is_gru() const { return type_.fused_mode == "gru"; }
  bool is_relu_cell() const { return activations_.size() == 1 && activations_[0].name == "relu"; }

  bool is_fused() const {
    const bool has_usual_activations =
        std::ranges::equal(activations_, type_.activations, {}, &GateActivation::name);
    return (has_usual_activations || is_relu_cell()) && !call_.has("clip") && !call_.has("P") &&
           !call_.flag("input_forget") && (!is_gru() || call_.flag("linear_before_reset"));
  }

  // This direction's part of an input.
  Tensor own(std::string_view name, const Shape& shape) const {
    return core::reshape(core::narrow(call_.input(name), 0, index_, 1), shape);
  }

  Tensors fused(const Tensor& x, const Tensor& biases, const Tensors& states,
                const Tensor& lengths) const {
    const Index features = x.shape()[2];
    Tensors weights;
    for (const Tensor& part : {own("W", {width_ * features}), own("R", {width_ * size_}),
                               core::narrow(biases, 0, 0, 1), core::narrow(biases, 0, 1, 1)}) {
      const Index count = part.shape().num_elements();
      const Index each = count / std::ssize(type_.fused_gates);
      for (const Index gate : type_.fused_gates) {
        weights.push_back(core::narrow(core::reshape(part, {count}), 0, gate * each, each));
      }
    }
    Tensors inputs{x, core::concatenate(weights, 0)};
    for (const Tensor& state : states) inputs.push_back(expand_dims(state, 0));
    if (lengths.defined()) inputs.push_back(lengths);
    return invoke("RNN", inputs,
                  {{"mode", is_relu_cell() ? "rnn_relu" : type_.fused_mode},
                   {"state_size", size_},
                   {"num_layers", 1},
                   {"state_outputs", true},
                   {"use_sequence_length", lengths.defined()}});
  }

  Tensor gate(int activation, const Tensor& x) const {
    if (!call_.has("clip")) return activations_[activation](x);
    const double limit = call_.real("clip");
    require(limit > 0, "'clip' is {}, but must be positive", limit);
    return activations_[activation](core::clamp(x, -limit, limit));
  }

  // From the input's share in the gates and the old states, to the new ones.
  using Step = std::function<Tensors(const Tensor& given, const Tensors& old)>;

  Step lstm_step(const Tensor& weight, const Tensor& bias) const {
    const Tensors peepholes = call_.has("P") ? split(own("P", {3, size_}), 3, 0) : Tensors();
    return [=, this](const Tensor& given, const Tensors& old) {
      const Tensors sums = split(given + fully_connected(old[0], weight, bias), 4);
      const auto peeping = [&](int which, const Tensor& memory) {
        return gate(0, peepholes.empty() ? sums[which] : sums[which] + peepholes[which] * memory);
      };
      const Tensor input = peeping(0, old[1]);
      const Tensor forget = call_.flag("input_forget") ? 1 - input : peeping(2, old[1]);
      const Tensor memory = forget * old[1] + input * gate(1, sums[3]);
      return Tensors{peeping(1, memory) * activations_[2](memory), memory};
    };
  }

  Step gru_step(const Tensor& weight, const Tensor& bias) const {
    return [this, weights = split(weight, 3, 0), biases = split(bias, 3, 0)](const Tensor& given,
                                                                             const Tensors& old) {
      const Tensors x = split(given, 3);
      const auto recurrent = [&](int which, const Tensor& state) {
        return fully_connected(state, weights[which], biases[which]);
      };
      const Tensor update = gate(0, x[0] + recurrent(0, old[0]));
      const Tensor reset = gate(0, x[1] + recurrent(1, old[0]));
      const Tensor candidate =
          gate(1, x[2] + (call_.flag("linear_before_reset") ? reset * recurrent(2, old[0])
                                                            : recurrent(2, reset * old[0])));
      return Tensors{candidate + update * (old[0] - candidate)};
    };
  }

  Step step_with(const Tensor& weight, const Tensor& bias) const {
    if (is_lstm()) return lstm_step(weight, bias);
    if (is_gru()) return gru_step(weight, bias);
    return [=, this](const Tensor& given, const Tensors& old) {
      return Tensors{gate(0, given + fully_connected(old[0], weight, bias))};
    };
  }

  Tensors unrolled(const Tensor& x, const Tensor& biases, Tensors states,
                   const Tensor& lengths) const {
    const Shape shape = x.shape();
    require(shape[0] <= most_steps_of_unusual_cells,
            "the sequence has {} steps, but a cell with these attributes takes at most {}",
            shape[0], +most_steps_of_unusual_cells);
    const Tensors bias = split(core::reshape(biases, {2 * width_}), 2, 0);
    const Step step = step_with(own("R", {width_, size_}), bias[1]);
    const Tensor given = fully_connected(core::reshape(x, {shape[0] * shape[1], shape[2]}),
                                         own("W", {width_, shape[2]}), bias[0]);
    const Tensor ends = lengths.defined() ? core::reshape(lengths, {shape[1], 1}) : Tensor();
    Tensors outputs;
    for (const Tensor& now : split(given, static_cast<int>(shape[0]), 0)) {
      Tensors next = step(now, states);
      for (std::size_t i = 0; i < next.size() && ends.defined(); ++i) {
        const Tensor runs = core::apply("less", static_cast<double>(outputs.size()), ends);
        next[i] = core::select(runs, next[i], states[i]);
      }
      states = next;
      outputs.push_back(states[0]);
    }
    const Tensor y = core::reshape(core::concatenate(outputs, 0), {shape[0], shape[1], size_});
    states.insert(states.begin(), lengths.defined() ? sequence_mask(y, lengths) : y);
    return states;
  }

  const Call& call_;
  const CellType& type_;
  std::span<const GateActivation> activations_;
  int index_;
  Index size_;   // Of a state.
  Index width_;  // Of all gates.
};

// Each sample's steps in the opposite order, with its padding left in place.
Tensor reversed_steps(const Tensor& x, const Tensor& lengths) {
  return lengths.defined() ? sequence_reverse(x, lengths) : flip(x, {0});
}

Tensors run_recurrent_layer(const Call& call, const CellType& type) {
  const bool is_batch_first = call.flag("layout");
  const auto in_layout = [&](const Tensor& x) {
    return is_batch_first ? core::transpose(x, {1, 0, 2}) : x;
  };
  require(call.x().shape().rank() == 3, "the input must have 3 axes");
  const Tensor x = in_layout(call.x());
  const Index steps = x.shape()[0], batch = x.shape()[1];
  const int directions = call.text("direction") == "bidirectional" ? 2 : 1;
  const Index size = call.integer("hidden_size", call.input("R").shape()[-1]);
  ops::require_count("hidden_size", size, 1);
  const Index width = std::ssize(type.fused_gates) * size;
  require_shape(call, "W", {directions, width, x.shape()[2]});
  require_shape(call, "R", {directions, width, size});
  require_shape(call, "B", {directions, 2 * width});
  require_shape(call, "P", {directions, 3 * size});
  require_shape(call, "sequence_lens", {batch});

  const Shape state =
      is_batch_first ? Shape{batch, directions, size} : Shape{directions, batch, size};
  Tensors initial;
  for (const char* const name : {"initial_h", "initial_c"}) {
    require_shape(call, name, state);
    initial.push_back(call.has(name) ? call.input(name) : core::full(state, 0, x.dtype()));
    if (type.fused_mode != "lstm") break;
  }
  Tensor lengths = call.optional_input("sequence_lens");
  if (lengths.defined()) lengths = checked(lengths, {"a length", 0, static_cast<double>(steps)});
  const std::vector<GateActivation> activations = gate_activations(call, type, directions);
  const std::size_t count = type.activations.size();

  std::vector<Tensors> parts(1 + initial.size());
  for (int index = 0; index < directions; ++index) {
    const auto in_order = [&](const Tensor& sequence) {
      const bool is_reversed = index == 1 || call.text("direction") == "reverse";
      return is_reversed ? reversed_steps(sequence, lengths) : sequence;
    };
    Tensors states;
    for (const Tensor& all : initial) {
      states.push_back(core::reshape(core::narrow(in_layout(all), 0, index, 1), {batch, size}));
    }
    const RecurrentDirection direction(call, type, index,
                                       std::span(activations).subspan(index * count, count));
    const Tensors results = direction.run(in_order(x), states, lengths);
    parts[0].push_back(core::reshape(in_order(results[0]), {steps, 1, batch, size}));
    for (std::size_t i = 1; i < parts.size(); ++i) {
      parts[i].push_back(core::reshape(results[i], {1, batch, size}));
    }
  }
  const Tensor y = core::concatenate(parts[0], 1);
  Tensors outputs{is_batch_first ? core::transpose(y, {2, 0, 1, 3}) : y};
  for (const Tensors& ends : std::span(parts).subspan(1)) {
    Tensor last = core::concatenate(ends, 0);
    if (lengths.defined()) {  // A sample without steps has no last output.
      const Tensor has_run = core::apply("less", 0, core::reshape(lengths, {batch, 1}));
      last = core::select(has_run, last, core::scalar(0, x.dtype()));
    }
    outputs.push_back(in_layout(last));
  }
  return outputs;
}

const ops::Family recurrence_definitions([] {
  const std::string inputs = "X W R B sequence_lens initial_h";
  const std::string attributes =
      "direction=forward|reverse|bidirectional hidden_size layout clip activations "
      "activation_alpha activation_beta";
  const auto layer = [](const CellType& type) {
    return [type](const Call& call) { return run_recurrent_layer(call, type); };
  };
  define({
      {"RNN", inputs, attributes, layer({{"tanh"}, "rnn_tanh", {0}}), 2},
      {"GRU", inputs, attributes + " linear_before_reset",
       layer({{"sigmoid", "tanh"}, "gru", {1, 0, 2}}), 2},
      {"LSTM", inputs + " initial_c P", attributes + " input_forget",
       layer({{"sigmoid", "tanh", "tanh"}, "lstm", {0, 2, 3, 1}}), 3},
  });
});

}  // namespace
}  // namespace parton::onnx
