#include "formats/elements.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// Each DType's own form comes first. "b2" is MXNet's code.
constexpr std::array<StoredType, 13> stored_types{{{"f4", "F32", DType::float32, 4},
                                                   {"f8", "F64", DType::float64, 8},
                                                   {"f2", "F16", DType::float16, 2},
                                                   {"b2", "BF16", DType::bfloat16, 2},
                                                   {"i1", "I8", DType::int8, 1},
                                                   {"u1", "U8", DType::uint8, 1},
                                                   {"i4", "I32", DType::int32, 4},
                                                   {"i8", "I64", DType::int64, 8},
                                                   {"b1", "BOOL", DType::boolean, 1},
                                                   {"i2", "I16", DType::int32, 2},
                                                   {"u2", "U16", DType::int32, 2, true},
                                                   {"u4", "U32", DType::int64, 4, true},
                                                   {"u8", "U64", DType::int64, 8, true}}};

// Spreads narrow integers from the start of `data` over all of it, last first.
void widen(unsigned char* data, std::int64_t count, const StoredType& type) {
  const std::size_t width = size_of(type.dtype);
  for (std::int64_t i = count - 1; i >= 0; --i) {
    unsigned char* const element = data + i * width;
    std::memmove(element, data + i * type.bytes, type.bytes);
    const bool negative = !type.is_unsigned && element[type.bytes - 1] >= 0x80;
    std::fill(element + type.bytes, element + width, negative ? 0xFF : 0);
    require(!type.is_unsigned || element[width - 1] < 0x80, "its element {} is too large for int64",
            i);
  }
}

std::int64_t checked_index(std::int64_t index, std::int64_t end, const char* what) {
  require(index >= 0 && index < end, "its sparse {} {} is out of range: it must be below {}", what,
          index, end);
  return index;
}

void scatter(const SparseArray& array, std::byte* dense) {
  const std::vector<std::int64_t> indices = array.indices.to_vector<std::int64_t>();
  const bool by_rows = !array.row_starts.defined();
  const std::int64_t run = by_rows ? array.shape.slice(1).num_elements() : 1;
  const std::size_t run_bytes = run * size_of(array.values.dtype());
  std::int64_t needed = 0;
  require(!__builtin_mul_overflow(std::ssize(indices), run, &needed) &&
              needed == array.values.shape().num_elements(),
          "its sparse values have shape {}, which does not fit {} indices", array.values.shape(),
          indices.size());
  const auto place = [&](std::int64_t entry, std::int64_t position) {
    std::memcpy(dense + position * run_bytes,
                static_cast<const std::byte*>(array.values.data()) + entry * run_bytes, run_bytes);
  };
  if (by_rows || indices.empty()) {
    for (std::int64_t entry = 0; entry < std::ssize(indices); ++entry) {
      place(entry, checked_index(indices[entry], array.shape[0], "row"));
    }
    return;
  }
  const std::vector<std::int64_t> starts = array.row_starts.to_vector<std::int64_t>();
  require(array.shape.rank() == 2 && std::ssize(starts) == array.shape[0] + 1 && starts[0] == 0 &&
              starts.back() == std::ssize(indices) && std::ranges::is_sorted(starts),
          "its sparse row pointers do not fit shape {} and {} values", array.shape, indices.size());
  for (std::int64_t row = 0; row < array.shape[0]; ++row) {
    for (std::int64_t entry = starts[row]; entry < starts[row + 1]; ++entry) {
      place(entry, row * array.shape[1] + checked_index(indices[entry], array.shape[1], "column"));
    }
  }
}

}  // namespace

const StoredType* find_stored_type(std::string_view StoredType::*spelling, std::string_view code) {
  const auto* const found = std::ranges::find(stored_types, code, spelling);
  return found == stored_types.end() ? nullptr : found;
}

const StoredType& stored_type_of(DType dtype) {
  return *std::ranges::find(stored_types, dtype, &StoredType::dtype);
}

Tensor read_elements(ByteReader& in, const Shape& shape, const StoredType& type, bool big_endian) {
  const TensorSpec spec{shape, type.dtype};
  const std::string what = "an array of " + to_string(spec);
  const std::size_t bytes = shape.num_elements() * type.bytes;
  in.expect(bytes, what);
  if (is_floating(type.dtype) && !big_endian) {
    if (std::shared_ptr<Storage> view = in.try_view(bytes, type.bytes, what)) {
      return make_tensor({.spec = spec, .storage = std::move(view)});
    }
  }
  return Tensor::create(spec, [&](void* elements) {
    auto* const data = static_cast<unsigned char*>(elements);
    in.read(data, bytes, what);
    for (std::size_t at = 0; big_endian && at < bytes; at += type.bytes) {
      std::reverse(data + at, data + at + type.bytes);
    }
    // Any other byte in a bool is undefined behavior.
    for (std::size_t at = 0; type.dtype == DType::boolean && at < bytes; ++at) {
      data[at] = data[at] != 0 ? 1 : 0;
    }
    if (&type != &stored_type_of(type.dtype)) widen(data, shape.num_elements(), type);
  });
}

Tensor gather_elements(const TensorSpec& spec, const std::byte* first, const Shape& strides) {
  const auto width = static_cast<std::int64_t>(size_of(spec.dtype));
  const std::size_t bytes = spec.num_bytes();
  return Tensor::create(spec, [&](void* elements) {
    Shape position = Shape::filled(spec.shape.rank(), 0);
    std::int64_t offset = 0;
    for (std::size_t at = 0; at < bytes; at += width) {
      std::memcpy(static_cast<std::byte*>(elements) + at, first + offset * width, width);
      for (int axis = position.rank() - 1; axis >= 0; --axis) {
        offset += strides[axis];
        if (++position[axis] < spec.shape[axis]) break;
        offset -= strides[axis] * std::exchange(position[axis], 0);
      }
    }
  });
}

SparseExpander::SparseExpander(std::uint64_t file_size)
    : bytes_left_((std::uint64_t{64} << 20) + file_size * best_deflate_ratio) {}

Tensor SparseExpander::to_dense(const SparseArray& array) {
  const TensorSpec spec{array.shape, array.values.dtype()};
  require(spec.num_bytes() <= bytes_left_,
          "it is sparse, and as a dense {} would take {} bytes, too many for a file of this size",
          spec, spec.num_bytes());
  bytes_left_ -= spec.num_bytes();
  return Tensor::create(spec, [&](void* elements) {
    std::memset(elements, 0, spec.num_bytes());
    scatter(array, static_cast<std::byte*>(elements));
  });
}

}  // namespace parton
