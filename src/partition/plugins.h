// Finding and loading plugins.
#pragma once

#include <string_view>

#include <parton/backend.h>

namespace parton {

/// Like find_backend(), but null for a name that nothing provides.
const Backend* try_find_backend(std::string_view name);

}  // namespace parton
