#pragma once

#include <mutex>
#include <string>

#include <parton/tensor.h>

#include "base/lru_cache.h"
#include "base/storage.h"

namespace parton {

/// Interns scalars, zeros and ranges. Each training step creates them again, mostly with the same
/// values, and a device that reads equal ones from one storage uploads them only once. Thread-safe.
class KnownConstants {
 public:
  static bool covers(const Tensor& tensor);
  /// For a tensor that covers() accepts: an equal tensor, in a storage that was seen before if
  /// there is one.
  Tensor shared_form_of(const Tensor& tensor);
  void clear();

 private:
  std::mutex mutex_;
  LruCache<std::string, std::shared_ptr<Storage>> storages_{256};
  std::size_t added_bytes_ = 0;  // Since the last clear().
};

}  // namespace parton
