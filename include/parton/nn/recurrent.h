// Recurrent layers, which take a whole sequence in one operator, and cells, which take one step.
// Their parameters have the paths that Gluon's save_parameters writes.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <parton/block.h>

namespace parton::nn {

/// "i2h" maps the input to the gates, and "h2h" the hidden state. "h2r" is the projection, which
/// only an LSTM with a `projection_size` has. An empty initializer stands for the one that is
/// passed to initialize().
struct RecurrentInitializers {
  Initializer i2h_weight{};
  Initializer h2h_weight{};
  Initializer i2h_bias = init::Zero();
  Initializer h2h_bias = init::Zero();
  Initializer h2r_weight{};
};

/// A layer's constructor throws for a combination that it cannot run.
struct RecurrentOptions {
  std::int64_t num_layers = 1;
  std::string layout = "TNC";  ///< Or "NTC": the order of time, batch and features.
  double dropout = 0;          ///< Between the layers, in training.
  bool bidirectional = false;
  std::int64_t input_size = -1;  ///< By default, inferred at the first call.
  /// The last input is then each sample's length. Past that length, outputs are 0 and states do not
  /// change.
  bool use_sequence_length = false;
  // The next four are for an LSTM only.
  std::optional<std::int64_t> projection_size{};  ///< Of the output, which is also the first state.
  std::optional<double> state_clip_min{};         ///< Bounds for the cell state: both or neither.
  std::optional<double> state_clip_max{};
  bool state_clip_nan = false;  ///< Whether a NaN there becomes the lower bound.
  RecurrentInitializers initializers{};
};

/// The base of RNN, LSTM and GRU. It takes (x), starts from zero states and gives (y); or takes (x,
/// states...) and gives (y, states...). An LSTM has two states and the others one. In either
/// layout, a state is (layers * directions) x batch x features.
class PARTON_API RecurrentLayer : public HybridBlock {
 public:
  /// Zeros for each state, in the parameters' type.
  Tensors begin_state(std::int64_t batch_size) const;
  /// Sets all parameters from one vector in the order of the operator `RNN`, which is what
  /// Gluon 2.0 saves as "rnn_param". If it throws, no parameter has changed.
  void set_packed_parameters(const Tensor& packed);

 protected:
  Tensors forward_many(const Tensors& inputs) override;

 private:
  friend class RNN;
  friend class LSTM;
  friend class GRU;

  RecurrentLayer(const std::string& mode, std::int64_t hidden_size,
                 const RecurrentOptions& options);
  Tensor packed_parameters(const Tensor& x) const;
  Tensors run(const Tensors& inputs, bool has_states) const;
  void diagnose(const Tensors& inputs, bool has_states) const;

  Options attrs_;
  bool batch_first_;
  bool has_lengths_;
  std::int64_t passes_ = 0;
  std::vector<std::int64_t> state_sizes_;
  std::vector<Parameter*> matrices_;  // In the order in which the operator takes them.
  std::vector<Parameter*> biases_;
};

/// Elman's network: each state is the activation of an affine function of the input and the state
/// before.
class PARTON_API RNN : public RecurrentLayer {
 public:
  /// `activation` is "relu" or "tanh".
  explicit RNN(std::int64_t hidden_size, const RecurrentOptions& options = {},
               const std::string& activation = "relu");
};

/// Its states are the hidden state h and the cell state c. In its parameters, the gates are in the
/// order input, forget, candidate, output.
class PARTON_API LSTM : public RecurrentLayer {
 public:
  explicit LSTM(std::int64_t hidden_size, const RecurrentOptions& options = {});
};

/// In its parameters, the gates are in the order reset, update, candidate. As in cuDNN, the reset
/// gate applies after the state's product.
class PARTON_API GRU : public RecurrentLayer {
 public:
  explicit GRU(std::int64_t hidden_size, const RecurrentOptions& options = {});
};

// ---- Cells ------------------------------------------------------------------------------------

/// The default layout has the batch first, as in Gluon, and unlike that of the layers.
struct UnrollOptions {
  Tensors begin_state{};       ///< By default, zeros.
  std::string layout = "NTC";  ///< Or "TNC".
  /// Each sample's length, from 1. Outputs past it are 0, and the states are those at its end.
  Tensor valid_length{};
};

/// Every step's output, and the states after the last.
struct Unrolled {
  Tensor outputs;  ///< In the layout of the inputs.
  Tensors states;
};

/// One step: it takes (x, states...) and gives (y, states...), each of them batch x features.
/// A cell of your own overrides state_sizes() and step().
class PARTON_API RecurrentCell : public HybridBlock {
 public:
  /// The features of each state.
  virtual std::vector<std::int64_t> state_sizes() const = 0;
  /// Zeros of batch x features for each state.
  Tensors begin_state(std::int64_t batch_size, DType dtype = DType::float32) const;
  /// Runs the cell over a sequence of exactly `length` steps. In a hybridized forward, one trace
  /// serves every batch size.
  Unrolled unroll(int length, const Tensor& inputs, const UnrollOptions& options = {});

