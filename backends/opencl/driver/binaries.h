// The bytes in which a recipe's programs are stored.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace parton::opencl {

/// The driver's binaries, by the source that each was built from.
using Binaries = std::map<std::string, std::string, std::less<>>;

std::string encode(const Binaries& binaries, std::string_view device);
/// Nothing if the bytes are damaged, or are for another device. A driver may crash on either.
std::optional<Binaries> decode(std::string_view bytes, std::string_view device);

}  // namespace parton::opencl
