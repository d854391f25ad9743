// Sharing of tensors that were computed from the same weights.
#include <algorithm>
#include <mutex>
#include <unordered_map>

#include <parton/recipe.h>

#include "base/error.h"
#include "base/process_mutex.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// It holds weak references, so its size is bounded by the tensors that are alive.
class DerivedTensors {
 public:
  Tensor find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found == entries_.end() ? Tensor() : found->second.lock();
  }

  // Returns `value`, or the tensor of a thread that was quicker.
  Tensor keep(const std::string& key, const Tensor& value) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[key];
    if (Tensor earlier = entry.lock(); earlier.defined()) return earlier;
    entry = {value.impl().spec, storage_of(value)};
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& item) { return item.second.storage.expired(); });
      next_sweep_ = 2 * entries_.size() + 64;
    }
    return value;
  }

 private:
  struct Entry {
    TensorSpec spec;
    std::weak_ptr<Storage> storage;

    Tensor lock() const {
      std::shared_ptr<Storage> alive = storage.lock();
      return alive ? make_tensor({.spec = spec, .storage = std::move(alive)}) : Tensor();
    }
  };

  ProcessMutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::size_t next_sweep_ = 0;
};

// The table can return the tensor again at any time, so even its sole owner must not overwrite it.
Tensor read_only(const Tensor& value) {
  const std::shared_ptr<Storage> storage = storage_of(value);
  storage->make_read_only();
  return make_tensor({.spec = spec_of(value), .storage = storage});
}

}  // namespace

Tensor create_packed(const TensorSpec& spec, FunctionRef<void(void* elements)> fill) {
  auto storage = std::make_shared<Storage>(spec.num_bytes(), Storage::Streamed());
  fill(storage->data());
  return make_tensor({.spec = spec, .storage = std::move(storage)});
}

Tensor derive_once(std::string_view key, const Tensors& sources, FunctionRef<Tensor()> make) {
  static DerivedTensors& derived = *new DerivedTensors;  // Outlives static blocks.
  std::string whole_key = fmt::format("{}:{}", key.size(), key);
  for (const Tensor& source : sources) {
    whole_key += source.defined()
                     ? fmt::format("|{} {}", storage_of(source)->version(), spec_of(source))
                     : "|";
  }
  if (Tensor found = derived.find(whole_key); found.defined()) return found;
  const Storage::TemporaryCopies of_misaligned_sources;
  Tensor made = derived.keep(whole_key, read_only(make()));
  for (const Tensor& source : sources) {  // Calls read the derived tensor from now on.
    if (source.defined()) storage_of(source)->evict();
  }
  return made;
}

}  // namespace parton
