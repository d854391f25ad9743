#include "ops/lowering_cases.h"

#include <cmath>
#include <set>

#include "support/mxnet_answers.h"
#include "support/support.h"

namespace parton::test {
namespace {

using LoweringCases = std::vector<LoweringCase>;

// Multiples of 1/8, which every floating type holds.
Tensor eighths(const Shape& shape, int seed = 0) {
  Floats values;
  for (std::int64_t i = 0; i < shape.num_elements(); ++i) {
    values.push_back(static_cast<float>((i * 29 + std::int64_t{seed} * 13) % 37 - 18) / 8);
  }
  return Tensor::from(values, shape);
}

Tensor integers_of(const std::vector<std::int64_t>& values, const Shape& shape) {
  return Tensor::from(values, shape);
}

void add_arithmetic_cases(LoweringCases& cases) {
  const Tensor a = eighths({4, 9}) * 8;
  const Tensor b = vector_of({-7, -3, -2, -1, 1, 2, 3, 5, 100});
  const Tensor with_zero = vector_of({-7, -3, -2, -1, 0, 2, 3, 5, 100});
  for (const std::string name :
       {"floor_divide", "logical_and", "logical_or", "logical_xor", "mod"}) {
    cases.push_back({"_npi_" + name, {}, {a, b}});
    cases.push_back({"_npi_" + name, {}, {a, with_zero}});
    for (const int scalar : {-3, 0, 256}) {
      cases.push_back({"_npi_" + name + "_scalar", {{"scalar", scalar}}, {a}});
    }
  }
  cases.push_back({"broadcast_div", {}, {a, with_zero}});
  cases.push_back({"_npi_rfloor_divide_scalar", {{"scalar", 7}}, {b}});
  cases.push_back({"_power_scalar", {{"scalar", 2}}, {a}});
  for (const char* name : {"digamma", "_gelu_slope", "log_sigmoid", "mish", "_copy", "_npi_triu"}) {
    cases.push_back({name, {}, {eighths({5, 7})}});
  }
  cases.push_back({"LeakyReLU", {{"act_type", "gelu_tanh"}}, {eighths({5, 7})}});
  cases.push_back({"LeakyReLU", {{"act_type", "rrelu"}}, {eighths({5, 7})}});
  for (const auto& [low, high] :
       {std::pair{1.0, -1.0}, {-300.0, 300.0}, {300.0, 400.0}, {-2.5, 2.5}, {NAN, 1.0}}) {
    cases.push_back({"clip", {{"a_min", low}, {"a_max", high}}, {a}});
  }
  cases.push_back({"_npi_around", {}, {eighths({5, 8}) * 4}});
  for (const double scale : {1e-30, 1e30}) cases.push_back({"norm", {}, {a * scale}});
  cases.push_back({"moments", {}, {eighths({3, 7}) + 1e6}});
}

void add_movement_cases(LoweringCases& cases) {
  const Tensor x = eighths({4, 5});
  cases.push_back({"_reshape_to", {}, {x, integers_of({2, -1}, {2})}});
  cases.push_back({"_zeros", {{"shape", Shape{2, 3}}}, {}});
  cases.push_back({"transpose", {{"axes", Shape{3, 0, 2, 1}}}, {eighths({2, 1, 3, 4})}});
  cases.push_back({"depth_to_space", {{"block_size", 2}}, {eighths({1, 4, 1, 3})}});
  cases.push_back({"_npi_einsum",
                   {{"subscripts", "iji,jk,l->ki"}, {"num_args", 3}},
                   {eighths({3, 4, 3}), x, eighths({2})}});
  cases.push_back({"_slice_assign",
                   {{"begin", "(3, 4)"}, {"end", "(0, None)"}, {"step", "(-2, -3)"}},
                   {x, eighths({2, 2}, 1)}});
  for (const std::int64_t last : {-4, 3, 4, -5}) {
    const Tensor indices = integers_of({1, -1, 1, last}, {4});
    const Tensor coordinates = reshape(indices, {1, 4});
    cases.push_back({"_npi_advanced_indexing", {}, {x, indices}});
    cases.push_back({"take", {{"mode", "wrap"}}, {x, indices}});
    cases.push_back({"gather_nd", {}, {x, coordinates}});
    cases.push_back({"_scatter_set_nd", {{"shape", x.shape()}}, {x, x * 2, coordinates}});
    cases.push_back({"_contrib_index_copy", {}, {x, indices, x * 2}});
    cases.push_back({"_sum_rows", {{"rows", 3}}, {indices, x}});
    cases.push_back({"pick", {{"axis", 1}}, {x, indices}});
    for (const char* name : {"SequenceMask", "SequenceLast", "SequenceReverse"}) {
      cases.push_back({name, {{"use_sequence_length", true}}, {eighths({3, 4, 2}), indices}});
    }
  }
}

void add_check_cases(LoweringCases& cases) {
  const auto domain = [](double low, double high, double step) {
    return Options{
        {"what", "a label"}, {"low", low}, {"high", high}, {"step", step}, {"ignore_index", -100}};
  };
  for (const float last : {1.0F, -100.0F, -1.0F, 0.0F, 0.5F, 0.99999994F, 1.005F, 3.0F, 2048.0F}) {
    const Tensor labels = vector_of({1, 1, last});
    for (const Options& attrs :
         {domain(0, 2, 1), domain(-1, 1, 2), domain(0, 1, 0), domain(0, INFINITY, 1)}) {
      cases.push_back({"_check_values", attrs, {labels}});
    }
    cases.push_back({"_pick_label", {{"ignore_index", -100}}, {eighths({3, 3}), labels}});
  }
  cases.push_back({"_check_shape", {{"what", "x"}, {"extents", Shape{-1, 2}}}, {eighths({3, 2})}});
  cases.push_back({"_reshape_labels", {}, {eighths({3}), eighths({3, 1})}});
}

void add_optimizer_cases(LoweringCases& cases) {
  const Tensor rates = vector_of({0.125, 0.25, 0.5, 0.0625, 0.75});
  for (const char* rule : {"sgd", "nag", "adam", "adamw", "rmsprop", "adagrad"}) {
    for (const auto& [momentum, clip] : {std::pair{0.9, 0.5}, {0.0, HUGE_VAL}}) {
      const Options attrs{{"rule", rule},
                          {"momentum", momentum},
                          {"decay", 0.999},
                          {"epsilon", 0.01},
                          {"clip", clip}};
      Tensors inputs{eighths({3, 7}), eighths({3, 7}, 1), rates, abs(eighths({3, 7}, 2)),
                     abs(eighths({3, 7}, 3))};
      inputs.resize(Operator::create("_optimizer_update", attrs)->num_inputs());
      cases.push_back({"_optimizer_update", attrs, inputs});
    }
  }
}

void add_random_cases(LoweringCases& cases) {
  const Tensor x = eighths({6, 50});
  for (const double p : {0.0, 0.3, 1.0}) {
    cases.push_back({"Dropout", {{"p", p}}, {x}});
    cases.push_back({"_dropout_with_key", {{"p", p}, {"axes", Shape{0}}}, {x, random_key()}});
  }
  const Tensor low = vector_of({0.25, 0.5});
  for (const std::string name : {"uniform", "normal", "exponential", "gamma", "poisson",
                                 "negative_binomial", "generalized_negative_binomial"}) {
    cases.push_back({"_random_" + name, {{"shape", x.shape()}}, {}});
    cases.push_back({"_random_" + name + "_like", {}, {x}});
    for (const int sign : {1, -1}) {
      Tensors parameters{low * sign, low * 2 * sign};
      parameters.resize(find_operator("_sample_" + name)->inputs.size());
      cases.push_back({"_sample_" + name, {{"shape", Shape{40}}}, parameters});
    }
  }
  for (const std::string form : {"", "_n"}) {
    const Shape size{20, 2};
    cases.push_back({"_npi_uniform" + form, {{"low", "None"}, {"high", 3}, {"size", size}}, {low}});
    cases.push_back({"_npi_normal" + form, {{"loc", 2}, {"scale", "None"}, {"size", size}}, {low}});
  }
  cases.push_back({"_random_normal", {{"scale", -1}}, {}});
  cases.push_back({"_random_randint", {{"low", 0}, {"high", 9}}, {}});
  cases.push_back({"_sample_multinomial", {}, {vector_of({0.25, 0.75})}});
  cases.push_back({"_shuffle", {}, {x}});
}

void add_layer_cases(LoweringCases& cases) {
  const Tensor x = eighths({2, 3, 4});
  const Tensor mask = cast(eighths({2, 1, 4}, 1) > -1, DType::boolean);
  cases.push_back({"masked_softmax", {}, {x, mask}});
  cases.push_back({"masked_log_softmax", {}, {x, mask}});
  const Tensor channels = abs(eighths({3}, 2)) + 0.5;
  cases.push_back({"_contrib_BatchNormWithReLU", {}, {x, channels, -channels, channels, channels}});
  const Tensor pairs = eighths({2, 3, 2}, 4);
  const Options heads{{"heads", 2}, {"kv_heads", 1}, {"causal", true}, {"dropout", 0.25}};
  cases.push_back({"_attention", heads, {x, pairs, -pairs}});
  Options cached = heads;
  for (const auto& [key, value] :
       Options{{"use_mask", true}, {"long_mask", true}, {"cache_slot", 1}, {"window", 4}})
    cached.set(key, value);
  const Tensor cache = eighths({3, 2, 1, 5, 2}, 5);
  cases.push_back({"_attention",
                   cached,
                   {x, pairs, -pairs, eighths({2, 7}) > -1, cache, integers_of({3}, {1})}});
  cases.push_back({"_write_tokens", {}, {cache, eighths({3, 2, 1, 2, 2}), integers_of({2}, {1})}});
  cases.push_back({"core.rms_norm", {{"axis", 1}, {"epsilon", 0.01}}, {x, channels}});
  cases.push_back({"_contrib_fft", {}, {eighths({2, 4})}});
  cases.push_back({"_contrib_ifft", {}, {eighths({2, 4})}});
  cases.push_back({"_contrib_count_sketch",
                   {{"out_dim", 2}},
                   {eighths({2, 3}), Tensor::from(Floats{1, 0, 1}, {1, 3}),
                    Tensor::from(Floats{1, -1, -1}, {1, 3})}});
}

Tensor codes_of(const Shape& shape, DType dtype) { return cast(eighths(shape, 3) * 56, dtype); }

void add_quantized_cases(LoweringCases& cases) {
  const Options affine{{"scale", 0.25}, {"zero_point", 7}};
  const Tensor bytes = codes_of({2, 3, 4}, DType::uint8);
  cases.push_back({"_quantize", affine, {eighths({2, 9})}});
  cases.push_back({"_dequantize", affine, {bytes}});
  const Tensor scales = eighths({5}, 1);
  const Tensor narrow_scales = cast(eighths({5, 2}, 1), DType::bfloat16);
  const Tensor matrix = codes_of({5, 12}, DType::int8);
  for (const Tensor& x : {bytes, eighths({2, 3, 4})}) {
    cases.push_back({"_quantized_dense", {}, {x, matrix, scales, scales}});
    cases.push_back({"_quantized_convolution",
                     {{"kernel", Shape{4}}, {"pad", Shape{2}}},
                     {x, codes_of({5, 3, 4}, DType::int8), scales, scales}});
  }
  cases.push_back({"_quantized_dense",
                   {{"group_size", 8}, {"bits", 4}, {"no_bias", true}},
                   {eighths({2, 11}), codes_of({5, 6}, DType::uint8), narrow_scales,
                    codes_of({16}, DType::int8)}});
  cases.push_back({"_quantized_embedding",
                   {{"output_dim", 12}, {"group_size", 8}},
                   {eighths({2, 3}) * 4, matrix, narrow_scales}});
}

void add_mxnet_quantized_cases(LoweringCases& cases) {
  const auto add = [&](const std::string& op, const Options& attrs, Tensors inputs) {
    while (std::ssize(inputs) < Operator::create(op, attrs)->num_inputs()) {
      inputs.insert(inputs.end(), {vector_of({-1}), vector_of({2})});
    }
    cases.push_back({op, attrs, inputs});
  };
  const Shape image{2, 3, 4, 4};
  const Tensor bytes = codes_of(image, DType::uint8);
  const Tensor codes = codes_of(image, DType::int8);
  const Tensor channels = abs(eighths({3})) + 0.5;
  const Options calibrated{{"min_calib_range", -2}, {"max_calib_range", 3}};
  for (const Options& attrs : {Options(), calibrated}) {
    add("_contrib_quantize_v2", attrs, {eighths(image)});
    add("_contrib_quantize_asym", attrs, {eighths(image)});
    add("_contrib_requantize", attrs, {codes_of(image, DType::int32) * 1'000'000});
    add("_contrib_quantized_elemwise_add", attrs, {bytes, codes});
    add("_contrib_quantized_elemwise_mul", attrs, {codes, codes});
  }
  add("_contrib_quantize", {}, {eighths(image)});
  add("_contrib_dequantize", {}, {codes});
  add("_contrib_quantized_act", {{"act_type", "relu"}}, {codes});
  add("_contrib_quantized_flatten", {}, {codes});
  add("_contrib_quantized_pooling", {{"kernel", Shape{2, 2}}, {"pool_type", "avg"}}, {bytes});
  add("_contrib_quantized_concat", {{"num_args", 2}}, {bytes, codes});
  add("_contrib_quantized_batch_norm", calibrated, {bytes, channels, channels, channels, channels});
  const Tensor matrix = codes_of({3, 48}, DType::int8);
  add("_contrib_quantized_embedding", {{"input_dim", 3}, {"output_dim", 48}}, {channels, matrix});
  const Options dense{{"num_hidden", 3}};
  add("_contrib_quantized_fully_connected", dense, {codes, matrix, codes_of({3}, DType::int8)});
  add("_mkldnn_dense", dense, {bytes, matrix, channels});
  const Options window{{"kernel", Shape{4, 4}}, {"num_filter", 2}, {"no_bias", true}};
  add("_contrib_quantized_conv", window, {bytes, codes});
  add("_mkldnn_convolution", window, {codes, codes});
  add("_mkldnn_convolution_input", window, {codes, eighths(image)});
  add("_mkldnn_dense_input", dense, {bytes, eighths({3, 48}), channels});
  add("_mkldnn_quantize_sum", calibrated, {eighths(image), bytes});
  add("_mkldnn_sums", {}, {eighths(image), bytes, codes});
  add("_mkldnn_weights", {}, {eighths({3, 4}), channels});
  const Tensor state = eighths({1, 2, 1});
  add("_contrib_quantized_rnn", {{"mode", "lstm"}, {"state_size", 1}, {"num_layers", 1}},
      {codes_of({3, 2, 4}, DType::uint8), eighths({28}), state, state, vector_of({100}),
       vector_of({128})});
}

LoweringCase in_pure_form(const LoweringCase& call, bool training) {
  LoweringCase pure{"_pure", call.attrs, call.inputs};
  pure.attrs.set("pure_op", call.op);
  pure.attrs.set("pure_training", training);
  if (Operator::create(call.op, call.attrs)->behavior(training).random) {
    pure.inputs.push_back(random_key());
  }
  return pure;
}

Tensor with_first_element(const Tensor& x, double value) {
  std::vector<double> elements = x.to_vector<double>();
  if (elements.empty() || !is_floating(x.dtype())) return x;
  elements[0] = value;
  return cast(Tensor::from(elements, x.shape()), x.dtype());
}

}  // namespace

Tensor random_key() { return integers_of({-0x123456789ABCDEF}, {1}); }

std::vector<LoweringCase> lowering_cases() {
  LoweringCases calls;
  for (const MxnetAnswer& answer : mxnet_answers()) {
    calls.push_back({answer.op, answer.attrs, answer.inputs, answer.outputs});
  }
  for (const auto add :
       {add_arithmetic_cases, add_movement_cases, add_check_cases, add_optimizer_cases,
        add_random_cases, add_layer_cases, add_quantized_cases, add_mxnet_quantized_cases}) {
    add(calls);
  }
  LoweringCases cases;
  for (const LoweringCase& call : calls) {
    const auto op = Operator::create(call.op, call.attrs);
    cases.push_back(op->behavior(false).random ? in_pure_form(call, false) : call);
    if (op->behavior(true) != op->behavior(false)) cases.push_back(in_pure_form(call, true));
  }
  return cases;
}

std::vector<LoweringCase> variants_of(const LoweringCase& original) {
  LoweringCases variants;
  if (original.inputs.empty()) return variants;
  const auto add = [&](const std::function<Tensor(const Tensor&, int)>& change) {
    variants.push_back({original.op, original.attrs, {}});
    for (int i = 0; i < std::ssize(original.inputs); ++i) {
      variants.back().inputs.push_back(change(original.inputs[i], i));
    }
  };
  for (const DType dtype :
       {DType::float64, DType::float16, DType::int8, DType::uint8, DType::int64, DType::boolean}) {
    add([&](const Tensor& x, int /*input*/) {
      return is_floating(x.dtype()) ? cast(x, dtype) : x;
    });
  }
  for (const double odd : {double{NAN}, HUGE_VAL, -HUGE_VAL}) {
    add([&](const Tensor& x, int input) { return input == 0 ? with_first_element(x, odd) : x; });
  }
  const Shape first = original.inputs[0].shape();
  for (const std::int64_t emptied : std::set(first.begin(), first.end())) {
    add([&](const Tensor& x, int /*input*/) {
      Shape shape;
      for (const std::int64_t extent : x.shape()) shape.push_back(extent == emptied ? 0 : extent);
      return shape == x.shape() ? x : zeros(shape, x.dtype());
    });
  }
  add([](const Tensor& x, int input) { return full({}, 0.75 + input, x.dtype()); });
  if (find_operator(original.op)->kind != OpKind::elementwise) return variants;
  // Each input runs through the extremes at its own pace, so that every pair of them meets.
  const std::vector<double> extremes{NAN, HUGE_VAL, -HUGE_VAL, 0.0,  -0.0,  1,  -1,  0.5, -0.5,
                                     1.5, -2.5,     1e-30,     1e30, -1e30, 89, -89, 1e-4};
  const auto count = std::ssize(extremes);
  add([&](const Tensor& x, int input) {
    std::vector<double> values;
    for (std::int64_t i = 0; i < count * count; ++i) {
      values.push_back(extremes[input == 0 ? i % count : i / count]);
    }
    return cast(Tensor::from(values, {count * count}), x.dtype());
  });
  return variants;
}

}  // namespace parton::test
