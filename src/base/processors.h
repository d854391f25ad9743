#pragma once

#include <string>

namespace parton {

/// How many processors this process can keep busy, given its affinity and cgroup CPU quota.
int available_processors();

/// The processor's model and features, as the system lists them.
const std::string& processor_identity();

}  // namespace parton
