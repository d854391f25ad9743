#pragma once

#include <string>

namespace parton {

/// The processor's model and features from /proc/cpuinfo, for the keys of stored recipes. A plugin
/// may depend on any feature, and the compiler's builtins can only test for those that they know.
const std::string& processor_identity();

}  // namespace parton
