// The fused recurrent network: layers of passes, with all their weights in one vector.
#include "ops/checks.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/indices.h"
#include "ops/nn/backward_kernel.h"
#include "ops/nn/recurrent_pass.h"
#include "ops/nn/recurrent_unrolled.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::ops {
namespace {

// The limit for lowering, over all layers and directions. Beyond it, compiling the steps would take
// longer than it saves.
constexpr Index most_unrolled_steps = 512;

struct Rnn final : KernelPair<Rnn> {
  Index state_size = 0;
  Index num_layers = 0;
  bool bidirectional = false;
  std::string mode;
  float p = 0;
  bool state_outputs = false;
  std::optional<Index> projection_size;
  std::optional<double> clip_min;
  std::optional<double> clip_max;
  bool use_sequence_length = false;
  Cell cell;

  void fields(Fields& fields) override {
    fields.required("state_size", state_size);
    fields.required("num_layers", num_layers);
    fields.optional("bidirectional", bidirectional);
    fields.choice("mode", mode, {"rnn_relu", "rnn_tanh", "lstm", "gru"});
    fields.optional("p", p);
    fields.optional("state_outputs", state_outputs);
    fields.optional("projection_size", projection_size);
    fields.optional("lstm_state_clip_min", clip_min);
    fields.optional("lstm_state_clip_max", clip_max);
    fields.optional("lstm_state_clip_nan", cell.clips_nan);
    fields.optional("use_sequence_length", use_sequence_length);
    fields.hints({"pkeep_", "lstm_q_"});  // Internal values that early releases wrote out.
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require_count("state_size", state_size, 1);
    require_count("num_layers", num_layers, 1);
    require_count("projection_size", projection_size.value_or(1), 1);
    require(p >= 0 && p < 1, "'p' is {}, but must be at least 0 and less than 1", p);
    cell.kind = mode == "lstm"       ? CellKind::lstm
                : mode == "gru"      ? CellKind::gru
                : mode == "rnn_tanh" ? CellKind::tanh
                                     : CellKind::relu;
    cell.size = state_size;
    cell.clips = clip_min || clip_max;
    cell.clip_min = clip_min.value_or(NAN);
    cell.clip_max = clip_max.value_or(NAN);
    require(!cell.clips || cell.clip_min <= cell.clip_max,
            "clipping needs lstm_state_clip_min, and an lstm_state_clip_max that is no smaller");
    require(is_lstm() || !(cell.clips || projection_size),
            "only an LSTM has projection and clipping, but the mode is '{}'", mode);
  }

  bool is_lstm() const { return cell.kind == CellKind::lstm; }
  int num_states() const { return is_lstm() ? 2 : 1; }
  Index directions() const { return bidirectional ? 2 : 1; }
  Index num_passes() const { return num_layers * directions(); }
  int num_input_grads() const override { return 2 + num_states(); }
  int num_inputs() const override { return num_input_grads() + (use_sequence_length ? 1 : 0); }
  int num_outputs() const override { return 1 + (state_outputs ? num_states() : 0); }

  Behavior behavior(bool training) const override {
    return {.random = training && p > 0 && num_layers > 1};
  }
  std::optional<Options> attrs_for_fixed_mode(bool training) const override {
    if (training) return std::nullopt;
    return Options{{"p", 0}};
  }

  PassShape pass_shape(const Shape& x, Index layer) const {
    const Index state = projection_size.value_or(state_size);
    const Index input = layer == 0 ? x[2] : directions() * state;
    return {cell, x[0], x[1], input, state, projection_size.has_value(), directions()};
  }

  // The elements in the matrices of the first `passes` passes. All biases follow all matrices.
  Index matrix_elements(const Shape& x, Index passes) const {
    const auto elements = [&](Index layer, Index count) {
      const PassShape s = pass_shape(x, layer);
      const Index columns = (s.input + s.state) * (cell.gate_size() / cell.size);
      // Counted as bytes, so that sums of these cannot overflow either.
      const Shape matrices{count, cell.size, columns + (s.projected ? s.state : 0), 8};
      return matrices.num_elements() / 8;
    };
    const Index first_layer = std::min(passes, directions());
    return elements(0, first_layer) + elements(1, passes - first_layer);
  }

