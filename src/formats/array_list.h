// MXNet's list of arrays: the ".params" format.
#pragma once

#include <parton/io.h>

#include "formats/files.h"
#include "formats/writing.h"

namespace parton {

/// Sparse arrays become dense.
NamedTensors read_array_list(ByteReader& in);

/// MXNet reads NumPy-mode records only in that mode. The others cannot hold a scalar, which MXNet
/// then sees as one element.
void write_array_list(ByteSink out, const NamedTensors& tensors, bool numpy_mode = false);

}  // namespace parton
