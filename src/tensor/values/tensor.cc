#include <ostream>

#include "base/dtype.h"
#include "base/error.h"
#include "tensor/lazy/pending.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/cell.h"
#include "tensor/values/tensor_impl.h"

namespace parton {

Tensor Tensor::create(const TensorSpec& spec, FunctionRef<void(void*)> fill) {
  auto storage = std::make_shared<Storage>(spec.num_bytes());
  fill(storage->data());
  return make_tensor({.spec = spec, .storage = std::move(storage)});
}

const Tensor::Impl& Tensor::impl() const {
  require(defined(), "the tensor is undefined: it was never assigned a value");
  return *impl_;
}

TensorSpec spec_of(const Tensor& tensor) {
  const Tensor::Impl& impl = tensor.impl();
  return impl.cell && !impl.spec.shape.is_known() ? impl.cell->spec() : impl.spec;
}

TensorSpecs specs_of(const Tensors& tensors) {
  TensorSpecs specs;
  specs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) specs.push_back(spec_of(tensor));
  return specs;
}

TensorSpecs specs_of_views(std::span<const TensorView> views) {
  TensorSpecs specs;
  for (const TensorView& view : views) specs.push_back(view.spec);
  return specs;
}

std::shared_ptr<Storage> storage_of(const Tensor& tensor) {
  const Tensor::Impl& impl = tensor.impl();
  if (impl.storage) return impl.storage;
  if (impl.pending) return storage_of(*impl.pending);
  if (impl.trace == 0) return storage_of(impl.cell->load());
  Trace::owner_of(tensor);
  fail(
      "a hybridized forward cannot read a tensor's values: it is traced once, and runs later on "
      "other inputs; use operators such as where(), or call hybridize({{.active = false}})");
}

Tensor::Impl value_alone(const Tensor& tensor) {
  const Tensor::Impl& impl = tensor.impl();
  if (!impl.storage && !impl.pending && impl.trace == 0) return value_alone(impl.cell->load());
  const bool waits = is_pending(tensor);
  return {.spec = spec_of(tensor),
          .storage = waits || impl.trace != 0 ? nullptr : storage_of(tensor),
          .pending = waits ? impl.pending : nullptr,
          .placement = impl.placement,
          .is_weight = impl.is_weight,
          .trace = impl.trace,
          .traced_value = impl.traced_value};
}

// Once the handle has an Impl of its own, every other holder counts as a user of the storage.
bool is_sole_holder(Tensor& tensor) {
  tensor = make_tensor(value_alone(tensor));
  return is_sole_holder(tensor.impl().storage);
}

bool is_sole_holder(const std::shared_ptr<Storage>& storage) {
  if (!storage || storage.use_count() != 1 || !storage->is_writable()) return false;
  // use_count() is a relaxed load. Destroying a copy of the pointer synchronizes with the reads of
  // earlier owners.
  return std::shared_ptr(storage) != nullptr;
}

Tensor converted(const Tensor& tensor, DType dtype) {
  const TensorSpec spec = spec_of(tensor);
  if (spec.dtype == dtype) return tensor;
  return Tensor::create({spec.shape, dtype}, [&](void* elements) {
    convert_elements(tensor.data(), spec.dtype, elements, dtype, spec.shape.num_elements());
  });
}

Shape Tensor::shape() const {
  require(!has_guessed_shape(*this),
          "a hybridized forward cannot read this tensor's shape, which depends on the data");
  Trace* const trace = Trace::current();
  if (trace != nullptr && impl().trace != 0) trace->guard_shape_of(*this);
  return spec_of(*this).shape;
}

DType Tensor::dtype() const { return impl().spec.dtype; }

const void* Tensor::data() const { return storage_of(*this)->data(); }

void Tensor::check_count(std::size_t count, const Shape& shape) {
  require(std::cmp_equal(count, shape.num_elements()),
          "Tensor::from: got {} values, but shape {} holds {}", count, shape, shape.num_elements());
}

void Tensor::check_single() const {
  require(count_values() == 1, "item: the tensor has shape {}, but must have exactly one element",
          spec_of(*this).shape);
}

void Tensor::check_dtype(DType wanted) const {
  require(dtype() == wanted, "values: the tensor holds {}, not {}; to_vector() converts", dtype(),
          wanted);
}

std::size_t Tensor::count_values() const {
  storage_of(*this);
  return spec_of(*this).shape.num_elements();
}

void Tensor::read_as(DType dtype, void* destination) const {
  convert_elements(data(), this->dtype(), destination, dtype, spec_of(*this).shape.num_elements());
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  if (!tensor.defined()) return out << "undefined";
  const TensorSpec spec = spec_of(tensor);
  out << spec;
  if (!tensor.impl().storage && !tensor.impl().pending) {
    return out << (tensor.impl().trace != 0 ? " traced" : " deferred");
  }
  constexpr std::int64_t most_shown = 8;
  const std::int64_t count = spec.shape.num_elements();
  std::vector<double> shown(std::min(count, most_shown));
  convert_elements(tensor.data(), spec.dtype, shown.data(), DType::float64, std::ssize(shown));
  out << " [";
  for (std::size_t i = 0; i < shown.size(); ++i) out << (i == 0 ? "" : ", ") << shown[i];
  return out << (count > most_shown ? ", ...]" : "]");
}

}  // namespace parton
