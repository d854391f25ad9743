#include "devices/on_mock.h"

namespace parton::test {
namespace {

// Each of the mock's commands takes exactly a microsecond on its own clock.
TEST_CASE("a profile has a device's own times, and its transfers", "[devices][profiler]") {
  const Mock mock;
  nn::HybridSequential net = seeded_mlp();
  net.hybridize({.backend = mock.name() + ":1"});
  const profiler::Report report = profiler::profile(
      [&] {
        net(random::normal({8, 32})).to_vector();
      },
      {.runs = 2, .each_alone = profiler::TimingOptions()});
  std::vector<profiler::Row> rows;
  for (const profiler::Row& row : report.rows) {
    if (row.backend == "cpu") continue;
    CHECK(row.device == mock.name() + ":1");
    CHECK(row.mean_us == 1);
    CHECK(row.alone.value_or(profiler::Timing()).median_ms == 0.001);
    rows.push_back(row);
  }
  REQUIRE(rows.size() == 3);
  CHECK(rows[0].op == "(upload)");
  CHECK(rows[0].bytes == 8 * 32 * 4);
  CHECK(rows[1].op == "FullyConnected");
  CHECK(rows[2].op == "(download)");
  CHECK(rows[2].bytes == 8 * 4 * 4);

  std::vector<double> starts;
  for (const profiler::Event& event : report.events) {
    if (event.row >= 0 && !report.rows[event.row].device.empty()) starts.push_back(event.start_us);
  }
  REQUIRE(starts.size() == 6);
  CHECK(std::abs(starts[5] - starts[0] - 5) < 1e-6);
  CHECK_THAT(report.to_trace(),
             says("thread_name") && says(mock.name() + ":1") && says(R"("tid":2)"));
}

TEST_CASE("a time evaluator's batch ends when the device has done its work",
          "[devices][profiler]") {
  std::int64_t done = 0;
  const Mock mock(launching_with([&](const mock::GraphRecipe& recipe, const Bindings& bindings) {
    recipe.launch(bindings);
    recipe.driver.enqueue([&] { ++done; });
  }));
  nn::HybridSequential net = seeded_mlp();
  net.hybridize({.backend = mock.name()});
  const profiler::Timing timing = profiler::time_evaluator(
      [&] {
        net(ones({1, 32}));
      },
      {.number = 4, .clock = [&] { return done * 1'000'000; }});
  CHECK(timing.median_ms == 1);
}

TEST_CASE("a watcher sees the values of a subgraph on a device", "[devices][profiler]") {
  const Mock mock;
  Fn block([](const Tensor& x) { return log(x) + 1; });
  block.hybridize({.backend = mock.name()});
  const Tensor x = vector_of({1, -1});
  CHECK(profiler::first_non_finite([&] { block(x); }).value_or(profiler::WatchedValue()).op ==
        "log");
  CHECK(profiler::dump_values([&] { block(x); }).back().value.to_vector()[0] == 1);
}

}  // namespace
}  // namespace parton::test