 protected:
  /// `inputs` has been checked to hold x and each state.
  virtual Tensors step(const Tensors& inputs) = 0;
  /// unroll() with time first and every state given. By default it calls the cell for each step.
  virtual Unrolled scan(int length, const Tensor& inputs, const Tensors& states,
                        const Tensor& valid_length);
  Tensors forward_many(const Tensors& inputs) final;
  /// A child by position. Throws unless it is a cell.
  RecurrentCell& cell(std::size_t index) const;
};

/// The parameters are i2h_weight, h2h_weight, i2h_bias and h2h_bias.
struct CellOptions {
  std::int64_t input_size = -1;  ///< By default, inferred at the first call.
  RecurrentInitializers initializers{};
};

/// A cell whose gates are an affine function of the input plus one of the first state.
class PARTON_API GatedCell : public RecurrentCell {
 public:
  std::vector<std::int64_t> state_sizes() const override { return state_sizes_; }

 protected:
  /// The weights have `gates` * `hidden_size` rows, and each of the states has `hidden_size`
  /// features.
  GatedCell(std::int64_t hidden_size, int gates, int states, const CellOptions& options);
  /// The i2h and h2h affine functions. Each gives batch x (gates * hidden_size).
  Tensor from_input(const Tensor& x) const;
  Tensor from_state(const Tensor& state) const;

 private:
  std::vector<std::int64_t> state_sizes_;
  Parameter& i2h_weight_;
  Parameter& h2h_weight_;
  Parameter& i2h_bias_;
  Parameter& h2h_bias_;
};

/// One step of RNN, with one state. Activations are names that parton::activation() takes.
class PARTON_API RNNCell : public GatedCell {
 public:
  explicit RNNCell(std::int64_t hidden_size, const CellOptions& options = {},
                   const std::string& activation = "tanh");

 protected:
  Tensors step(const Tensors& inputs) override;

 private:
  std::string activation_;
};

/// One step of LSTM, with its two states. `recurrent_activation` is that of the gates.
class PARTON_API LSTMCell : public GatedCell {
 public:
  explicit LSTMCell(std::int64_t hidden_size, const CellOptions& options = {},
                    const std::string& activation = "tanh",
                    const std::string& recurrent_activation = "sigmoid");

 protected:
  Tensors step(const Tensors& inputs) override;

 private:
  std::string activation_;
  std::string recurrent_activation_;
};

/// One step of GRU, whose one state is also its output.
class PARTON_API GRUCell : public GatedCell {
 public:
  explicit GRUCell(std::int64_t hidden_size, const CellOptions& options = {});

 protected:
  Tensors step(const Tensors& inputs) override;
};

/// A stack of cells, whose states are all of theirs in order.
class PARTON_API SequentialRNNCell : public RecurrentCell {
 public:
  /// Children are named "0", "1", ...
  template <std::derived_from<RecurrentCell> Cell>
  Cell& add(Cell&& cell) {
    return Block::add(std::to_string(num_children()), std::forward<Cell>(cell));
  }
  std::vector<std::int64_t> state_sizes() const override;

 protected:
  Tensors step(const Tensors& inputs) override;
  Unrolled scan(int length, const Tensor& inputs, const Tensors& states,
                const Tensor& valid_length) override;
};

/// Joins the outputs of a cell that runs forwards and one that runs backwards. Use unroll():
/// calling it for one step throws.
class PARTON_API BidirectionalCell : public RecurrentCell {
 public:
  /// Takes over both, as the children "l_cell" and "r_cell". The states of the first come first.
  template <std::derived_from<RecurrentCell> Left, std::derived_from<RecurrentCell> Right>
  BidirectionalCell(Left l_cell, Right r_cell) {
    add("l_cell", std::move(l_cell));
    add("r_cell", std::move(r_cell));
  }
  std::vector<std::int64_t> state_sizes() const override;

 protected:
  Tensors step(const Tensors& inputs) override;
  Unrolled scan(int length, const Tensor& inputs, const Tensors& states,
                const Tensor& valid_length) override;
};

/// Adds the input to another cell's output.
class PARTON_API ResidualCell : public RecurrentCell {
 public:
  /// Takes over the cell, as the child "base_cell". Its output must have the input's shape.
  template <std::derived_from<RecurrentCell> Cell>
  explicit ResidualCell(Cell base_cell) {
    add("base_cell", std::move(base_cell));
  }
  std::vector<std::int64_t> state_sizes() const override { return cell(0).state_sizes(); }

 protected:
  Tensors step(const Tensors& inputs) override;
  Unrolled scan(int length, const Tensor& inputs, const Tensors& states,
                const Tensor& valid_length) override;
};

/// Dropout with a new mask at each step. It has no state.
class PARTON_API DropoutCell : public RecurrentCell {
 public:
  /// The mask is shared (broadcast) along `axes` of one step's input.
  explicit DropoutCell(double rate, const Shape& axes = {});
  std::vector<std::int64_t> state_sizes() const override { return {}; }

 protected:
  Tensors step(const Tensors& inputs) override;

 private:
  double rate_;
  Shape axes_;
};

}  // namespace parton::nn
