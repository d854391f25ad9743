// Hugging Face's safetensors: the length of a JSON header, the header, and the arrays' bytes.
#pragma once

#include <parton/io.h>

#include "formats/files.h"
#include "formats/writing.h"

namespace parton {

/// In the order of their bytes.
NamedTensors read_safetensors(ByteReader& in);
void write_safetensors(ByteSink out, const NamedTensors& tensors);

}  // namespace parton
