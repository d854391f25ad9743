#include "gluon/hybrid_partitions.h"

#include <algorithm>

namespace parton {

Partitions::Shared Partitions::find(const CallKind& call) {
  for (Entry& entry : entries_) {
    const Partition& partition = *entry.partition;
    if (!partition.unrecorded || partition.device != call.device) continue;
    // A recorded call partitions its forward and backward graphs anew, so any partition serves it.
    if (!partition.verdicts.empty() && !call.recorded && entry.latest != call.specs) {
      if (entry.shapes.find(call_key(call.specs, false)) == nullptr) continue;
      entry.latest = call.specs;
    }
    entry.last_use = ++uses_;
    return entry.partition;
  }
  return nullptr;
}

std::vector<Partitions::Shared> Partitions::candidates(const CallKind& call) const {
  std::vector<Shared> partitions;
  for (const Entry& entry : entries_) {
    if (entry.partition->device == call.device) partitions.push_back(entry.partition);
  }
  return partitions;
}

void Partitions::add(const CallKind& call, const Shared& partition, const Shared& origin) {
  auto entry = std::ranges::find(entries_, origin, &Entry::partition);
  if (entry == entries_.end()) {
    if (entries_.size() == max_partitions) {
      entries_.erase(std::ranges::min_element(entries_, {}, &Entry::last_use));
    }
    entry = entries_.emplace(entries_.end(), Entry{partition});
  } else if (partition != origin) {
    *entry = {partition};
  }
  entry->last_use = ++uses_;
  entry->shapes.insert(call_key(call.specs, false), true);
  entry->latest = call.specs;
}

Partitions Partitions::without_executors() const {
  Partitions copy;
  for (const Entry& entry : entries_) {
    const Partition& old = *entry.partition;
    if (old.device != nullptr) continue;
    copy.entries_.push_back({std::make_shared<const Partition>(
        Partition{old.bound, nullptr, old.steps_applied, old.verdicts, old.training_refusal})});
  }
  return copy;
}

}  // namespace parton
