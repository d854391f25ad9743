// NumPy's ".npy" and ".npz".
#pragma once

#include <span>

#include <parton/io.h>

#include "formats/files.h"
#include "formats/writing.h"

namespace parton {

Tensor read_npy(ByteReader& in);
void write_npy(ByteSink out, const Tensor& tensor);

/// The bytes of a tensor's ".npy" file. NumPy has no bfloat16, so that becomes float32.
class NpyStream {
 public:
  explicit NpyStream(Tensor tensor);

  std::uint64_t size() const { return size_; }
  /// Fills `buffer` with the next bytes, and returns how many there were.
  std::size_t read(std::span<char> buffer);

 private:
  Tensor tensor_;
  const char* elements_;
  bool widens_;
  std::string header_;
  std::uint64_t size_;
  std::uint64_t position_ = 0;
};

NamedTensors read_npz(const std::filesystem::path& file, NameFilter is_wanted);
void write_npz(const FreshFile& out, const NamedTensors& tensors);

}  // namespace parton
