// What an export adds for MXNet's sake, and what its ends are called.
#include "support/support.h"

namespace parton::test {
namespace {

int occurrences(const std::string& text, const std::string& word) {
  int count = 0;
  for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1))
    ++count;
  return count;
}

std::string exported_json(const HybridBlock& net, const ExportOptions& options = {}) {
  const TempFolder folder;
  net.export_model(folder / "model", 0, options);
  return read_file(folder / "model-symbol.json");
}

TEST_CASE("an export has guards only where MXNet needs them", "[export]") {
  const auto guards = [](nn::HybridSequential net, const Shape& input, const std::string& backend) {
    net.hybridize({.backend = backend});
    net(ones(input));
    CHECK(occurrences(exported_json(net, {.flatten_subgraphs = true}), "__guard__") == 0);
    return occurrences(exported_json(net), "__guard__");
  };
  const Shape images{1, 2, 4, 4};
  CHECK(guards(fixture_net(), images, "") == 0);
  CHECK(guards(fixture_net(), images, backend_of({})) == 0);
  // The second subgraph reads no data input: a variable and its shape.
  CHECK(guards(small_mlp(), {1, 2}, backend_claiming({"FullyConnected"})) == 2);
  // A copy for the convolution's result.
  CHECK(guards(fixture_net(), images, backend_claiming({"Convolution"})) == 1);
  // And a body around the convolution, with three variables and a copy.
  CHECK(guards(fixture_net(), images, backend_claiming({"FullyConnected"})) == 2 + 5);
}

TEST_CASE("an import has no guards, and exports to the same bytes", "[export]") {
  nn::HybridSequential net = fixture_net();
  const Tensor x = random::normal({1, 2, 4, 4});
  net.optimize_for(x, {.backend = backend_claiming({"BatchNorm", "FullyConnected"})});
  net.optimize_for(x, {.backend = backend_claiming({"Convolution", "_CachedOp"})});
  const std::string json = exported_json(net);
  REQUIRE(occurrences(json, "__guard__") > 5);
  const TempFolder folder;
  SymbolBlock imported = folder.round_trip(net);
  CHECK(ops_of(imported.symbol()) == ops_of(net.symbol()));
  CHECK(ops_of(flatten_subgraphs(imported.symbol())) == ops_of(flatten_subgraphs(net.symbol())));
  CHECK(imported.symbol().output_names() == net.symbol().output_names());
  CHECK(exported_json(imported) == json);
  CHECK(Symbol::from_json(json).to_json() == json);
  CHECK_SAME(imported(x), net(x));
}

TEST_CASE("a graph that does not know its data inputs is anchored to all that may be", "[export]") {
  nn::HybridSequential net = small_mlp();
  net.optimize_for(ones({1, 2}), {.backend = backend_claiming({"FullyConnected"})});
  const std::string json = exported_json(net, {.input_names = {"features"}});
  CHECK(Symbol::from_json(json).to_json() == json);
}

TEST_CASE("an export can name its inputs and outputs", "[export]") {
  Fn net([](const Tensors& in) { return Tensors{exp(in[1]) - in[0], in[0]}; });
  const Tensors inputs{vector_of({1, 2}), vector_of({0, 0})};
  net.optimize_for(inputs, {.backend = backend_claiming({"broadcast_sub"})});
  const ExportOptions names{.input_names = {"data1", "größe"}, .output_names = {"exp", "same"}};
  const TempFolder folder;
  net.export_model(folder / "m", 0, names);
  SymbolBlock imported =
      SymbolBlock::imports(folder / "m-symbol.json", names.input_names, folder / "m-0000.params");
  CHECK(imported(inputs)[0].to_vector() == Floats{0, -1});
  CHECK(imported.symbol().output_names() == Strings{"exp_output", "same_output"});
  CHECK(exported_json(imported, names) == read_file(folder / "m-symbol.json"));

  CHECK_ERROR(exported_json(net, {.input_names = {"x"}}), says("takes 2: data0, data1"));
  CHECK_ERROR(exported_json(net, {.input_names = {"x", "x"}}), says("two variables are named 'x'"));
  CHECK_ERROR(exported_json(net, {.output_names = {"y"}}), says("has 2 outputs"));
  CHECK_ERROR(exported_json(net, {.output_names = {"y", "data0"}}),
              says("'data0' is also that of"));
}

TEST_CASE("a graph can end at any node, inside a subgraph too", "[export]") {
  Fn net([](const Tensor& x) { return sin(split(exp(x), 2, 0)[1]); });
  net.optimize_for(ones({2}), {.backend = backend_of({})});
  const auto up_to = [&](const Strings& names) {
    return invoke(up_to_nodes(net.symbol(), names), {vector_of({0, 1})});
  };
  CHECK_CLOSE(up_to({"exp"}).at(0), exp(vector_of({0, 1})));
  CHECK(up_to({"slicechannel"}).size() == 2);
  CHECK(up_to({"sin_output", "slicechannel_output0"}).at(1).item() == 1);
  CHECK_ERROR(up_to({"expp"}), says("no node 'expp'; did you mean 'exp'?"));
}

TEST_CASE("a scalar that only broadcasts needs no NumPy mode, and comes back a scalar",
          "[export]") {
  const bool only_broadcasts = GENERATE(true, false);
  Fn net;
  Parameter& scale = net.param("scale", {}, {.init = init::Constant(3)});
  net.body = [&](const Tensors& x) {
    return Tensors{x[0] * (only_broadcasts ? exp(scale.data()) : expand_dims(scale.data(), 0))};
  };
  net.initialize();
  const Tensor expected = net(ones({2}));
  const TempFolder folder;
  CHECK_SAME(folder.round_trip(net)(ones({2})), expected);
  CHECK(occurrences(exported_json(net), "is_np_shape") == (only_broadcasts ? 0 : 1));

  save_tensors(folder / "model-0000.params", {{"arg:scale", vector_of({3})}});  // As MXNet would.
  net.load_parameters(folder / "model-0000.params");
  SymbolBlock again =
      SymbolBlock::imports(folder / "model-symbol.json", {"data"}, folder / "model-0000.params");
  CHECK(again.collect_params().at("scale").shape() == Shape{});
}

}  // namespace
}  // namespace parton::test
