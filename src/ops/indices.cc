#include "ops/indices.h"

#include "ops/core/core.h"

namespace parton::ops {

Index largest_exact_integer(DType dtype) {
  switch (dtype) {
    case DType::boolean: return 1;
    case DType::int8: return INT8_MAX;
    case DType::uint8: return UINT8_MAX;
    case DType::int32: return INT32_MAX;
    case DType::bfloat16: return 1 << 8;
    case DType::float16: return 1 << 11;
    case DType::float32: return 1 << 24;
    case DType::float64: return Index{1} << 53;
    case DType::int64: break;
  }
  return INT64_MAX;
}

DType type_holding(double largest, DType preferred) {
  const bool floats = is_floating(preferred);
  for (const DType dtype : {preferred, floats ? DType::float32 : DType::int32}) {
    if (largest <= static_cast<double>(largest_exact_integer(dtype))) return dtype;
  }
  return floats ? DType::float64 : DType::int64;
}

std::vector<Index> read_indices(const TensorView& tensor) {
  std::vector<Index> indices(tensor.size());
  convert_elements(tensor.data, tensor.spec.dtype, indices.data(), DType::int64, tensor.size());
  return indices;
}

Index checked_index(Index index, Index extent) {
  require(index >= -extent && index < extent, "the index {} is out of range for an extent of {}",
          index, extent);
  return index < 0 ? index + extent : index;
}

std::vector<Index> read_indices(const TensorView& tensor, Index extent, std::string_view mode) {
  std::vector<Index> indices = read_indices(tensor);
  const bool raises = mode == "raise" || extent == 0;
  const bool wraps = mode == "wrap";
  for (Index& index : indices) {
    index = raises  ? checked_index(index, extent)
            : wraps ? checked_index(index % extent, extent)
                    : std::clamp<Index>(index, 0, extent - 1);
  }
  return indices;
}

Tensor lowered_indices(const Tensor& indices, Index extent, std::string_view mode) {
  Tensor index = core::cast(indices, DType::int64);
  if (mode == "clip") return index;
  const auto count = static_cast<double>(extent);
  if (mode == "wrap") {
    index = core::apply("remainder", index, count);
  } else {
    const Tensor is_inside = core::apply(
        "and", {core::apply("less_equal", -count, index), core::apply("less", index, count)});
    index = core::check(index, is_inside,
                        fmt::format("an index is out of range for an extent of {}", extent));
  }
  return core::select(core::apply("less", index, 0), core::apply("add", index, count), index);
}

}  // namespace parton::ops
