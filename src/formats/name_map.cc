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

bool is_star(std::string_view part) { return part == "*" || part == "**"; }

// With two **, a name could match in several ways, and might not come back.
Parts stars_of(std::string_view pattern) {
  Parts stars = parts_of(pattern);
  std::erase_if(stars,
                [](std::string_view part) { return part.find('*') == std::string_view::npos; });
  require(std::ranges::all_of(stars, is_star),
          "NameMap: in '{}', a * or ** must be a whole part between dots", pattern);
  require(std::ranges::count(stars, "**") <= 1, "NameMap: '{}' has more than one **", pattern);
  return stars;
}

// What each star stands for, if the name matches.
std::optional<Parts> match_stars(const Parts& name, const Parts& pattern) {
  const std::ptrdiff_t surplus = std::ssize(name) - std::ssize(pattern);
  if (surplus < 0 || (surplus > 0 && std::ranges::count(pattern, "**") == 0)) return std::nullopt;
  Parts matches;
  auto next = name.begin();
  for (const std::string_view part : pattern) {
    const std::string_view first = *next;
    if (part == "**") next += surplus;
    const std::string_view last = *next++;
    if (is_star(part)) {
      matches.emplace_back(first.data(), last.data() + last.size());
    } else if (part != first) {
      return std::nullopt;
    }
  }
  return matches;
}

std::optional<std::string> translated(const Parts& name, std::string_view from,
                                      std::string_view to) {
  const std::optional<Parts> matches = match_stars(name, parts_of(from));
  if (from.empty() || !matches) return std::nullopt;
  std::string result;
  auto match = matches->begin();
  for (const std::string_view part : parts_of(to)) {
    result.append(is_star(part) ? *match++ : part).push_back('.');
  }
  result.pop_back();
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
  require(stars_of(in_file) == stars_of(in_block) || in_file.empty() || in_block.empty(),
          "NameMap: '{}' and '{}' must have the same number of stars, with any ** at the same "
          "place among them",
          in_file, in_block);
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
