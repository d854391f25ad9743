// Where the time goes, kernel by kernel, and which values arise on the way.
#pragma once

#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <parton/collector.h>
#include <parton/io.h>
#include <parton/operator.h>
#include <parton/timing.h>

namespace parton::profiler {

/// profile() throws unless `runs` is at least 1 and `warmup` at least 0.
struct ProfileOptions {
  int warmup = 3;  ///< Runs in which only compile time is measured.
  int runs = 10;
  std::vector<std::string> metrics{};          ///< Such as "os::page_faults", or any PAPI event.
  std::vector<CollectorFactory> collectors{};  ///< Asked before the registered collectors.
  /// In one more run, times each kernel by itself with time_evaluator().
  std::optional<TimingOptions> each_alone{};
};

/// Each requested metric by name, for one run. It is empty if the metric is unavailable.
using MetricValues = std::map<std::string, std::optional<double>>;

/// What one run spends on a kernel, or on a group of them.
struct Cost {
  double mean_us = 0;
  double share = 0;  ///< Of all kernels' time, from 0 to 1.
  double flops = 0;  ///< By the textbook formula, whatever the algorithm.
  double bytes = 0;
  MetricValues metrics{};

  /// 0 where no time was measured.
  double gflops_per_second() const { return mean_us > 0 ? flops / mean_us / 1000 : 0; }
};

/// A default kernel, one kernel of a backend's recipe, or a transfer, whose `op` is "(upload)" or
/// "(download)". A device's work is timed by its own clock.
struct Row : Cost {
  std::string name;  ///< `name`, `op` and `block` are those of its first node.
  std::string op;
  std::string block;
  bool backward = false;
  std::vector<std::string> nodes;  ///< The nodes that it computes. A layout conversion covers none.
  std::vector<std::string> blocks;  ///< The blocks of those nodes, each once.
  TensorSpecs inputs;
  TensorSpecs outputs;
  std::string backend;  ///< "cpu" for a default kernel.
  std::string algorithm;
  std::optional<Timing> alone;  ///< Under ProfileOptions::each_alone.
  std::string device{};         ///< Such as "opencl:1". It is empty for work in the host's memory.
};

/// The sum of the rows of one operator, of one block, or of all.
struct Total : Cost {
  std::string name;
  int kernels = 0;
};

/// Something that happened, in microseconds from the start of the profile.
struct Event {
  std::string preparation;  ///< Such as "compiling". Empty for a kernel.
  int row = -1;             ///< For a kernel, its index in Report::rows.
  double start_us = 0;
  double duration_us = 0;
};

/// The result of profile(). Printable, as a table.
struct PARTON_API Report {
  std::vector<Row> rows;           ///< In the order in which they first ran.
  std::vector<Total> by_operator;  ///< These two are sorted by time, longest first.
  std::vector<Total> by_block;
  Total total;
  /// Tracing, partitioning, compiling, planning and packing, in all runs and the warm-up together.
  std::map<std::string, double> preparation_us;
  std::map<std::string, std::string> unavailable;  ///< The reason, for each unreadable metric.
  std::vector<Event> events;                       ///< At most the first million.
  int runs = 0;
  int threads = 0;

  /// A line for each row. Text that a spreadsheet would take for a formula starts with a quote.
  std::string to_csv() const;
  /// Rows and totals, with null for a metric that is unavailable.
  std::string to_json() const;
  /// The events in Chrome's trace format, which Perfetto opens.
  std::string to_trace() const;
};

/// Runs `work` and measures every kernel that this thread runs in it: eager, hybridized or lazy,
/// forward or backward. A metric that cannot be read costs one warning, and nothing else.
PARTON_API Report profile(FunctionRef<void()> work, const ProfileOptions& options = {});

/// Two profiles of one model, block by block. Printable, as a table.
struct PARTON_API Comparison {
  /// The time of one run, in each profile. It is 0 where a profile has no such kernel.
  struct Entry {
    std::vector<std::string> blocks;  ///< Several, where either profile fuses them.
    double first_us = 0;
    double second_us = 0;
  };
  /// The backends that each profile ran on, such as "cpu" or "hpu+onednn".
  std::string first_name;
  std::string second_name;
  std::vector<Entry> entries;

  /// The entries, without a total.
  std::string to_csv() const;
  std::string to_json() const;
};
/// Blocks are matched by path, so both should be profiles of the same model.
PARTON_API Comparison compare(const Report& first, const Report& second);

/// One output of one node. The tensors never change, and may be kept.
struct WatchedValue {
  std::string name;  ///< Such as "encoder.0.relu_output".
  std::string op;
  std::string block;
  Tensor value;
  Tensors inputs;  ///< Of the node.
};

/// Runs `work`, and shows `see` each value that a kernel computes for this thread. For a backend's
/// subgraph, it gets the values of the body on the default kernels, and then the backend's outputs.
PARTON_API void watch(FunctionRef<void()> work, FunctionRef<void(const WatchedValue&)> see);
/// All the values that watch() would see, under distinct names, as save_tensors() takes them.
PARTON_API NamedTensors dump_values(FunctionRef<void()> work);
/// The first watched value that holds a NaN or an infinity.
PARTON_API std::optional<WatchedValue> first_non_finite(FunctionRef<void()> work);

/// For people to read. Programs should take to_json() or to_csv().
PARTON_API std::ostream& operator<<(std::ostream& out, const Report& report);
PARTON_API std::ostream& operator<<(std::ostream& out, const Comparison& comparison);

}  // namespace parton::profiler
