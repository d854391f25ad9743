#include <algorithm>
#include <array>
#include <dlpack/dlpack.h>

#include <parton/dlpack.h>

#include "base/error.h"
#include "formats/elements.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

constexpr std::uint8_t bool_code = 6;  // kDLBool, which DLPack has from version 0.8 on.

constexpr std::array<std::pair<DType, std::uint8_t>, 9> type_codes{{{DType::float32, kDLFloat},
                                                                    {DType::float64, kDLFloat},
                                                                    {DType::float16, kDLFloat},
                                                                    {DType::bfloat16, kDLBfloat},
                                                                    {DType::int8, kDLInt},
                                                                    {DType::uint8, kDLUInt},
                                                                    {DType::int32, kDLInt},
                                                                    {DType::int64, kDLInt},
                                                                    {DType::boolean, bool_code}}};

struct Loan {
  std::shared_ptr<Storage> storage;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  DLManagedTensor managed{};
};

std::vector<std::int64_t> extents_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

TensorSpec spec_in(const DLTensor& view) {
  require(view.device.device_type == kDLCPU || view.device.device_type == kDLCUDAHost,
          "its device type is {}, but must be the CPU's (1); copy it there first",
          static_cast<int>(view.device.device_type));
  require(view.ndim == 0 || (view.ndim > 0 && view.shape != nullptr),
          "it has {} axes, but no extents", view.ndim);
  const Shape shape(std::span<const std::int64_t>(view.shape, view.ndim));
  require(shape.num_elements() == 0 || view.data != nullptr, "its data is null");
  for (const auto& [dtype, code] : type_codes) {
    if (view.dtype.code == code && view.dtype.bits == 8 * size_of(dtype) && view.dtype.lanes == 1) {
      return {shape, dtype};
    }
  }
  fail("no tensor holds its type: code {}, {} bits, {} lanes", view.dtype.code, view.dtype.bits,
       view.dtype.lanes);
}

bool is_dense(const Shape& shape, const Shape& strides) {
  const Shape dense = row_major_strides(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

}  // namespace

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  std::shared_ptr<Storage> storage = storage_of(tensor);
  const TensorSpec spec = spec_of(tensor);
  auto* const owner = new Loan{std::move(storage), extents_of(spec.shape),
                               extents_of(row_major_strides(spec.shape))};
  const auto* const type =
      std::ranges::find(type_codes, spec.dtype, &std::pair<DType, std::uint8_t>::first);
  owner->managed = {
      .dl_tensor = {.data = owner->storage->data(),
                    .device = {kDLCPU, 0},
                    .ndim = spec.shape.rank(),
                    .dtype = {type->second, static_cast<std::uint8_t>(8 * size_of(spec.dtype)), 1},
                    .shape = owner->shape.data(),
                    .strides = owner->strides.data(),
                    .byte_offset = 0},
      .manager_ctx = owner,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Loan*>(self->manager_ctx); }};
  return &owner->managed;
}

Tensor from_dlpack(DLManagedTensor* managed) {
  require(managed != nullptr, "from_dlpack: got a null pointer");
  const DLTensor& view = managed->dl_tensor;
  const TensorSpec spec = with_context([] { return "from_dlpack"; }, [&] { return spec_in(view); });
  const Shape strides = view.strides != nullptr
                            ? Shape(std::span<const std::int64_t>(view.strides, view.ndim))
                            : row_major_strides(spec.shape);
  std::byte* const first = static_cast<std::byte*>(view.data) + view.byte_offset;
  const auto release = [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  if (spec.num_bytes() > 0 && is_dense(spec.shape, strides) &&
      reinterpret_cast<std::uintptr_t>(first) % size_of(spec.dtype) == 0) {
    return make_tensor(
        {.spec = spec, .storage = std::make_shared<Storage>(first, spec.num_bytes(), release)});
  }
  Tensor copy = gather_elements(spec, first, strides);
  release();
  return copy;
}

}  // namespace parton
