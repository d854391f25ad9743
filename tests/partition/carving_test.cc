#include <algorithm>
#include <map>

#include "support/support.h"

namespace parton::test {
namespace {

using OperatorGroups = std::vector<Strings>;

// The operators of each subgraph.
OperatorGroups groups_of(const PartitionReport& report) {
  OperatorGroups groups;
  for (const PartitionReport::SubgraphEntry& subgraph : report.subgraphs) {
    groups.emplace_back();
    for (const PartitionReport::NodeEntry& node : subgraph.nodes) groups.back().push_back(node.op);
  }
  return groups;
}

// Partitions, and checks that the results survive that and an export.
PartitionReport partition(Fn& net, const Tensors& inputs, const std::string& backend,
                          const Options& kwargs = {}) {
  net.hybridize({.active = false});
  const Tensors eager = net(inputs);
  const Symbol before = net.symbol();
  PartitionReport report = net.optimize_for(inputs, {.backend = backend}, kwargs);
  CHECK(net.symbol().input_names() == before.input_names());
  CHECK(net.symbol().output_names() == before.output_names());
  Strings names = before.input_names();
  names.resize(inputs.size());
  for (const Tensors& outputs : {net(inputs), TempFolder().round_trip(net, names)(inputs)}) {
    REQUIRE(outputs.size() == eager.size());
    for (std::size_t i = 0; i < eager.size(); ++i) CHECK_SAME(outputs[i], eager[i]);
  }
  return report;
}

Tensors three_numbers() { return {vector_of({0.5, 1, 2})}; }

TEST_CASE("subgraphs are maximal, and single nodes count", "[partition]") {
  Fn net([](const Tensor& x) { return exp(sin(log(exp(x)))); });
  CHECK(groups_of(partition(net, three_numbers(), backend_claiming({"exp", "log"}))) ==
        OperatorGroups{{"exp", "log"}, {"exp"}});
  // A side branch joins the later subgraph that it feeds.
  Fn branch([](const Tensor& x) {
    const Tensor side = log(x);
    return exp(sin(x)) + side;
  });
  CHECK(groups_of(partition(branch, three_numbers(),
                            backend_claiming({"exp", "log", "broadcast_add"}))) ==
        OperatorGroups{{"log", "exp", "broadcast_add"}});
}

TEST_CASE("five inputs of one shape keep their names, order and meaning", "[partition]") {
  Fn net([](const Tensors& in) {
    const Tensor left = in[4] - in[1] * 2.0;
    const Tensor right = in[3] / sin(in[0]);
    return Tensors{(right - left) * in[2]};
  });
  Tensors inputs;
  for (int i = 0; i < 5; ++i) inputs.push_back(random::uniform({3}, 1, 2));
  const std::string backend = backend_claiming({"broadcast_sub", "broadcast_div", "_mul_scalar"});
  CHECK(partition(net, inputs, backend, {{"dedup_subgraph", GENERATE(false, true)}})
            .claimed_nodes() == 4);
}

TEST_CASE("groups are split where they would make a cycle", "[partition]") {
  SECTION("around an unsupported node") {
    Fn net([](const Tensor& x) {
      const Tensor a = exp(x);
      return a + sin(a);
    });
    CHECK(groups_of(partition(net, three_numbers(), backend_claiming({"exp", "broadcast_add"}))) ==
          OperatorGroups{{"exp"}, {"broadcast_add"}});
  }
  SECTION("two groups that feed each other") {
    Fn net([](const Tensors& x) {
      const Tensor a = exp(x[0]);
      const Tensor b = log(x[0]);
      return Tensors{a + b, b * a};
    });
    const std::string backend = backend_of({.supports = [](const Node& node) {
      return Verdict::in_group(node.op() == "exp" || node.op() == "broadcast_add" ? 1 : 2);
    }});
    const PartitionReport report = partition(net, three_numbers(), backend);
    CHECK(report.claimed_nodes() == 4);
    CHECK(report.subgraphs.size() == 3);
  }
  SECTION("a filter that drops a middle node") {
    Fn net([](const Tensor& x) {
      const Tensor a = exp(x);
      return a + log(a);
    });
    const PartitionReport report =
        partition(net, three_numbers(), backend_of({.filter = [](const std::vector<int>& nodes) {
                    return nodes.size() == 3 ? std::vector{nodes[0], nodes[2]} : std::vector<int>();
                  }}));
    CHECK(groups_of(report) == OperatorGroups{{"exp"}, {"broadcast_add"}});
    CHECK_THAT(report.left_out.at(0).reason, says("filter"));
  }
}

TEST_CASE("outputs keep their names, order and values", "[partition]") {
  Fn net([](const Tensors& x) {
    const Tensors parts = split(exp(x[0]), 3, 0);
    return Tensors{parts[2], parts[0], x[0], parts[2]};
  });
  const bool dedup = GENERATE(false, true);
  CHECK(partition(net, three_numbers(), backend_of({}), {{"dedup_subgraph", dedup}})
            .subgraphs.at(0)
            .num_outputs == (dedup ? 2 : 3));
}

TEST_CASE("dedup gives one input for each value and one output for each result", "[partition]") {
  Fn net([](const Tensors& x) {
    const Tensor a = x[0] * x[0];
    const Tensor b = a + x[0];
    return Tensors{sin(a), sin(b), cos(a)};
  });
  RecipeCounts counts;
  const std::string backend = backend_of(
      {.supports = only({"broadcast_mul", "broadcast_add"}), .compile = interpreting(counts)});
  const PartitionReport::SubgraphEntry plain =
      partition(net, three_numbers(), backend).subgraphs.at(0);
  CHECK(plain.num_inputs == 3);
  CHECK(plain.num_outputs == 3);
  const PartitionReport::SubgraphEntry deduped =
      partition(net, three_numbers(), backend, {{"dedup_subgraph", GENERATE("true", "True", "1")}})
          .subgraphs.at(0);
  CHECK(deduped.num_inputs == 1);
  CHECK(deduped.num_outputs == 2);
  CHECK(counts.launched == 4);
}

TEST_CASE("a review sees shapes, and may reject or annotate", "[partition]") {
  Fn net([](const Tensor& x) { return log(sin(exp(x))); });
  const std::string backend = backend_of(
      {.supports = only({"exp", "log"}), .review = [](const Symbol& body, Options& attrs) {
         attrs.set("elements", body.spec_of(body.outputs()[0]).shape.num_elements());
         attrs.set("source", body.node(0).attrs().get("__source__", ""));
         return ops_of(body) == Strings{"exp"} ? Verdict(true) : Verdict::decline("no logs today");
       }});
  const PartitionReport report = partition(net, three_numbers(), backend);
  CHECK(groups_of(report) == OperatorGroups{{"exp"}});
  CHECK_THAT(report.left_out.at(1).reason, says("no logs today"));
  CHECK(to_string(net.symbol().node(1).attrs()) == "elements=3, source=data");
}

TEST_CASE("selector hooks decide where candidates start and how they grow", "[partition]") {
  Fn net([](const Tensor& x) { return cos(abs(exp(sin(tanh(x))))); });
  const std::string backend = backend_of(
      {.starts = [](const Node& node) { return node.op() == "exp"; },
       .grows_to_input = [](const Node& member, const Node&) { return member.op() == "exp"; },
       .grows_to_output = [](const Node&,
                             const Node& consumer) { return consumer.op() != "cos"; }});
  CHECK(groups_of(partition(net, three_numbers(), backend)) ==
        OperatorGroups{{"sin", "exp", "abs"}});
}

TEST_CASE("a pattern makes one subgraph of each chain that can be fused", "[partition]") {
  const Pattern pattern{{{"exp"}}, {{"abs"}, true}, {{"Activation"}, true, [](const Node& node) {
                                                       return node.attrs().get("act_type", "") ==
                                                              "relu";
                                                     }}};
  const std::string backend =
      new_backend().add_partitioner<PatternPartitioner>(std::vector<Pattern>{pattern}).name();
  Fn net([](const Tensor& x) {
    const Tensor whole = activation(abs(exp(x)), "relu");
    const Tensor skipped = activation(exp(-whole), "relu");
    const Tensor shared = exp(activation(exp(skipped), "tanh"));
    return abs(shared) + shared;
  });
  CHECK(groups_of(partition(net, three_numbers(), backend)) ==
        OperatorGroups{{"exp", "abs", "Activation"}, {"exp", "Activation"}, {"exp"}, {"exp"}});
}

TEST_CASE("a second partitioner sees the first one's graph, with fresh shapes", "[partition]") {
  Fn net([](const Tensor& x) { return sin(sum(exp(x))); });
  Strings seen;
  Backend& backend = add_script(new_backend(), {.supports = only({"exp", "sum"})});
  add_script(backend, {.supports = [&](const Node& node) {
               seen.push_back(node.op() + " " + to_string(node.input_specs()[0].shape) +
                              to_string(node.output_specs()[0].shape));
               return node.op() == "sin";
             }});
  CHECK(groups_of(partition(net, three_numbers(), backend.name())) ==
        OperatorGroups{{"exp", "sum"}, {"sin"}});
  CHECK(seen == Strings{"_CachedOp (3,)(1,)", "sin (1,)(1,)"});
}

TEST_CASE("reserved options hold for every backend", "[partition]") {
  nn::HybridSequential net = small_mlp();
  const Tensor x = ones({1, 100});
  const auto optimize = [&](const std::string& backend, const Options& kwargs) {
    return net.optimize_for(x, {.backend = backend, .clear = true}, kwargs);
  };
  const std::string all = backend_of({});
  const std::string none =
      backend_of({.supports = [](const Node&) { return Verdict::decline("asleep"); }});

  CHECK(groups_of(optimize(all, {{"exclude", "1"}})) ==
        OperatorGroups{{"FullyConnected", "Activation"}});
  CHECK(groups_of(optimize(all, {{"exclude", "0.activation, 1"}, {"strict", true}})) ==
        OperatorGroups{{"FullyConnected"}});
  CHECK(optimize(all, {{"exclude", "Activation"}}).subgraphs.size() == 2);
  const PartitionReport small =
      optimize(all, {{"exclude", "Activation"}, {"min_subgraph_size", 2}});
  CHECK_THAT(printed(small), says("claimed 0 of 3") && says("min_subgraph_size=2") &&
                                 says("excluded by 'Activation'"));
  CHECK_THAT(printed(optimize(none, {})),
             says("claimed 0 of 3") && says("left out: 0.activation (Activation): asleep"));
  CHECK_ERROR(optimize(none, {{"strict", true}}),
              says("strict: 3 nodes") && says("'0.activation' (Activation: asleep)"));
  CHECK_ERROR(optimize(all, {{"min_subgraph_size", 0}}), says("at least 1"));
  // 1600 flops in the first layer, 8 in its activation and 48 in the second.
  CHECK(optimize(all, {{"exclude", "1"}}).claimed_share() == 1608.0 / 1656);

  const Warnings warnings;
  optimize(all, {{"exclude", "encoder"}});
  CHECK_THAT(warnings.messages.at(0), says("'encoder' is neither"));
}

TEST_CASE("verify names the first subgraph that differs", "[partition]") {
  RecipeCounts counts;
  const std::string backend = backend_of(
      {.supports = only({"exp", "log", "abs"}), .compile = [&](const CompileRequest& request) {
         return interpreting(counts, ops_of(request.subgraph) == Strings{"exp"}
                                         ? 0
                                         : request.options.get("error", 0.0))(request);
       }});
  Fn net([](const Tensor& x) { return abs(sin(log(square(exp(x))))); });
  CHECK(net.optimize_for(three_numbers(), {.backend = backend}, {{"verify", true}})
            .subgraphs.size() == 3);
  CHECK(counts.launched == 3);
  CHECK_ERROR(net.optimize_for(three_numbers(), {.backend = backend, .clear = true},
                               {{"verify", true}, {"error", 0.01}}),
              says("subgraph '" + backend + "_1' differs") && says("log_output"));
}

// Whether some edge joins two of the backend's subgraphs that no longer path keeps apart.
bool could_merge_more(const Symbol& graph, const std::string& backend) {
  std::vector<std::set<int>> ancestors;
  const auto is_ours = [&](const Node& node) {
    return node.subgraph() != nullptr && node.subgraph()->backend == backend;
  };
  for (const Node& node : graph.nodes()) {
    std::set<int> above;
    for (const Value input : node.inputs()) {
      above.insert(ancestors[input.node].begin(), ancestors[input.node].end());
    }
    for (const Value input : node.inputs()) {
      if (is_ours(node) && is_ours(graph.producer(input)) && !above.contains(input.node)) {
        return true;
      }
    }
    for (const Value input : node.inputs()) above.insert(input.node);
    ancestors.push_back(std::move(above));
  }
  return false;
}

TEST_CASE("random graphs keep their values through carving, dedup, chaining and files",
          "[partition]") {
  const ThreadCount serial(1);
  RecipeCounts counts;
  const auto random_support = [&](bool compiles) {
    Script script{.supports = [](const Node&) { return random::uniform({1}).item() < 0.7; }};
    if (compiles) script.compile = interpreting(counts);
    return backend_of(script);
  };
  const Strings backends{random_support(true), random_support(false), random_support(true)};
  const TempFolder folder;
  int claimed = 0;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    random::seed(seed);
    const testing::Case test = testing::random_graph(seed, 30);
    SymbolBlock net(test.graph, test.input_names, test.weights);
    const Tensors expected = net(test.inputs);
    for (std::size_t step = 0; step <= seed % 3; ++step) {
      claimed += net.optimize_for(test.inputs, {.backend = backends[step]},
                                  {{"dedup_subgraph", (seed >> step) % 2 == 0}})
                     .claimed_nodes();
      CHECK(!could_merge_more(net.symbol(), backends[step]));
    }
    for (const Tensors& outputs :
         {net(test.inputs), folder.round_trip(net, test.input_names)(test.inputs)}) {
      for (std::size_t i = 0; i < expected.size(); ++i) CHECK_SAME(outputs[i], expected[i]);
    }
  }
  CHECK(claimed > 1000);
  CHECK(counts.launched > 300);
}

TEST_CASE("tangled graphs are carved into maximal acyclic pieces", "[partition]") {
  const std::string backend = backend_claiming({"broadcast_maximum"});
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    random::seed(seed);
    const Floats draws = random::uniform({600}).to_vector();
    Fn net([&](const Tensors& x) {
      Tensors values{x[0], -x[0]};
      for (std::size_t i = 0; i < draws.size(); i += 3) {
        const auto earlier = [&](float draw) {
          return values[static_cast<std::size_t>(draw * static_cast<float>(values.size() - 1))];
        };
        values.push_back(draws[i] < 0.75 ? maximum(earlier(draws[i + 1]), earlier(draws[i + 2]))
                                         : sin(earlier(draws[i + 1])));
      }
      return Tensors(values.end() - 60, values.end());
    });
    CAPTURE(seed);
    CHECK(partition(net, three_numbers(), backend).claimed_nodes() > 0);
    CHECK(!could_merge_more(net.symbol(), backend));
  }
}

}  // namespace
}  // namespace parton::test
