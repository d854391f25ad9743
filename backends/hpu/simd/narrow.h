// The vector routines for 8-bit, 4-bit and bfloat16 operands. They read them in words of 32 bits:
// four codes, two that are widened, or two bfloat16. An integer sum is exact on every instruction
// set.
#pragma once

#include <cstddef>
#include <optional>

#include "simd/isa.h"

namespace parton::hpu {

using Code = std::uint8_t;
using Word = std::int32_t;
inline constexpr Index word_bytes = sizeof(Word);

/// A code stands for (code - zero_point) * scale.
struct Quantization {
  float scale = 1;
  int zero_point = 0;

  bool operator==(const Quantization& other) const = default;
};

/// Where sums go. On the way they are scaled by column and then by row, and take the epilogue
/// without its tail. Each step rounds as the default kernels' does, so the bits are theirs.
struct Target {
  void* data;
  Index stride;
  std::optional<Quantization> codes{};  ///< If `data` holds those, and not float32.
  const float* scales = nullptr;
  const float* row_scales = nullptr;
  Epilogue epilogue{};
  const Code* residual_codes = nullptr;  ///< In the place of the epilogue's residual.
  Quantization residual{};
};

/// Applies the tail, once a part of the target is complete.
inline void finish(const Isa& isa, const Target& target, Index rows, Index columns) {
  if (target.epilogue.tail == nullptr) return;
  isa.run_tail(target.epilogue, 0, static_cast<float*>(target.data), target.stride, rows, columns);
}

/// A Product in words. Offsets count bytes, and a row of a panel has a word for each column.
struct NarrowProduct {
  Index rows;
  Index columns;
  const std::byte* a;
  const Index* row_offsets;
  std::span<const Index> run_offsets;
  Index run_words;
  const Word* b = nullptr;
  Index next_offset = 0;         ///< From `b` to what the next product will read.
  const Word* starts = nullptr;  ///< By column, for whole vectors: what integer sums start from.
  /// If rows have their own, `starts` are the sums of the weights.
  const Word* row_zero_points = nullptr;
  Target target;
};

/// What follows the signed codes of each group of a row, in a GroupedProduct.
struct GroupTrailer {
  float scale;  ///< What a code of 1 stands for.
  Word start;   ///< It cancels NarrowIsa::weight_offset.
};

/// A product with a scale for each group of each row of both sides. A panel of `b` is two vectors
/// wide. For each group it has a vector of words, with the first vector's bfloat16 scales in their
/// low halves and the second's in the high ones, and then its rows. Those of 4 bits are one vector,
/// with the first's indices in the low half of each byte.
struct GroupedProduct {
  Index rows;
  Index columns;
  Index groups;
  Index group_words;  ///< Even.
  const std::byte* a;
  const Word* b;
  const std::int8_t* levels;  ///< The 16 weights that indices stand for. Null for 8 bits.
  Target target;

  Index row_bytes() const { return groups * (group_words * word_bytes + sizeof(GroupTrailer)); }
  Index panel_vectors() const { return groups * (1 + group_words * (levels != nullptr ? 1 : 2)); }
};

/// One output row of a pooling of codes. A maximum gives codes of the same meaning.
struct CodeWindowRow {
  WindowRow::Mode mode;
  Image<const Code> input;
  Quantization meaning;
  Index channels;
  Slide vertical;
  Slide horizontal;
  Index y;
  Index output_width;
  float share;
  Target target;
};

struct NarrowIsa {
  const char* name;
  /// How many bytes a code or a weight takes in a NarrowProduct. It is 2 without a dot instruction,
  /// since x86 would add the products of bytes in 16 bits, where they saturate.
  Index code_bytes;
  /// What multiply_codes() takes off each code, which NarrowProduct::starts must make up for.
  int code_offset;
  /// What the 8-bit weights of a GroupedProduct are stored above their values.
  int weight_offset;
  /// Whether its products of codes gain so little that Winograd's method in float32 is faster.
  bool loses_to_winograd;

  /// Unsigned codes by signed weights.
  void (*multiply_codes)(const NarrowProduct& product);
  /// The same where each column has words of its own in `a`, as in a depthwise convolution. A run
  /// is one word, and whole vectors of them are read.
  void (*multiply_by_column)(const NarrowProduct& product);
  /// Of bfloat16. Null without an instruction for that, as is the next.
  void (*multiply_pairs)(const NarrowProduct& product);
  void (*narrow_to_bfloat16)(const float* x, std::uint16_t* out, Index count);
  void (*multiply_groups)(const GroupedProduct& product);
  void (*pool_codes)(const CodeWindowRow& row);

  void (*quantize)(const float* x, Quantization to, Code* out, Index count);
  /// From planes of `count` pixels to channels-last.
  void (*quantize_planes)(const float* x, Index planes, Index plane_stride, Quantization to,
                          Code* out, Index count);
  /// Rounds to codes that just span the values and 0, and returns their meaning.
  Quantization (*round_row)(const float* x, Code* out, Index count);
  /// Makes a row of GroupedProduct::a.
  void (*round_groups)(const float* x, Index count, Index group_size, std::byte* out);
  /// Takes the zero point off.
  void (*widen_codes)(const Code* codes, int zero_point, std::int16_t* out, Index count);
  /// Makes a word of the codes at each position of as many lines as a word holds.
  void (*interleave_lines)(const std::array<const Code*, 4>& lines, Word* out, Index count);
};

/// The routines with the vectors of `isa`. They use this processor's instructions for dot products
/// if `dot_products` allows.
const NarrowIsa& narrow_isa(const Isa& isa, bool dot_products);

}  // namespace parton::hpu
