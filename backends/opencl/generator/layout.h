// Strided layouts, and how views change them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace parton::opencl {

using Index = std::int64_t;
/// Unlike a Shape, it has room for the axes of a convolution's windows.
using Extents = std::vector<Index>;

Index product_of(std::span<const Index> extents);
Extents dense_strides(const Extents& extents);
constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }

/// Maps the row-major number of an element to an integer, usually its place in a buffer. Its axes
/// are merged as far as they can be and are not the tensor's, so a reshape leaves it as it is.
struct Layout {
  struct Axis {
    Index extent;
    Index stride;
    bool operator==(const Axis& other) const = default;
  };

  static Layout dense(Index count);
  static Layout strided(const Extents& extents, const Extents& strides, Index offset = 0);

  /// Adds an innermost axis.
  void append(Axis axis);
  bool is_dense() const;
  /// How many places it visits, counting a repeated element once.
  Index footprint() const;
  /// A layout without an offset for each of `extents`, unless their bounds cut an axis unevenly.
  std::optional<std::vector<Layout>> split(const Extents& extents) const;

  bool operator==(const Layout& other) const = default;

  std::vector<Axis> axes{};
  Index offset = 0;
};

/// A transposition, a broadcast or a slice of a tensor whose shape is `from`.
struct View {
  static constexpr int repeated = -1;
  struct Axis {
    int source;  ///< An axis of `from`, or `repeated`.
    Index extent;
    Index begin = 0;
    Index step = 1;
  };

  static View transposed(const Extents& from, const std::vector<int>& order);
  /// By NumPy's rule.
  static View broadcast(const Extents& from, const Extents& to);

  /// Nothing if strides cannot express the result. They always can for a dense layout.
  std::optional<Layout> of(const Layout& layout) const;

  Extents from;
  std::vector<Axis> axes{};
};

}  // namespace parton::opencl
