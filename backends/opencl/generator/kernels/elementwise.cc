#include "generator/kernels/elementwise.h"

#include <algorithm>

#include "generator/source.h"

namespace parton::opencl {
namespace {

constexpr int square_side = 32;

// `x` is outer × rows × middle × columns, and its neighbours in memory lie along the rows.
struct Transposition {
  Expr x;
  Index outer;
  Index rows;
  Index middle;
  Index columns;

  Index operator()(Source& source) const {
    source.argument("rows", rows);
    source.argument("middles", middle);
    source.argument("columns", columns);
    // The extra column keeps the elements of a column in different banks.
    source.write(R"(
        local $0 square[$1][$1 + 1];
        const int across = (columns + $1 - 1) / $1, down = (rows + $1 - 1) / $1;
        const int group = get_group_id(0), plane = group / across / down;
        const int first_row = group / across % down * $1, first_column = group % across * $1;
        const int outer = plane / middles, middle = plane % middles;)",
                 type_name(x->dtype), square_side);
    const auto for_each_element = [&](const char* coordinates, FunctionRef<void()> body) {
      source.block(filled("for (int e = get_local_id(0); e < $0 * $0; e += $1)", square_side,
                          source.group_size()),
                   [&] {
                     source.write(coordinates, square_side);
                     source.write("const int row = first_row + i, column = first_column + j;");
                     source.block("if (row < rows && column < columns)", body);
                   });
    };
    for_each_element("const int i = e % $0, j = e / $0;", [&] {
      source.write(
          "square[i][j] = $0;",
          source.evaluate(
              x, {{"outer", outer}, {"row", rows}, {"middle", middle}, {"column", columns}}));
    });
    source.write("barrier(CLK_LOCAL_MEM_FENCE);");
    for_each_element("const int i = e / $0, j = e % $0;", [&] {
      source.write(
          "const int index = ((outer * rows + row) * middles + middle) * columns + column;");
      source.finish("index", {"square[i][j]"});
    });
    return outer * middle * divide_up(rows, square_side) * divide_up(columns, square_side);
  }
};

}  // namespace

Step elementwise_step(Index count) {
  return {"elementwise", count, {}, [](Source& source) {
            return source.for_each_index([&] { source.finish("index", {}); });
          }};
}

std::optional<Step> transposition_step(const Expr& x, Index count, const Target& target) {
  const Layout* const layout = strides_of(*x);
  const Index local_bytes = square_side * (square_side + 1) * static_cast<Index>(size_of(x->dtype));
  if (!layout || local_bytes > target.group_size * local_bytes_per_item) return std::nullopt;
  const std::vector<Layout::Axis>& axes = layout->axes;
  const auto rows = std::ranges::find(axes, 1, &Layout::Axis::stride);
  // With fewer rows or columns, most of a square would be idle, and the cache does as well.
  constexpr Index least = square_side / 2;
  if (rows == axes.end() || rows->extent < least || axes.back().extent < least ||
      axes.back().stride < least) {
    return std::nullopt;
  }
  Index outer = 1;
  for (auto axis = axes.begin(); axis != rows; ++axis) outer *= axis->extent;
  const Index columns = axes.back().extent;
  return Step{
      "tiled transposition",
      count,
      {x},
      Transposition{x, outer, rows->extent, count / outer / rows->extent / columns, columns}};
}

}  // namespace parton::opencl
