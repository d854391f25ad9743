// A checksum of the rest, the device, and then each source and its binary. Each of those fields
// starts with its size in decimal and a colon.
#include "driver/binaries.h"

#include <charconv>
#include <cstdint>

namespace parton::opencl {
namespace {

std::string as_field(std::string_view bytes) {
  return std::to_string(bytes.size()).append(":").append(bytes);
}

std::optional<std::string_view> take_field(std::string_view& bytes) {
  std::size_t size = 0;
  const auto [colon, error] = std::from_chars(bytes.data(), bytes.data() + bytes.size(), size);
  bytes.remove_prefix(colon - bytes.data());
  if (error != std::errc() || !bytes.starts_with(':') || size >= bytes.size()) return std::nullopt;
  const std::string_view field = bytes.substr(1, size);
  bytes.remove_prefix(1 + size);
  return field;
}

// FNV-1a, since std::hash may differ between the processes that write and read.
std::string checksum_of(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return std::to_string(hash);
}

}  // namespace

std::string encode(const Binaries& binaries, std::string_view device) {
  std::string bytes = as_field(device);
  for (const auto& [source, binary] : binaries) bytes += as_field(source) + as_field(binary);
  return as_field(checksum_of(bytes)) + bytes;
}

std::optional<Binaries> decode(std::string_view bytes, std::string_view device) {
  const std::optional<std::string_view> checksum = take_field(bytes);
  if (checksum != checksum_of(bytes) || take_field(bytes) != device) return std::nullopt;
  Binaries binaries;
  while (!bytes.empty()) {
    const std::optional<std::string_view> source = take_field(bytes);
    const std::optional<std::string_view> binary = take_field(bytes);
    if (!source || !binary) return std::nullopt;
    binaries.emplace(*source, *binary);
  }
  return binaries;
}

}  // namespace parton::opencl
