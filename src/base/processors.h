#pragma once

#include <string>

namespace parton {

/// The processor's model and features, as the system lists them.
const std::string& processor_identity();

}  // namespace parton
