// Two profiles side by side.
#include <ostream>
#include <set>

#include <nlohmann/json.hpp>

#include <parton/profiler.h>

#include "profiler/table.h"

namespace parton::profiler {
namespace {

// Blocks that share a kernel in either profile can only be compared together.
class BlockGroups {
 public:
  void add(const Report& report) {
    for (const Row& row : report.rows) {
      for (const std::string& block : row.blocks) {
        const std::size_t own = group_of(row.block);
        const std::size_t other = group_of(block);
        leaders_[std::max(own, other)] = std::min(own, other);
      }
      group_of(row.block);
    }
  }

  std::size_t group_of(const std::string& block) {
    const auto [entry, is_new] = numbers_.try_emplace(block, blocks.size());
    if (is_new) {
      leaders_.push_back(blocks.size());
      blocks.push_back(block);
    }
    std::size_t group = entry->second;
    while (leaders_[group] != group) group = leaders_[group] = leaders_[leaders_[group]];
    return group;
  }

  std::vector<std::string> blocks;  // In the order of their first kernels.

 private:
  std::map<std::string, std::size_t> numbers_;
  std::vector<std::size_t> leaders_;
};

std::string backends_of(const Report& report) {
  std::set<std::string> names;
  for (const Row& row : report.rows) names.insert(row.backend);
  if (names.size() > 1) names.erase("cpu");
  return joined({names.begin(), names.end()}, "+");
}

Table table_of(const Comparison& comparison, const std::vector<Comparison::Entry>& entries) {
  Table table(
      {comparison.first_name + " us", comparison.second_name + " us", "second / first", "blocks"});
  for (const auto& [blocks, first_us, second_us] : entries) {
    const Table::Cell ratio =
        first_us > 0 ? Table::Cell(Table::Number{second_us / first_us, 2}) : "";
    table.add(
        {Table::Number{first_us, 1}, Table::Number{second_us, 1}, ratio, joined(blocks, ", ")});
  }
  return table;
}

}  // namespace

Comparison compare(const Report& first, const Report& second) {
  BlockGroups groups;
  groups.add(first);
  groups.add(second);
  std::map<std::size_t, Comparison::Entry> entries;
  for (const std::string& block : groups.blocks)
    entries[groups.group_of(block)].blocks.push_back(block);
  for (const Row& row : first.rows) entries[groups.group_of(row.block)].first_us += row.mean_us;
  for (const Row& row : second.rows) entries[groups.group_of(row.block)].second_us += row.mean_us;
  Comparison comparison{backends_of(first), backends_of(second), {}};
  for (auto& [group, entry] : entries) comparison.entries.push_back(std::move(entry));
  return comparison;
}

std::ostream& operator<<(std::ostream& out, const Comparison& comparison) {
  std::vector<Comparison::Entry> entries = comparison.entries;
  Comparison::Entry total{{"total"}};
  for (const Comparison::Entry& entry : entries) {
    total.first_us += entry.first_us;
    total.second_us += entry.second_us;
  }
  entries.push_back(total);
  return out << table_of(comparison, entries).to_text();
}

std::string Comparison::to_csv() const { return table_of(*this, entries).to_csv(); }

std::string Comparison::to_json() const {
  Json json{{"first", first_name}, {"second", second_name}, {"entries", Json::array()}};
  for (const auto& [blocks, first_us, second_us] : entries) {
    json["entries"].push_back(
        {{"blocks", blocks}, {"first_us", first_us}, {"second_us", second_us}});
  }
  return json_text(json, 1);
}

}  // namespace parton::profiler
