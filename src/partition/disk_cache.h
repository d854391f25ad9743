#pragma once

namespace parton {

/// Whether remember() has a folder to keep anything in.
bool has_disk_cache();

}  // namespace parton
