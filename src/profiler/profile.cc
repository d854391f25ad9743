// Measuring a profile.
#include <algorithm>
#include <cmath>

#include <parton/device_driver.h>
#include <parton/threads.h>

#include "base/error.h"
#include "profiler/clock.h"
#include "profiler/collectors.h"
#include "tensor/dispatch/observer.h"

namespace parton::profiler {
namespace {

constexpr std::size_t most_events = 1'000'000;

const char* name_of(Preparation kind) {
  switch (kind) {
    case Preparation::tracing: return "tracing";
    case Preparation::partitioning: return "partitioning";
    case Preparation::compiling: return "compiling";
    case Preparation::planning: return "planning";
    case Preparation::packing: break;
  }
  return "packing";
}

// Sums over the calls of one kernel, or of several.
struct Sums {
  void add(const Sums& other) {
    microseconds += other.microseconds;
    flops += other.flops;
    bytes += other.bytes;
    calls += other.calls;
    values.resize(other.values.size());
    peaks.resize(other.peaks.size(), -INFINITY);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] += other.values[i];
      peaks[i] = std::max(peaks[i], other.peaks[i]);
    }
  }

  double microseconds = 0;
  double flops = 0;
  double bytes = 0;
  double calls = 0;
  std::vector<double> values{};  // By slot: a counter's differences, or the samples of any other.
  std::vector<double> peaks{};
};

class Profiler final : public Observer {
 public:
  explicit Profiler(const ProfileOptions& options) : options_(options) {}

  Report measure(FunctionRef<void()> work) && {
    mark_step();
    for (int run = 0; run < options_.warmup; ++run) run_once(work, Mode::warmup);
    parallel_for(num_threads(), num_threads(), [](std::int64_t, int) {});  // All workers exist now.
    collectors_ = std::make_unique<Collectors>(options_);
    for (int run = 0; run < options_.runs; ++run) run_once(work, Mode::in_place);
    if (options_.each_alone) run_once(work, Mode::alone);
    finish();
    return std::move(report_);
  }

  void kernel(const KernelCall& call, FunctionRef<void()> work) override {
    if (mode_ == Mode::warmup) return work();
    const int row = row_for(call);
    if (mode_ == Mode::alone) {
      report_.rows[row].alone = time_alone(call, work);
      return;
    }
    collectors_->read(before_);
    const double microseconds = timed({.preparation = "", .row = row}, work, &call);
    collectors_->read(after_);
    for (const Collectors::Metric& metric : collectors_->metrics()) {
      if (metric.slot >= 0 && metric.kind == MetricInfo::Kind::counter)
        after_[metric.slot] -= before_[metric.slot];
    }
    sums_[row].add({microseconds, call.flops, call.bytes, 1, after_, after_});
  }

  void preparation(Preparation kind, FunctionRef<void()> work) override {
    report_.preparation_us[name_of(kind)] += timed({name_of(kind)}, work);
  }

  void computed(const Node& /*node*/, std::span<const TensorView> /*inputs*/,
                std::span<const TensorView> /*outputs*/) override {}
  bool watches_values() const override { return false; }

 private:
  enum class Mode { warmup, in_place, alone };
  // Eager code may run kernels that are alike several times in a run. Each time has its own row.
  struct Alike {
    std::vector<int> rows;
    std::size_t seen_in_run = 0;
  };

  // Maps a device's clock to the profile's. The host sees work end a little late, so the smallest
  // difference between the clocks is the best estimate.
  struct DeviceClock {
    std::int64_t origin;
    std::int64_t offset;  // Of that origin from the profile's.
  };

  void run_once(FunctionRef<void()> work, Mode mode) {
    mode_ = mode;
    for (auto& [key, alike] : known_) alike.seen_in_run = 0;
    const ScopedValue<Observer*> observed(current_observer, this);
    work();
    mark_step();
  }

  double timed(Event event, FunctionRef<void()> work, const KernelCall* call = nullptr) {
    std::int64_t start = steady_nanoseconds() - origin_;
    work();
    std::int64_t end = steady_nanoseconds() - origin_;
    if (call != nullptr && call->device_time != nullptr) {
      const DeviceTime time = *call->device_time;
      DeviceClock& clock =
          clocks_.try_emplace(call->device, DeviceClock{time.start, INT64_MAX}).first->second;
      clock.offset = std::min(clock.offset, end - (time.end - clock.origin));
      start = time.start - clock.origin;
      end = time.end - clock.origin;
    }
    const double microseconds = static_cast<double>(end - start) / 1e3;
    event.start_us = static_cast<double>(start) / 1e3;
    event.duration_us = microseconds;
    if (report_.events.size() < most_events) report_.events.push_back(std::move(event));
    return microseconds;
  }

