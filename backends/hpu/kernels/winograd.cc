#include "kernels/winograd.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include <parton/threads.h>

#include "kernels/division.h"
#include "kernels/line_kernel.h"
#include "kernels/uneven_tiles.h"

namespace parton::hpu {
namespace {

// A block of tiles is transformed, multiplied by one chunk of filters at a time, and restored while
// all of it is in the second-level cache.
constexpr Index chunk_filters = 64;
constexpr Index most_block_tiles = 30;
// Keeps the positions of one tile from falling into one set of the cache.
constexpr Index position_skew = 16;

// By chunk, then position, then panel: the order in which the kernel reads them.
View pack_transformed(Program& program, Index size, const Geometry& g, const Filters& source) {
  const Isa& isa = program.isa();
  const Index span = size + 2;
  const Index padded = round_up(g.filters, isa.lanes);
  const int threads = program.threads_to_pack(source.weights);
  const auto fill = [=, &isa](const FilterReader& reader, float* out) {
    reader.for_blocks(g, threads, [&](const FilterBlock& block) {
      const Index chunk = block.first_filter / chunk_filters * chunk_filters;
      const Index position_size = std::min(chunk_filters, padded - chunk) * g.channels;
      float* const panel = out + (chunk * span * span + block.first_filter - chunk) * g.channels;
      // Each row of positions reads the taps again, from the first-level cache.
      constexpr Index most_channels = 8;
      for (Index i = 0; i < block.channels.size(); i += most_channels) {
        isa.winograd_filters(size, block.rows + i * 9 * block.width,
                             std::min(most_channels, block.channels.size() - i), block.width,
                             panel + (block.channels.first + i) * block.width, position_size);
      }
    });
  };
  return source.add_packed(program, fmt::format("winograd {}", size),
                           span * span * g.channels * padded, fill);
}

Index count_tiles(const Geometry& g, Index size) {
  return g.batch * ceil_div(g.output_height, size) * ceil_div(g.output_width, size);
}

class Winograd final : public LineKernel {
 public:
  Winograd(Program& program, Index size, const Geometry& g, const View& pixels,
           const Filters& filters, Result result)
      : LineKernel(g, pixels, std::move(result)),
        isa_(program.isa()),
        size_(size),
        positions_((size + 2) * (size + 2)),
        weights_(pack_transformed(program, size, g, filters)),
        tiles_(count_tiles(g, size)),
        chunks_(ceil_div(g.filters, chunk_filters)),
        threads_(program.threads_for(cost().work)),
        zeros_(g.channels),
        uneven_(program, size, g, filters, chunk_filters, program.num_threads()) {
    plan_tasks(program.processor().cache_bytes);
    input_stride_ = block_tiles_ * tile_stride() + position_skew;
    product_stride_ = block_tiles_ * chunk_filters + position_skew;
    const Index workers = program.num_threads();
    inputs_ = program.add_temporary(std::max(shares_inputs_ ? blocks_ : 0, workers) * slot_size());
    products_ =
        program.add_temporary(std::max(position_parts_ > 1 ? blocks_ * chunks_ : 0, workers) *
                              positions_ * product_stride_);
  }

  std::vector<View> views() const override {
    std::vector<View> all = uneven_.views();
    all.insert(all.end(), {pixels, weights_, inputs_, products_});
    return result.views_and(std::move(all));
  }
  std::string describe() const override {
    return fmt::format("Winograd F({0}x{0}) convolution{1}", size_, result.fused);
  }
  Index line_multiple() const override { return size_; }
  Cost cost() const override {
    constexpr Index work_per_transformed_value = 12;
    const Index weights = positions_ * g.channels * round_up(g.filters, isa_.lanes);
    const Index transforms = positions_ * (g.channels + g.filters) * work_per_transformed_value;
    return {static_cast<double>(tiles_) * static_cast<double>(weights + transforms),
            weights * Index{sizeof(float)},
            most_block_tiles * positions_ * (g.channels + chunk_filters) * Index{sizeof(float)}};
  }

  void run(const Frame& frame) const override {
    if (shares_inputs_) return run_in_phases(frame);
    parallel_for(blocks_, threads_,
                 [&](Index block, int worker) { run_block(frame, tiles_of(block), worker); });
  }

  void run_lines(const Frame& frame, Index first, Index last, int worker) const override {
    const Index across = ceil_div(g.output_width, size_);
    const Index above = first / g.output_height * ceil_div(g.output_height, size_);
    const Index start = (above + first % g.output_height / size_) * across;
    const Index count = ceil_div(last - first, size_) * across;
    const Index blocks = ceil_div(count, block_tiles_);
    for (Index block = 0; block < blocks; ++block) {
      const Range part = part_of(count, blocks, block);
      run_block(frame, {start + part.first, start + part.last}, worker);
    }
  }

