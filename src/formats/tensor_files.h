// What the library adds to <parton/io.h>.
#pragma once

#include <parton/io.h>

#include "formats/files.h"

namespace parton {

/// Arrays that cannot stay where they lie, as in an ".npz", are copied under either access.
NamedTensors load_parameter_file(const InputFile& file, const NameMap& names, NameFilter is_wanted,
                                 Access access);

}  // namespace parton
