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

/// The core keeps these bytes with a checksum, and only for the device that they came from.
std::string encode(const Binaries& binaries);
/// Nothing if they have another form.
std::optional<Binaries> decode(std::string_view bytes);

}  // namespace parton::opencl
