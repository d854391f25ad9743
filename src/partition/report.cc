// Printing a partition report.
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <map>
#include <ostream>
#include <tuple>

#include <fmt/ranges.h>

#include <parton/report.h>

#include "base/error.h"

namespace parton {
namespace {

using NodeEntry = PartitionReport::NodeEntry;
using RewriteEntry = PartitionReport::RewriteEntry;
using SubgraphEntry = PartitionReport::SubgraphEntry;
using Words = std::vector<std::string>;

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string times(std::size_t count, const std::string& item) {
  return count == 1 ? item : fmt::format("{} x {}", count, item);
}

// The items with equal keys, in the order of first appearance.
template <class Item, class Key>
std::vector<std::vector<Item>> grouped(const std::vector<Item>& items, const Key& key_of) {
  std::map<std::decay_t<std::invoke_result_t<Key, const Item&>>, std::size_t> places;
  std::vector<std::vector<Item>> groups;
  for (const Item& item : items) {
    const auto [place, is_new] = places.try_emplace(key_of(item), groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(item);
  }
  return groups;
}

template <class Item, class Text>
Words texts_of(const std::vector<Item>& items, const Text& text_of) {
  Words texts(items.size());
  std::ranges::transform(items, texts.begin(), text_of);
  return texts;
}

// "3 x a", "b".
Words tally(const Words& items) {
  return texts_of(grouped(items, std::identity()),
                  [](const Words& equal) { return times(equal.size(), equal[0]); });
}

// Text and numbers by turns: "conv", "12", "_fwd".
Words split_at_numbers(const std::string& name) {
  Words parts(1);
  for (const char letter : name) {
    const bool in_number = parts.size() % 2 == 0;
    if ((std::isdigit(static_cast<unsigned char>(letter)) != 0) != in_number) parts.emplace_back();
    parts.back() += letter;
  }
  return parts;
}

// "7", "{0,1}" or "{1,3,...,47}".
std::string any_of_these(const Words& choices) {
  Words distinct = texts_of(grouped(choices, std::identity()), [](const Words& x) { return x[0]; });
  if (distinct.size() == 1) return distinct[0];
  if (distinct.size() > 4) distinct = {distinct[0], distinct[1], "...", distinct.back()};
  return fmt::format("{{{}}}", fmt::join(distinct, ","));
}

// Names that differ only in their numbers are written as one: "layers.{0,1,...,23}.norm".
std::string abridged(const Words& names) {
  constexpr std::size_t most_patterns = 4;
  std::vector<Words> split(names.size());
  std::ranges::transform(names, split.begin(), split_at_numbers);
  const auto without_numbers = [](Words parts) {
    for (std::size_t i = 1; i < parts.size(); i += 2) parts[i].clear();
    return parts;
  };
  Words patterns;
  std::size_t unnamed = names.size();
  for (const std::vector<Words>& alike : grouped(split, without_numbers)) {
    if (patterns.size() == most_patterns)
      return fmt::format("{} and {} more", join(patterns), unnamed);
    std::string& pattern = patterns.emplace_back();
    for (std::size_t i = 0; i < alike[0].size(); ++i) {
      pattern += any_of_these(texts_of(alike, [&](const Words& parts) { return parts[i]; }));
    }
    unnamed -= alike.size();
  }
  return join(patterns);
}

void print_equal_subgraphs(std::ostream& out, const std::vector<SubgraphEntry>& equal) {
  const SubgraphEntry& first = equal[0];
  double share = 0;
  for (const SubgraphEntry& subgraph : equal) share += subgraph.share;
  out << fmt::format("  {}: {:.1f}%{} {}, {}\n",
                     times(equal.size(), abridged(texts_of(equal, &SubgraphEntry::name))),
                     100 * share, equal.size() == 1 ? "," : " together, each with",
                     counted(first.num_inputs, "input"), counted(first.num_outputs, "output"));
  if (equal.size() > 1 && !first.nodes.empty()) {
    const auto start = [](const SubgraphEntry& subgraph) { return subgraph.nodes[0].name; };
    out << "    starts at " << abridged(texts_of(equal, start)) << '\n';
  }
  out << "    covers " << join(tally(texts_of(first.nodes, &NodeEntry::op))) << '\n';
  if (first.kernels.empty()) out << "    runs on the default kernels\n";
  for (const std::string& kernel : tally(first.kernels)) out << "    runs " << kernel << '\n';
}

std::string amount_of(std::int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (std::abs(bytes) < 10'000) return fmt::format("{} bytes", bytes);
  return std::abs(bytes) < 1'000'000 ? fmt::format("{:.1f} kB", amount / 1e3)
                                     : fmt::format("{:.1f} MB", amount / 1e6);
}

void print_rewritten(std::ostream& out, const PartitionReport& report) {
  constexpr std::size_t most_named = 5;
  std::int64_t before = 0;
  std::size_t width = 0;
  for (const RewriteEntry& entry : report.rewritten) {
    before += entry.bytes_before;
    width = std::max(width, entry.name.size());
  }
  out << fmt::format("backend '{}' rewrote {}: {} of weights became {}, so {} are saved\n",
                     report.backend, counted(report.rewritten.size(), "node"), amount_of(before),
                     amount_of(before - report.bytes_saved()), amount_of(report.bytes_saved()));
  for (const RewriteEntry& entry : report.rewritten) {
    out << fmt::format("  {:{}}  error {:5.2f}%  saves {:>10}  {}\n", entry.name, width,
                       100 * entry.error, amount_of(entry.bytes_before - entry.bytes_after),
                       entry.form);
  }
  const auto with_error = [](const RewriteEntry& entry) {
    return fmt::format("{} ({:.2f}%)", entry.name, 100 * entry.error);
  };
  out << "  largest errors: " << join(texts_of(report.largest_errors(most_named), with_error))
      << '\n';
}

}  // namespace

int PartitionReport::claimed_nodes() const {
  std::size_t count = 0;
  for (const SubgraphEntry& subgraph : subgraphs) count += subgraph.nodes.size();
  return static_cast<int>(count);
}

double PartitionReport::claimed_share() const {
  double share = 0;
  for (const SubgraphEntry& subgraph : subgraphs) share += subgraph.share;
  return share;
}

std::int64_t PartitionReport::bytes_saved() const {
  std::int64_t saved = 0;
  for (const RewriteEntry& entry : rewritten) saved += entry.bytes_before - entry.bytes_after;
  return saved;
}

std::vector<RewriteEntry> PartitionReport::largest_errors(std::size_t count) const {
  std::vector<RewriteEntry> entries = rewritten;
  std::ranges::stable_sort(entries, std::greater(), &RewriteEntry::error);
  entries.resize(std::min(count, entries.size()));
  return entries;
}

std::ostream& operator<<(std::ostream& out, const PartitionReport& report) {
  if (!report.rewritten.empty()) print_rewritten(out, report);
  if (report.rewritten.empty() || !report.subgraphs.empty()) {
    out << fmt::format("backend '{}' claimed {} of {} in {}: {:.1f}% of the arithmetic\n",
                       report.backend, report.claimed_nodes(),
                       counted(report.claimed_nodes() + report.left_out.size(), "node"),
                       counted(report.subgraphs.size(), "subgraph"), 100 * report.claimed_share());
  }
  const auto content = [](const SubgraphEntry& subgraph) {
    return std::tuple(texts_of(subgraph.nodes, &NodeEntry::op), subgraph.kernels,
                      subgraph.num_inputs, subgraph.num_outputs);
  };
  for (const auto& equal : grouped(report.subgraphs, content)) print_equal_subgraphs(out, equal);
  const auto op_and_reason = [](const NodeEntry& node) { return std::pair(node.op, node.reason); };
  for (const std::vector<NodeEntry>& equal : grouped(report.left_out, op_and_reason)) {
    out << fmt::format("  left out: {} ({}): {}\n", abridged(texts_of(equal, &NodeEntry::name)),
                       times(equal.size(), equal[0].op), equal[0].reason);
  }
  for (const std::string& note : report.notes) out << "  " << note << '\n';
  if (!report.added_parameters.empty()) {
    out << "  added parameters: " << abridged(report.added_parameters) << '\n';
  }
  return out;
}

}  // namespace parton
