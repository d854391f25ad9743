// A profile as a table, CSV, JSON and a trace.
#include <ostream>

#include <nlohmann/json.hpp>

#include <parton/profiler.h>

#include "base/error.h"
#include "profiler/table.h"

namespace parton::profiler {
namespace {

using Cells = std::vector<Table::Cell>;
using Names = std::vector<std::string>;
using Number = Table::Number;

const char* phase_of(const Row& row) { return row.backward ? "backward" : "forward"; }

Names shapes_of(const TensorSpecs& specs) {
  Names shapes;
  for (const TensorSpec& spec : specs) {
    Names extents;
    for (const std::int64_t extent : spec.shape) extents.push_back(std::to_string(extent));
    shapes.push_back((extents.empty() ? "scalar" : joined(extents, "x")) +
                     (spec.dtype == DType::float32 ? "" : " " + to_string(spec.dtype)));
  }
  return shapes;
}

template <class T>
std::vector<T> operator+(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Names metric_names(const Report& report) {
  Names names;
  for (const auto& [name, value] : report.total.metrics) names.push_back(name);
  return names;
}

Cells metric_cells(const Cost& cost) {
  Cells cells;
  for (const auto& [name, value] : cost.metrics) cells.emplace_back(Number{value, -1});
  return cells;
}

Names cost_header(const Report& report) {
  return Names{"us", "%", "GFLOP/s", "MB"} + metric_names(report);
}

Cells cost_cells(const Cost& cost) {
  return Cells{Number{cost.mean_us, 1}, Number{cost.share * 100, 1},
               Number{cost.gflops_per_second(), 1}, Number{cost.bytes / 1e6, 2}} +
         metric_cells(cost);
}

bool has_timings_alone(const Report& report) {
  return std::ranges::any_of(report.rows, [](const Row& row) { return row.alone.has_value(); });
}

Number median_alone(const Row& row) {
  return {row.alone ? std::optional(row.alone->median_ms * 1000) : std::nullopt, 1};
}

std::string table_of_totals(const Report& report, const char* title,
                            const std::vector<Total>& totals) {
  Table table(cost_header(report) + Names{"kernels", title});
  for (const Total& total : totals + std::vector{report.total}) {
    table.add(cost_cells(total) +
              Cells{Number{total.kernels}, total.name.empty() ? "(outermost)" : total.name});
  }
  return table.to_text();
}

Json json_of(const Cost& cost, Json json) {
  json.update({{"mean_us", cost.mean_us},
               {"share", cost.share},
               {"flops", cost.flops},
               {"gflops_per_second", cost.gflops_per_second()},
               {"bytes", cost.bytes},
               {"metrics", Json::object()}});
  for (const auto& [name, value] : cost.metrics)
    json["metrics"][name] = value ? Json(*value) : Json();
  return json;
}

Json json_of(const Total& total) {
  return json_of(total, {{"name", total.name}, {"kernels", total.kernels}});
}

Json description_of(const Row& row) {
  return {{"name", row.name},
          {"op", row.op},
          {"block", row.block},
          {"phase", phase_of(row)},
          {"nodes", row.nodes},
          {"inputs", shapes_of(row.inputs)},
          {"outputs", shapes_of(row.outputs)},
          {"backend", row.backend},
          {"device", row.device},
          {"algorithm", row.algorithm}};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Report& report) {
  const bool alone = has_timings_alone(report);
  Table table(cost_header(report) + (alone ? Names{"us alone"} : Names()) +
              Names{"block", "operator", "backend", "algorithm", "shapes", "nodes"});
  for (const Row& row : report.rows) {
    const std::string shapes = row.outputs.empty() ? ""
                                                   : joined(shapes_of(row.inputs), ", ") + " -> " +
                                                         joined(shapes_of(row.outputs), ", ");
    table.add(cost_cells(row) + (alone ? Cells{median_alone(row)} : Cells()) +
              Cells{row.block + (row.backward ? " (backward)" : ""), row.op, row.backend,
                    row.algorithm, shapes, joined(row.nodes, ", ")});
  }
  out << table.to_text() << '\n'
      << table_of_totals(report, "block", report.by_block) << '\n'
      << table_of_totals(report, "operator", report.by_operator) << '\n'
      << fmt::format("Times are the means of {} runs; threads: {}.\n", report.runs, report.threads);
  for (const auto& [kind, microseconds] : report.preparation_us) {
    out << fmt::format("Apart from them, {} took {:.2f} ms in all.\n", kind, microseconds / 1000);
  }
  return out;
}

std::string Report::to_csv() const {
  const bool alone = has_timings_alone(*this);
  Table table(Names{"name", "op", "block", "phase", "nodes", "inputs", "outputs", "backend",
                    "algorithm", "mean_us", "share", "gflops_per_second", "bytes"} +
              (alone ? Names{"alone_us"} : Names()) + metric_names(*this));
  for (const Row& row : rows) {
    table.add(Cells{row.name, row.op, row.block, phase_of(row), joined(row.nodes, ", "),
                    joined(shapes_of(row.inputs), ", "), joined(shapes_of(row.outputs), ", "),
                    row.backend, row.algorithm, Number{row.mean_us}, Number{row.share},
                    Number{row.gflops_per_second()}, Number{row.bytes}} +
              (alone ? Cells{median_alone(row)} : Cells()) + metric_cells(row));
  }
  return table.to_csv();
}

std::string Report::to_json() const {
  Json json{{"rows", Json::array()},
            {"by_operator", Json::array()},
            {"by_block", Json::array()},
            {"total", json_of(total)},
            {"preparation_us", preparation_us},
            {"unavailable", unavailable},
            {"runs", runs},
            {"threads", threads}};
  for (const Row& row : rows) {
    json["rows"].push_back(json_of(row, description_of(row)));
    if (!row.alone) continue;
    json["rows"].back()["alone"] = {{"median_us", row.alone->median_ms * 1000},
                                    {"mean_us", row.alone->mean_ms * 1000},
                                    {"stddev_us", row.alone->stddev_ms * 1000},
                                    {"number", row.alone->number}};
  }
  for (const Total& group : by_operator) json["by_operator"].push_back(json_of(group));
  for (const Total& group : by_block) json["by_block"].push_back(json_of(group));
  return json_text(json, 1);
}

std::string Report::to_trace() const {
  Json list = Json::array();
  Names tracks{""};  // The host's, and one for each device.
  const auto track_of = [&](const std::string& device) {
    const std::ptrdiff_t track = std::ranges::find(tracks, device) - tracks.begin() + 1;
    if (track <= std::ssize(tracks)) return track;
    tracks.push_back(device);
    list.push_back({{"name", "thread_name"},
                    {"ph", "M"},
                    {"pid", 1},
                    {"tid", track},
                    {"args", {{"name", device}}}});
    return track;
  };
  for (const Event& event : events) {
    Json entry{{"name", event.preparation},
               {"cat", "preparation"},
               {"ph", "X"},
               {"ts", event.start_us},
               {"dur", event.duration_us},
               {"pid", 1},
               {"tid", 1}};
    if (event.row >= 0) {
      const Row& row = rows.at(event.row);
      entry.update({{"name", row.name},
                    {"cat", phase_of(row)},
                    {"tid", track_of(row.device)},
                    {"args", description_of(row)}});
    }
    list.push_back(std::move(entry));
  }
  return json_text({{"traceEvents", std::move(list)}, {"displayTimeUnit", "ns"}}, -1);
}

}  // namespace parton::profiler
