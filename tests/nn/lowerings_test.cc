// What MXNet's fixtures do not ask of the lowerings of network operators.
#include <cmath>

#include "nn/lowered.h"
#include "support/call.h"

namespace parton::test {
namespace {

// Each output, within a share of its own largest element.
void check_outputs_agree(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    double largest = 0;
    for (const double value : expected[i].to_vector<double>()) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    check_elements(actual[i], expected[i], 0, 1e-5 * largest);
  }
}

void check_lowering_agrees(const OperatorCall& tested) {
  CAPTURE(tested.op, to_string(tested.attrs));
  const Tensors expected = tested.by_kernel();
  check_outputs_agree(tested.by_lowering(true), expected);
  check_outputs_agree(tested.by_lowering(false), expected);
}

OperatorCall with_key_if_random(OperatorCall wrapped, const OperatorCall& inner) {
  if (Operator::create(inner.op, inner.attrs)->behavior(true).random) {
    wrapped.inputs.push_back(Tensor::from(std::vector<std::int64_t>{20240607}, {1}));
  }
  return wrapped;
}

// In training, with any new states after its outputs.
OperatorCall in_training(const OperatorCall& forward) {
  OperatorCall pure{"_pure", forward.attrs, forward.inputs};
  pure.attrs.set("pure_op", forward.op);
  pure.attrs.set("pure_training", true);
  return with_key_if_random(pure, forward);
}

OperatorCall backward_kernel_of(const OperatorCall& forward) {
  OperatorCall backward{"_backward", forward.attrs, forward.inputs};
  backward.attrs.set("forward_op", forward.op);
  backward.attrs.set("training", true);
  for (const Tensor& y : forward.by_kernel()) backward.inputs.push_back(random::normal(y.shape()));
  return with_key_if_random(backward, forward);
}

std::string form_of(const OperatorCall& tested) {
  std::string form;
  for (const std::string& op : ops_of(tested.lowered())) {
    if (op == "core.constant" || op == "core.reshape") continue;
    form += (form.empty() ? "" : " ") + op.substr(op.find('.') + 1);
  }
  return form;
}

TEST_CASE("layers lower to the forms that backends fuse", "[nn][lowering]") {
  const Tensor x = ones({2, 3, 6, 6});
  const Tensor v = ones({3});
  const Shape three{3, 3};
  const auto pooled = [&](Options attrs) {
    attrs.set("kernel", three);
    attrs.set("pool_type", "avg");
    return form_of({"Pooling", attrs, {x}});
  };
  CHECK(form_of(
            {"Convolution", {{"kernel", three}, {"num_filter", 3}}, {x, ones({3, 3, 3, 3}), v}}) ==
        "convolution add");
  const OperatorCall norm{"BatchNorm", {{"fix_gamma", false}}, {x, v, v, v, v}};
  CHECK(form_of(norm) == "add sqrt divide multiply subtract multiply add");
  CHECK(form_of(in_training(norm)) == "moments multiply multiply subtract subtract multiply add");
  CHECK(form_of({"LayerNorm", {{"axis", 1}}, {x, v, v}}) == "layer_norm");
  CHECK(form_of({"softmax", {}, {x}}) == "softmax");
  CHECK(pooled({{"global_pool", true}}) == "pool");
  CHECK(pooled({{"stride", Shape{2, 2}}, {"pooling_convention", "full"}}) == "pool");
  CHECK(pooled({{"pad", Shape{1, 1}}, {"count_include_pad", false}}) == "pool");
  CHECK(pooled({{"pad", Shape{1, 1}}}) == "pool multiply");
}

TEST_CASE("a lowered BatchNorm in training gives the batch's statistics as its states",
          "[nn][lowering]") {
  random::seed(1);
  const std::string op =
      GENERATE("BatchNorm", "_contrib_BatchNormWithReLU", "_contrib_SyncBatchNorm");
  const auto [offset, scale] = GENERATE(table<double, double>({{0, 1}, {1.7e9, 200}, {3e37, 0}}));
  CAPTURE(op, offset);
  const Tensor x = random::normal({3, 4, 5}) * scale + offset;
  OperatorCall forward{op,
                       {{"fix_gamma", false}, {"output_mean_var", true}},
                       {x, random::normal({4}), random::normal({4}), full({4}, 3), full({4}, 5)}};
  check_lowering_agrees(in_training(forward));
  const Tensor exact = cast(x, DType::float64);
  const Tensors results = in_training(forward).by_lowering();
  check_elements(results.at(3), mean(exact, {0, 2}), 1e-6);
  check_elements(results.at(4), mean(square(exact - mean(exact, {0, 2}, true)), {0, 2}), 1e-6);

  forward.inputs[0] = zeros({0, 4, 5});
  const Tensors unchanged = in_training(forward).by_lowering();
  CHECK_SAME(unchanged.at(3), full({4}, 3));
  CHECK_SAME(unchanged.at(4), full({4}, 5));
}

TEST_CASE("lowered normalizations hold at any offset and magnitude", "[nn][lowering]") {
  random::seed(2);
  const auto [offset, scale] =
      GENERATE(table<double, double>({{1.7e9, 200}, {0, 1e25}, {0, 1e-25}}));
  CAPTURE(offset, scale);
  const Tensor x = random::normal({3, 4, 5, 9}) * scale + offset;
  const Tensor v = random::normal({4});
  const Options statistics{{"num_groups", 2}, {"output_mean_var", true}};
  check_lowering_agrees({"LayerNorm", {{"axis", 1}, {"output_mean_var", true}}, {x, v, v}});
  check_lowering_agrees({"GroupNorm", statistics, {x, v, v}});
  check_lowering_agrees({"GroupNorm", statistics, {x, ones({2}), zeros({2})}});
  check_lowering_agrees({"InstanceNorm", {}, {x, v, v}});
  check_lowering_agrees({"L2Normalization", {{"mode", "channel"}}, {x}});
  check_lowering_agrees({"LRN", {{"nsize", 3}}, {x}});
  check_lowering_agrees({"LRN", {{"nsize", 11}, {"beta", 0.25}}, {x}});
  check_lowering_agrees({"softmax", {{"temperature", 300}}, {x}});
  for (const int p : {2, 3}) {
    check_lowering_agrees(
        {"Pooling", {{"kernel", Shape{2, 2}}, {"pool_type", "lp"}, {"p_value", p}}, {abs(x)}});
  }
}

TEST_CASE("lowered windows agree with the kernels at the edges", "[nn][lowering]") {
  random::seed(3);
  const Tensor x = random::normal({2, 4, 6, 5});
  for (const char* type : {"max", "avg", "sum"}) {
    for (const Shape& pad : {Shape{0, 0}, Shape{1, 0}, Shape{3, 2}}) {
      Options attrs{{"kernel", Shape{3, 2}},
                    {"stride", Shape{2, 4}},
                    {"pad", pad},
                    {"pool_type", type},
                    {"pooling_convention", "full"}};
      const Tensor y = call("Pooling", {x}, attrs);
      check_elements(OperatorCall{"Pooling", attrs, {x}}.by_lowering()[0], y, 1e-6, 1e-6);
      check_lowering_agrees({"_pooling_gradient", attrs, {x, random::normal(y.shape())}});
    }
  }
  check_lowering_agrees({"Pooling", {{"kernel", Shape{2, 3}}, {"layout", "NHWC"}}, {x}});

  Options attrs{
      {"kernel", Shape{3, 2}}, {"stride", Shape{1, 2}}, {"num_filter", 6}, {"num_group", 2}};
  Options last = attrs;
  last.set("layout", "NHWC");
  last.set("no_bias", false);
  const Tensor pixels = transpose(x, {0, 2, 3, 1});
  check_lowering_agrees(
      {"Convolution", last, {pixels, random::normal({6, 3, 2, 2}), random::normal({6})}});
  check_lowering_agrees(
      {"Deconvolution", last, {pixels, random::normal({4, 3, 2, 3}), random::normal({6})}});
  // An odd excess is more padding before than after, here and in the filters' gradient.
  Options target = attrs;
  target.set("target_shape", Shape{7, 7});
  check_lowering_agrees({"Deconvolution", target, {x, random::normal({4, 3, 3, 2})}});
  attrs.set("num_filter", 4);
  attrs.set("pad", Shape{1, 2});
  check_lowering_agrees({"_filter_gradient", attrs, {random::normal({2, 6, 7, 7}), x}});
}

TEST_CASE("a lowered softmax leaves out what the kernel does", "[nn][lowering]") {
  const Tensor x = Tensor::from(Floats{1, 2, NAN, 4, 5, 6, NAN, 1, 2, 3, -INFINITY, 9}, {4, 3});
  const Tensor mask = Tensor::from(Floats{1, 1, 0, 0, 0, 0, 1, 1, 0, 2, 1, 0}, {4, 3});
  for (const char* op : {"masked_softmax", "masked_log_softmax"}) {
    check_lowering_agrees({op, {{"temperature", 2}}, {x, mask}});
    check_lowering_agrees({op, {{"axis", 0}}, {x, vector_of({1, 0, 1})}});
  }
  check_lowering_agrees({"softmax", {{"use_length", true}}, {x, vector_of({2.5, -1, 2, 7})}});
}

OperatorCall recurrent_call(const std::string& mode, Options attrs, std::int64_t steps = 4) {
  constexpr std::int64_t batch = 3, features = 2, size = 5;
  const std::int64_t layers = attrs.get("num_layers", 1);
  const std::int64_t directions = attrs.get("bidirectional", false) ? 2 : 1;
  const std::int64_t state = attrs.get("projection_size", size);
  const std::int64_t gates = size * (mode == "lstm" ? 4 : mode == "gru" ? 3 : 1);
  const std::int64_t inputs = features + (layers - 1) * directions * state;
  const std::int64_t per_pass = gates * (state + 2) + (state == size ? 0 : state * size);
  for (const auto& [key, value] : Options{
           {"mode", mode}, {"state_size", size}, {"num_layers", layers}, {"state_outputs", true}}) {
    attrs.set(key, value);
  }
  Tensors tensors{random::normal({steps, batch, features}),
                  random::normal({directions * (gates * inputs + layers * per_pass)}) / 2,
                  random::normal({layers * directions, batch, state})};
  if (mode == "lstm") tensors.push_back(random::normal({layers * directions, batch, size}));
  if (attrs.get("use_sequence_length", false)) tensors.push_back(vector_of({2, 0, 4}));
  return {"RNN", attrs, tensors};
}

TEST_CASE("an unrolled recurrent network has the kernel's masks, states and gradients",
          "[nn][lowering]") {
  random::seed(4);
  const std::string mode = GENERATE("rnn_relu", "rnn_tanh", "lstm", "gru");
  std::vector<Options> variants{
      {}, {{"num_layers", 3}, {"bidirectional", true}, {"p", 0.3}, {"use_sequence_length", true}}};
  if (mode == "lstm") {
    variants.push_back({{"num_layers", 2}, {"projection_size", 3}, {"use_sequence_length", true}});
    variants.push_back({{"lstm_state_clip_min", -0.25}, {"lstm_state_clip_max", 0.5}});
    variants.push_back({{"lstm_state_clip_min", -0.25},
                        {"lstm_state_clip_max", 0.5},
                        {"lstm_state_clip_nan", true}});
  }
  for (const Options& attrs : variants) {
    OperatorCall forward = recurrent_call(mode, attrs);
    check_lowering_agrees(in_training(forward));
    check_lowering_agrees(backward_kernel_of(forward));
    forward.inputs[0] = concat({slice_axis(forward.inputs[0], 0, 0, 3), full({1, 3, 2}, NAN)}, 0);
    check_lowering_agrees(forward);
  }
  check_lowering_agrees(recurrent_call(mode, {}, 0));
  check_lowering_agrees(backward_kernel_of(recurrent_call(mode, {}, 0)));
}

TEST_CASE("a recurrent network is unrolled up to 512 steps, and checks its lengths",
          "[nn][lowering]") {
  const Options both_ways{{"bidirectional", true}};
  const auto stays = [](const OperatorCall& tested) {
    return ops_of(tested.lowered()) == Strings{tested.op};
  };
  CHECK_FALSE(stays(recurrent_call("rnn_tanh", both_ways, 256)));
  CHECK(stays(recurrent_call("rnn_tanh", both_ways, 257)));
  CHECK(stays(backward_kernel_of(recurrent_call("rnn_tanh", both_ways, 257))));
  const OperatorCall too_long = recurrent_call("gru", {{"use_sequence_length", true}}, 3);
  CHECK_THROWS_AS(too_long.by_lowering(), InvalidValue);
}

TEST_CASE("backward kernels agree with the gradients of their operators' lowerings",
          "[nn][lowering]") {
  random::seed(5);
  const Tensor x = random::normal({2, 4, 5, 7});
  const Tensor packed = random::normal({5, 2, 12});
  const Options taps{{"kernel", Shape{2, 2}}, {"stride", Shape{2, 3}}, {"pad", Shape{1, 0}},
                     {"num_filter", 2},       {"num_group", 2},        {"num_deformable_group", 2}};
  const Tensor offsets = random::normal({2, 16, 3, 2}) * 2;
  const Tensor filters = random::normal({2, 2, 2, 2});
  const std::vector<OperatorCall> calls{
      {"Pad", {{"mode", "reflect"}, {"pad_width", Shape{0, 0, 1, 0, 4, 2, 0, 3}}}, {x}},
      {"Pad", {{"mode", "edge"}, {"pad_width", Shape{0, 3, 0, 0, 7, 2, 1, 0}}}, {x}},
      {"_contrib_BilinearResize2D", {{"height", 11}, {"width", 3}, {"align_corners", false}}, {x}},
      {"_contrib_AdaptiveAvgPooling2D", {{"output_size", Shape{2, 3}}}, {x}},
      {"UpSampling",
       {{"scale", 2}, {"sample_type", "nearest"}, {"num_args", 2}},
       {x, random::normal({2, 1, 10, 14})}},
      {"BilinearSampler", {}, {x, random::normal({2, 2, 6, 6})}},
      {"SpatialTransformer",
       {{"target_shape", Shape{4, 3}}, {"transform_type", "affine"}, {"sampler_type", "bilinear"}},
       {x, random::normal({2, 6})}},
      {"GridGenerator", {{"transform_type", "warp"}}, {random::normal({2, 2, 3, 4})}},
      {"_contrib_DeformableConvolution", taps, {x, offsets, filters, ones({2})}},
      {"_contrib_ModulatedDeformableConvolution",
       taps,
       {x, offsets, random::normal({2, 8, 3, 2}), filters, ones({2})}},
      {"_contrib_interleaved_matmul_selfatt_qk", {{"heads", 2}}, {packed}},
      {"_contrib_interleaved_matmul_encdec_valatt",
       {{"heads", 2}},
       {packed, random::normal({4, 3, 5})}}};
  for (const OperatorCall& forward : calls) {
    check_lowering_agrees(forward);
    check_lowering_agrees(backward_kernel_of(forward));
  }
}

TEST_CASE("a backward kernel is differentiated again through its lowering", "[nn][lowering]") {
  // The padded line is 2 1 2 3 2, so the sum of its cubes is a^3 + 3 b^3 + c^3.
  Tensor x = vector_of({1, 2, 3});
  x.attach_grad();
  const autograd::Record recording;
  const Tensor y = call("Pad", {x}, {{"mode", "reflect"}, {"pad_width", Shape{1, 1}}});
  const Tensor slopes = autograd::grad({y * y * y}, {x}, {.create_graph = true})[0];
  CHECK_SAME(autograd::grad({slopes}, {x})[0], vector_of({6, 36, 18}));
}

}  // namespace
}  // namespace parton::test
