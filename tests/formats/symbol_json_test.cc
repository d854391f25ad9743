
#include "support/support.h"

namespace parton::test {
namespace {

Symbol graph_of(const std::string& nodes, const std::string& heads, const std::string& attrs = "") {
  return Symbol::from_json(R"({"nodes": [)" + nodes + R"(], "arg_nodes": [], "heads": [)" + heads +
                           "]" + attrs + "}");
}

std::string variable(const std::string& name) {
  return R"({"op": "null", "name": ")" + name + R"(", "inputs": []},)";
}

TEST_CASE("a model that MXNet exported gives MXNet's results in both modes", "[formats]") {
  TensorMap results;
  for (const auto& [name, value] : load_tensors(fixture("mxnet/net-results.params"))) {
    results[name] = value;
  }
  SymbolBlock net = SymbolBlock::imports(fixture("mxnet/net-symbol.json"), {"data"},
                                         fixture("mxnet/net-0000.params"));
  CHECK_CLOSE(net(results["data"]), results["inference"]);
  const autograd::TrainMode training;
  CHECK_CLOSE(net(results["data"]), results["training"]);
  CHECK_CLOSE(net.collect_params().at("batchnorm0_running_mean").data(), results["running_mean"]);
  CHECK_CLOSE(net.collect_params().at("batchnorm0_running_var").data(), results["running_var"]);
}

TEST_CASE("a file of MXNet 0.8 gains its states and loses its label", "[formats]") {
  const Symbol graph = graph_of(
      variable("data") + variable("bn_gamma") + variable("bn_beta") + variable("label") + R"json(
      {"op": "BatchNorm", "name": "bn", "param": {"eps": "0", "fix_gamma": "False"},
       "attr": {"ctx_group": "a", "gamma_lr_mult": "2"}, "backward_source_id": -1,
       "inputs": [[0, 0], [1, 0], [2, 0]]},
      {"op": "Flatten", "name": "flat_label", "inputs": [[3, 0]]},
      {"op": "LinearRegressionOutput", "name": "out", "inputs": [[4, 0], [5, 0]]})json",
      "[6, 0]");
  CHECK(graph.state_names() == Strings{"bn_moving_mean", "bn_moving_var"});
  CHECK(graph.node(1).attrs().get("__lr_mult__", 0) == 2);
  CHECK(graph.node(4).attrs().get("__init__", "") == R"(["one", {}])");
  SymbolBlock net(graph, {"data"},
                  TensorMap{{"bn_gamma", vector_of({3})},
                            {"bn_beta", vector_of({1})},
                            {"bn_moving_mean", vector_of({2})},
                            {"bn_moving_var", vector_of({4})}});
  CHECK(net(full({1, 1}, 6)).item() == 7);
}

TEST_CASE("old meanings of attributes are translated", "[formats]") {
  const std::string argmax =
      variable("x") +
      R"({"op": "argmax", "name": "a", "attr": {"axis": "-1"}, "inputs": [[0, 0]]})";
  const Tensors x{Tensor::from(Floats{1, 2, 5, 3}, {2, 2})};
  CHECK(invoke(graph_of(argmax, "[1, 0]"), x)[0].to_vector() == Floats{2});
  CHECK(invoke(graph_of(argmax, "[1, 0]", R"(, "attrs": {"mxnet_version": ["int", 905]})"), x)[0]
            .to_vector() == Floats{1, 0});

  const Symbol deferred = graph_of(
      R"json({"op": "null", "name": "w", "attrs": {"__shape__": "(4, 0)"}, "inputs": []})json",
      "[0, 0]");
  CHECK(deferred.node(0).declared_spec().shape == Shape{4, -1});
  CHECK_THAT(deferred.to_json(), says("(4, 0)"));
}

TEST_CASE("harmless variations of the JSON read alike", "[formats]") {
  const Symbol graph = Symbol::from_json(
      "\xEF\xBB\xBF{\r\n"
      R"("heads": [[0, 0, 0]], "nodes": [
      {"inputs": [[1.0, "0"]], "attrs": {"scalar": 2.5}, "name": "größe \"1\"", "op": "_mul_scalar"},
      {"op": "null", "name": "データ", "inputs": []}]})");
  CHECK(invoke(graph, {vector_of({2})})[0].item() == 5);
  CHECK_THAT(graph.to_json(), says("データ") && says(R"(größe \"1\")"));
  CHECK(Symbol::from_json(graph.to_json()).to_json() == graph.to_json());
}

TEST_CASE("numbers stand for text, and UTF-16 for UTF-8", "[formats]") {
  const std::u16string text =
      u"\uFEFF"
      uR"({"heads": [[1, 0]], "nodes": [
      {"op": "null", "name": "größe", "inputs": [], "attrs": null},
      {"op": "sum", "name": 1, "inputs": [[0, 0]],
       "attrs": {"axis": [0.0, -1], "keepdims": true, "exclude": 0.0}}],
      "attrs": {"mxnet_version": ["int", 10901.0]}})";
  const TempFolder folder;
  std::string bytes(reinterpret_cast<const char*>(text.data()), 2 * text.size());
  for (int byte_order = 0; byte_order < 2; ++byte_order) {
    write_file(folder / "wide.json", bytes);
    const Symbol graph = Symbol::load(folder / "wide.json");
    CHECK(graph.input_names() == Strings{"größe"});
    CHECK_SAME(invoke(graph, {ones({2, 1, 3})})[0], full({1, 1, 1}, 6));
    for (std::size_t i = 0; i < bytes.size(); i += 2) std::swap(bytes[i], bytes[i + 1]);
  }
}