 private:
  struct Place {
    Index image;
    WinogradTile corner;
  };

  // Some tiles, and the memory that holds their transforms and then a flag for each uneven one.
  struct Block {
    Range tiles;
    float* inputs;
  };

  // A thread takes whole blocks if there are enough. Otherwise threads share the transformed inputs
  // and divide the weights, by chunks of filters and then by positions, so none is read twice.
  void plan_tasks(Index cache_bytes) {
    constexpr Index fetch_tiles = 6;  // Fetching a block's weights costs this many tiles.
    const bool weights_stay = cost().weight_bytes <= cache_bytes * 2 / 3;
    blocks_ = ceil_div(tiles_, most_block_tiles);
    block_tiles_ = ceil_div(tiles_, blocks_);

    const Division by_tiles{tiles_, blocks_, 1, weights_stay ? 1 : fetch_tiles};
    const Index own_blocks = by_tiles.best_parts(threads_);
    const Division by_positions{positions_, 1, blocks_ * chunks_, 0};
    const auto shared_time = [&](Index parts) {
      const double moving = parts == 1 ? 1.1 : 1.25;  // Shared inputs move between caches.
      return moving *
             static_cast<double>(by_positions.time_for(parts, threads_) *
                                 (block_tiles_ + by_tiles.overhead)) /
             static_cast<double>(positions_ * chunks_);
    };
    const Index parts = std::min(Index{1}, by_positions.best_parts(threads_),
                                 [&](Index a, Index b) { return shared_time(a) < shared_time(b); });
    shares_inputs_ =
        shared_time(parts) < static_cast<double>(by_tiles.time_for(own_blocks, threads_));
    position_parts_ = shares_inputs_ ? parts : 1;
    if (!shares_inputs_) blocks_ = own_blocks;
  }

  Range tiles_of(Index block) const { return part_of(tiles_, blocks_, block); }
  Index tile_stride() const { return round_up(g.channels, isa_.lanes); }
  Index slot_size() const { return positions_ * input_stride_ + round_up(block_tiles_, 16); }
  float& uneven_flag(const Block& block, Index tile) const {
    return block.inputs[positions_ * input_stride_ + tile - block.tiles.first];
  }
  float* products_in(const Frame& frame, Index slot) const {
    return frame[products_] + slot * positions_ * product_stride_;
  }

  Place place_of(Index tile) const {
    const Index across = ceil_div(g.output_width, size_);
    const Index down = ceil_div(g.output_height, size_);
    return {tile / across / down, {tile / across % down * size_, tile % across * size_}};
  }

  Image<const float> input_image(const Frame& frame, Index image) const {
    const Index stride = pixels.strides[0];
    return {frame[pixels] + image * g.height * g.width * stride, g.height, g.width, stride};
  }

  void run_block(const Frame& frame, Range tiles, int worker) const {
    const Block block{tiles, frame[inputs_] + worker * slot_size()};
    for (Index tile = tiles.first; tile < tiles.last; ++tile) transform(frame, block, tile);
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      multiply(frame, block, chunk, {0, positions_}, products_in(frame, worker));
      restore(frame, block, tiles, chunk, products_in(frame, worker), worker);
    }
  }

  void run_in_phases(const Frame& frame) const {
    const auto block_at = [&](Index index) {
      return Block{tiles_of(index), frame[inputs_] + index * slot_size()};
    };
    const auto index_for = [&](Index tile) { return ((tile + 1) * blocks_ - 1) / tiles_; };
    parallel_for(tiles_, threads_, [&](Index tile, int /*worker*/) {
      transform(frame, block_at(index_for(tile)), tile);
    });
    const bool has_all_positions = position_parts_ == 1;
    parallel_for(chunks_ * position_parts_ * blocks_, threads_, [&](Index task, int worker) {
      const Block block = block_at(task % blocks_);
      const Index chunk = task / blocks_ / position_parts_;
      float* const products =
          products_in(frame, has_all_positions ? worker : chunk * blocks_ + task % blocks_);
      multiply(frame, block, chunk,
               part_of(positions_, position_parts_, task / blocks_ % position_parts_), products);
      if (has_all_positions) restore(frame, block, block.tiles, chunk, products, worker);
    });
    if (has_all_positions) return;
    parallel_for(chunks_ * tiles_, threads_, [&](Index task, int worker) {
      const Index chunk = task / tiles_;
      const Index tile = task % tiles_;
      restore(frame, block_at(index_for(tile)), {tile, tile + 1}, chunk,
              products_in(frame, chunk * blocks_ + index_for(tile)), worker);
    });
  }