  Timing time_alone(const KernelCall& call, FunctionRef<void()> work) const {
    TimingOptions options = options_.each_alone.value_or(TimingOptions());
    if (call.device_time == nullptr) return time_evaluator(work, options);
    std::int64_t busy = 0;
    options.clock = [&] { return busy; };
    return time_evaluator(
        [&] {
          work();
          busy += call.device_time->end - call.device_time->start;
        },
        options);
  }

  int row_for(const KernelCall& call) {
    std::string key = call.name + '\0' + call.backend + call.device + '\0' + call.algorithm +
                      (call.site.backward ? '<' : '>');
    for (const TensorSpec& spec : call.inputs) key += to_string(spec);
    Alike& alike = known_[key];
    if (alike.seen_in_run == alike.rows.size()) {
      alike.rows.push_back(static_cast<int>(report_.rows.size()));
      const Cost unmeasured;
      report_.rows.push_back({unmeasured,
                              call.name,
                              call.op,
                              call.site.block,
                              call.site.backward,
                              call.nodes,
                              call.blocks,
                              call.inputs,
                              call.outputs,
                              call.backend,
                              call.algorithm,
                              {},
                              call.device});
      sums_.emplace_back();
    }
    return alike.rows[alike.seen_in_run++];
  }

  Cost cost_of(const Sums& sums, double all_microseconds) const {
    const double runs = options_.runs;
    Cost cost{sums.microseconds / runs,
              all_microseconds > 0 ? sums.microseconds / all_microseconds : 0, sums.flops / runs,
              sums.bytes / runs};
    for (const Collectors::Metric& metric : collectors_->metrics()) {
      std::optional<double>& value = cost.metrics[metric.name];
      if (report_.unavailable.contains(metric.name) || sums.calls == 0) continue;
      value = metric.kind == MetricInfo::Kind::peak
                  ? sums.peaks[metric.slot]
                  : sums.values[metric.slot] /
                        (metric.kind == MetricInfo::Kind::gauge ? sums.calls : runs);
    }
    return cost;
  }

  std::vector<Total> totals_by(std::string Row::*field, double all_microseconds) const {
    std::map<std::string, std::pair<Sums, int>> groups;
    for (std::size_t row = 0; row < sums_.size(); ++row) {
      auto& [sums, kernels] = groups[report_.rows[row].*field];
      if (sums_[row].calls > 0) sums.add(sums_[row]);
      ++kernels;
    }
    std::vector<Total> totals;
    totals.reserve(groups.size());
    for (const auto& [name, group] : groups) {
      totals.push_back({cost_of(group.first, all_microseconds), name, group.second});
    }
    std::ranges::stable_sort(totals, std::greater(), &Total::mean_us);
    return totals;
  }

  void finish() {
    for (Event& event : report_.events) {
      if (event.row < 0 || report_.rows[event.row].device.empty()) continue;
      event.start_us +=
          static_cast<double>(clocks_.at(report_.rows[event.row].device).offset) / 1e3;
    }
    Sums all;
    for (const Sums& sums : sums_) {
      if (sums.calls > 0) all.add(sums);
    }
    for (const Collectors::Metric& metric : collectors_->metrics()) {
      const bool failed =
          metric.slot >= 0 && all.calls > 0 && !std::isfinite(all.values[metric.slot]);
      if (metric.slot >= 0 && !failed) continue;
      const std::string reason = failed ? "reading it failed during the runs" : metric.unavailable;
      report_.unavailable[metric.name] = reason;
      warn(fmt::format("the metric '{}' is unavailable: {}", metric.name, reason));
    }
    for (std::size_t row = 0; row < sums_.size(); ++row) {
      static_cast<Cost&>(report_.rows[row]) = cost_of(sums_[row], all.microseconds);
    }
    report_.by_operator = totals_by(&Row::op, all.microseconds);
    report_.by_block = totals_by(&Row::block, all.microseconds);
    report_.total = {cost_of(all, all.microseconds), "total", static_cast<int>(sums_.size())};
    report_.runs = options_.runs;
    report_.threads = num_threads();
  }

  const ProfileOptions& options_;
  const std::int64_t origin_ = steady_nanoseconds();
  Mode mode_ = Mode::warmup;
  std::unique_ptr<Collectors> collectors_;
  std::vector<double> before_;
  std::vector<double> after_;
  std::map<std::string, Alike> known_;
  std::map<std::string, DeviceClock> clocks_;  // By device.
  std::vector<Sums> sums_;                     // By row.
  Report report_;
};

}  // namespace

Report profile(FunctionRef<void()> work, const ProfileOptions& options) {
  require(options.warmup >= 0, "profile: warmup is {}, but must be 0 or more", options.warmup);
  require(options.runs >= 1, "profile: runs is {}, but must be at least 1", options.runs);
  return Profiler(options).measure(work);
}

}  // namespace parton::profiler
