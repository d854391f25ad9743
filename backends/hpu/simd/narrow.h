// The vector routines for 8-bit, 4-bit and bfloat16 operands. They read them in words of 32 bits:
// four 8-bit codes, two codes widened to 16 bits, or two bfloat16. An integer sum is exact on every
// instruction set.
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

/// Where a product's sums are stored. They are first scaled by column and then by row, and take the
/// epilogue without its tail. Each step rounds as in the default kernels, so both give the same
/// bits.
struct Target {
  void* data;
  Index stride;
  std::optional<Quantization> codes{};  ///< Set if `data` holds codes, and not float32.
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
  /// Set if each row has its own zero point. `starts` are then the sums of the weights.
  const Word* row_zero_points = nullptr;
  Target target;
};

/// What follows the signed codes of each group of a row, in a GroupedProduct.
struct GroupTrailer {
  float scale;  ///< What a code of 1 stands for.
  Word start;   ///< The group's sum starts from this, to cancel NarrowIsa::weight_offset.
};

/// A product with a scale for each group of each row of both sides. A panel of `b` is two vectors
/// wide. Each group starts with one vector of words that holds the bfloat16 scales: those of the
/// panel's left half in the low 16 bits, and those of its right half in the high ones. The rows of
/// weights follow. A row of 4-bit weights is one vector, with the left half's in the low 4 bits of
/// each byte.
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
  /// Whether products of codes gain so little that Winograd's method in float32 is faster.
  bool loses_to_winograd;

  /// Unsigned codes by signed weights.
  void (*multiply_codes)(const NarrowProduct& product);
  /// The same where each column has words of its own in `a`, as in a depthwise convolution. A run
  /// is one word, and whole vectors of them are read.
  void (*multiply_by_column)(const NarrowProduct& product);
  /// A product of bfloat16. This and the next are null unless the processor has AVX-512 BF16.
  void (*multiply_pairs)(const NarrowProduct& product);
  void (*narrow_to_bfloat16)(const float* x, std::uint16_t* out, Index count);
  void (*multiply_groups)(const GroupedProduct& product);
  void (*pool_codes)(const CodeWindowRow& row);

  void (*quantize)(const float* x, Quantization to, Code* out, Index count);
  /// From planes of `count` pixels to channels-last.
  void (*quantize_planes)(const float* x, Index planes, Index plane_stride, Quantization to,
                          Code* out, Index count);
  /// Rounds to codes whose range just spans the values and 0, and returns their scale and zero
  /// point.
  Quantization (*round_row)(const float* x, Code* out, Index count);
  /// Makes a row of GroupedProduct::a.
  void (*round_groups)(const float* x, Index count, Index group_size, std::byte* out);
  /// Widens to 16 bits, and subtracts the zero point.
  void (*widen_codes)(const Code* codes, int zero_point, std::int16_t* out, Index count);
  /// Word i gets code i of each line: of four lines, or of the first two if code_bytes is 2.
  void (*interleave_lines)(const std::array<const Code*, 4>& lines, Word* out, Index count);
};

/// The routines with the vectors of `isa`. They use this processor's instructions for dot products
/// if `dot_products` allows.
const NarrowIsa& narrow_isa(const Isa& isa, bool dot_products);

}  // namespace parton::hpu
