#include "generator/kernels/product.h"

#include <algorithm>

#include "generator/kernels/lines.h"

namespace parton::opencl {
namespace {

// A work-item keeps 4 rows of 8 columns in registers.
constexpr int item_rows = 4;
constexpr int item_columns = 8;
constexpr int tile_depth = 16;
// With fewer work-items, a row of a tile would be longer than the work-group that loads it.
constexpr int least_tiled_group = 32;
// Longer sums are cut into parts, which bounds their rounding errors.
constexpr Index deepest_part = 16384;
constexpr Index shallowest_part = 256;

// A work-group computes one tile of one batch, over one part of the depth.
class TiledProduct {
 public:
  TiledProduct(Product product, const Target& target)
      : product_(std::move(product)),
        across_(std::min(8, target.group_size / item_columns)),
        tile_rows_(target.group_size / across_ * item_rows),
        tile_columns_(across_ * item_columns),
        tiles_(product_.batches * divide_up(product_.rows, tile_rows_) *
               divide_up(product_.columns(), tile_columns_)) {
    const Index to_fill =
        std::min(target.enough_groups() / tiles_, product_.depth / shallowest_part);
    const Index wanted = std::max(to_fill, divide_up(product_.depth, deepest_part));
    const Index parts = std::clamp<Index>(wanted, 1, most_elements / product_.count());
    part_size_ = divide_up(product_.depth, parts * tile_depth) * tile_depth;
  }

  Index parts() const { return divide_up(product_.depth, part_size_); }

  Index operator()(Source& source) const {
    write_prologue(source);
    source.block(filled("for (int base = first; base < last; base += $0)", tile_depth), [&] {
      write_load(source, "left", product_.left, {"row", product_.rows}, tile_rows_);
      write_load(source, "right", product_.right, {"column", product_.columns()}, tile_columns_);
      source.write("barrier(CLK_LOCAL_MEM_FENCE);");
      write_products(source);
      source.write("barrier(CLK_LOCAL_MEM_FENCE);");
    });
    write_results(source);
    return tiles_ * parts();
  }

 private:
  // Of the operands' tiles, in floats. The padding spreads a column over the banks.
  static int pitch(int width) { return width + 4; }

  void write_prologue(Source& source) const {
    source.argument("batches", product_.batches);
    source.argument("rows", product_.rows);
    source.argument("columns", product_.columns());
    source.argument("depth", product_.depth);
    source.argument("part_size", part_size_);
    const int left_floats = tile_depth * pitch(tile_rows_);
    const int floats =
        std::max(left_floats + tile_depth * pitch(tile_columns_), tile_rows_ * tile_columns_);
    source.write(R"(
        local float4 tiles[$0 / 4];
        local float4* const left = tiles;
        local float4* const right = tiles + $1 / 4;
        const int item = get_local_id(0), down = item / $2, across = item % $2;
        const int tiles_down = (rows + $3 - 1) / $3, tiles_across = (columns + $4 - 1) / $4;
        const int group = get_group_id(0), matrix = group / tiles_across / tiles_down;
        const int first_row = group / tiles_across % tiles_down * $3;
        const int first_column = group % tiles_across * $4;
        const int batch = matrix % batches, part = matrix / batches;
        const int first = part * part_size, last = first + min(part_size, depth - first);
        float8 sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;)",
                 floats, left_floats, across_, tile_rows_, tile_columns_);
  }

  // Neighbouring work-items load along whichever axis is contiguous. Each keeps its place on that
  // axis, so that the compiler can hoist half of the index arithmetic.
  void write_load(Source& source, const char* tile, const Expr& x, const Coordinate& side,
                  int width) const {
    const bool along_depth = runs_along_last(x, {product_.batches, side.extent, product_.depth});
    const int run = along_depth ? tile_depth : width;
    const std::string loop = filled("for (int turn = item / $0; turn < $1; turn += $2)", run,
                                    along_depth ? width : tile_depth, source.group_size() / run);
    source.block(loop, [&] {
      source.write(
          along_depth ? "const int i = turn, d = item % $0;" : "const int i = item % $0, d = turn;",
          run);
      source.write("const int $0 = first_$0 + i, k = base + d;\nfloat element = 0;", side.name);
      source.block(filled("if ($0 < $0s && k < last)", side.name), [&] {
        source.write(
            "element = $0;",
            source.evaluate(x, {{"batch", product_.batches}, side, {"k", product_.depth}}));
      });
      source.write("((local float*)$0)[d * $1 + i] = element;", tile, pitch(width));
    });
  }

