#pragma once

#include <cstdint>
#include <memory>

#include <parton/symbol.h>
#include <parton/tensor.h>

#include "base/storage.h"

namespace parton {

class Cell;
class GradientSlot;
class PendingValue;
class TapeNode;

/// Where a tensor's gradient goes: into a slot, or back through the operation that made it.
struct Origin {
  std::shared_ptr<GradientSlot> slot{};
  std::shared_ptr<TapeNode> node{};
  int output = 0;

  explicit operator bool() const { return slot || node; }
};

/// A tensor has storage, a pending value or a trace. With none of them, it is a parameter whose
/// shape the first operator to take it will settle.
struct Tensor::Impl {
  TensorSpec spec{};
  std::shared_ptr<Storage> storage{};
  std::shared_ptr<PendingValue> pending{};
  const Device::Impl* placement = nullptr;  ///< Null for the default device.
  bool is_weight = false;        ///< It is a parameter's value, which a backend may pack ahead.
  std::shared_ptr<Cell> cell{};  ///< The parameter that it was read from, if any.
  std::uint64_t trace = 0;
  Value traced_value{};
  bool guessed_shape = false;
  /// The elements, if they follow from shapes and literals.
  std::shared_ptr<const std::vector<std::int64_t>> shape_value{};
  mutable Origin origin{};  ///< attach_grad() sets it for all copies.
};

inline Tensor make_tensor(Tensor::Impl impl) {
  return Tensor(std::make_shared<const Tensor::Impl>(std::move(impl)));
}

/// A tensor over the caller's memory, which must outlive the tensor.
inline Tensor borrowed(const TensorView& view) {
  return make_tensor(
      {.spec = view.spec,
       .storage = std::make_shared<Storage>(view.as<std::byte>(), view.spec.num_bytes(), [] {})});
}

/// The tensor's spec. Unlike Tensor::shape(), it does not tie the current trace to that shape.
TensorSpec spec_of(const Tensor& tensor);

TensorSpecs specs_of(const Tensors& tensors);
TensorSpecs specs_of_views(std::span<const TensorView> views);
/// Whether the tensor is traced and its shape is a stand-in, because the real one depends on data.
inline bool has_guessed_shape(const Tensor& tensor) { return tensor.impl().guessed_shape; }

/// The elements, computed first if they are pending. Throws for a traced tensor, and for a
/// parameter that has none yet.
std::shared_ptr<Storage> storage_of(const Tensor& tensor);

/// The tensor's value, which may be pending or traced, without its links to a cell and a tape. For
/// a deferred parameter, it takes the value that the cell has now.
Tensor::Impl value_alone(const Tensor& tensor);

/// Whether no other handle, and nothing else, can see the elements, so that they may be
/// overwritten.
bool is_sole_holder(Tensor& tensor);
/// The same for the storage of an Impl that no other handle shares.
bool is_sole_holder(const std::shared_ptr<Storage>& storage);

/// A concrete tensor converted to `dtype`, even while this thread is tracing.
Tensor converted(const Tensor& tensor, DType dtype);

}  // namespace parton
