#pragma once

#include <parton/visibility.h>

namespace parton {

/// The library's version, such as "0.2.0".
PARTON_API const char* version();

}  // namespace parton
