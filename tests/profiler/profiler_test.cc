#include <cmath>
#include <cstring>
#include <ctime>
#include <latch>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("the time evaluator stops for a clock that never advances", "[profiler]") {
  int calls = 0;
  const profiler::Timing timing = profiler::time_evaluator(
      [&] { ++calls; }, {.number = 3, .repeat = 2, .min_repeat_ms = 50, .clock = [] { return 7; }});
  CHECK(calls == 1 + 2 * 100 * 3);
  CHECK(timing.samples_ms == std::vector<double>{0, 0});
  CHECK((timing.median_ms == 0 && timing.mean_ms == 0 && timing.stddev_ms == 0));
  CHECK(timing.number == 3);
  calls = 0;
  profiler::time_evaluator([&] { ++calls; }, {.number = 1,
                                              .min_repeat_ms = 1,
                                              .limit_zero_time_iterations = 0,
                                              .clock = [] { return 0; }});
  CHECK(calls == 2);
  CHECK_ERROR(profiler::time_evaluator([] {}, {.repeat = 0}),
              says("repeat is 0, but must be 1 or more"));
}

TEST_CASE("the time evaluator grows its batches, and summarizes them", "[profiler]") {
  std::int64_t now = 0;
  const auto clock = [&] { return now; };
  const profiler::Timing grown = profiler::time_evaluator(
      [&] { now += 100'000; }, {.number = 1, .repeat = 3, .min_repeat_ms = 5, .clock = clock});
  CHECK((grown.number >= 50 && grown.number < 60));
  CHECK(std::abs(grown.median_ms - 0.1) < 1e-12);

  const std::vector<std::int64_t> durations{99, 4, 2, 8, 2};
  std::size_t next = 0;
  const profiler::Timing spread = profiler::time_evaluator(
      [&] { now += durations.at(next++) * 1'000'000; }, {.number = 1,
                                                         .repeat = 4,
                                                         .cooldown_interval_ms = 1,
                                                         .cache_flush_bytes = 4096,
                                                         .clock = clock});
  CHECK(spread.samples_ms == std::vector<double>{4, 2, 8, 2});
  CHECK((spread.median_ms == 3 && spread.mean_ms == 4 && spread.min_ms == 2 && spread.max_ms == 8));
  CHECK(spread.stddev_ms == std::sqrt(6.0));
}

nn::HybridSequential three_layers() {
  nn::HybridSequential net;
  net.add(nn::Dense(8, {.activation = "relu"}));
  net.add(nn::Dense(6));
  net.add(nn::Dense(4));
  net.initialize();
  return net;
}

Strings blocks_of(const profiler::Report& report, const std::string& op, bool backward = false) {
  Strings blocks;
  for (const profiler::Row& row : report.rows) {
    if (row.op == op && row.backward == backward) blocks.push_back(row.block);
  }
  return blocks;
}

TEST_CASE("eager and hybridized kernels get rows, totals and events", "[profiler]") {
  nn::HybridSequential net = three_layers();
  const bool hybridizes = GENERATE(false, true);
  net.hybridize({.active = hybridizes});
  const Tensor x = ones({2, 5});
  const profiler::Report report = profiler::profile(
      [&] { net(x); }, {.runs = 4, .each_alone = profiler::TimingOptions{.number = 2}});
  CHECK(blocks_of(report, "FullyConnected") == Strings{"0", "1", "2"});
  CHECK(report.rows[0].flops == 2 * 2 * 5 * 8);
  CHECK(report.rows[0].bytes == 4 * (10 + 40 + 8 + 16));
  CHECK(report.rows[0].alone.value_or(profiler::Timing()).number == 2);
  CHECK(report.by_block.size() == 3);
  CHECK(report.by_operator.size() == 2);
  CHECK(report.preparation_us.contains("tracing") == hybridizes);

  double kernels_us = 0;
  double end = 0;
  int kernel_events = 0;
  for (const profiler::Event& event : report.events) {
    CHECK(event.start_us >= end - 1e-6);
    end = event.start_us + event.duration_us;
    kernel_events += event.row >= 0 ? 1 : 0;
    kernels_us += event.row >= 0 ? event.duration_us : 0;
  }
  CHECK(kernel_events == 4 * 4);
  CHECK(std::abs(kernels_us / 4 - report.total.mean_us) < 1e-6);
}

TEST_CASE("a profile sees inside a subgraph", "[profiler][hpu]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net = three_layers();
  const Tensor x = ones({2, 5});
  REQUIRE(net.optimize_for(x, {.backend = "hpu"}, {{"exclude", "2"}}).claimed_nodes() == 3);
  const profiler::Report report = profiler::profile([&] { net(x); });
  CHECK(net.plan().forward_segments == 1);
  REQUIRE(report.rows.size() == 3);
  CHECK(blocks_of(report, "FullyConnected") == Strings{"0", "1", "2"});
  CHECK(report.rows[0].nodes == Strings{"0.fullyconnected", "0.activation"});
  CHECK(report.rows[0].algorithm == "dense + relu");
  CHECK(report.rows[1].inputs[0].shape == Shape{2, 8});
  CHECK(report.rows[1].outputs[0].shape == Shape{2, 6});
  CHECK((report.rows[1].backend == "hpu" && report.rows[2].backend == "cpu"));
}

TEST_CASE("backward passes are profiled by block in every mode", "[profiler][hpu]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net = three_layers();
  const std::string mode = GENERATE("eager", "hybridized", "lazy");
  if (mode == "hybridized") net.hybridize({.backend = "hpu"});
  const OnDevice device(mode == "lazy" ? "hpu" : "cpu");
  const profiler::Report report = profiler::profile([&] {
    const autograd::Record recording;
    const Tensor y = net(ones({2, 5}));
    y.backward();
    y.data();  // A lazy device computes only what is needed.
  });
  CHECK(blocks_of(report, "FullyConnected") == Strings{"0", "1", "2"});
  std::set<std::string> backward;
  for (const profiler::Row& row : report.rows) {
    if (row.backward && row.op == "dot") backward.insert(row.block);
    if (row.op == "dot") CHECK(row.backend == (mode == "eager" ? "cpu" : "hpu"));
  }
  CHECK(backward == std::set<std::string>{"0", "1", "2"});
  CHECK(report.preparation_us.contains("partitioning") == (mode != "eager"));
}

TEST_CASE("timing each kernel alone leaves a lazy program's graphs as they are",
          "[profiler][hpu]") {
  NEEDS_BACKEND("hpu");
  const OnDevice hpu("hpu");
  const Tensor x = ones({3});
  const profiler::Report report = profiler::profile(
      [&] {
        const Tensor y = exp(x);
        sum(y * ones({3})).item();
      },
      {.each_alone = profiler::TimingOptions()});
  CHECK(report.rows.back().backend == "hpu");
  for (const profiler::Row& row : report.rows) CHECK((row.alone && row.mean_us > 0));
}

TEST_CASE("a comparison joins the blocks that either side fuses", "[profiler][hpu]") {
  NEEDS_BACKEND("hpu");
  nn::HybridSequential net;
  net.add(nn::Dense(8));
  net.add(nn::BatchNorm());
  net.add(nn::Dense(4));
  net.initialize();
  const Tensor x = ones({2, 5});
  const profiler::Report plain = profiler::profile([&] { net(x); });
  net.optimize_for(x, {.backend = "hpu"});
  const profiler::Report fused = profiler::profile([&] { net(x); });
  const profiler::Comparison comparison = profiler::compare(plain, fused);
  REQUIRE(comparison.entries.size() == 2);
  CHECK(comparison.entries[0].blocks == Strings{"0", "1"});
  CHECK(comparison.entries[0].first_us == plain.rows[0].mean_us + plain.rows[1].mean_us);
  CHECK(comparison.entries[0].second_us == fused.rows[0].mean_us);
  CHECK_THAT(printed(comparison), says("cpu us") && says("hpu us"));
}

TEST_CASE("values can be watched inside a subgraph, and the first NaN is named",
          "[profiler][hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensor& x) { return exp(log(x - 2)) + 1; });
  const Tensor x = vector_of({3, 1});
  REQUIRE(net.optimize_for(x, {.backend = "hpu"}).claimed_nodes() == 4);
  const NamedTensors values = profiler::dump_values([&] { net(x); });
  REQUIRE(values.size() == 5);
  CHECK(values[0].name == "minus_scalar_output");
  CHECK(values[0].value.to_vector() == Floats{1, -1});
  CHECK(values[4].name == "hpu_0_output");
  const profiler::WatchedValue first =
      profiler::first_non_finite([&] { net(x); }).value_or(profiler::WatchedValue());
  CHECK(first.op == "log");
  CHECK(first.inputs.at(0).to_vector() == Floats{1, -1});
  CHECK(!profiler::first_non_finite([&] { net(x + 5); }));
}

TEST_CASE("a oneDNN primitive's row lists what it fuses", "[profiler][onednn]") {
  NEEDS_BACKEND("onednn");
  nn::HybridSequential net = three_layers();
  const Tensor x = ones({2, 5});
  REQUIRE(net.optimize_for(x, {.backend = "onednn"}).claimed_nodes() == 4);
  const profiler::Report report = profiler::profile([&] { net(x); });
  CHECK(blocks_of(report, "FullyConnected") == Strings{"0", "1", "2"});
  CHECK(report.rows[0].backend == "onednn");
  CHECK(report.rows[0].nodes.size() == 2);
}

TEST_CASE("names stay text in every format", "[profiler]") {
  Fn net;
  auto& child = net.add("=1+\"1\",\n\x1b\xff", Fn([](const Tensor& x) { return exp(x); }));
  net.body = [&](const Tensors& x) { return child(x); };
  const Tensor x = ones({1});
  const profiler::Report report = profiler::profile([&] { net(x); });
  CHECK_THAT(report.to_csv(), says(",\"'=1+\"\"1\"\",\n\x1b\xff\","));
  CHECK_THAT(printed(report), says("=1+\"1\",\\x0a\\x1b") && !says("\x1b"));
  for (const std::string& json : {report.to_json(), report.to_trace()}) {
    CHECK_THAT(json, says("\"=1+\\\"1\\\",\\n\\u001b\xEF\xBF\xBD\""));
  }
}

// Each of its metrics reads 10, 20, 30, ...
struct Rising : profiler::MetricCollector {
  std::optional<profiler::MetricInfo> add(const std::string& name) override {
    const std::map<std::string, profiler::MetricInfo::Kind> kinds{
        {"test::count", profiler::MetricInfo::Kind::counter},
        {"test::level", profiler::MetricInfo::Kind::gauge},
        {"test::peak", profiler::MetricInfo::Kind::peak}};
    if (name == "test::forbidden")
      return profiler::MetricInfo{.unavailable = "no permission; ask nicely"};
    return kinds.contains(name) ? std::optional(profiler::MetricInfo{kinds.at(name)})
                                : std::nullopt;
  }
  void read(std::span<double> values) override { std::ranges::fill(values, value += 10); }

  double value = 0;
};

TEST_CASE("counters are subtracted, gauges sampled, and missing ones unavailable", "[profiler]") {
  profiler::register_collector("rising", [] { return std::make_unique<Rising>(); });
  CHECK_ERROR(profiler::register_collector("rising", [] { return nullptr; }),
              says("already registered"));
  const Warnings warnings;
  const Tensor x = ones({4});
  const profiler::Report report = profiler::profile(
      [&] { sin(exp(x)); }, {.runs = 2,
                             .metrics = {"test::count", "no::such", "test::level",
                                         "test::forbidden", "test::peak", "no::such"}});
  const profiler::MetricValues expected{{"test::count", 10},
                                        {"test::level", 40},
                                        {"test::peak", 60},
                                        {"test::forbidden", {}},
                                        {"no::such", {}}};
  CHECK(report.rows[0].metrics == expected);
  CHECK(report.total.metrics.at("test::count") == 20);
  CHECK(report.total.metrics.at("test::level") == 50);
  CHECK(report.total.mean_us > 0);
  CHECK(warnings.messages.size() == 2);
  CHECK_THAT(warnings.messages[0],
             says("'test::forbidden' is unavailable: no permission; ask nicely"));
  CHECK_THAT(report.unavailable.at("no::such"), says("PAPI"));
  CHECK_THAT(report.to_json(), says("\"no::such\": null"));
  CHECK_THAT(report.to_csv(), says(",unavailable,"));
  CHECK_THAT(printed(report), says("unavailable"));
}

TEST_CASE("energy and frequency come from sysfs, where it has them", "[profiler]") {
  const TempFolder root;
  const Strings names{"powercap::energy_joules", "cpufreq::megahertz"};
  for (const std::string& name : names) {
    CHECK_THAT(profiler::sysfs_collector(root / "")
                   ->add(name)
                   .value_or(profiler::MetricInfo())
                   .unavailable,
               says("virtual machines"));
  }
  const auto put = [&](const std::string& file, const std::string& text) {
    std::filesystem::create_directories((root / file).parent_path());
    write_file(root / file, text + "\n");
  };
  for (const auto& [zone, name] :
       {std::pair("intel-rapl:0", "package-0"), std::pair("intel-rapl:0:0", "core")}) {
    put(std::string("class/powercap/") + zone + "/name", name);
    put(std::string("class/powercap/") + zone + "/energy_uj", "9000000");
    put(std::string("class/powercap/") + zone + "/max_energy_range_uj", "10000000");
  }
  put("devices/system/cpu/cpufreq/policy0/scaling_cur_freq", "2000000");
  put("devices/system/cpu/cpufreq/policy1/scaling_cur_freq", "3000000");
  const std::unique_ptr<profiler::MetricCollector> collector = profiler::sysfs_collector(root / "");
  CHECK(collector->add(names[0])
            .value_or(profiler::MetricInfo{profiler::MetricInfo::Kind::peak})
            .kind == profiler::MetricInfo::Kind::counter);
  CHECK(collector->add(names[1]).value_or(profiler::MetricInfo()).kind ==
        profiler::MetricInfo::Kind::gauge);
  put("class/powercap/intel-rapl:0/energy_uj", "500000");
  put("class/powercap/intel-rapl:0:0/energy_uj", "9500000");
  std::vector<double> values(2);
  collector->read(values);
  CHECK(values == std::vector<double>{1.5, 2500});
}

// On each of two threads, it uses 5 ms of processor time and touches 300 new pages.
struct Busy : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
  void compute(const KernelArgs& /*args*/) const override {
    std::latch both(2);
    parallel_for(2, 2, [&](std::int64_t /*task*/, int /*worker*/) {
      both.arrive_and_wait();
      const auto used_ms = [] {
        timespec time{};
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
        return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
      };
      for (const double start = used_ms(); used_ms() < start + 5;) {
      }
      const auto bytes = static_cast<std::size_t>(300 * sysconf(_SC_PAGESIZE));
      void* const pages =
          mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      madvise(pages, bytes, MADV_NOHUGEPAGE);
      std::memset(pages, 1, bytes);
      munmap(pages, bytes);
    });
  }
};

TEST_CASE("the system's and PAPI's counters cover the worker threads", "[profiler]") {
  register_operator<Busy>({"busy", {"data"}});
  const ThreadCount threads(2);
  const Warnings warnings;
  const Tensor x = ones({1});
  for (int use = 0; use < 2; ++use) {
    const profiler::Report report = profiler::profile(
        [&] { invoke("busy", {x}); },
        {.warmup = 0,
         .runs = 2,
         .metrics = {"os::cpu_time_us", "os::page_faults", "os::peak_memory_bytes",
                     "perf::TASK-CLOCK", "perf::TASK-CLOK", "nvml:::power", "perf::PAGE-FAULTS"}});
    const profiler::MetricValues& values = report.rows.at(0).metrics;
    CHECK(values.at("os::cpu_time_us") >= 10'000);
    CHECK(values.at("os::page_faults") >= 600);
    CHECK(values.at("os::peak_memory_bytes") >= 1 << 20);
    CHECK((!values.at("perf::TASK-CLOK") && !values.at("nvml:::power")));
    if (report.unavailable.contains("perf::TASK-CLOCK")) {
      skip("no counters from PAPI: " + report.unavailable.at("perf::TASK-CLOCK"));
      continue;
    }
    CHECK(values.at("perf::TASK-CLOCK") >= 9e6);
    CHECK(values.at("perf::PAGE-FAULTS") >= 600);
    CHECK_THAT(report.unavailable.at("perf::TASK-CLOK"), says("no such event"));
    CHECK_THAT(report.unavailable.at("nvml:::power"), says("nvml component"));
  }
}

struct Nap final : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
  void compute(const KernelArgs& args) const override {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    *args.outputs[0].as<float>() = 0;
  }
};

TEST_CASE("PAPI counts what happens in the kernel, or says that it may not", "[profiler]") {
  register_operator<Nap>({"nap", {"data"}});
  const Warnings warnings;
  const Tensor x = ones({1});
  const std::string event = "perf::CONTEXT-SWITCHES";
  const profiler::Report report =
      profiler::profile([&] { invoke("nap", {x}); }, {.metrics = {event}});
  if (report.unavailable.contains(event)) return skip(report.unavailable.at(event));
  CHECK(report.rows.at(0).metrics.at(event) >= 1);
}

}  // namespace
}  // namespace parton::test