  void transform(const Frame& frame, const Block& block, Index tile) const {
    const auto [image, corner] = place_of(tile);
    const Image<const float> input = input_image(frame, image);
    const bool is_even = isa_.winograd_input(
        size_, input, {corner.y - g.vertical.pad, corner.x - g.horizontal.pad}, g.channels,
        zeros_.data(), block.inputs + (tile - block.tiles.first) * tile_stride(), input_stride_);
    uneven_flag(block, tile) = !is_even && uneven_.is_uneven(input, corner) ? 1 : 0;
  }

  void multiply(const Frame& frame, const Block& block, Index chunk, Range positions,
                float* products) const {
    const Index column = chunk * chunk_filters;
    const Index padded = round_up(std::min(chunk_filters, g.filters - column), isa_.lanes);
    for (Index position = positions.first; position < positions.last; ++position) {
      const float* const b =
          frame[weights_] + (column * positions_ + position * padded) * g.channels;
      isa_.multiply({.rows = block.tiles.size(),
                     .columns = padded,
                     .a = block.inputs + position * input_stride_,
                     .a_stride = tile_stride(),
                     .run_length = g.channels,
                     .b = b,
                     .next_b = b + padded * g.channels,
                     .c = products + position * product_stride_,
                     .c_stride = chunk_filters});
    }
  }

  void restore(const Frame& frame, const Block& block, Range tiles, Index chunk,
               const float* products, int worker) const {
    const Index column = chunk * chunk_filters;
    const Index columns = std::min(chunk_filters, g.filters - column);
    const Epilogue epilogue = result.epilogue(frame);
    for (Index tile = tiles.first; tile < tiles.last; ++tile) {
      const auto [image, corner] = place_of(tile);
      const Index pixel = image * g.output_height * g.output_width;
      const Image<float> output{frame[result.rows] + pixel * result.stride() + column,
                                g.output_height, g.output_width, result.stride()};
      if (uneven_flag(block, tile) != 0) {
        uneven_.compute(frame, input_image(frame, image),
                        {output, corner, column, columns, epilogue.from(pixel, column)}, worker);
      } else {
        isa_.winograd_output(size_, products + (tile - block.tiles.first) * chunk_filters,
                             product_stride_, columns, output, corner,
                             epilogue.from(pixel, column));
      }
    }
  }

  const Isa& isa_;
  Index size_;
  Index positions_;
  View weights_;
  Index tiles_;
  Index chunks_;
  int threads_;
  std::vector<float> zeros_;
  UnevenTiles uneven_;
  Index blocks_ = 0;
  Index block_tiles_ = 0;  // Of the largest block.
  bool shares_inputs_ = false;
  Index position_parts_ = 1;
  Index input_stride_ = 0;
  Index product_stride_ = 0;
  View inputs_;
  View products_;
};

// The cycles that a tile size should take, where 0 is the direct method.
double estimate(const Geometry& g, const Isa& isa, Index size, bool packs_each_time) {
  const Processor processor = Processor::with(isa);
  // Transforms wait for the second-level cache, whatever the vectors' width.
  constexpr double cycles_per_transformed_value = 0.45;
  const auto positions = static_cast<double>(size == 0 ? 9 : (size + 2) * (size + 2));
  const auto rows = static_cast<double>(size == 0 ? g.output_pixels() : count_tiles(g, size));
  const double weights =
      positions * static_cast<double>(g.channels * round_up(g.filters, isa.lanes));
  const double transformed =
      size == 0 ? 0 : rows * positions * static_cast<double>(g.channels + g.filters);
  return (packs_each_time ? processor.packing_cycles(weights) : 0) +
         processor.product_cycles(rows, weights) + transformed * cycles_per_transformed_value;
}

}  // namespace

bool suits_winograd(const Geometry& g) {
  const auto is_plain = [](const Slide& s) {
    return s.kernel == 3 && s.stride == 1 && s.dilate == 1 && s.pad <= 2;
  };
  return g.is_planar() && is_plain(g.vertical) && is_plain(g.horizontal) && g.groups == 1 &&
         std::min(g.channels, g.filters) >= 16;
}

Index best_winograd_size(const Geometry& g, const Isa& isa, bool packs_each_time,
                         double direct_gain) {
  const auto cycles = [&](Index size) {
    return estimate(g, isa, size, packs_each_time) / (size == 0 ? direct_gain : 1);
  };
  return std::min({Index{0}, Index{2}, Index{4}},
                  [&](Index a, Index b) { return cycles(a) < cycles(b); });
}

void add_winograd(Program& program, Index size, const Geometry& geometry, const View& pixels,
                  const Filters& filters, const Result& result) {
  program.add_kernel(std::make_unique<Winograd>(program, size, geometry, pixels, filters, result));
}

}  // namespace parton::hpu
