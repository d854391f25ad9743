#include "base/counters.h"

namespace parton {

std::atomic<std::int64_t>& Tally::operator[](std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto found = counts_.find(name);
  return found != counts_.end() ? found->second : counts_[std::string(name)];
}

std::map<std::string, std::int64_t> Tally::counts() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, std::int64_t> positive;
  for (const auto& [name, count] : counts_) {
    if (count > 0) positive.emplace(name, count);
  }
  return positive;
}

void RecentLines::add(std::string line) {
  constexpr std::size_t most_lines = 32;
  const std::lock_guard lock(mutex_);
  if (lines_.size() == most_lines) lines_.erase(lines_.begin());
  lines_.push_back(std::move(line));
}

std::vector<std::string> RecentLines::lines() const {
  const std::lock_guard lock(mutex_);
  return lines_;
}

}  // namespace parton