  template <class T>
  PassWeights<T> weights_in(const TensorView& all, const Shape& x, Index pass) const {
    const PassShape s = pass_shape(x, pass / directions());
    const Index width = cell.gate_size();
    T* const matrices = all.as<T>() + matrix_elements(x, pass);
    T* const biases = all.as<T>() + matrix_elements(x, num_passes()) + 2 * pass * width;
    return {matrices, matrices + width * s.input, matrices + width * (s.input + s.state), biases,
            biases + width};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape.rank() == 3, "the input must have 3 axes: time, batch and features");
    require_count("features", x.shape[2], 0);
    const PassShape s = pass_shape(x.shape, 0);
    const Index matrices = matrix_elements(x.shape, num_passes());
    inputs.expect(1, {{matrices + 2 * num_passes() * cell.gate_size()}, x.dtype});
    TensorSpecs outputs{{{s.steps, s.batch, s.output()}, x.dtype},
                        {{num_passes(), s.batch, s.state}, x.dtype},
                        {{num_passes(), s.batch, cell.size}, x.dtype}};
    for (int i = 0; i < num_states(); ++i) inputs.expect(2 + i, outputs[1 + i]);
    if (use_sequence_length) {
      inputs.expect(num_input_grads(), {{s.batch}, inputs.dtype(num_input_grads())});
    }
    outputs.resize(num_outputs());
    return outputs;
  }

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    return ProductSize{inputs[0].shape[0], inputs[0].shape[1], inputs[1].shape[0]}.flops();
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan outputs, int /*threads*/) const override {
    const TensorSpec workspace{{pass_shape(inputs[0].shape, 0).workspace()}, inputs[0].dtype};
    return workspace.num_bytes() + std::min<Index>(num_layers - 1, 2) * outputs[0].num_bytes();
  }

  static Domain lengths_up_to(Index steps) { return {"a length", 0, static_cast<double>(steps)}; }

  std::vector<Index> lengths_in(std::span<const TensorView> inputs) const {
    const Shape& x = inputs[0].shape();
    std::vector<Index> whole(x[1], x[0]);
    if (!use_sequence_length) return whole;
    require_within(inputs.back(), lengths_up_to(x[0]));
    return read_indices(inputs.back());
  }

  template <class T>
  Pass<T> start_pass(std::span<const TensorView> inputs, Index index,
                     std::span<const Index> lengths, T* workspace, int threads) const {
    const Shape& x = inputs[0].shape();
    const PassShape s = pass_shape(x, index / directions());
    const Pass<T> pass(s, index % directions() == 1, weights_in<T>(inputs[1], x, index), lengths,
                       workspace, threads);
    std::ranges::copy(part<T>(inputs[2], index), pass.first_state());
    if (is_lstm()) std::ranges::copy(part<T>(inputs[3], index), pass.first_memory());
    return pass;
  }

  // One pass's part of a tensor of states.
  template <class T>
  std::span<T> part(const TensorView& states, Index pass) const {
    const Index size = states.size() / num_passes();
    return std::span(states.as<T>() + pass * size, size);
  }

  // The dropout after a layer, which is its own gradient.
  template <class T>
  void drop(T* y, Index count, Index layer, bool training, std::uint64_t key) const {
    if (!behavior(training).random || layer == num_layers - 1) return;
    const T scale = 1 / (1 - T{p});
    for (Index i = 0; i < count; ++i) {
      y[i] *= random_fraction(key, layer * count + i) >= p ? scale : 0;
    }
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const std::vector<Index> lengths = lengths_in(args.inputs);
    const Index size = args.outputs[0].size();
    T* const workspace = reinterpret_cast<T*>(args.scratch);
    T* const between = workspace + pass_shape(args.inputs[0].shape(), 0).workspace();
    const T* x = args.inputs[0].as<T>();
    for (Index layer = 0; layer < num_layers; ++layer) {
      T* const y = layer == num_layers - 1 ? args.outputs[0].as<T>() : between + layer % 2 * size;
      for (Index index = layer * directions(); index < (layer + 1) * directions(); ++index) {
        const Pass<T> pass = start_pass(args.inputs, index, lengths, workspace, args.num_threads);
        pass.forward(x, y);
        for (int i = 1; i < num_outputs(); ++i) {
          const std::span<T> last = part<T>(args.outputs[i], index);
          std::copy_n(i == 1 ? pass.last_state() : pass.last_memory(), last.size(), last.data());
        }
      }
      drop(y, size, layer, args.training, args.random_key);
      x = y;
    }
  }

  // Runs the network again, this time keeping what each pass computed.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    const Shape& shape = args.inputs[0].shape();
    const std::vector<Index> lengths = lengths_in(args.inputs);
    const Index size = args.output_grads[0].size();
    const Index workspace = pass_shape(shape, 0).workspace();
    std::vector<T> workspaces(num_passes() * workspace);
    std::vector<T> outputs(num_layers * size);
    const auto input_of = [&](Index layer) {
      return layer == 0 ? args.inputs[0].as<T>() : outputs.data() + (layer - 1) * size;
    };
    std::vector<Pass<T>> passes;
    for (Index layer = 0; layer < num_layers; ++layer) {
      for (Index index = layer * directions(); index < (layer + 1) * directions(); ++index) {
        passes.push_back(start_pass(args.inputs, index, lengths,
                                    workspaces.data() + index * workspace, args.num_threads));
        passes.back().forward(input_of(layer), input_of(layer + 1));
      }
      drop(input_of(layer + 1), size, layer, args.training, args.random_key);
    }

    for (int i = 1; i < num_outputs(); ++i) {
      std::copy_n(args.output_grads[i].as<T>(), args.output_grads[i].size(),
                  args.input_grads[1 + i].as<T>());
    }
    std::vector<T> dy(args.output_grads[0].as<T>(), args.output_grads[0].as<T>() + size);
    for (Index layer = num_layers - 1; layer >= 0; --layer) {
      drop(dy.data(), size, layer, args.training, args.random_key);
      std::vector<T> dx(layer == 0 ? 0 : size);
      for (Index index = layer * directions(); index < (layer + 1) * directions(); ++index) {
        // Only an LSTM has a memory; the other cells never touch that pointer.
        passes[index].backward(input_of(layer), dy.data(),
                               part<T>(args.input_grads[2], index).data(),
                               part<T>(args.input_grads.back(), index).data(),
                               layer == 0 ? args.input_grads[0].as<T>() : dx.data(),
                               weights_in<T>(args.input_grads[1], shape, index));
      }
      dy = std::move(dx);
    }
  }

  // For each layer but the last, the factors that drop() applies.
  Tensors dropout_factors(const Tensor& key, const TensorSpec& y) const {
    const Tensor bits =
        core::random_bits(key, joined({(num_layers - 1) * y.shape[0]}, y.shape.slice(1)));
    const Tensor kept = core::apply("less_equal", std::ceil(p * 0x1p53), bits);
    return split(
        core::select(kept, core::scalar(1 / (1 - double{p}), y.dtype), core::scalar(0, y.dtype)),
        static_cast<int>(num_layers - 1), 0);
  }

  // Each pass's matrices, and then each pass's two biases as one.
  std::vector<Shape> weight_shapes(const Shape& x) const {
    std::vector<Shape> shapes;
    for (Index pass = 0; pass < num_passes(); ++pass) {
      const PassShape s = pass_shape(x, pass / directions());
      shapes.insert(shapes.end(), {{cell.gate_size(), s.input}, {cell.gate_size(), s.state}});
      if (s.projected) shapes.push_back({s.state, cell.size});
    }
    shapes.insert(shapes.end(), num_passes(), {2 * cell.gate_size()});
    return shapes;
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape shape = args.inputs[0].shape();
    if (shape[0] == 0) {
      Tensors results{core::full(args.outputs[0].shape, 0, args.outputs[0].dtype)};
      for (int i = 1; i < num_outputs(); ++i) results.push_back(args.inputs[1 + i]);
      return results;
    }
    if (shape[0] > most_unrolled_steps / num_passes()) return {};
    Tensor running;
    if (use_sequence_length) {
      const Tensor lengths =
          core::cast(checked(args.inputs.back(), lengths_up_to(shape[0])), DType::int64);
      running =
          core::reshape(core::apply("less", {core::coordinates(shape.slice(0, 2), 0), lengths}),
                        {shape[0] * shape[1], 1});
    }
    const Tensors dropout = behavior(args.training).random
                                ? dropout_factors(args.random_key, args.outputs[0])
                                : Tensors();
    const auto by_pass = [&](const Tensor& states) {
      const Shape rows{num_passes() * shape[1], states.shape()[2]};
      return split(core::reshape(states, rows), static_cast<int>(num_passes()), 0);
    };
    Tensors states = by_pass(args.inputs[2]);
    Tensors memories = is_lstm() ? by_pass(args.inputs[3]) : Tensors(num_passes());
    const Tensors weights = parts_of_vector(args.inputs[1], weight_shapes(shape));
    const auto biases = weights.end() - num_passes();
    const Index matrices = (biases - weights.begin()) / num_passes();

    Tensor x = args.inputs[0];
    for (Index layer = 0; layer < num_layers; ++layer) {
      Tensors parts;
      for (Index index = layer * directions(); index < (layer + 1) * directions(); ++index) {
        const auto first = weights.begin() + index * matrices;
        const UnrolledPass pass{pass_shape(shape, layer), index % directions() == 1,
                                Tensors(first, first + matrices), biases[index], running};
        RecurrentState carried{states[index], memories[index]};
        parts.push_back(pass.run(x, carried));
        states[index] = carried.state;
        memories[index] = carried.memory;
      }
      x = core::concatenate(parts, 2);
      if (layer < std::ssize(dropout)) x *= dropout[layer];
    }
    Tensors results{x};
    for (int i = 1; i < num_outputs(); ++i) {
      results.push_back(
          core::reshape(core::concatenate(i == 1 ? states : memories, 0), args.outputs[i].shape));
    }
    return results;
  }
};

void register_recurrent() {
  register_operator<Rnn>({"RNN",
                          {"data", "parameters", "state", "state_cell", "sequence_length"},
                          OpKind::general,
                          {"_npx_rnn"}});
}

const Family recurrent_family(register_recurrent);

}  // namespace
}  // namespace parton::ops
