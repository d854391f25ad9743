// What the quantize backend makes of layers and graphs.
#include "backends/quantize_support.h"
#include "gluon/tiny_decoder.h"

namespace parton::test {
namespace {

std::int64_t bytes_in_export(const HybridBlock& net) {
  const TempFolder folder;
  net.export_model(folder / "model");
  std::int64_t bytes = 0;
  for (const auto& [name, value] : load_tensors(folder / "model-0000.params")) {
    bytes += static_cast<std::int64_t>(value.spec().num_bytes());
  }
  return bytes;
}

Strings reasons_in(const PartitionReport& report) {
  Strings reasons;
  for (const auto& node : report.left_out) reasons.push_back(node.reason);
  return reasons;
}

TEST_CASE("a quantized network stays close, chains with hpu, and exports small", "[quantize]") {
  random::seed(1);
  const std::string mode = GENERATE(from_range(quantize_modes));
  CAPTURE(mode);
  nn::HybridSequential net = normalized_cnn();
  const Tensor x = random::normal({16, 4, 6, 6});
  net.hybridize();
  const Tensor exact = net(x);
  const std::int64_t float_bytes = bytes_in_export(net);

  const PartitionReport report = quantize_for(net, x, mode);
  REQUIRE(report.rewritten.size() == 2);
  CHECK(report.left_out.empty());
  CHECK(count_of(net, "_quantized_convolution") == 1);
  CHECK(count_of(net, "_quantized_dense") == 1);
  CHECK(count_of(net, "BatchNorm") == 0);
  const Tensor rounded = net(x);
  CHECK(rms_error(rounded, exact) > 0);
  CHECK(rms_error(rounded, exact) < allowed_error(mode));
  CHECK(bytes_in_export(net) == float_bytes - report.bytes_saved());
  CHECK(bytes_in_export(net) < float_bytes / (mode == "w4" ? 5 : 3));
  CHECK_SAME(TempFolder().round_trip(net)(x), rounded);

  NEEDS_BACKEND("hpu");
  CHECK(net.optimize_for(x, {.backend = "hpu"}, {{"strict", true}}).claimed_nodes() > 2);
  CHECK(rms_error(net(x), exact) < allowed_error(mode));
  CHECK(bytes_in_export(net) == float_bytes - report.bytes_saved());
}

TEST_CASE("quantize takes products with a constant matrix in any spelling", "[quantize]") {
  random::seed(1);
  const std::string mode = GENERATE(from_range(quantize_modes));
  const Tensor w = random::normal({41, 24});
  const Tensor turned = transpose(w);
  const Tensor narrow = cast(w, DType::bfloat16);
  const Tensor bias = random::normal({24});
  const Tensor x = random::normal({4, 3, 41});
  const std::vector<std::function<Tensor(const Tensor&)>> spellings{
      [&](const Tensor& a) { return dot(a, w) + bias; },
      [&](const Tensor& a) { return bias + matmul(a, transpose(turned)); },
      [&](const Tensor& a) { return dot(a, turned, {.transpose_b = true}); },
      [&](const Tensor& a) { return dot(a, cast(narrow, DType::float32)); },
      [&](const Tensor& a) { return fully_connected(a, turned * 2.0, bias, false); }};
  for (const auto& spelling : spellings) {
    Fn net(spelling);
    CHECK(quantize_for(net, x, mode).rewritten.size() == 1);
    CHECK(ops_of(net.symbol()) == (mode == "int8" ? Strings{"_quantize", "_quantized_dense"}
                                                  : Strings{"_quantized_dense"}));
    CHECK(rms_error(net(x), spelling(x)) < allowed_error(mode) / 2);
  }
}

TEST_CASE("w4 beats even steps, in 4.5 bits a weight", "[quantize]") {
  random::seed(1);
  const Tensor w = random::normal({64, 256});
  Fn net([&](const Tensor& ids) { return embedding(ids, w); });
  const Tensor ids = arange(0, 64);
  const PartitionReport report = quantize_for(net, ids, "w4");
  // The best 16 levels for a normal distribution of known variance lose 9.7% (Max, 1960). A scale
  // for each group does better, and with even steps loses about 8.5%.
  CHECK(rms_error(net(ids), w) < 0.078);
  CHECK(report.rewritten.at(0).error == Approx(rms_error(net(ids), w)).epsilon(1e-4));
  CHECK(report.rewritten.at(0).bytes_after == 64 * 256 * 9 / 16 + 16);

  net.hybridize();
  CHECK(quantize_for(net, ids, "w4", {{"group_size", 8}}).rewritten.at(0).error <
        0.8 * report.rewritten.at(0).error);
}

TEST_CASE("with calibration, w4 spends its precision where the data is large", "[quantize]") {
  random::seed(1);
  const Tensor w = random::normal({128, 64});
  const Tensor gains = tile(vector_of({20, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}), {4});
  const Tensor x = random::normal({32, 64});
  const Tensor exact = fully_connected(x * gains, w);
  Fn net([&](const Tensor& a) { return fully_connected(a, w); });
  quantize_for(net, x, "w4");
  const double uncalibrated = rms_error(net(x * gains), exact);

  net.hybridize();
  quantize_for(net, x, "w4", {{"calibration", calibration_of({x * gains})}});
  CHECK(rms_error(net(x * gains), exact) < 0.8 * uncalibrated);
}

TEST_CASE("calibration takes the mean error of rounded weights out of the bias", "[quantize]") {
  random::seed(1);
  const Tensor w = random::normal({32, 4, 3, 3});
  const Tensor bias = zeros({32});
  const Tensor x = random::normal({8, 8, 5, 5}) + reshape(arange(10, 90, 10), {1, 8, 1, 1});
  const auto layer = [&](const Tensor& a) { return convolution(a, w, bias, {.groups = 2}); };
  Fn plain(layer);
  Fn corrected(layer);
  quantize_for(plain, x, "w4");
  quantize_for(corrected, x, "w4", {{"calibration", calibration_of({x})}});
  CHECK(rms_error(corrected(x), layer(x)) < 0.1 * rms_error(plain(x), layer(x)));
}

TEST_CASE("int8 keeps a residual network's activations in 8 bits", "[quantize]") {
  random::seed(1);
  const auto filters = [] { return random::normal({4, 4, 1, 1}); };
  const Tensors w{filters(), filters(), filters(), filters(), random::normal({8, 4})};
  const auto forward = [&](const Tensor& x) {
    const Tensor stem = relu(convolution(x, w[0]));
    const Tensor first = relu(convolution(stem, w[1]) + stem);
    const Tensor shortcut = convolution(first, w[2]);
    const Tensor second = relu(convolution(first, w[3]) + shortcut);
    return fully_connected(global_pooling(second, "avg"), w[4]);
  };
  Fn net(forward);
  const Tensor x = random::normal({8, 4, 3, 3});
  quantize_for(net, x, "int8");
  const std::string q = "_quantize";
  const std::string back = "_dequantize";
  const std::string conv = "_quantized_convolution";
  const std::string add = "broadcast_add";
  CHECK(ops_of(net.symbol()) ==
        Strings{q, conv, "relu", q,   back,   conv, add,  "relu",    q, conv,
                q, back, conv,   add, "relu", q,    back, "Pooling", q, "_quantized_dense"});
  const Symbol graph = net.symbol();
  const Uses uses(graph);
  for (const Node& node : nodes_of(graph, q)) {
    const std::string& source = graph.producer(node.inputs()[0]).op();
    CHECK(uses.count(node.inputs()[0]) == 1);
    CHECK((node.attrs().get<int>("zero_point") == 0) == (source == "relu" || source == "Pooling"));
  }
  CHECK(rms_error(net(x), forward(x)) < 0.03);
}

TEST_CASE("int8 rounds neither outputs nor what is stored as floats anyway", "[quantize]") {
  random::seed(1);
  const Tensors w{random::normal({8, 8}), random::normal({8, 8}), random::normal({8, 8})};
  Fn net(Fn::Forward([&](const Tensors& x) {
    const Tensor hidden = relu(dot(x[0], w[0]) + x[0]);
    return Tensors{hidden, dot(hidden, w[1]) + dot(hidden, w[2]) + hidden};
  }));
  CHECK(quantize_for(net, random::normal({8, 8}), "int8").rewritten.size() == 3);
  CHECK(count_of(net, "_quantize") == 2);
  CHECK(count_of(net, "_dequantize") == 0);
}

TEST_CASE("layers that share weights share their codes, but not their ranges", "[quantize]") {
  random::seed(1);
  const std::string mode = GENERATE(from_range(quantize_modes));
  const Tensor w = random::normal({32, 32});
  Fn net(Fn::Forward([&](const Tensors& x) {
    return Tensors{fully_connected(x[0], w), fully_connected(x[0] / 1000.0, w)};
  }));
  const Tensors x{random::normal({8, 32})};
  const Tensors exact = net(x);
  const PartitionReport report = quantize_for(net, x[0], mode);
  CHECK(report.rewritten.at(1).bytes_before == 0);
  CHECK(bytes_in_export(net) < 1.3 * 32 * 32);
  for (const int i : {0, 1}) CHECK(rms_error(net(x)[i], exact[i]) < allowed_error(mode) / 2);
}

TEST_CASE("a quantized decoder stores its tied table once, and steps as it reads", "[quantize]") {
  const std::string mode = GENERATE(from_range(quantize_modes));
  TinyDecoder model(GENERATE("gpt2", "llama"));
  CAPTURE(mode, model.folder);
  const PartitionReport report = quantize_for(model.net, model.ids(0, 8), mode);
  CHECK(report.left_out.empty());
  for (const char* op : {"Embedding", "FullyConnected", "dot"}) CHECK(count_of(model.net, op) == 0);
  if (model.net.options().tie_embeddings) {
    const Symbol graph = model.net.symbol();
    const Node head = nodes_of(graph, "_quantized_dense").back();
    CHECK(nodes_of(graph, "_quantized_embedding").at(0).inputs()[1] == head.inputs()[1]);
    CHECK(head.attrs().get<int>("bits") == 8);
  }
  const Tensor whole = flatten(slice_axis(model.net(model.ids(0, 8)), 1, 7));
  CHECK(rms_error(whole, model.logits(7)) < 3 * allowed_error(mode));
  const std::size_t parameters = model.net.collect_params().size();
  KVCache cache(16);
  model.net(model.ids(0, 7), cache);
  CHECK(rms_error(model.net(model.ids(7, 8), cache), whole) < 1e-2);
  CHECK(model.net.collect_params().size() == parameters);
}

TEST_CASE("a table of 16 bits is quantized, and its rows keep their type", "[quantize]") {
  random::seed(1);
  const Tensor table = cast(random::normal({8, 64}), DType::bfloat16);
  Fn net([&](const Tensor& ids) { return embedding(ids, table); });
  CHECK(quantize_for(net, arange(0, 8), "w8").rewritten.at(0).bytes_before == 2 * 8 * 64);
  CHECK(relative_error(net(arange(0, 8)), table) < 0.01);
}

TEST_CASE("quantize copes with zero, tiny and huge weights", "[quantize]") {
  random::seed(1);
  const std::string mode = GENERATE(from_range(quantize_modes));
  const Tensor w = random::normal({4, 32}) * reshape(vector_of({0, 1e-42F, 1e-20F, 1e30F}), {4, 1});
  Fn net([&](const Tensor& a) { return fully_connected(a, w); });
  const Tensor x = eye(32);
  const Tensor exact = cast(net(x), DType::float64);
  CHECK(quantize_for(net, x, mode).rewritten.at(0).error < allowed_error(mode));
  const Tensors columns = split(cast(net(x), DType::float64), 4);
  for (const int i : {0, 1}) CHECK(max(abs(columns[i])).item<double>() == 0);
  for (const int i : {2, 3}) CHECK(rms_error(columns[i], split(exact, 4)[i]) < allowed_error(mode));
}

TEST_CASE("quantize says why it leaves a layer in floats", "[quantize]") {
  random::seed(1);
  const Tensor w = random::normal({4, 4});
  const Tensor broken = w / 0.0;
  const Tensor wide = cast(w, DType::float64);
  const Tensor filters = random::normal({4, 1, 1, 4});
  const Tensor long_row = ones({1, 65540});
  const Tensor x = random::normal({4, 4});
  const auto check = [&](const std::string& reason, const std::function<Tensor(const Tensor&)>& f) {
    Fn net(f);
    const PartitionReport report = quantize_for(net, x, "int8");
    CHECK(report.rewritten.empty());
    CHECK_THAT(reasons_in(report).at(0), says(reason));
    CHECK_THAT(printed(report), says(reason));
    CHECK_SAME(net(x), f(x));
    CHECK_ERROR(quantize_for(net, x, "int8", {{"strict", true}}), says("strict") && says(reason));
  };
  check("NaN or an infinity", [&](const Tensor& a) { return dot(a, broken); });
  check("float64", [&](const Tensor& a) { return dot(cast(a, DType::float64), wide); });
  check("left operand", [&](const Tensor& a) { return dot(w, a); });
  check("weights depend on the inputs", [&](const Tensor& a) { return fully_connected(a, a); });
  check("bias depends", [&](const Tensor& a) { return fully_connected(a, w, sum(a, {0})); });
  check("transposes", [&](const Tensor& a) { return dot(a, w, {.transpose_a = true}); });
  check("was 0 for all", [&](const Tensor& a) { return dot(a * 0.0, w); });
  check("no finite range", [&](const Tensor& a) { return dot(log(a), w); });
  check("65540 terms", [&](const Tensor& a) {
    return fully_connected(tile(reshape(slice_axis(a, 0, 0, 1), {1, 4}), {1, 16385}), long_row);
  });
  check("no quantized form", [&](const Tensor& a) {
    return deconvolution(reshape(a, {1, 4, 2, 2}), filters);
  });
  check("channels are last", [&](const Tensor& a) {
    return invoke(
        "Convolution", {reshape(a, {1, 2, 2, 4}), filters},
        {{"kernel", Shape{1, 1}}, {"num_filter", 4}, {"no_bias", true}, {"layout", "NHWC"}})[0];
  });
  check("loop or a branch", [&](const Tensor& a) {
    return cond(
        sum(a) > 0, [&] { return Tensors{dot(a, w)}; }, [&] { return Tensors{a}; })[0];
  });
}

TEST_CASE("exclude keeps layers and their BatchNorm in floats", "[quantize]") {
  random::seed(1);
  nn::HybridSequential net = normalized_cnn();
  const Tensor x = random::normal({8, 4, 6, 6});
  const Tensor exact = net(x);
  const PartitionReport report = quantize_for(net, x, "int8", {{"exclude", "0"}, {"strict", true}});
  CHECK(reasons_in(report) == Strings{"excluded by '0'"});
  CHECK(count_of(net, "Convolution") == 1);
  CHECK(count_of(net, "BatchNorm") == 1);
  // A second step takes what the first has left.
  CHECK(quantize_for(net, x, "w8", {{"exclude", "BatchNorm"}}).rewritten.size() == 1);
  CHECK(count_of(net, "BatchNorm") == 1);
  CHECK(rms_error(net(x), exact) < 0.03);
}

TEST_CASE("quantize folds the other kinds of BatchNorm, but none along another axis",
          "[quantize]") {
  random::seed(1);
  const auto [op, axis, remain] = GENERATE(table<std::string, int, std::size_t>(
      {{"_contrib_BatchNormWithReLU", -1, 0}, {"BatchNorm", -1, 0}, {"BatchNorm", 1, 1}}));
  const std::string mode = GENERATE("dynamic", "w8");
  Tensors operands{{}, random::normal({8}), random::normal({8}), random::normal({8})};
  operands.push_back(random::uniform({8}, 0.5, 2));
  const Tensor w = random::normal({8, 8});
  const auto forward = [&, op = op, axis = axis](const Tensor& a) {
    Tensors inputs = operands;
    inputs[0] = dot(a, w);
    return invoke(op, inputs, {{"axis", axis}})[0];
  };
  Fn net(forward);
  const Tensor x = random::normal({2, 8, 8});
  quantize_for(net, x, mode);
  CHECK(count_of(net, op) == remain);
  CHECK(rms_error(net(x), forward(x)) < 0.02);
}

TEST_CASE("quantize works beside an earlier step's subgraphs, but not within them", "[quantize]") {
  random::seed(1);
  nn::HybridSequential net = normalized_cnn();
  const Tensor x = random::normal({8, 4, 6, 6});
  const Tensor exact = net(x);
  net.optimize_for(x, {.backend = backend_claiming({"Convolution", "BatchNorm"})});
  const PartitionReport report = quantize_for(net, x, "int8");
  CHECK(report.rewritten.size() == 1);
  CHECK_THAT(reasons_in(report).at(0), says("earlier step"));
  CHECK(rms_error(net(x), exact) < 0.03);

  net.hybridize({.backend = backend_of({})});
  net(x);
  CHECK_ERROR(quantize_for(net, x, "w8"), says("apply it before"));
}

TEST_CASE("a block with BatchNorm folded refuses training mode", "[quantize]") {
  random::seed(1);
  nn::HybridSequential net = normalized_cnn();
  const Tensor x = random::normal({8, 4, 6, 6});
  const Tensor exact = net(x);
  net.hybridize({.backend = "quantize"}, {{"calibration", calibration_of({x})}});
  {
    const autograd::TrainMode training;
    CHECK_ERROR(net(x), says("prediction alone") && says("BatchNorm"));
  }
  CHECK(rms_error(net(x), exact) < 0.03);
  CHECK(count_of(net, "_quantize") == 2);
  net.hybridize();
  CHECK_SAME(net(x), exact);  // Calibration has left the statistics alone.
  const autograd::Record recording;
  net(x).backward();
}

TEST_CASE("the hybrid children of a plain block are quantized each by itself", "[quantize]") {
  random::seed(1);
  nn::Sequential net;
  const nn::Dense& first = net.add(nn::Dense(8));
  const nn::Dense& second = net.add(nn::Dense(8));
  net.initialize(init::Xavier());
  const Tensor x = random::normal({8, 8});
  const Tensor exact = net(x);
  CHECK_ERROR(net.hybridize({.backend = "quantize"}, {{"calibration", calibration_of({x})}}),
              says("samples of its own"));
  net.hybridize({.backend = "quantize"});
  CHECK(rms_error(net(x), exact) < 0.03);
  CHECK(count_of(first, "_quantized_dense") + count_of(second, "_quantized_dense") == 2);
}

TEST_CASE("a quantized layer refuses to give gradients", "[quantize]") {
  nn::HybridSequential net = small_mlp();
  Tensor x = ones({2, 4});
  quantize_for(net, x, "dynamic");
  x.attach_grad();
  const autograd::Record recording;
  CHECK_ERROR(net(x).backward(), says("quantized") && says("gradient"));
}

TEST_CASE("the report names the layer that loses most", "[quantize]") {
  random::seed(1);
  const Tensor w = random::normal({16, 16});
  const Tensor spike = concat({full({1}, 300), ones({15})}, 0);
  const Tensor deaf = w / reshape(square(spike), {16, 1});
  const Tensor other = random::normal({16, 16});
  Fn net([&](const Tensor& a) { return dot(dot(dot(a, w) * spike, deaf), other); });
  const PartitionReport report = quantize_for(net, random::normal({32, 16}), "int8");
  const PartitionReport::RewriteEntry worst = report.largest_errors(1).at(0);
  CHECK(worst.name == report.rewritten.at(1).name);
  CHECK(worst.error > 10 * report.largest_errors(5).at(1).error);
  CHECK_THAT(printed(report), says("largest errors: " + worst.name) && says("rewrote 3 nodes") &&
                                  says(std::to_string(report.bytes_saved()) + " bytes are saved"));
}

TEST_CASE("verify holds the quantized outputs to the tolerance", "[quantize]") {
  random::seed(1);
  nn::HybridSequential net = normalized_cnn();
  const Tensor x = random::normal({8, 4, 6, 6});
  const Tensor exact = net(x);
  CHECK_ERROR(quantize_for(net, x, "w4", {{"verify", true}, {"tolerance", 0.01}}),
              says("output 0 is off by") && says("allows 1%"));
  CHECK_SAME(net(x), exact);
  CHECK_THAT(printed(quantize_for(net, x, "w8", {{"verify", true}})),
             says("output 0 is off by 0."));
}

TEST_CASE("quantize refuses options that would do nothing", "[quantize]") {
  nn::HybridSequential net = small_mlp();
  const Tensor x = ones({2, 4});
  const auto error_for = [&](const std::string& mode, const Options& options) {
    return error_of([&] { quantize_for(net, x, mode, options); });
  };
  CHECK_THAT(error_for("int4", {}), says("must be one of"));
  CHECK_THAT(error_for("int8", {{"calibration", ""}}), says("needs the option 'calibration'"));
  CHECK_THAT(error_for("w8", {{"ranges", "mse"}}), says("'ranges' applies only"));
  CHECK_THAT(error_for("int8", {{"percentile", 99}}), says("'percentile' applies only"));
  CHECK_THAT(error_for("int8", {{"ranges", "percentile"}, {"percentile", 0.99}}), says("above 50"));
  CHECK_THAT(error_for("dynamic", {{"group_size", 32}}), says("'group_size' applies only"));
  for (const int size : {-8, 12, 2048}) {
    CHECK_THAT(error_for("w4", {{"group_size", size}}), says("multiple of 8"));
  }
  CHECK_THAT(error_for("w8", {{"tolerance", 1}}), says("verify=true"));
  CHECK_THAT(error_for("w8", {{"min_subgraph_size", 2}}), says("no subgraphs"));
}

TEST_CASE("quantize works on a graph that no block owns, with or without a sample", "[quantize]") {
  random::seed(1);
  const std::string mode = GENERATE(from_range(quantize_modes));
  nn::HybridSequential net = normalized_cnn();
  const Tensor x = random::normal({8, 4, 6, 6});
  net.hybridize();
  const Tensor exact = net(x);
  TensorMap arrays;
  for (const auto& [path, parameter] : net.collect_params()) arrays[path] = parameter->data();
  const Calibration calibration = calibration_of({x});
  const Options options{{"mode", mode}, {"calibration", calibration}};
  for (const bool has_sample : {false, true}) {
    TensorMap given = arrays;
    if (has_sample) given["data"] = x;
    const Symbol graph = net.symbol().optimize_for("quantize", given, options);
    CHECK(nodes_of(graph, "_quantized_dense").size() == 1);
    CHECK(std::ranges::count(graph.input_names(), "0.weight") == 0);
    given.erase("data");
    CHECK(rms_error(SymbolBlock(graph, {"data"}, given)(x), exact) < allowed_error(mode));
  }
  arrays.erase("0.weight");
  CHECK_ERROR(net.symbol().optimize_for("quantize", arrays, options), says("value of '0.weight'"));
}

TEST_CASE("quantizing gives the same bits on any number of threads", "[quantize]") {
  random::seed(1);
  const Tensor w = random::normal({96, 1024});
  const Tensor ids = arange(0, 96);
  Tensors tables;
  for (const int threads : {1, 3}) {
    const ThreadCount count(threads);
    Fn net([&](const Tensor& x) { return embedding(x, w); });
    CHECK(quantize_for(net, ids, "w4").rewritten.size() == 1);
    tables.push_back(net(ids));
  }
  CHECK_SAME(tables[0], tables[1]);
}

}  // namespace
}  // namespace parton::test
