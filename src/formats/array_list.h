// MXNet's list of arrays: the ".params" format.
#pragma once

#include <parton/io.h>

#include "formats/files.h"
#include "formats/writing.h"

namespace parton {

/// Sparse arrays become dense.
NamedTensors read_array_list(ByteReader& in);

/// MXNet reads scalars and empty arrays only from its NumPy-mode records, and those only in NumPy
/// mode. They are written if such an array is present, or if `numpy_mode` asks for them.
void write_array_list(ByteSink out, const NamedTensors& tensors, bool numpy_mode = false);

}  // namespace parton
