
#include "support/support.h"

namespace parton::test {
namespace {

Fn exp_log_abs() {
  return Fn([](const Tensor& x) { return abs(log(exp(x))); });
}

Strings backends_of(const HybridBlock& net) {
  Strings names;
  const Symbol graph = net.symbol();
  for (const Node& node : graph.nodes()) {
    if (node.subgraph() != nullptr) names.push_back(node.subgraph()->backend);
  }
  return names;
}

std::string logging_backend(Strings& log, const std::string& op) {
  return backend_of({.supports = only({op}),
                     .pre_partition =
                         [&log, op](const Symbol&, const Options& options) {
                           log.push_back("pre " + op + " " + to_string(options));
                         },
                     .post_partition =
                         [&log, op](const Symbol&, const Options& options) {
                           log.push_back("post " + op + " " + to_string(options));
                         }});
}

TEST_CASE("each call's kwargs reach both hooks, and no later call's", "[steps]") {
  Strings log;
  const std::string first = logging_backend(log, "exp");
  const std::string second = logging_backend(log, "log");
  Fn net = exp_log_abs();
  net.optimize_for(ones({1}), {.backend = first}, {{"level", 2}, {"dedup_subgraph", true}});
  net.optimize_for(ones({1}), {.backend = second});
  net(ones({3}));
  CHECK(log == Strings{"pre exp dedup_subgraph=True, level=2",
                       "post exp dedup_subgraph=True, level=2", "pre log ", "post log "});
}

TEST_CASE("hybridize waits for the next call and clears; optimize_for acts at once and chains",
          "[steps]") {
  Strings log;
  const std::string a = logging_backend(log, "exp");
  const std::string b = logging_backend(log, "log");
  const std::string c = logging_backend(log, "abs");
  const Tensor x = vector_of({-2});
  Fn net = exp_log_abs();
  net.hybridize({.backend = a});
  net.hybridize({.backend = b, .clear = false});
  CHECK(log.empty());
  CHECK_CLOSE(net(x), vector_of({2}));
  CHECK(backends_of(net) == Strings{a, b});

  const std::int64_t launches = metrics().graphs_launched;
  CHECK(net.optimize_for(x, {.backend = c}).claimed_nodes() == 1);
  CHECK(metrics().graphs_launched == launches);
  CHECK(backends_of(net) == Strings{a, b, c});
  CHECK(log.size() == 6);

  net.optimize_for(x, {.backend = b, .clear = true});
  CHECK(backends_of(net) == Strings{b});
  net.hybridize({.backend = a});
  net.optimize_for(x, {.backend = c});
  CHECK(backends_of(net) == Strings{a, c});
  net.hybridize();
  CHECK(backends_of(net).empty());
}

TEST_CASE("a retrace replays every step with its own kwargs", "[steps]") {
  Strings log;
  Fn net([](const Tensor& x) { return parton::log(exp(x)) * static_cast<double>(x.shape()[0]); });
  net.optimize_for(ones({1}), {.backend = logging_backend(log, "exp")}, {{"a", 1}});
  net.optimize_for(ones({1}), {.backend = logging_backend(log, "log")}, {{"b", 2}});
  const Strings first = std::exchange(log, {});
  CHECK_CLOSE(net(ones({2})), full({2}, 2));
  CHECK(log == first);
}

TEST_CASE("clearing an imported model goes back to its file", "[steps]") {
  const std::string a = backend_claiming({"exp"});
  const std::string b = backend_claiming({"log"});
  Fn net = exp_log_abs();
  net.optimize_for(ones({1}), {.backend = a});
  SymbolBlock imported = TempFolder().round_trip(net);
  imported.optimize_for(ones({1}), {.backend = b});
  CHECK(backends_of(imported) == Strings{a, b});
  imported.hybridize({.static_alloc = true});
  CHECK(backends_of(imported) == Strings{a});
}

TEST_CASE("unset flags keep their values unless the call clears", "[steps]") {
  Fn net = exp_log_abs();
  const auto plan_after_a_call = [&] {
    net(ones({4}));
    return net.plan();
  };
  CHECK_ERROR(net.plan(), says("has not run as a graph"));
  net.hybridize({.static_alloc = true, .forward_bulk_size = 1});
  net.optimize_for(ones({4}), {.backend = backend_claiming({}), .static_shape = true});
  CHECK(plan_after_a_call().forward_segments == 3);
  CHECK(plan_after_a_call().prebound);
  net.hybridize({.clear = false, .forward_bulk_size = 2});
  CHECK(plan_after_a_call().forward_segments == 2);
  CHECK(plan_after_a_call().arena_bytes > 0);
  net.hybridize();
  CHECK(plan_after_a_call().forward_segments == 1);
  CHECK(plan_after_a_call().arena_bytes == 0);

  net.hybridize({.active = false});
  const int forwards = net.forwards;
  net(ones({4}));
  net(ones({4}));
  CHECK(net.forwards == forwards + 2);
}

TEST_CASE("bad flags, names and options are refused at once and change nothing", "[steps]") {
  const std::string good = backend_claiming({"exp"});
  Backend& declaring = add_script(register_backend("declaring"), {});
  declaring.add_option("tile_size", 4, "").add_option("mode", "fast", "", {"fast", "exact"});
  const Tensor x = ones({1});
  Fn net = exp_log_abs();
  net.optimize_for(x, {.backend = good, .static_alloc = true});

  CHECK_ERROR(net.hybridize({.static_shape = true}), says("needs static_alloc"));
  CHECK_ERROR(net.optimize_for(x, {.backend = good, .static_alloc = false, .static_shape = true}),
              says("needs static_alloc"));
  CHECK_ERROR(net.hybridize({.inline_limit = -1}), says("inline_limit is -1"));
  CHECK_ERROR(net.hybridize({.forward_bulk_size = -2}), says("forward_bulk_size is -2"));
  CHECK_ERROR(net.hybridize({.backward_bulk_size = -3}), says("backward_bulk_size is -3"));
  CHECK_ERROR(net.hybridize({.backend = "declarign"}),
              says("unknown backend") && says(good) && says("did you mean 'declaring'"));
  CHECK_ERROR(net.hybridize({.backend = "declaring"}, {{"tile_sise", 1}}),
              says("the options are: tile_size, mode, dedup_subgraph"));
  CHECK_ERROR(net.hybridize({.backend = "declaring"}, {{"tile_size", "big"}}),
              says("must be an integer"));
  CHECK_ERROR(net.hybridize({.backend = "declaring"}, {{"mode", "slow"}}),
              says("one of fast, exact"));
  CHECK_ERROR(net.hybridize({.backend = good}, {{"static_alloc", true}}),
              says("'static_alloc' is a flag") && says("inline_limit"));
  CHECK_ERROR(net.hybridize({.backend = good}, {{"dedup_subgraph", "yes"}}), says("true or false"));
  CHECK_ERROR(net.hybridize({}, {{"level", 1}}), says("level=1") && says(good));
  CHECK_ERROR(net.hybridize({.active = false, .backend = good}), says("not active"));
  CHECK_ERROR(net.optimize_for(x, {}), says("name a backend"));

  net(x);
  CHECK(backends_of(net) == Strings{good});
  CHECK(net.plan().arena_bytes > 0);
}

TEST_CASE("a backend that throws on its second subgraph is named, and the block still works",
          "[steps]") {
  const std::string hook = GENERATE("review", "compile");
  Script script{.supports = only({"exp", "abs"})};
  const auto throw_on_abs = [](const Symbol& body) {
    if (ops_of(body) == Strings{"abs"}) throw std::runtime_error("out of tiles");
  };
  if (hook == "review") {
    script.review = [&](const Symbol& body, Options&) {
      throw_on_abs(body);
      return true;
    };
  } else {
    script.compile = [&](const CompileRequest& request) {
      throw_on_abs(request.subgraph);
      return nullptr;
    };
  }
  const std::string broken = backend_of(script);
  const std::string good = backend_claiming({"log"});
  const Tensor x = vector_of({-2});
  Fn net = exp_log_abs();
  net.optimize_for(x, {.backend = good});
  const std::string expected =
      "backend '" + broken + "': " + hook + "() of subgraph '" + broken + "_1'";

  CHECK_ERROR(net.optimize_for(x, {.backend = broken, .clear = true}),
              says(expected) && says("out of tiles"));
  CHECK(backends_of(net) == Strings{good});
  net.hybridize({.backend = broken, .clear = false});
  CHECK_ERROR(net(x), says(expected));
  CHECK_CLOSE(net(x), vector_of({2}));
  CHECK(backends_of(net) == Strings{good});
}

TEST_CASE("a bad input does not cost the block its pending backend", "[steps]") {
  nn::HybridSequential net = small_mlp();
  net.hybridize();
  net(ones({1, 2}));
  net.hybridize({.backend = backend_claiming({"Activation"}), .clear = false});
  CHECK_ERROR(net(ones({1, 3})), says("0: the shape of the input is (1, 3)"));
  net(ones({1, 2}));
  CHECK(backends_of(net).size() == 1);
}

TEST_CASE("a symbol is optimized with kwargs in the same way", "[steps]") {
  Strings log;
  const Symbol graph = Symbol::load(fixture("mxnet/net-symbol.json"));
  const std::string backend = logging_backend(log, "Convolution");
  const Symbol partitioned =
      graph.optimize_for(backend, {{"data", ones({1, 2, 4, 4})}}, {{"level", 1}});
  CHECK(log == Strings{"pre Convolution level=1", "post Convolution level=1"});
  CHECK(ops_of(partitioned)[0] == "_CachedOp");
  CHECK(partitioned.input_names() == graph.input_names());
  CHECK(partitioned.spec_of(partitioned.outputs()[0]).shape == Shape{1, 3});
  CHECK(ops_of(graph.optimize_for(backend, {})) == ops_of(partitioned));
  CHECK_ERROR(graph.optimize_for(backend, {}, {{"clear", true}}), says("is a flag"));
}

}  // namespace
}  // namespace parton::test
