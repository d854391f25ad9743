// MXNet's quantized LSTM: the float one, unrolled, on the values that its codes stand for.
#include <parton/ops.h>

#include "ops/core/core.h"
#include "ops/nn/recurrent_unrolled.h"
#include "ops/quantized/ranges.h"

namespace parton::ops {
namespace {

// One call's passes, each with its own part of the weights.
class QuantizedPasses {
 public:
  QuantizedPasses(const Tensors& inputs, Index directions)
      : x_(inputs[0].shape()), directions_(directions) {
    cell_.kind = CellKind::lstm;
    cell_.size = inputs[2].shape()[2];
    const Index width = cell_.gate_size();
    Index taken = 0;
    for (Index pass = 0; pass < inputs[2].shape()[0]; ++pass) {
      for (const Index columns : {shape_of(pass).input, cell_.size}) {
        matrices_.push_back(
            core::reshape(core::narrow(inputs[1], 0, taken, width * columns), {width, columns}));
        taken += width * columns;
      }
    }
    biases_ = core::narrow(inputs[1], 0, taken, inputs[1].shape()[0] - taken);
    // Each gate's row has one scale, in all the matrices.
    factors_ =
        codes_per_unit(INT8_MAX, core::reduce("max", abs(core::concatenate(matrices_, 1)), {1}));
  }

  UnrolledPass at(Index pass) const {
    Tensors rounded;
    for (const Tensor& matrix : {matrices_[2 * pass], matrices_[2 * pass + 1]}) {
      rounded.push_back(nearest_even(matrix * factors_) / factors_);
    }
    const Index count = 2 * cell_.gate_size();
    return {shape_of(pass),
            pass % directions_ == 1,
            rounded,
            core::narrow(biases_, 0, pass * count, count),
            {}};
  }

 private:
  PassShape shape_of(Index pass) const {
    const Index input = pass < directions_ ? x_[2] : directions_ * cell_.size;
    return {cell_, x_[0], x_[1], input, cell_.size, false, directions_};
  }

  Shape x_;
  Index directions_;
  Cell cell_;
  Tensors matrices_;
  Tensor biases_;
  Tensor factors_;
};

struct QuantizedLstm final : QuantizedForm {
  QuantizedLstm() : QuantizedForm("RNN", {"quantized"}) {}

  void fields(Fields& fields) override {
    QuantizedForm::fields(fields);
    fields.hints({"quantized"});
  }

  int num_outputs() const override { return of_floats().num_outputs(); }

  double flops(SpecSpan inputs, SpecSpan outputs) const override {
    return of_floats().flops(inputs, outputs);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Options attrs = of_floats().attrs();
    require(attrs.get("mode", "") == "lstm" && !attrs.get<bool>("use_sequence_length") &&
                attrs.get("projection_size", "") == "None" &&
                attrs.get("lstm_state_clip_min", "") == "None",
            "it must be an LSTM without lengths, projection or clipping, as in MXNet");
    inputs.expect(0, {inputs[0].shape, DType::uint8});
    TensorSpecs outputs = infer_as_floats(inputs);
    require(inputs[0].shape[0] > 0, "the input needs at least one step");
    for (int i = 1; i < 4; ++i) inputs.expect(i, {inputs[i].shape, DType::float32});
    expect_ranges(inputs, 4);
    return outputs;
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensors& in = args.inputs;
    const Index directions = of_floats().attrs().get<bool>("bidirectional") ? 2 : 1;
    const Tensor& scale = in[4];
    const Tensor& shift = in[5];
    const auto decoded = [&](const Tensor& codes) {
      return (core::cast(codes, DType::float32) - shift) / scale;
    };
    // Each state is held in the input's codes.
    const auto rounded = [&](const Tensor& state) {
      return decoded(rounded_to(DType::uint8, state * scale + shift));
    };
    const auto part = [&](const Tensor& all, Index pass) {
      return core::reshape(core::narrow(all, 0, pass, 1), all.shape().slice(1));
    };

    const QuantizedPasses passes(in, directions);
    Tensor x = decoded(in[0]);
    Tensors halves;
    Tensors states;
    Tensors memories;
    for (Index index = 0; index < in[2].shape()[0]; ++index) {
      UnrolledPass pass = passes.at(index);
      pass.stored = rounded;
      RecurrentState carried{rounded(part(in[2], index)), part(in[3], index)};
      halves.push_back(pass.run(x, carried));
      states.push_back(carried.state);
      memories.push_back(carried.memory);
      if (std::ssize(halves) == directions) x = core::concatenate(std::exchange(halves, {}), 2);
    }
    if (num_outputs() == 1) return {x};
    return {x, core::reshape(core::concatenate(states, 0), in[2].shape()),
            core::reshape(core::concatenate(memories, 0), in[3].shape())};
  }
};

void register_mxnet_recurrent() {
  register_operator<QuantizedLstm>(
      {"_contrib_quantized_rnn",
       {"data", "parameters", "state", "state_cell", "data_scale", "data_shift"}});
}

const Family mxnet_recurrent_family(register_mxnet_recurrent);

}  // namespace
}  // namespace parton::ops
