// A cache that computes each value once, without blocking the threads that look up other keys.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unistd.h>
#include <vector>

#include "base/lru_cache.h"

namespace parton {

/// A mutex for each key. Callers protect the KeyedMutex itself with an outer lock.
template <class Key>
class KeyedMutex {
  struct Entry {
    Key key;
    pid_t process;  // A forked child must not wait for a thread that it does not have.
    std::recursive_mutex mutex{};
  };

 public:
  /// Holds the key's mutex while it lives.
  struct Guard {
    std::shared_ptr<Entry> entry;
    std::unique_lock<std::recursive_mutex> lock;
  };

  /// Releases `outer` while it waits.
  template <class Lock>
  [[nodiscard]] Guard lock(const Key& key, Lock& outer) {
    std::erase_if(entries_, [](const std::weak_ptr<Entry>& entry) { return entry.expired(); });
    Guard guard;
    for (const std::weak_ptr<Entry>& known : entries_) {
      const std::shared_ptr<Entry> entry = known.lock();
      if (entry && entry->process == getpid() && entry->key == key) guard.entry = entry;
    }
    if (!guard.entry) {
      guard.entry = std::shared_ptr<Entry>(new Entry{key, getpid()});
      entries_.push_back(guard.entry);
    }
    outer.unlock();
    guard.lock = std::unique_lock(guard.entry->mutex);
    outer.lock();
    return guard;
  }

 private:
  std::vector<std::weak_ptr<Entry>> entries_;
};

/// Threads that miss the same key wait for one of them to make its value. No other thread waits.
template <class Key, class Mapped>
class OnceCache : public LruCache<Key, Mapped> {
 public:
  OnceCache(std::size_t capacity, std::atomic<std::int64_t>& evictions)
      : LruCache<Key, Mapped>(capacity), evictions_(evictions) {}

  /// `lock` guards the cache. It is released while `make` runs, and stays so if that throws.
  template <class Lock, class Make>
  Mapped find_or_make(const Key& key, Lock& lock, const Make& make) {
    if (const Mapped* const found = this->find(key)) return *found;
    const auto making = makers_.lock(key, lock);
    if (const Mapped* const found = this->find(key)) return *found;
    lock.unlock();
    Mapped made = make();
    lock.lock();
    if (this->insert(key, made)) ++evictions_;
    return made;
  }

 private:
  std::atomic<std::int64_t>& evictions_;
  KeyedMutex<Key> makers_;
};

}  // namespace parton
