// Telling what a file is from its first bytes, and reporting what is wrong with it.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/files.h"

namespace parton {
namespace {

using namespace std::string_view_literals;

std::string_view text_in(std::string_view start) {
  return trim(start.substr(start.starts_with("\xEF\xBB\xBF") ? 3 : 0));
}

// The length of the UTF-8 sequence that `text` starts with, or 0 for a control or stray byte.
std::size_t printable_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  const std::size_t length = byte(0) >= 0xF0 ? 4 : byte(0) >= 0xE0 ? 3 : 2;
  if (byte(0) < 0xC2 || byte(0) > 0xF4 || length > text.size()) return 0;
  for (std::size_t i = 1; i < length; ++i) {
    if (byte(i) >> 6 != 2) return 0;
  }
  return length;
}

}  // namespace

void refuse_placeholder(std::string_view start) {
  require(!start.empty(), "it is empty");
  const std::string text = lower_case(text_in(start.substr(0, 256)).substr(0, 32));
  require(!text.starts_with("version https://git-lfs"),
          "it is a Git LFS pointer, not the file itself; run 'git lfs pull'");
  require(
      !text.starts_with("<!doctype") && !text.starts_with("<html") && !text.starts_with("<?xml"),
      "it is a web page, not the file itself; download the raw file");
}

FileKind kind_of_file(const std::filesystem::path& file) {
  ByteReader in = ByteReader::open(file);
  const std::string start = in.read_text(std::min<std::uint64_t>(in.remaining(), 256), "the start");
  refuse_placeholder(start);
  // It starts with a length, whose low bytes can look like the start of anything else.
  if (start.size() > 8 && start.substr(4, 5) == "\0\0\0\0{"sv) return FileKind::safetensors;
  if (start.starts_with("\x12\x01\0\0\0\0\0\0"sv)) return FileKind::array_list;
  if (start.starts_with("\x93NUMPY")) return FileKind::npy;
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) return FileKind::npz;
  if (start.starts_with("\x1F\x8B")) return FileKind::gzip;
  return text_in(start).starts_with('{') ? FileKind::json : FileKind::other;
}

std::string printable(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    line += length > 0 ? text.substr(0, length) : "?";
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return line;
}

void throw_about_file(const std::filesystem::path& file) {
  // The cause quotes the file, which may hold anything, at any length.
  constexpr std::size_t kept = 300;
  std::string cause = current_exception_text();
  if (cause.size() > 2 * kept + 5) cause.replace(kept, cause.size() - 2 * kept, " ... ");
  rethrow_saying(fmt::format("{}: {}", file.string(), printable(cause)));
}

}  // namespace parton
