// Printing what check_backend() found.
#include <algorithm>
#include <array>
#include <ostream>
#include <utility>

#include <parton/testing.h>

#include "base/error.h"

namespace parton::testing {
namespace {

constexpr std::array aspect_names{"values",       "memory",   "reuse",  "overlap",
                                  "thread_count", "weights",  "shapes", "empty",
                                  "checks",       "training", "lazy",   "optimizers"};
static_assert(aspect_names.size() == static_cast<int>(Aspect::optimizers) + 1);

void print_coverage(std::ostream& out, std::string_view title,
                    const std::map<std::string, CheckReport::Coverage>& operators) {
  std::vector<std::string> unclaimed;
  std::string table;
  for (const auto& [op, coverage] : operators) {
    if (coverage.claimed == 0) {
      unclaimed.push_back(op);
      continue;
    }
    table += fmt::format("  {:<32} claimed {:>4} of {:>4}", op, coverage.claimed, coverage.nodes);
    for (const DType dtype : coverage.types) table += ' ' + to_string(dtype);
    table += '\n';
  }
  out << fmt::format("{}: {} of {} claimed\n{}", title, operators.size() - unclaimed.size(),
                     operators.size(), table);
  if (!table.empty() && !unclaimed.empty()) out << "  never claimed: " << join(unclaimed) << '\n';
}

// The variants of one operator usually fail alike, so the first speaks for the rest.
void print_failures(std::ostream& out, const std::vector<CheckReport::Failure>& failures) {
  const auto kind = [](const CheckReport::Failure& failure) {
    return std::pair(failure.aspect, failure.name.substr(0, failure.name.find('-')));
  };
  std::map<std::pair<Aspect, std::string>, int> counts;
  for (const CheckReport::Failure& failure : failures) ++counts[kind(failure)];
  for (const CheckReport::Failure& failure : failures) {
    const int count = std::exchange(counts[kind(failure)], 0);
    if (count == 0) continue;
    out << fmt::format("FAILED {} ({}): {}\n", failure.name, to_string(failure.aspect),
                       failure.problem);
    if (!failure.prefix.empty()) {
      out << "  written to " << failure.prefix.string() << "-symbol.json\n";
    }
    if (count > 1) out << fmt::format("  and {} more of {}\n", count - 1, kind(failure).second);
  }
}

}  // namespace

std::string to_string(Aspect aspect) { return aspect_names.at(static_cast<int>(aspect)); }

std::ostream& operator<<(std::ostream& out, const CheckReport& report) {
  print_coverage(out, "operators", report.operators);
  print_coverage(out, "core operators", report.core_operators);
  out << "aspects:\n";
  for (int i = 0; i < std::ssize(aspect_names); ++i) {
    const auto aspect = static_cast<Aspect>(i);
    const auto trials = report.trials.find(aspect);
    const auto failed = std::ranges::count(report.failures, aspect, &CheckReport::Failure::aspect);
    out << fmt::format("  {:<12} {}\n", to_string(aspect),
                       trials == report.trials.end()
                           ? "nothing to try"
                           : fmt::format("{} of {} trials failed", failed, trials->second));
  }
  if (report.rounded_by_threads > 0) {
    out << fmt::format("note: the number of threads changes the rounding in {} cases\n",
                       report.rounded_by_threads);
  }
  print_failures(out, report.failures);
  return out << fmt::format(
             "backend '{}' claimed {} of {} nodes{}; {} of {} cases failed\n", report.backend,
             report.total.claimed, report.total.nodes,
             report.rewritten > 0 ? fmt::format(" and rewrote {} graphs", report.rewritten) : "",
             report.failures.size(), report.cases);
}

}  // namespace parton::testing
