// Where in the program this thread is, for the names of nodes and the rows of profiles.
#pragma once

#include <string>

#include "base/scoped_value.h"

namespace parton {

struct Site {
  /// The path of the block whose forward is running, from the outermost or the one being traced.
  std::string block{};
  /// Whether it is that block's gradient which is being computed.
  bool backward = false;
  /// Whether an operator is being lowered.
  bool lowering = false;
};

inline thread_local Site current_site;

struct SiteScope : ScopedValue<Site> {
  explicit SiteScope(Site site) : ScopedValue(current_site, std::move(site)) {}
};

}  // namespace parton
