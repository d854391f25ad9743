// Checked extents and counts, from attributes and from the shapes of inputs.
#pragma once

#include "ops/common.h"
#include "ops/onnx/definition.h"

namespace parton::onnx {

/// An attribute or a setting with `count` entries of at least `least`, which is also their default.
inline Shape counts_of(const Call& call, std::string_view key, int count, Index least) {
  const Integers entries = call.integers(key, {});
  if (entries.empty()) return Shape::filled(count, least);
  require(std::ssize(entries) == count, "'{}' has {} entries, but must have {}", key,
          entries.size(), count);
  for (const Index entry : entries) ops::require_count(key, entry, least);
  return Shape(entries);
}

/// Throws if the input `name` is there, and has another shape.
inline void require_shape(const Call& call, std::string_view name, const Shape& wanted) {
  const Shape given = call.has(name) ? call.input(name).shape() : wanted;
  require(given == wanted, "'{}' has shape {}, but must have {}", name, given, wanted);
}

}  // namespace parton::onnx
