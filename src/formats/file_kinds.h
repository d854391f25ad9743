// Telling what a file is from its first bytes.
#pragma once

#include <string_view>

#include "formats/files.h"

namespace parton {

enum class FileKind {
  array_list,
  npy,
  zip,
  safetensors,
  json,
  records,
  gzip,
  onnx,
  jpeg,
  png,
  bmp,
  webp,
  unread_image,  ///< An image that Parton has no decoder for.
  unread,        ///< Anything else that has a name.
  unknown,
};

struct FileFormat {
  FileKind kind = FileKind::unknown;
  std::string_view what{};    ///< Such as "an ONNX model".
  std::string_view advice{};  ///< What to do with it, if that is the same for every reader.

  bool holds_arrays() const { return kind <= FileKind::safetensors; }
  bool is_image() const { return kind >= FileKind::jpeg && kind <= FileKind::unread_image; }
  /// Throws "it is WHAT, not `expected`", unless the kind is unknown.
  void refuse_if_known(std::string_view expected) const;
};

/// How many bytes decide.
inline constexpr std::size_t signature_bytes = 512;

FileFormat format_of_bytes(std::string_view start);
/// Throws with the likely mistake for an empty file, and for what a failed download leaves.
FileFormat format_of_file(const InputFile& file);
void refuse_placeholder(std::string_view start);

}  // namespace parton
