// The rounding of float weights that MXNet's MKLDNN backend does when a model first runs. It has no
// lowering: a row's largest weight lands on a tie, so its code depends on the last bit of each
// step.
#include "ops/quantized/ranges.h"

namespace parton::ops {
namespace {

// From the weights, any bias and any BatchNorm's arrays, to the codes, their magnitudes, any bias.
struct MkldnnWeights final : WithoutGradient<Operator> {
  bool no_bias = false;
  bool per_channel = false;
  bool with_bn = false;
  double eps = 0;
  bool fix_gamma = false;

  void fields(Fields& fields) override {
    fields.optional("no_bias", no_bias);
    fields.optional("per_channel", per_channel);
    fields.optional("with_bn", with_bn);
    fields.optional("eps", eps);
    fields.optional("fix_gamma", fix_gamma);
  }

  int gamma_input() const { return no_bias ? 1 : 2; }
  bool gives_bias() const { return with_bn || !no_bias; }
  int num_inputs() const override { return gamma_input() + (with_bn ? 4 : 0); }
  int num_outputs() const override { return gives_bias() ? 3 : 2; }

  std::vector<int> state_inputs() const override {
    return with_bn ? std::vector{gamma_input() + 2, gamma_input() + 3} : std::vector<int>();
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape shape = inputs[0].shape;
    require(shape.rank() >= 2, "the weights need at least two axes");
    inputs.expect(0, {shape, DType::float32});
    const TensorSpec channels{{shape[0]}, DType::float32};
    for (int input = 1; input < inputs.size(); ++input) inputs.expect(input, channels);
    TensorSpecs outputs{{shape, DType::int8}, {{per_channel ? shape[0] : 1}, DType::float32}};
    if (gives_bias()) outputs.push_back(channels);
    return outputs;
  }

  // Writes the channel's bias, and returns the factor for its weights.
  float fold_channel(const KernelArgs& args, Index channel) const {
    const auto entry = [&](int input) { return args.inputs[input].as<float>()[channel]; };
    float bias = no_bias ? 0 : entry(1);
    float factor = 1;
    if (with_bn) {
      const int gamma = gamma_input();
      factor =
          static_cast<float>((fix_gamma ? 1 : entry(gamma)) / std::sqrt(entry(gamma + 3) + eps));
      bias = entry(gamma + 1) + factor * (bias - entry(gamma + 2));
    }
    if (gives_bias()) args.outputs[2].as<float>()[channel] = bias;
    return factor;
  }

  void compute(const KernelArgs& args) const override {
    const AxisSplit rows(args.inputs[0].shape(), 0);
    const auto row = [&](Index channel) {
      return std::span(args.inputs[0].as<float>() + channel * rows.inner, rows.inner);
    };
    float* const magnitudes = args.outputs[1].as<float>();
    std::fill_n(magnitudes, args.outputs[1].size(), 0);
    std::vector<float> factors(rows.extent);
    for (Index channel = 0; channel < rows.extent; ++channel) {
      factors[channel] = fold_channel(args, channel);
      float& largest = magnitudes[per_channel ? channel : 0];
      for (const float weight : row(channel)) {
        const float size = std::abs(weight * factors[channel]);
        if (beats(size, largest)) largest = size;
      }
    }
    auto* codes = args.outputs[0].as<std::int8_t>();
    for (Index channel = 0; channel < rows.extent; ++channel) {
      const float scale =
          codes_per_unit(last_code_and_half(DType::int8), magnitudes[per_channel ? channel : 0]);
      for (const float weight : row(channel)) {
        const float code = std::nearbyint(weight * factors[channel] * scale);
        *codes++ = convert<std::int8_t>(std::clamp<float>(code, INT8_MIN, INT8_MAX));
      }
    }
  }
};

void register_mxnet_weights() { register_operator<MkldnnWeights>({"_mkldnn_weights", {"weight"}}); }

const Family mxnet_weights_family(register_mxnet_weights);

}  // namespace
}  // namespace parton::ops
