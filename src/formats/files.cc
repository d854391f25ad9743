#include "formats/files.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <system_error>
#include <utility>

#include "base/dmlc_bridge.h"
#include "base/error.h"
#include "formats/json.h"
#include "formats/mapped_file.h"

namespace parton {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "the formats are read as raw memory");

ByteReader ByteReader::open(const InputFile& input, Access access) {
  if (input.bytes) return of(*input.bytes);
  const fs::path& file = input.path;
  if (access == Access::mapped) {
    ByteReader reader({}, 0);
    reader.mapping_ = std::make_shared<MappedFile>(file);
    reader.size_ = reader.mapping_->bytes().size();
    return reader;
  }
  std::error_code error;
  const std::uint64_t size = fs::file_size(file, error);
  require(!error, "cannot open it: {}", error.message());
  auto stream = std::make_shared<dmlc_bridge::FileStream>(fs::absolute(file).string());
  return {
      [stream](void* destination, std::size_t bytes) { return stream->read(destination, bytes); },
      size};
}

ByteReader ByteReader::of(std::string_view bytes) {
  return {[rest = bytes](void* destination, std::size_t count) mutable {
            rest.remove_prefix(rest.copy(static_cast<char*>(destination), count));
            return count;
          },
          bytes.size()};
}

void ByteReader::expect(std::uint64_t bytes, std::string_view what) const {
  require(bytes <= remaining(), "it is cut short: {} needs {} bytes at offset {}, but {} are left",
          what, bytes, position_, remaining());
}

void ByteReader::read(void* destination, std::size_t bytes, std::string_view what) {
  expect(bytes, what);
  if (mapping_ && bytes > 0) std::memcpy(destination, &mapping_->bytes()[position_], bytes);
  require(mapping_ || bytes == 0 || source_(destination, bytes) == bytes,
          "it is damaged or cut short: {} at offset {} cannot be read", what, position_);
  position_ += bytes;
}

void ByteReader::skip(std::uint64_t bytes, std::string_view what) {
  expect(bytes, what);
  if (mapping_) position_ += std::exchange(bytes, 0);
  std::array<char, 1 << 14> unused;
  for (std::size_t chunk = 0; bytes > 0; bytes -= chunk) {
    chunk = std::min<std::uint64_t>(bytes, unused.size());
    read(unused.data(), chunk, what);
  }
}

std::shared_ptr<Storage> ByteReader::try_view(std::size_t bytes, std::size_t alignment,
                                              std::string_view what) {
  if (!mapping_ || bytes == 0) return nullptr;
  skip(bytes, what);
  return mapping_->storage_at(position_ - bytes, bytes, alignment);
}

std::string ByteReader::read_text(std::uint64_t bytes, std::string_view what) {
  expect(bytes, what);
  std::string text(bytes, '\0');
  read(text.data(), bytes, what);
  return text;
}

std::string read_start(const InputFile& file, std::uint64_t most) {
  ByteReader in = ByteReader::open(file);
  return in.read_text(std::min(in.remaining(), most), "the start");
}

std::string as_utf8(std::string text) {
  const bool big_endian = text.starts_with("\xFE\xFF");
  if (!big_endian && !text.starts_with("\xFF\xFE")) return text;
  for (std::size_t i = 1; big_endian && i < text.size(); i += 2) std::swap(text[i - 1], text[i]);
  std::u16string units(text.size() / 2, u'\0');
  std::memcpy(units.data(), text.data(), 2 * units.size());
  try {  // The standard library's only converter that is not deprecated.
    const std::u8string converted = std::filesystem::path(units).u8string();
    return {converted.begin(), converted.end()};
  } catch (const std::system_error&) {
    fail("it starts as UTF-16, but is damaged; save it as UTF-8");
  }
}

std::string printable(std::string_view text) {
  const std::string quoted = Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
  auto line = Json::parse(quoted).get<std::string>();
  std::ranges::replace_if(
      line, [](unsigned char byte) { return byte < 0x20 || byte == 0x7F; }, '?');
  return line;
}

void throw_about_file(const fs::path& file) {
  // The cause quotes the file, which may hold anything, at any length.
  constexpr std::size_t kept = 300;
  std::string cause = current_exception_text();
  if (cause.size() > 2 * kept + 5) cause.replace(kept, cause.size() - 2 * kept, " ... ");
  rethrow_saying(fmt::format("{}: {}", file.string(), printable(cause)));
}

}  // namespace parton
