#pragma once

#include <mutex>
#include <string>

#include <parton/tensor.h>

#include "base/lru_cache.h"
#include "base/storage.h"

namespace parton {

/// Each step of a loop makes its scalars, zeros and ranges anew, mostly with the values that they
/// had. A device reads each from one storage, and so need not get it again. Thread-safe.
class KnownConstants {
 public:
  static bool covers(const Tensor& tensor);
  /// For such a constant: an equal tensor, in a storage that has been seen before if there is one.
  Tensor shared_form_of(const Tensor& tensor);
  void clear();

 private:
  std::mutex mutex_;
  LruCache<std::string, std::shared_ptr<Storage>> storages_{256};
  std::size_t added_bytes_ = 0;  // Since it was cleared.
};

}  // namespace parton
