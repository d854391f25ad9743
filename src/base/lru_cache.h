#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <utility>

namespace parton {

/// A bounded map that forgets the entry that was used longest ago. Callers do the locking.
template <class Key, class Mapped>
class LruCache {
 public:
  explicit LruCache(std::size_t capacity) : capacity_(capacity) {}

  std::size_t size() const { return entries_.size(); }

  /// The entry under `key`, which now counts as just used, or null.
  Mapped* find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  void clear() {
    index_.clear();
    entries_.clear();
  }

  /// Visits the values, the most recently used first.
  template <class Visit>
  void for_each(const Visit& visit) {
    for (auto& entry : entries_) visit(entry.second);
  }

  /// Adds or replaces an entry. Returns whether another entry was evicted.
  bool insert(const Key& key, Mapped value) {
    if (Mapped* const present = find(key)) {
      *present = std::move(value);
      return false;
    }
    Entries fresh;  // Spliced in last, so that a failed allocation leaves the cache as it was.
    fresh.emplace_front(key, std::move(value));
    index_.emplace(key, fresh.begin());
    entries_.splice(entries_.begin(), fresh);
    if (entries_.size() <= capacity_) return false;
    index_.erase(entries_.back().first);
    entries_.pop_back();
    return true;
  }

 private:
  using Entries = std::list<std::pair<Key, Mapped>>;

  std::size_t capacity_;
  Entries entries_;  // The most recently used comes first.
  std::map<Key, typename Entries::iterator> index_;
};

}  // namespace parton
