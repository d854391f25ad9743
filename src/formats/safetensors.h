// Hugging Face's safetensors: the length of a JSON header, the header, and the arrays' bytes.
#pragma once

#include <optional>

#include <parton/io.h>

#include "formats/files.h"
#include "formats/writing.h"

namespace parton {

/// In the order of their bytes.
NamedTensors read_safetensors(ByteReader& in, NameFilter is_wanted);
/// The arrays of the files that an index names, or nothing if this JSON file is no index.
std::optional<NamedTensors> read_safetensors_shards(const std::filesystem::path& index_file,
                                                    NameFilter is_wanted, Access access);

void write_safetensors(ByteSink out, const NamedTensors& tensors);

}  // namespace parton
