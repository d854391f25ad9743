// Each source and then its binary, each of which starts with its size in decimal and a colon.
#include "driver/binaries.h"

#include <charconv>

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

}  // namespace

std::string encode(const Binaries& binaries) {
  std::string bytes;
  for (const auto& [source, binary] : binaries) bytes += as_field(source) + as_field(binary);
  return bytes;
}

std::optional<Binaries> decode(std::string_view bytes) {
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
