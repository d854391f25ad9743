#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include <parton/memory.h>

#include "base/error.h"

namespace parton {
namespace {

// A best-fit allocator over offsets, whose heap grows as needed.
class OffsetHeap {
 public:
  std::size_t size() const { return size_; }

  std::size_t take(std::size_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [gap, offset] = *fit;
      remove_gap(offset);
      if (gap > bytes) add_gap(offset + bytes, gap - bytes);
      return offset;
    }
    std::size_t offset = size_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      offset = gaps_.rbegin()->first;
      remove_gap(offset);
    }
    require(!__builtin_add_overflow(offset, bytes, &size_), "the arena is too large");
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += remove_gap(offset + bytes);
    auto before = gaps_.lower_bound(offset);
    if (before != gaps_.begin()) {
      --before;
      if (before->first + before->second == offset) {
        offset = before->first;
        bytes += remove_gap(offset);
      }
    }
    add_gap(offset, bytes);
  }

 private:
  void add_gap(std::size_t offset, std::size_t bytes) {
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  std::size_t remove_gap(std::size_t offset) {
    const std::size_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::size_t, std::size_t> gaps_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t size_ = 0;
};

}  // namespace

ArenaLayout plan_arena(std::span<const BufferLifetime> buffers) {
  const auto padded = [&](std::size_t index) {
    return (buffers[index].bytes + memory_alignment - 1) / memory_alignment * memory_alignment;
  };
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return buffers[index].first; });

  ArenaLayout layout{.offsets = std::vector<std::size_t>(buffers.size())};
  OffsetHeap heap;
  std::multimap<int, std::size_t> live_until;
  for (const std::size_t index : order) {
    const BufferLifetime& buffer = buffers[index];
    require(buffer.first <= buffer.last, "buffer {} ends at step {}, before it starts at {}", index,
            buffer.last, buffer.first);
    require(padded(index) >= buffer.bytes, "buffer {} of {} bytes is too large", index,
            buffer.bytes);
    if (buffer.bytes == 0) continue;
    while (!live_until.empty() && live_until.begin()->first < buffer.first) {
      const std::size_t dead = live_until.extract(live_until.begin()).mapped();
      heap.give_back(layout.offsets[dead], padded(dead));
    }
    layout.offsets[index] = heap.take(padded(index));
    live_until.emplace(buffer.last, index);
  }
  layout.bytes = heap.size();
  return layout;
}

}  // namespace parton
