
#include "support/support.h"

namespace parton::test {
namespace {

Symbol dense_then_relu() {
  SymbolBuilder builder;
  const Value x = builder.add(Node::variable("data"));
  const Value weight = builder.add(Node::variable("weight"));
  const Value y = builder.add(
      Node::apply("FullyConnected", "fc", {x, weight}, {{"num_hidden", 4}, {"no_bias", true}}));
  return builder.build({builder.add(Node::apply("relu", "act", {y}))});
}

TEST_CASE("inference settles parameters, and leaves unknown what it cannot know", "[graph]") {
  const Symbol graph = dense_then_relu();
  const Symbol known = graph.infer(std::vector<GraphInput>{{{{2, 3}}}, {.constant = true}});
  CHECK(known.spec_of({1}).shape == Shape{4, 3});
  CHECK(known.spec_of(known.outputs()[0]).shape == Shape{2, 4});
  CHECK(known.node(2).is_constant_input(1));
  CHECK(!known.node(2).is_constant());
  CHECK(flops_of(known.node(2)) == 2 * 2 * 3 * 4);

  const std::vector<GraphInput> nothing(2);
  CHECK(!graph.infer(nothing).node(3).has_specs());
  CHECK_ERROR(graph.infer_all(nothing), says("fc: FullyConnected") && says("'data' is not known"));
}

TEST_CASE("nodes carry canonical names and complete attributes", "[graph]") {
  const Node node = Node::apply("_Plus", "sum", {{0}, {0}}, {{"__note__", "kept"}});
  CHECK(node.op() == "elemwise_add");
  CHECK(node.attrs().get("__note__", "") == "kept");
  const Node conv =
      Node::apply("Convolution", "conv", {{0}, {1}, {2}}, {{"kernel", "[3,3]"}, {"num_filter", 2}});
  CHECK(conv.attrs().get("stride", "") == "(1, 1)");
  CHECK_ERROR(conv.with_attrs({{"stride", Shape{0, 1}}}), says("'stride' is 0"));
}

TEST_CASE("a loop keeps its body when its attributes change", "[graph]") {
  Fn doubling([](const Tensors& in) {
    return while_loop([](const Tensors& n) { return n[0] > 0; },
                      [](const Tensors& n) {
                        return LoopResult{{}, {n[0] * 2}};
                      },
                      in, 3)
        .states;
  });
  doubling.hybridize();
  CHECK(doubling(ones({1})).item() == 8);
  const Symbol longer =
      rewrite(doubling.symbol(), [](const Node& node, SymbolBuilder& builder) -> Replacement {
        if (node.op() != "_while_loop") return std::nullopt;
        return builder.add_all(node.with_attrs({{"max_iterations", 5}}));
      });
  CHECK(invoke(longer, {ones({1})})[0].item() == 32);
}

TEST_CASE("a graph must be ordered, with distinct variables", "[graph]") {
  CHECK_ERROR(Symbol({Node::apply("exp", "loop", {{0}})}, {{0}}), says("not defined before it"));
  CHECK_ERROR(Symbol({Node::variable("x"), Node::variable("x")}, {}),
              says("two variables are named 'x'"));
  CHECK_ERROR(Symbol({Node::variable("x")}, {{0, 1}}), says("does not exist"));
}

TEST_CASE("rewriting replaces nodes and drops what is left unused", "[graph]") {
  const Symbol graph = dense_then_relu();
  const Symbol changed =
      rewrite(graph, [](const Node& node, SymbolBuilder& builder) -> Replacement {
        if (node.op() != "relu") return std::nullopt;
        return builder.add_all(Node::apply(
            "tanh", "fc",
            builder.node(node.inputs()[0].node).op() == "FullyConnected" ? std::vector<Value>{{0}}
                                                                         : node.inputs()));
      });
  CHECK(ops_of(changed) == Strings{"tanh"});
  CHECK(changed.input_names() == Strings{"data", "weight"});
  CHECK(changed.output_names() == Strings{"fc_1_output"});
  CHECK(Uses(graph).sole_consumer({2}) == 3);
  CHECK(!Uses(graph).sole_consumer({3}));
  CHECK_ERROR(Uses(graph).count({2, 1}), says("no output 1 of node 2"));
  CHECK_ERROR(Uses(graph).consumers(4), says("no node 4"));
}

TEST_CASE("no depth of graph overflows the stack", "[graph]") {
  constexpr int depth = 100'000;
  Fn net([](const Tensor& x) {
    Tensor y = x;
    for (int i = 0; i < depth; ++i) y = i % 7 == 0 ? abs(y) : y + 1.0;
    return y;
  });
  const Tensor x = zeros({1});
  const float expected = depth - 14'286;  // One for each step that is not a seventh.
  CHECK(net.optimize_for(x, {.backend = backend_claiming({"_plus_scalar"})}).subgraphs.size() ==
        14'286);
  CHECK(net(x).item() == expected);
  const Symbol flat = flatten_subgraphs(Symbol::from_json(net.symbol().to_json()));
  CHECK(invoke(flat, {x})[0].item() == expected);
}

}  // namespace
}  // namespace parton::test
