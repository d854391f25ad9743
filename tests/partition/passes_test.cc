
#include "support/support.h"

namespace parton::test {
namespace {

// Multiplies the first output by a new weight.
Symbol add_gain(const Symbol& graph, PassContext& context) {
  SymbolBuilder builder;
  for (const Node& node : graph.nodes()) builder.add(node);
  const Value gain =
      builder.add(context.add_parameter("gain", full({1}, context.options().get("gain", 3.0))));
  return builder.build(
      {builder.add(Node::apply("broadcast_mul", "gained", {graph.outputs()[0], gain}))});
}

TEST_CASE("a weight that a pass adds reaches later steps, the parameters and the file",
          "[passes]") {
  Fn net([](const Tensor& x) { return x + static_cast<double>(x.shape()[0]); });
  const Tensor x = ones({1});
  CHECK(
      net.optimize_for(x, {.backend = add_pass(new_backend(), add_gain).name()}).added_parameters ==
      Strings{"gain"});
  Strings seen;
  const std::string second = backend_of(
      {.pre_partition = [&](const Symbol& graph, const Options&) { seen = graph.input_names(); }});
  CHECK(net.optimize_for(x, {.backend = second}).claimed_nodes() == 2);
  CHECK(seen == Strings{"data", "gain"});
  CHECK(net(x).item() == 6);

  net.collect_params().at("gain").set_data(vector_of({5}));
  CHECK(net(x).item() == 10);
  CHECK(TempFolder().round_trip(net).collect_params().at("gain").data().item() == 5);
  CHECK(net(ones({2})).to_vector() == Floats{15, 15});  // A retrace finds it again.
  CHECK(net.collect_params().size() == 1);

  net.hybridize();
  CHECK(net.collect_params().size() == 0);
  CHECK(net(x).item() == 2);
}

TEST_CASE("a pass applied twice makes two weights", "[passes]") {
  const std::string backend = add_pass(new_backend(), add_gain).name();
  Fn net([](const Tensor& x) { return x; });
  net.optimize_for(ones({1}), {.backend = backend});
  net.optimize_for(ones({1}), {.backend = backend}, {{"gain", 7}});
  CHECK(net.collect_params().paths() == Strings{"gain", "gain_1"});
  CHECK(net(ones({1})).item() == 21);

  TensorMap arrays;
  const Symbol graph({Node::variable("data")}, {{0}});
  CHECK(graph.optimize_for(backend, arrays).input_names() == Strings{"data", "gain"});
  CHECK(arrays.at("gain").item() == 3);
  CHECK_ERROR(graph.optimize_for(backend, {}), says("adds the arrays gain"));
}

TEST_CASE("a pass can give a subgraph an extra input, which may be a state", "[passes]") {
  RecipeCounts counts;
  std::size_t inputs_compiled = 0;
  Backend& backend = add_script(new_backend(), {.compile = [&](const CompileRequest& request) {
                                  inputs_compiled = request.inputs.size();
                                  return interpreting(counts)(request);
                                }});
  add_pass(backend, [](const Symbol& graph, PassContext& context) {
    return rewrite(graph, [&](const Node& node, SymbolBuilder& builder) -> Replacement {
      if (node.subgraph() == nullptr) return std::nullopt;
      return builder.add_all(
          node.with_inputs({node.inputs()[0], builder.add(context.add_state("table", ones({4})))}));
    });
  });
  Fn net([](const Tensor& x) { return exp(x); });
  CHECK(net.optimize_for(zeros({1}), {.backend = backend.name()}).subgraphs.at(0).num_inputs == 2);
  CHECK(!net.collect_params().at("table").is_differentiable());
  const TempFolder folder;
  inputs_compiled = 0;
  CHECK(folder.round_trip(net)(zeros({2})).to_vector() == Floats{1, 1});
  CHECK(inputs_compiled == 2);
  CHECK(load_tensors(folder / "model-0000.params").at(0).name == "aux:table");
}

TEST_CASE("changing a weight that a pass has replaced draws a warning", "[passes]") {
  const auto double_weight = [](const Symbol& graph, PassContext& context) {
    return rewrite(graph, [&](const Node& node, SymbolBuilder& builder) -> Replacement {
      if (node.name() != "weight") return std::nullopt;
      return builder.add_all(context.add_parameter("weight", context.value_of("weight") * 2.0));
    });
  };
  nn::Dense net(1, {.use_bias = false});
  net.initialize(init::One());
  net.optimize_for(ones({1, 1}), {.backend = add_pass(new_backend(), double_weight).name()});
  CHECK(net(ones({1, 1})).item() == 2);
  CHECK(net.weight().data().item() == 1);
  const Warnings warnings;
  net.weight().set_data(full({1, 1}, 5));
  net(ones({1, 1}));
  CHECK_THAT(warnings.messages.at(0), says("parameter 'weight' has changed") && says("clear=true"));
}

TEST_CASE("a pass's memory lives with its step", "[passes]") {
  const auto count_runs = [](const Symbol& graph, PassContext& context) {
    std::any& runs = context.memory();
    runs = runs.has_value() ? std::any_cast<int>(runs) + 1 : 1;
    SymbolBuilder builder;
    for (const Node& node : graph.nodes()) builder.add(node);
    const Options attrs{{"scalar", std::any_cast<int>(runs)}};
    return builder.build({builder.add(Node::apply("_plus_scalar", "", graph.outputs(), attrs))});
  };
  const std::string backend = add_pass(add_pass(new_backend(), count_runs), count_runs).name();
  Fn net([](const Tensor& x) { return zeros(x.shape()); });
  net.hybridize({.backend = backend});
  CHECK(net(ones({1})).item() == 2);  // Each stage has its own.
  CHECK(net(ones({1, 1})).item() == 4);
  net.hybridize({.backend = backend});
  CHECK(net(ones({1})).item() == 2);
}

TEST_CASE("what a pass says joins a partitioner's report", "[passes]") {
  Backend& backend = add_pass(new_backend(), [](const Symbol& graph, PassContext& context) {
    const Node& node = graph.producer(graph.outputs()[0]);
    context.decline(node, context.excluded_by(node).value_or("too steep"));
    context.report({"log", "log", "", "a table", 0.25, 100, 30});
    context.note("a remark");
    return graph;
  });
  add_script(backend, {.supports = only({"log"})});
  Fn net([](const Tensor& x) { return exp(log(x)); });
  const PartitionReport report = net.optimize_for(ones({1}), {.backend = backend.name()});
  CHECK(report.bytes_saved() == 70);
  CHECK_THAT(printed(report), says("error 25.00%") && says("claimed 1 of 2") &&
                                  says("(exp): too steep") && says("a remark"));
  net.hybridize();
  CHECK_THAT(
      printed(net.optimize_for(ones({1}), {.backend = backend.name()}, {{"exclude", "exp"}})),
      says("(exp): exp"));
}

TEST_CASE("a faulty pass is refused, and leaves nothing behind", "[passes]") {
  Fn net([](const Tensor& x) { return exp(x); });
  const auto error_for = [&](const PassScript& pass) {
    return error_of([&] {
      net.optimize_for(zeros({2}),
                       {.backend = add_pass(add_pass(new_backend(), add_gain), pass).name()});
    });
  };
  CHECK_THAT(error_for([](const Symbol&, PassContext&) { return Symbol(); }),
             says("stage 1") && says("0 outputs, expected 1"));
  CHECK_THAT(error_for([](const Symbol&, PassContext&) {
               return Symbol({Node::variable("ghost")}, {{0}});
             }),
             says("'ghost' without a value"));
  CHECK_THAT(error_for([](const Symbol&, PassContext&) -> Symbol { throw 42; }),
             says("no std::exception"));
  CHECK(net.collect_params().size() == 0);
  CHECK(net(zeros({2})).to_vector() == Floats{1, 1});
}

}  // namespace
}  // namespace parton::test