TEST_CASE("each limit is refused by name", "[formats]") {
  const auto repeated = [](const std::string& text, int times) {
    std::string all;
    while (times-- > 0) all += text;
    return all;
  };
  CHECK_ERROR(graph_of(repeated("{},", 1'000'001), ""), says("limit of 1000000 nodes"));
  CHECK_ERROR(graph_of("", repeated(",,,,,,,,", 2'000'000)), says("limit of 16000000 values"));

  const auto nested = [&](int depth) {
    return repeated(R"({"op": "Moon", "name": "m", "inputs": [], "subgraphs": [{"nodes": [)",
                    depth) +
           repeated(R"(], "heads": []}]})", depth);
  };
  CHECK(graph_of(nested(16), "[0, 0]").nodes().size() == 1);
  CHECK_ERROR(graph_of(nested(17), "[0, 0]"), says("nested more than 16 deep"));

  const auto node = [](const std::string& op, const std::string& attrs, int input = 0) {
    return R"({"op": ")" + op + R"(", "name": "n", "inputs": [[)" + std::to_string(input) +
           R"(, 0]], "attrs": {)" + attrs + "}}";
  };
  std::string attrs = R"("a": 1)";
  for (int i = 0; i < 1024; ++i) attrs += ", \"" + std::to_string(i) + "\": 1";
  const std::string x = variable("x");
  CHECK_ERROR(graph_of(x + node("exp", attrs), "[1, 0]"), says("1025 attributes"));
  CHECK_ERROR(graph_of(x + node("Reshape", R"("shape": ")" + repeated("1,", 13) + '"'), "[1, 0]"),
              says("at most 12 axes"));
  CHECK_ERROR(graph_of(x + node("split", R"("num_outputs": 2e9)"), "[1, 0]"), says("65536"));
  std::string splits = x + node("split", R"("num_outputs": 65536)");
  for (int i = 1; i < 250; ++i) splits += "," + node("split", R"("num_outputs": 65536)", i);
  CHECK_ERROR(graph_of(splits, "[250, 0]"), says("outputs in all"));
}

TEST_CASE("bad symbol files name the file and the cause", "[formats]") {
  const TempFolder folder;
  const auto error_for = [&](const std::string& bytes) {
    write_file(folder / "bad.json", bytes);
    std::string message = error_of([&] { Symbol::load(folder / "bad.json"); });
    CHECK_THAT(message, says("bad.json: ") && !says("\n"));
    CHECK(message.size() < 700);
    return message;
  };
  CHECK_THAT(error_for(""), says("empty"));
  CHECK_THAT(error_for("version https://git-lfs.github.com/spec/v1\n"), says("Git LFS"));
  CHECK_THAT(error_for(read_file(fixture("mxnet/net-symbol.json")).substr(0, 500)),
             says("cut short"));
  CHECK_THAT(error_for("{'nodes': []}"), says("not valid JSON") && says("line 1, column 2"));
  CHECK_THAT(error_for(R"({"heads": [], "nodes": [{"op": "null", "name": "a\nb", "inputs": [],
                           "attrs": {"__shape__": ")" +
                       std::string(100'000, 'x') + "\"}}]}"),
             says("node 'a?b'") && says("must be a tuple of integers"));
  CHECK_THAT(error_for(read_file(fixture("mxnet/net-0000.params"))), says("swapped"));
  CHECK_THAT(error_for("[1, 2]"), says("not a symbol"));
  CHECK_THAT(error_for(std::string(100'000, '[')), says("nested more than"));
  CHECK_ERROR(Symbol::load(folder / "absent.json"), says("absent.json: cannot open"));

  CHECK_ERROR(graph_of(R"({"op": "exp", "name": "e", "inputs": [[5, 0]]})", "[0, 0]"),
              says("node 0: the entry [5,0] is out of range"));
  CHECK_ERROR(graph_of(R"({"op": "exp", "name": "e", "inputs": [[0, 0]]})", "[0, 0]"),
              says("cycle"));
  CHECK_ERROR(
      graph_of(variable("x") + R"({"op": "exp", "name": "e", "inputs": [[0, 0]]})", "[1, 1]"),
      says("node 'e': its output 1 is used"));
  CHECK_ERROR(graph_of(variable("x") + R"({"op": "exp", "inputs": []})", "[1, 0]"),
              says("node 1: \"name\" is missing"));
}

TEST_CASE("unknown operators can be looked at, and importing lists them all", "[formats]") {
  const Symbol graph = graph_of(variable("data") + R"(
      {"op": "Moon", "name": "a", "inputs": [[0, 0]]},
      {"op": "Sun", "name": "b", "inputs": [[1, 2]]},
      {"op": "Custom", "name": "c", "attrs": {"op_type": "softmax"}, "inputs": [[2, 0]]})",
                                "[3, 0]");
  CHECK(graph.node(1).is_unknown());
  CHECK_ERROR(SymbolBlock(graph, {"data"}),
              says("unknown operators: Moon, Sun") && says("(softmax) were Python code"));
}

}  // namespace
}  // namespace parton::test
