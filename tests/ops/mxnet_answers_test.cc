#include "support/mxnet_answers.h"

#include <cmath>

#include "support/support.h"

namespace parton::test {
namespace {

// Element by element, so that a large value cannot hide an error in a small one.
void check_outputs(const Tensors& actual, const Tensors& expected, double tolerance = 1e-5) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t output = 0; output < actual.size(); ++output) {
    REQUIRE(actual[output].spec() == expected[output].spec());
    const std::vector<double> got = actual[output].to_vector<double>();
    const std::vector<double> wanted = expected[output].to_vector<double>();
    for (std::size_t i = 0; i < got.size(); ++i) {
      CAPTURE(output, i, got[i], wanted[i]);
      const bool close = std::isfinite(wanted[i]) &&
                         std::abs(got[i] - wanted[i]) <= tolerance * (0.1 + std::abs(wanted[i]));
      CHECK((close || got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))));
    }
  }
}

TEST_CASE("operators give MXNet's answers, eagerly and in a graph", "[ops]") {
  const std::vector<MxnetAnswer> answers = mxnet_answers();
  REQUIRE(answers.size() > 800);
  for (const MxnetAnswer& answer : answers) {
    CAPTURE(answer.op, to_string(answer.attrs));
    check_outputs(answer.apply(answer.inputs), answer.outputs);
    check_outputs(answer.as_block()(answer.block_inputs()), answer.outputs);
  }
}

TEST_CASE("gradients are MXNet's", "[ops]") {
  int checked = 0;
  for (MxnetAnswer& answer : mxnet_answers()) {
    if (answer.gradients.empty()) continue;
    CAPTURE(answer.op, to_string(answer.attrs));
    Tensors variables;
    Tensors expected;
    for (const auto& [input, gradient] : answer.gradients) {
      answer.inputs[input].attach_grad();
      variables.push_back(answer.inputs[input]);
      expected.push_back(gradient);
    }
    const autograd::Record recording(false);
    const Tensors heads = answer.head_gradients();
    Tensor total = zeros({1});
    std::size_t output = 0;
    for (const Tensor& y : answer.apply(answer.inputs)) {
      total += cast(sum(y * heads[output++]), DType::float32);
    }
    check_outputs(autograd::grad({total}, variables), expected);
    ++checked;
  }
  CHECK(checked > 250);
}

// The inputs that a 16-bit type cannot hold exactly are left out, so only the result is rounded.
TEST_CASE("operators give MXNet's answers in the other floating types too", "[ops]") {
  const auto [dtype, tolerance] = GENERATE(table<DType, double>(
      {{DType::float64, 1e-5}, {DType::float16, 0x1p-10}, {DType::bfloat16, 0x1p-7}}));
  int checked = 0;
  for (MxnetAnswer& answer : mxnet_answers()) {
    bool suits = !answer.inputs.empty() && !answer.attrs.contains("dtype");
    for (Tensor& input : answer.inputs) {
      if (!is_floating(input.dtype())) continue;
      const Tensor original = std::exchange(input, cast(input, dtype));
      suits = suits && relative_error(cast(input, DType::float32), original) == 0;
    }
    // Its result is the largest number of each type.
    if (!suits || answer.op == "_npi_nan_to_num") continue;
    CAPTURE(answer.op, to_string(answer.attrs), dtype);
    const Tensors outputs = answer.apply(answer.inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].dtype() != dtype) continue;
      if (i == 0) ++checked;
      const Tensor rounded = cast(outputs[i], dtype == DType::float64 ? DType::float32 : dtype);
      answer.outputs[i] = cast(answer.outputs[i], rounded.dtype());
      check_outputs({rounded}, {answer.outputs[i]}, tolerance);
    }
  }
  CHECK(checked > 500);
}

