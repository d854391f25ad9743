#include "tensor/devices/known_constants.h"

#include "tensor/values/tensor_impl.h"

namespace parton {

Tensor KnownConstants::shared_form_of(const Tensor& tensor) {
  constexpr std::size_t most_bytes = std::size_t{256} << 20;
  const TensorSpec& spec = tensor.impl().spec;
  const std::shared_ptr<Storage> storage = storage_of(tensor);
  const bool is_scalar = spec.shape.rank() == 0;
  if (storage->home() != nullptr || !storage->is_writable() || storage->size() > most_bytes ||
      (!is_scalar && storage->formula().empty())) {
    return tensor;
  }
  const std::string key =
      is_scalar ? "=" + std::string(reinterpret_cast<const char*>(storage->data()), storage->size())
                : storage->formula();
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Storage>* const known = storages_.find(key);
  if (known == nullptr) {  // It is kept only if it recurs.
    storages_.insert(key, nullptr);
    return tensor;
  }
  if (*known) return make_tensor({.spec = spec, .storage = *known});
  if ((added_bytes_ += storage->size()) > most_bytes) {
    storages_.clear();
    added_bytes_ = storage->size();
  }
  storages_.insert(key, storage);
  return tensor;
}

void KnownConstants::clear() {
  const std::lock_guard lock(mutex_);
  storages_.clear();
  added_bytes_ = 0;
}

}  // namespace parton
