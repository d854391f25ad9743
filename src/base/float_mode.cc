#include "base/float_mode.h"

#include <parton/threads.h>

namespace parton {

SubnormalsAsZero::SubnormalsAsZero(bool enabled) {
  if (!enabled) return;
  const std::uint64_t flags = read_float_register();
  changed_flags_ = subnormal_flags & ~flags;
  if (changed_flags_ != 0) write_float_register(flags | changed_flags_);
}

SubnormalsAsZero::~SubnormalsAsZero() {
  if (changed_flags_ != 0) write_float_register(read_float_register() & ~changed_flags_);
}

}  // namespace parton
