// Dividing a host's processors among its ranks.
#pragma once

#include "dist/transport.h"

namespace parton::dist {

/// Undoes a binding that mpirun made unasked, if that leaves processors idle. Collective.
/// Returns how many threads this rank should use.
int claim_cores(Transport& transport);

}  // namespace parton::dist
