#include <algorithm>
#include <optional>

#include <parton/name_map.h>

#include "base/error.h"

namespace parton {
namespace {

using Parts = std::vector<std::string_view>;

Parts parts_of(std::string_view name) {
  Parts parts;
  for (std::size_t start = 0; start <= name.size(); start += parts.back().size() + 1) {
    parts.push_back(name.substr(start, name.find('.', start) - start));
  }
  return parts;
}

std::ptrdiff_t count_stars(std::string_view pattern) {
  const std::ptrdiff_t stars = std::ranges::count(pattern, '*');
  require(stars == std::ranges::count(parts_of(pattern), "*"),
          "NameMap: in '{}', a * must be a whole part between dots", pattern);
  return stars;
}

std::optional<std::string> translated(const Parts& name, std::string_view from,
                                      std::string_view to) {
  const Parts pattern = parts_of(from);
  if (from.empty() || pattern.size() != name.size()) return std::nullopt;
  std::string result(to);
  std::size_t done = 0;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (pattern[i] != "*" && pattern[i] != name[i]) return std::nullopt;
    if (pattern[i] != "*" || to.empty()) continue;
    done = result.find('*', done);
    result.replace(done, 1, name[i]);
    done += name[i].size();
  }
  return result;
}

std::string apply(const std::vector<NameMap::Rule>& rules, std::string_view name,
                  std::string NameMap::Rule::*from, std::string NameMap::Rule::*to) {
  const Parts parts = parts_of(name);
  for (const NameMap::Rule& rule : rules) {
    if (auto result = translated(parts, rule.*from, rule.*to)) return *result;
  }
  return std::string(name);
}

}  // namespace

NameMap::NameMap(std::initializer_list<Rule> rules) {
  for (const Rule& rule : rules) add(rule.in_file, rule.in_block);
}

NameMap& NameMap::add(std::string in_file, std::string in_block) {
  require(count_stars(in_file) == count_stars(in_block) || in_file.empty() || in_block.empty(),
          "NameMap: '{}' and '{}' must have the same number of stars", in_file, in_block);
  rules_.push_back({std::move(in_file), std::move(in_block)});
  return *this;
}

std::string NameMap::to_block(std::string_view name) const {
  return apply(rules_, name, &Rule::in_file, &Rule::in_block);
}

std::string NameMap::to_file(std::string_view path) const {
  return apply(rules_, path, &Rule::in_block, &Rule::in_file);
}

}  // namespace parton
