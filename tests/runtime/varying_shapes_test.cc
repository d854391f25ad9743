// Calls with other shapes than the first.
#include <atomic>
#include <future>
#include <thread>

#include "runtime/small_backends.h"

namespace parton::test {
namespace {

std::int64_t rows_of(const Node& node) { return node.input_specs()[0].shape[0]; }

TEST_CASE("a backend's verdicts follow the shapes, in both directions", "[shapes]") {
  const bool on_device = GENERATE(false, true);
  const int first_rows = GENERATE(1, 2);
  RecipeCounts counts;
  int questions = 0;
  const std::string backend = backend_of({.supports =
                                              [&](const Node& node) {
                                                ++questions;
                                                return node.op() != "sin" || rows_of(node) % 2 == 0;
                                              },
                                          .compile = interpreting(counts)});
  Fn net([](const Tensor& x) { return exp(sin(x)); });
  net.hybridize({.backend = on_device ? "" : backend});
  const OnDevice device(on_device ? backend : "cpu");
  const auto call = [&](int rows) {
    CHECK(fallbacks_in([&] { CHECK(net(zeros({rows})).to_vector() == Floats(rows, 1)); }) ==
          rows % 2);
  };
  for (int rows = first_rows; rows < 7; ++rows) call(rows);
  questions = 0;
  for (int rows = 6; rows >= first_rows; --rows) call(rows);
  CHECK(questions == 0);
}

TEST_CASE("the steps are applied again only if a verdict changes", "[shapes]") {
  int passes = 0;
  Backend& backend = add_pass(new_backend(), [&](const Symbol& graph, PassContext&) {
    ++passes;
    return graph;
  });
  add_script(backend, {.review = [](const Symbol& body, Options& attrs) {
               attrs.set("is_large", rows_of(body.nodes().back()) > 10);
               return true;
             }});
  Fn net([](const Tensor& x) { return exp(x); });
  net.optimize_for(ones({1}), {.backend = backend.name()});
  for (const int rows : {2, 20, 3, 30}) {
    net(ones({rows}));
    CHECK(net.symbol().nodes().back().attrs().get<bool>("is_large") == (rows > 10));
  }
  CHECK(passes == 2);
  CHECK(net.forwards == 1);
}

TEST_CASE("a partition for each shape leaves the caches bounded", "[shapes]") {
  Backend& backend = new_backend();
  add_script(backend, {.review = [](const Symbol& body, Options& attrs) {
               attrs.set("rows", rows_of(body.nodes().back()));
               return true;
             }});
  Fn net([](const Tensor& x) { return exp(sin(x)); });
  net.hybridize({.backend = backend.name(), .static_alloc = true});
  const std::size_t before = memory_stats().live_bytes;
  constexpr int rows = 1 << 12;
  for (int more = 0; more < 40; ++more) net(ones({rows + more}));
  CHECK(memory_stats().live_bytes - before < 9 * sizeof(float) * rows);
}

TEST_CASE("strict excuses a node for empty tensors alone", "[shapes]") {
  Fn net([](const Tensor& x) { return sin(x); });
  net.hybridize({.backend = backend_claiming({})}, {{"strict", true}});
  CHECK(net(ones({0})).shape() == Shape{0});
  CHECK_ERROR(net(ones({1})), says("strict") && says("(sin:"));
  CHECK(net(ones({0})).shape() == Shape{0});
}

TEST_CASE("an empty tensor leaves the rest of a subgraph on a CorePartitioner", "[shapes]") {
  RecipeCounts counts;
  Fn net([](const Tensors& in) { return Tensors{exp(concat({in[0], sin(in[1])}, 0))}; });
  net.hybridize({.backend = core_backend(interpreting(counts))}, {{"strict", true}});
  for (const int rows : {GENERATE(0, 2), 5, 0}) {
    CHECK(fallbacks_in([&] {
            CHECK(net({zeros({rows, 2}), zeros({1, 2})})[0].to_vector() == Floats(2 * rows + 2, 1));
          }) == 0);
  }
  CHECK(counts.launched == 3);
}

TEST_CASE("arithmetic on shapes is no task, no fallback, and no fault under strict", "[shapes]") {
  const Tensor factors = Tensor::from(std::vector<std::int64_t>{2, 1}, {2});
  Fn net([&](const Tensors& in) {
    const Tensor extents = shape_array(in[0]) * factors;
    return Tensors{reshape_to(exp(in[1]), extents), extents};
  });
  RecipeCounts counts;
  net.hybridize({.backend = backend_of(
                     {.supports = only({"exp", "_reshape_to"}), .compile = interpreting(counts)})},
                {{"strict", true}});
  for (const std::int64_t rows : {1, 2}) {
    Tensors outputs;
    CHECK(fallbacks_in([&] { outputs = net({zeros({rows, 3}), zeros({rows * 6})}); }) == 0);
    CHECK(outputs[0].shape() == Shape{2 * rows, 3});
    CHECK(outputs[1].to_vector<std::int64_t>() == std::vector<std::int64_t>{2 * rows, 3});
    CHECK(net.plan().forward_segments == 1);
  }
}

// Holds up the threads that work on three rows, until it is opened.
class Gate {
 public:
  void pass(std::int64_t rows) {
    if (rows != 3) return;
    if (++arrivals == 1) arrived_.set_value();
    // The limit only turns a hang into a failure.
    if (is_open_.wait_for(std::chrono::seconds(120)) != std::future_status::ready)
      was_forced = true;
  }
  void wait_for_arrival() { arrived_.get_future().wait(); }
  void open() { opened_.set_value(); }

