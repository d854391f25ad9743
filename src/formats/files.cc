#include "formats/files.h"

#include <bit>
#include <memory>
#include <system_error>

#include "base/dmlc_bridge.h"
#include "base/error.h"

namespace parton {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "the formats are read as raw memory");

ByteReader ByteReader::open(const fs::path& file) {
  std::error_code error;
  const std::uint64_t size = fs::file_size(file, error);
  require(!error, "cannot open it: {}", error.message());
  auto stream = std::make_shared<dmlc_bridge::FileStream>(fs::absolute(file).string());
  return {
      [stream](void* destination, std::size_t bytes) { return stream->read(destination, bytes); },
      size};
}

void ByteReader::expect(std::uint64_t bytes, std::string_view what) const {
  require(bytes <= remaining(), "it is cut short: {} needs {} bytes at offset {}, but {} are left",
          what, bytes, position_, remaining());
}

void ByteReader::read(void* destination, std::size_t bytes, std::string_view what) {
  expect(bytes, what);
  require(bytes == 0 || source_(destination, bytes) == bytes,
          "it is damaged or cut short: {} at offset {} cannot be read", what, position_);
  position_ += bytes;
}

std::string ByteReader::read_text(std::uint64_t bytes, std::string_view what) {
  expect(bytes, what);
  std::string text(bytes, '\0');
  read(text.data(), bytes, what);
  return text;
}

}  // namespace parton
