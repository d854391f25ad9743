// Turning the ways in which others store elements into dense tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <parton/tensor.h>

#include "formats/files.h"

namespace parton {

struct StoredType {
  std::string_view numpy_code;
  std::string_view safetensors_code;
  DType dtype;        ///< An integer type that tensors lack is read as a wider one.
  std::size_t bytes;  ///< In the file.
  bool is_unsigned = false;
};

/// Null if there is none whose `spelling` is `code`.
const StoredType* find_stored_type(std::string_view StoredType::*spelling, std::string_view code);
/// How a tensor of this type is written.
const StoredType& stored_type_of(DType dtype);

Tensor read_elements(ByteReader& in, const Shape& shape, const StoredType& type,
                     bool big_endian = false);

/// A dense copy. `strides` count elements, and may be negative.
Tensor gather_elements(const TensorSpec& spec, const std::byte* first, const Shape& strides);

/// One of MXNet's sparse arrays.
struct SparseArray {
  Shape shape;
  Tensor values;
  Tensor indices;       ///< Of rows, or of columns if there are row_starts.
  Tensor row_starts{};  ///< Undefined for a row-sparse array.
};

/// Fills in the zeros of one file's sparse arrays, up to a total that follows from its size.
class SparseExpander {
 public:
  explicit SparseExpander(std::uint64_t file_size);
  Tensor to_dense(const SparseArray& array);

 private:
  std::uint64_t bytes_left_;
};

}  // namespace parton
