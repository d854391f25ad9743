// The commands that measure a model: bench and profile.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>

#include <fmt/format.h>

#include <parton/backend.h>
#include <parton/profiler.h>
#include <parton/threads.h>

#include "commands.h"
#include "model.h"

namespace parton::cli {
namespace {

Model load_steady_model(const Arguments& arguments) {
  HybridizeFlags flags = arguments.flags;
  flags.static_alloc = flags.static_alloc.value_or(true);
  flags.static_shape = flags.static_shape.value_or(*flags.static_alloc);
  return load_model(arguments, flags);
}

// The model is loaded in the first run, so that the profile has its compile time.
profiler::Report profile_model(const Arguments& arguments) {
  profiler::ProfileOptions options = arguments.profile;
  if (arguments.each_alone) {
    options.each_alone = arguments.timing;
    options.each_alone->repeat = arguments.repeat.value_or(5);
  }
  std::optional<Model> model;
  return profiler::profile(
      [&] {
        if (!model) model.emplace(load_steady_model(arguments));
        model->block(model->inputs);
      },
      options);
}

template <class Result>
void print(const Result& result, const Arguments& arguments) {
  if (arguments.json || arguments.csv) {
    std::cout << (arguments.json ? result.to_json() : result.to_csv());
  } else {
    std::cout << result;
  }
}

int inspect_values(const Arguments& arguments) {
  Model model = load_model(arguments, arguments.flags);
  const auto call = [&] { model.block(model.inputs); };
  if (!arguments.dump.empty()) {
    const NamedTensors values = profiler::dump_values(call);
    save_tensors(arguments.dump, values);
    std::cout << fmt::format("stored {} values\n", values.size());
  }
  if (!arguments.find_nan) return 0;
  const std::optional<profiler::WatchedValue> first = profiler::first_non_finite(call);
  if (!first) {
    std::cout << "every value is finite\n";
    return 0;
  }
  std::cout << fmt::format("the first NaN or infinity is in {} ({}): ", first->name, first->op)
            << first->value << '\n';
  for (std::size_t i = 0; i < first->inputs.size(); ++i) {
    const std::vector<double> values = first->inputs[i].to_vector<double>();
    const bool is_finite = std::ranges::all_of(values, [](double x) { return std::isfinite(x); });
    std::cout << fmt::format("  its input {} is {}: ", i, is_finite ? "finite" : "not finite")
              << first->inputs[i] << '\n';
  }
  return 0;
}

}  // namespace

int bench(const Arguments& arguments) {
  Model model = load_steady_model(arguments);
  const auto call = [&] { model.block(model.inputs); };
  const auto start = std::chrono::steady_clock::now();
  call();
  synchronize();
  const std::chrono::duration<double, std::milli> first = std::chrono::steady_clock::now() - start;

  profiler::TimingOptions options = arguments.timing;
  if (arguments.repeat) {
    options.repeat = *arguments.repeat;
  } else {  // A trial says how many samples fill the time.
    const profiler::Timing trial = profiler::time_evaluator(call, options);
    const double sample_ms =
        std::max(trial.median_ms * static_cast<double>(trial.number), options.min_repeat_ms) +
        options.cooldown_interval_ms;
    options.number = trial.number;
    options.repeat = static_cast<int>(
        std::clamp(arguments.seconds * 1000 / std::max(sample_ms, 1e-3), 5.0, 1e6));
  }
  const profiler::Timing timing = profiler::time_evaluator(call, options);
  if (arguments.json) {
    std::cout << fmt::format(
        R"({{"median_ms": {:.6g}, "mean_ms": {:.6g}, "stddev_ms": {:.6g}, "min_ms": {:.6g}, )"
        R"("max_ms": {:.6g}, "first_call_ms": {:.6g}, "number": {}, "repeat": {}, "threads": {}}})"
        "\n",
        timing.median_ms, timing.mean_ms, timing.stddev_ms, timing.min_ms, timing.max_ms,
        first.count(), timing.number, options.repeat, num_threads());
  } else {
    std::cout << timing
              << fmt::format("; threads: {}; first call {:.4g} ms\n", num_threads(), first.count());
  }
  return 0;
}

int profile(const Arguments& arguments) {
  if (arguments.find_nan || !arguments.dump.empty()) return inspect_values(arguments);
  Arguments other = arguments;
  other.backends.clear();
  if (!arguments.compare.empty() && arguments.compare != "cpu") {
    other.backends.push_back({Device(arguments.compare).name()});
  }
  const profiler::Report report = profile_model(arguments);
  if (!arguments.trace.empty()) save_text(arguments.trace, report.to_trace());
  if (arguments.compare.empty()) {
    print(report, arguments);
  } else {
    print(profiler::compare(report, profile_model(other)), arguments);
  }
  return 0;
}

}  // namespace parton::cli
