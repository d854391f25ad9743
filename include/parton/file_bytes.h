// Files that are already in memory.
#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace parton {

/// The content of a file, for the readers that take it in the place of a path. They copy what they
/// keep, so the bytes are needed only during the call.
struct FileBytes {
  explicit FileBytes(std::string_view content, std::string name_in_errors = "the given bytes")
      : bytes(content), name(std::move(name_in_errors)) {}

  std::string_view bytes;
  std::string name;
};

}  // namespace parton
