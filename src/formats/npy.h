// NumPy's ".npy" and ".npz".
#pragma once

#include <parton/io.h>

#include "formats/files.h"
#include "formats/writing.h"

namespace parton {

Tensor read_npy(ByteReader& in);
void write_npy(ByteSink out, const Tensor& tensor);

NamedTensors read_npz(const std::filesystem::path& file);
void write_npz(ByteSink out, const NamedTensors& tensors);

}  // namespace parton