  // A work-item's columns are two runs of four, so that neighbours read neighbouring banks. Each
  // tile is summed by itself first, which keeps rounding errors small.
  void write_products(Source& source) const {
    source.write("float8 part0 = 0, part1 = 0, part2 = 0, part3 = 0, b;\nfloat4 a;");
    for (int d = 0; d < tile_depth; ++d) {
      source.write(R"(
          a = left[$0 + down];
          b = (float8)(right[$1 + across], right[$1 + $2 + across]);
          part0 += a.s0 * b, part1 += a.s1 * b, part2 += a.s2 * b, part3 += a.s3 * b;)",
                   d * pitch(tile_rows_) / 4, d * pitch(tile_columns_) / 4, across_);
    }
    source.write("sum0 += part0, sum1 += part1, sum2 += part2, sum3 += part3;");
  }

  // The sums pass through local memory, so that stores coalesce and the epilogue is written once.
  void write_results(Source& source) const {
    for (int row = 0; row < item_rows; ++row) {
      source.write(R"(
          tiles[(down * 4 + $0) * 2 * $1 + across] = sum$0.lo;
          tiles[(down * 4 + $0) * 2 * $1 + $1 + across] = sum$0.hi;)",
                   row, across_);
    }
    source.write("barrier(CLK_LOCAL_MEM_FENCE);");
    const auto& [left, right, batches, rows, depth, positions, images] = product_;
    const Expr place = position(Layout::strided(
        {parts(), batches, rows, images, positions},
        {product_.count(), rows * positions, positions, batches * rows * positions, 1}));
    const Coordinates at{
        {"part", parts()}, {"batch", batches}, {"row", rows}, {"column", product_.columns()}};
    const std::string loop = filled("for (int i = item / $0; i < $1; i += $2)", tile_columns_,
                                    tile_rows_, source.group_size() / tile_columns_);
    source.block(loop, [&] {
      source.write("const int j = item % $0, row = first_row + i, column = first_column + j;",
                   tile_columns_);
      source.block("if (row < rows && column < columns)", [&] {
        source.write("const float result = ((local float*)tiles)[i * $0 + j];", tile_columns_);
        source.finish(source.evaluate(place, at), {"result"});
      });
    });
  }

  Product product_;
  int across_;  // How many work-items share a row of the tile.
  int tile_rows_;
  int tile_columns_;
  Index tiles_;
  Index part_size_;
};

// For a product with a vector, or a depthwise convolution, which would leave most of a tile idle.
Expr sum_of_products(Schedule& schedule, const Product& product) {
  const auto& [left, right, batches, rows, depth, positions, images] = product;
  constexpr int repeated = View::repeated;
  const Expr a = schedule.view(
      left, {{batches, rows, depth},
             {{repeated, images}, {0, batches}, {1, rows}, {repeated, positions}, {2, depth}}});
  const Expr b = schedule.view(
      right, {{batches, images, positions, depth},
              {{1, images}, {0, batches}, {repeated, rows}, {2, positions}, {3, depth}}});
  return reduce(schedule, {call("multiply", {a, b}), product.count(), depth}, "add");
}

}  // namespace

Expr multiply(Schedule& schedule, const Product& product) {
  const bool is_thin = std::min(product.rows, product.columns()) <= item_rows || product.depth == 1;
  if (is_thin || schedule.target().group_size < least_tiled_group) {
    return sum_of_products(schedule, product);
  }
  const TiledProduct tiled(product, schedule.target());
  const Extents shape{tiled.parts(), product.count()};
  const Expr partial =
      schedule.add({"tiled product", product_of(shape), {product.left, product.right}, tiled},
                   {DType::float32})[0];
  return reduce(schedule, lines_along(schedule, partial, shape, {0}), "add");
}

}  // namespace parton::opencl
