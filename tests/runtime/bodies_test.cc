// The bodies of loops and branches on backends.
#include "runtime/small_backends.h"

namespace parton::test {
namespace {

// The body reads its inputs in an order that one subgraph with two outputs would not keep.
struct Scan : Fn {
  Scan() {
    Parameter& scale = param("scale", {3});
    initialize(init::Normal(1));
    body = [&scale](const Tensors& in) {
      const LoopResult result = foreach (
          [&](const Tensors& items, const Tensors& states) {
            const Tensor next = tanh(states[0] * scale.data() + items[0]);
            return LoopResult{{sin(items[0]) - next}, {next}};
          },
          {exp(in[0])}, {sum(in[0], {0})});
      return Tensors{result.outputs[0] + result.states[0]};
    };
  }
};

TEST_CASE("a backend claims a loop's body, and the report counts its nodes", "[control]") {
  Scan net;
  const Tensor x = random::normal({5, 3});
  const Tensor expected = net(x);
  RecipeCounts counts;
  const PartitionReport report = net.optimize_for(
      x, {.backend = core_backend(interpreting(counts))}, {{"strict", true}, {"verify", true}});
  REQUIRE(report.left_out.size() == 1);
  CHECK(report.left_out[0].op == "_foreach");
  CHECK(report.claimed_nodes() == 3 + 5 + 2);  // Around it, inside it, and its two results.
  CHECK(std::abs(report.claimed_share() - 1) < 1e-9);

  net(x);
  counts = {};
  CHECK(fallbacks_in([&] { CHECK_CLOSE(net(x), expected); }) == 0);
  CHECK(counts.launched == 3 + 5);
  CHECK((counts.compiled == 0 && counts.prepared == 0));
}

TEST_CASE("strict, verify and exclude cover the bodies", "[control]") {
  Scan net;
  const Tensor x = random::normal({5, 3});
  RecipeCounts counts;
  const std::string no_tanh =
      backend_of({.supports = [](const Node& node) { return node.op() != "tanh"; },
                  .compile = interpreting(counts)});
  CHECK_ERROR(net.optimize_for(x, {.backend = no_tanh}, {{"strict", true}}),
              says("strict") && says("(tanh:"));
  const Warnings warnings;
  net.optimize_for(x, {.backend = no_tanh}, {{"strict", true}, {"exclude", "tanh"}});
  CHECK(fallbacks_in([&] { net(x); }) == 5);
  CHECK(warnings.messages.empty());
  CHECK(net.optimize_for(x, {.backend = no_tanh, .clear = true}, {{"exclude", "_foreach"}})
            .claimed_nodes() == 3);

  const std::string wrong =
      backend_of({.supports = only({"tanh"}), .compile = interpreting(counts, 0.1)});
  CHECK_ERROR(net.optimize_for(x, {.backend = wrong, .clear = true}, {{"verify", true}}),
              says("differs from the default kernels"));
  const std::string no_recipe = backend_of({.compile = [&](const CompileRequest& request) {
    return std::ranges::count(ops_of(request.subgraph), "tanh") > 0 ? nullptr
                                                                    : interpreting(counts)(request);
  }});
  net.optimize_for(x, {.backend = no_recipe, .clear = true}, {{"strict", true}});
  CHECK_ERROR(net(x), says("compile() gave no recipe"));
}

TEST_CASE("a loop's body trains on the backend", "[control]") {
  Scan net;
  Tensor x = random::normal({5, 3});
  x.attach_grad();
  const auto gradients = [&] {
    const autograd::Record recording;
    square(net(x)).backward();
    return Tensors{x.grad(), net.collect_params().at("scale").grad()};
  };
  const Tensors expected = gradients();
  RecipeCounts counts;
  net.hybridize({.backend = core_backend(interpreting(counts))}, {{"strict", true}});
  CHECK(fallbacks_in([&] { check_all_close(gradients(), expected); }) == 0);
  CHECK(counts.launched == (3 + 5) + (2 + 5));  // Forward and backward, around and inside.
}

TEST_CASE("an export holds the bodies as they were written", "[control]") {
  Scan net;
  const Tensor x = random::normal({5, 3});
  const Tensor expected = net(x);
  const std::string plain = net.symbol().to_json();
  RecipeCounts counts;
  const std::string inside =
      backend_of({.supports =
                      [](const Node& node) {
                        return node.output_specs()[0].shape.rank() == 1 && node.op() != "sum";
                      },
                  .compile = interpreting(counts)});
  CHECK(net.optimize_for(x, {.backend = inside}).claimed_nodes() == 7);
  CHECK(net.symbol().to_json() == plain);
  CHECK(flatten_subgraphs(net.symbol()).to_json() == plain);

  SymbolBlock imported = TempFolder().round_trip(net);
  CHECK_CLOSE(imported(x), expected);
  CHECK(imported.optimize_for(x, {.backend = inside}).claimed_nodes() == 7);
  CHECK_CLOSE(imported(x), expected);
  CHECK(counts.launched == 5);
}

TEST_CASE("both branches and a loop's condition are carved", "[control]") {
  Fn net([](const Tensor& x) {
    const auto once = [](const Tensors& n) {
      return LoopResult{
          {},
          cond(
              n[0] > 4, [&] { return Tensors{n[0] - 3}; }, [&] { return Tensors{n[0] - 1}; })};
    };
    return while_loop([](const Tensors& n) { return n[0] > 0.5; }, once, {x}, 10).states[0];
  });
  RecipeCounts counts;
  net.hybridize({.backend = core_backend(interpreting(counts))}, {{"strict", true}});
  CHECK(fallbacks_in([&] {
          CHECK(net(vector_of({8.25})).item() == 0.25);
          CHECK(net(vector_of({-1})).item() == -1);
        }) == 0);
  CHECK(counts.launched > 4);
}

TEST_CASE("a shape value reaches the bodies and the regions after a loop", "[control]") {
  Fn net([](const Tensors& in) {
    const Tensor extents = shape_array(in[1]);
    const auto once = [&](const Tensors& items, const Tensors& states) {
      return LoopResult{{}, {states[0] + reshape_to(items[0], extents)}};
    };
    return Tensors{reshape_to(reshape(foreach (once, {in[0]}, {in[1]}).states[0], {-1}), extents)};
  });
  RecipeCounts counts;
  for (const std::string& backend : {std::string(), core_backend(interpreting(counts))}) {
    net.hybridize({.backend = backend});
    for (const Shape& shape : {Shape{2, 3}, Shape{3, 2}}) {
      const Tensor y = net({ones({4, 6}), zeros(shape)})[0];
      CHECK(y.shape() == shape);
      CHECK(y.to_vector() == Floats(6, 4));
    }
  }
}

}  // namespace
}  // namespace parton::test
