#include "tensor/devices/known_constants.h"

#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

constexpr std::size_t most_constant_bytes = std::size_t{256} << 20;

}  // namespace

bool KnownConstants::covers(const Tensor& tensor) {
  const std::shared_ptr<Storage> storage = storage_of(tensor);
  return storage->home() == nullptr && storage->is_writable() &&
         storage->size() <= most_constant_bytes &&
         (tensor.impl().spec.shape.rank() == 0 || !storage->formula().empty());
}

Tensor KnownConstants::shared_form_of(const Tensor& tensor) {
  const TensorSpec& spec = tensor.impl().spec;
  const std::shared_ptr<Storage> storage = storage_of(tensor);
  const bool is_scalar = spec.shape.rank() == 0;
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
  if ((added_bytes_ += storage->size()) > most_constant_bytes) {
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