  std::atomic<int> arrivals = 0;
  std::atomic<bool> was_forced = false;

 private:
  std::promise<void> arrived_;
  std::promise<void> opened_;
  std::shared_future<void> is_open_ = opened_.get_future().share();
};

struct GatedExp : Recipe, Executable {
  explicit GatedExp(std::function<void()> on_prepare) : on_prepare(std::move(on_prepare)) {}

  std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
    on_prepare();
    return std::make_unique<GatedExp>(nullptr);
  }
  void launch(const Bindings& bindings) const override {
    for (std::int64_t i = 0; i < bindings.inputs[0].size(); ++i) {
      bindings.outputs[0].as<float>()[i] = std::exp(bindings.inputs[0].as<float>()[i]);
    }
  }

  std::function<void()> on_prepare;
};

TEST_CASE("work for one shape stalls no caller with another, and is done once",
          "[shapes][threads]") {
  const auto [mode, hook] = GENERATE(table<std::string, std::string>({{"plain", "forward"},
                                                                      {"plain", "supports"},
                                                                      {"plain", "compile"},
                                                                      {"plain", "prepare"},
                                                                      {"first call", "compile"},
                                                                      {"recorded", "supports"},
                                                                      {"recorded", "compile"},
                                                                      {"lazy", "supports"},
                                                                      {"lazy", "compile"}}));
  CAPTURE(mode, hook);
  Gate gate;
  const auto at = [&gate, chosen = hook](const std::string& place, std::int64_t rows) {
    if (place == chosen) gate.pass(rows);
  };
  const std::string backend =
      backend_of({.supports =
                      [&](const Node& node) {
                        if (node.op() == "exp") at("supports", rows_of(node));
                        return node.op() == "exp";
                      },
                  .compile =
                      [&](const CompileRequest& request) {
                        const std::int64_t rows = request.inputs[0].spec.shape[0];
                        at("compile", rows);
                        return std::make_unique<GatedExp>([at, rows] { at("prepare", rows); });
                      }});
  const bool traces_each_shape = hook == "forward";
  Fn net([&](const Tensor& x) {
    if (traces_each_shape) at("forward", x.shape()[0]);
    return exp(x);
  });
  net.hybridize({.backend = backend});
  const bool is_lazy = mode == "lazy";
  const bool records = mode == "recorded";
  const OnDevice device(is_lazy ? backend : "cpu");
  const auto is_right = [&](int rows) {
    Tensor x = zeros({rows});
    x.attach_grad();
    const autograd::RecordScope scope(records, false);
    return (is_lazy ? exp(x) : net(x)).to_vector() == Floats(rows, 1);
  };
  if (mode != "first call") CHECK(is_right(1));

  std::vector<std::future<bool>> held_up(3);
  for (auto& result : held_up) result = std::async(std::launch::async, is_right, 3);
  gate.wait_for_arrival();
  CHECK(is_right(1));
  if (!traces_each_shape) CHECK(is_right(2));
  gate.open();
  for (auto& result : held_up) CHECK(result.get());
  CHECK(!gate.was_forced);
  CHECK(gate.arrivals == 1);
}

}  // namespace
}  // namespace parton::test