TEST_CASE("hpu gives MXNet's answers, NaN and infinities included", "[ops][hpu]") {
  NEEDS_BACKEND("hpu");
  const int bits = GENERATE(512, 256, 128, 32);
  int claimed = 0;
  for (const MxnetAnswer& answer : mxnet_answers()) {
    CAPTURE(answer.op, to_string(answer.attrs), bits);
    SymbolBlock block = answer.as_block();
    const PartitionReport report =
        block.optimize_for(answer.block_inputs(), {.backend = "hpu"}, {{"max_vector_bits", bits}});
    if (report.subgraphs.empty()) continue;
    ++claimed;
    CHECK(!report.subgraphs[0].kernels.empty());  // Subgraphs on empty tensors are compiled too.
    check_outputs(block(answer.block_inputs()), answer.outputs);
  }
  CHECK(claimed > 100);
}

TEST_CASE("NumPy mode's operators keep scalars", "[ops]") {
  const Tensor x = reshape(arange(0, 6), {2, 3});
  const Tensor total = invoke("_np_sum", {x})[0];
  CHECK(total.shape() == Shape());
  CHECK(total.item() == 15);
  CHECK(invoke("_np_sum", {x}, {{"axis", 1}, {"keepdims", true}})[0].to_vector() == Floats{3, 12});
  CHECK(invoke("_npi_subtract", {x, total})[0].to_vector() == Floats{-15, -14, -13, -12, -11, -10});
  CHECK(invoke("_np_reshape", {x}, {{"newshape", Shape{-1, 2}}})[0].shape() == Shape{3, 2});
}

TEST_CASE("default kernels give the same bits on any number of threads", "[ops]") {
  const Tensor x = random::normal({2, 24, 30, 30});
  const Tensor filters = random::normal({150, 24, 3, 3});
  const Tensor dense = random::normal({300, 150});
  const auto compute = [&](int threads) {
    const ThreadCount limit(threads);
    const Tensor y = convolution(x, filters, {}, {.pad = {1, 1}});
    return softmax(fully_connected(transpose(mean(y, {3}), {0, 2, 1}), dense, {}, false));
  };
  CHECK_SAME(compute(1), compute(3));
}

TEST_CASE("tiled products and convolutions agree with their definitions", "[ops]") {
  const Tensor a = random::normal({300, 20});
  const Tensor b = random::normal({20, 530});
  CHECK_CLOSE(dot(a, b), sum(expand_dims(a, 2) * expand_dims(b, 0), {1}));
  // A transposed convolution is the adjoint: <conv(x), y> = <x, deconv(y)>.
  const Tensor x = cast(random::normal({1, 20, 41, 37}), DType::float64);
  const Tensor filters = cast(random::normal({6, 20, 3, 3}), DType::float64);
  const ConvolutionOptions options{.stride = {2, 2}, .pad = {1, 1}};
  const Tensor y = convolution(x, filters, {}, options);
  CHECK_CLOSE(sum(y * y), sum(x * deconvolution(y, filters, {}, options)));
}

struct Repeat : Operator {
  int times = 2;

  void fields(Fields& fields) override { fields.optional("times", times); }
  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(0, {{inputs[0].shape[0]}, DType::float32});
    return {{{inputs[0].shape[0] * times}}};
  }
  void compute(const KernelArgs& args) const override {
    for (std::int64_t i = 0; i < args.outputs[0].size(); ++i) {
      args.outputs[0].as<float>()[i] = args.inputs[0].as<float>()[i / times];
    }
  }
};

TEST_CASE("an application's operator runs, traces and exports like any other", "[ops]") {
  register_operator<Repeat>({"Custom:repeat", {"data"}});
  CHECK_ERROR(register_operator<Repeat>({"exp"}), says("'exp' is already registered"));
  Fn net([](const Tensor& x) { return invoke("Custom:repeat", {x}, {{"times", 3}})[0]; });
  CHECK(net(vector_of({1, 2})).to_vector() == Floats{1, 1, 1, 2, 2, 2});
  CHECK_ERROR(net(ones({2, 2})), says("Custom:repeat of float32 (2, 2)"));
  const TempFolder folder;
  CHECK(folder.round_trip(net)(vector_of({4})).to_vector() == Floats{4, 4, 4});
  CHECK_THAT(read_file(folder / "model-symbol.json"),
             says(R"("op":"Custom")") && says(R"("op_type":"repeat")"));
}

}  // namespace
}  // namespace parton::test
