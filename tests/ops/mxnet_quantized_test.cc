// The models that MXNet quantized, with its answers, from tests/oracle/quantized_models.py.
#include <parton/lowering.h>

#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

struct QuantizedFixture {
  explicit QuantizedFixture(const std::string& name)
      : prefix(fixture("mxnet/quantized/" + name).string()),
        results(load_tensors(prefix + "-results.params")) {}

  SymbolBlock model() const {
    return SymbolBlock::imports(prefix + "-symbol.json", {"data"}, prefix + "-0000.params");
  }
  const Tensor& data() const { return results[0].value; }
  const Tensor& output() const { return results[1].value; }

  std::string prefix;
  NamedTensors results;
};

std::string any_quantized_fixture() {
  return GENERATE("residual", "residual_uncalibrated", "branching", "dense", "dense_by_channel",
                  "unfused", "unfused_merging", "gated", "gated_uncalibrated", "attending",
                  "recurrent");
}

// The tolerance is far below one step of a result, so every code is MXNet's.
TEST_CASE("MXNet's quantized files give its answers, and so do their exports", "[ops][quantized]") {
  const QuantizedFixture file(any_quantized_fixture());
  CAPTURE(file.prefix);
  SymbolBlock model = file.model();
  CHECK_CLOSE(model(file.data()), file.output());
  CHECK_CLOSE(TempFolder().round_trip(model)(file.data()), file.output());
}

TEST_CASE("hpu claims MXNet's quantized files, and gives its answers", "[ops][quantized][hpu]") {
  NEEDS_BACKEND("hpu");
  const QuantizedFixture file(any_quantized_fixture());
  CAPTURE(file.prefix);
  SymbolBlock model = file.model();
  CHECK(model.optimize_for(file.data(), {.backend = "hpu"}).subgraphs.size() == 1);
  CHECK_CLOSE(model(file.data()), file.output());
  CHECK_CLOSE(TempFolder().round_trip(model)(file.data()), file.output());
}

TEST_CASE("fused nodes lower to integer products, of weights that are rounded ahead",
          "[ops][quantized]") {
  const QuantizedFixture file("residual");
  const Symbol graph = flatten_subgraphs(Symbol::load(file.prefix + "-symbol.json"));
  std::vector<GraphInput> inputs;
  const ParameterDict parameters = file.model().collect_params();
  for (const std::string& name : graph.input_names()) {
    inputs.push_back(name == "data" ? GraphInput{file.data().spec()}
                                    : GraphInput{parameters.at(name).data().spec(), true});
  }
  const Symbol lowered = lower_to_core(graph.infer_all(inputs)).graph;
  Strings products;
  for (const Node& node : lowered.nodes()) {
    if (!node.op().ends_with("convolution") && !node.op().ends_with("matmul")) continue;
    products.push_back(node.op());
    CHECK((node.is_constant_input(1) && node.is_constant_input(2)));
  }
  Strings expected(5, "core.quantized_convolution");
  expected.resize(7, "core.quantized_matmul");
  CHECK(products == expected);
}

TEST_CASE("a quantized node in a form that MXNet does not write is shown, but refused",
          "[ops][quantized]") {
  const std::string text = read_file(fixture("mxnet/quantized/residual-symbol.json"));
  const auto [from, to] = GENERATE(table<std::string, std::string>(
      {{R"("with_bn":"true")", R"("with_bn":"false")"},
       {R"("with_sum":"true")", R"("with_sum":"true","dedup_sum":"true")"},
       {R"("op":"elemwise_add")", R"("op":"elemwise_sub")"},
       {R"([1,1,0],[1,2,0]])", R"([1,1,0]])"}}));
  const Symbol graph =
      Symbol::from_json(std::string(text).replace(text.find(from), from.size(), to));
  CHECK(std::ranges::count_if(graph.nodes(), &Node::is_unknown) == 1);
  CHECK_ERROR(SymbolBlock(graph, {"data"}), says("its quantized _sg_mkldnn_conv nodes are not"));
}

// MXNet has these only on a GPU, or computes something else.
TEST_CASE("operators on codes follow their definitions where MXNet's kernels do not",
          "[ops][quantized]") {
  const auto codes = [](const Floats& values, DType dtype) {
    return cast(Tensor::from(values, {std::ssize(values), 1, 1, 1}), dtype);
  };
  const Tensor zero = zeros({1});
  const Tensor unit = full({1}, 127.5);  // With it, a code of int8 is its own value.
  const Tensor bias = cast(vector_of({5, -4}), DType::int8);
  CHECK(call("_contrib_quantized_conv",
             {codes({-10}, DType::int8), codes({2, 3}, DType::int8), bias, -unit, unit, -unit, unit,
              zero, unit * 2},
             {{"kernel", Shape{1, 1}}, {"num_filter", 2}})
            .to_vector() == Floats{-10, -38});

  const Tensor bytes = codes({200, 0}, DType::uint8);
  const Tensors sum = invoke("_contrib_quantized_elemwise_add",
                             {bytes, codes({-50, 7}, DType::int8), zero, unit + 128, -unit, unit});
  CHECK_CLOSE(cast(sum[0], DType::float32) * sum[2] / 0x1p31, codes({150, 7}, DType::float32));
  CHECK(call("_contrib_quantized_act", {bytes, zero, unit}, {{"act_type", "relu"}}).to_vector() ==
        Floats{200, 0});
  CHECK(call("_contrib_quantize_v2", {bytes}).to_vector() == Floats{200, 0});
  CHECK(call("_contrib_quantize_v2", {zeros({2})}).to_vector() == Floats{0, 0});
  const Options norm{{"eps", 0}, {"min_calib_range", 0}, {"max_calib_range", 127.5}};
  CHECK(call("_contrib_quantized_batch_norm",
             {codes({20}, DType::int8), unit, zero + 3, zero + 4, zero + 4, zero, unit}, norm)
            .item() == 11);
}

TEST_CASE("_contrib_quantize has a range that ends at the last code", "[ops][quantized]") {
  const Tensors inputs{vector_of({-200, -1.5, 0.5, 2.5, 126.5, 300}), vector_of({-3}),
                       vector_of({127})};
  const Tensors result = invoke("_contrib_quantize", inputs, {{"out_type", "int8"}});
  CHECK(result[0].to_vector() == Floats{-128, -2, 0, 2, 126, 127});
  CHECK(result[1].item() == -127);
  CHECK(call("_contrib_quantize", {inputs[0], inputs[1], vector_of({255})}).to_vector() ==
        Floats{0, 0, 0, 2, 126, 255});
}

}  // namespace
}  // namespace parton::test
