#include "kernels/winograd.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include <parton/threads.h>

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
    parallel_for(ceil_div(padded, isa.panel_width), threads, [&](Index panel, int /*worker*/) {
      constexpr Index most_channels = winograd_filter_channels;
      const Index first = panel * isa.panel_width;
      const Index width = std::min(isa.panel_width, padded - first);
      const Index chunk = first / chunk_filters * chunk_filters;
      const Index position_size = std::min(chunk_filters, padded - chunk) * g.channels;
      float* const start = out + (chunk * span * span + first - chunk) * g.channels;
      std::array<float, most_channels * 9 * chunk_filters> block;
      for (Index channel = 0; channel < g.channels; channel += most_channels) {
        const Index count = std::min(most_channels, g.channels - channel);
        reader.read(first, std::min(width, g.filters - first), channel, count, block.data(), width);
        isa.winograd_filters(size, block.data(), count, width, start + channel * width,
                             position_size);
      }
    });
  };
  return source.add_packed(program, fmt::format("winograd {}", size),
                           span * span * g.channels * padded, fill);
}

Index count_tiles(const Geometry& g, Index size) {
  return g.batch * ceil_div(g.output_height, size) * ceil_div(g.output_width, size);
}

class Winograd final : public Kernel {
 public:
  Winograd(Program& program, Index size, const Geometry& g, const View& pixels,
           const Filters& filters, Result result)
      : isa_(program.isa()),
        size_(size),
        positions_((size + 2) * (size + 2)),
        g_(g),
        pixels_(pixels),
        weights_(pack_transformed(program, size, g, filters)),
        result_(std::move(result)),
        threads_(program.threads_for(g.multiply_adds())),
        tiles_(count_tiles(g, size)),
        blocks_(ceil_div(tiles_, most_block_tiles)),
        chunks_(ceil_div(g.filters, chunk_filters)),
        // With few blocks, threads share the transformed inputs and divide the filters.
        shares_inputs_(blocks_ % threads_ != 0 && blocks_ < Index{4} * threads_ && chunks_ > 1),
        zeros_(g.channels),
        uneven_(program, size, g, filters, chunk_filters, threads_),
        is_uneven_(program.add_temporary(tiles_)) {
    if (!shares_inputs_ && tiles_ >= Index{12} * threads_) blocks_ = round_up(blocks_, threads_);
    const Index block_tiles = ceil_div(tiles_, blocks_);
    input_stride_ = block_tiles * round_up(g.channels, isa_.lanes) + position_skew;
    product_stride_ = block_tiles * chunk_filters + position_skew;
    inputs_ =
        program.add_temporary((shares_inputs_ ? blocks_ : threads_) * positions_ * input_stride_);
    products_ = program.add_temporary(threads_ * positions_ * product_stride_);
  }

  std::vector<View> views() const override {
    std::vector<View> all = uneven_.views();
    all.insert(all.end(), {pixels_, weights_, inputs_, products_, is_uneven_});
    return result_.views_and(std::move(all));
  }
  std::string describe() const override {
    return fmt::format("Winograd F({0}x{0}) convolution{1}", size_, result_.fused);
  }

  void run(const Frame& frame) const override {
    const auto inputs = [&](Index slot) {
      return frame[inputs_] + slot * positions_ * input_stride_;
    };
    if (!shares_inputs_) {
      parallel_for(blocks_, threads_, [&](Index block, int worker) {
        for (Index tile = first_tile(block); tile < first_tile(block + 1); ++tile) {
          transform(frame, block, tile, inputs(worker));
        }
        for (Index chunk = 0; chunk < chunks_; ++chunk) {
          finish_chunk(frame, block, chunk, inputs(worker), worker);
        }
      });
      return;
    }
    parallel_for(tiles_, threads_, [&](Index tile, int /*worker*/) {
      const Index block = ((tile + 1) * blocks_ - 1) / tiles_;
      transform(frame, block, tile, inputs(block));
    });
    parallel_for(chunks_ * blocks_, threads_, [&](Index task, int worker) {
      finish_chunk(frame, task % blocks_, task / blocks_, inputs(task % blocks_), worker);
    });
  }

 private:
  struct Place {
    Index image;
    WinogradTile corner;
  };

  Index first_tile(Index block) const { return block * tiles_ / blocks_; }
  Index tile_stride() const { return round_up(g_.channels, isa_.lanes); }

  Place place_of(Index tile) const {
    const Index across = ceil_div(g_.output_width, size_);
    const Index down = ceil_div(g_.output_height, size_);
    return {tile / across / down, {tile / across % down * size_, tile % across * size_}};
  }

  Image<const float> input_image(const Frame& frame, Index image) const {
    const Index stride = pixels_.strides[0];
    return {frame[pixels_] + image * g_.height * g_.width * stride, g_.height, g_.width, stride};
  }

  void transform(const Frame& frame, Index block, Index tile, float* inputs) const {
    const auto [image, corner] = place_of(tile);
    const Image<const float> input = input_image(frame, image);
    const bool is_even = isa_.winograd_input(
        size_, input, {corner.y - g_.vertical.pad, corner.x - g_.horizontal.pad}, g_.channels,
        zeros_.data(), inputs + (tile - first_tile(block)) * tile_stride(), input_stride_);
    frame[is_uneven_][tile] = !is_even && uneven_.is_uneven(input, corner) ? 1 : 0;
  }

  void finish_chunk(const Frame& frame, Index block, Index chunk, const float* inputs,
                    int worker) const {
    const Index first = first_tile(block);
    const Index tiles = first_tile(block + 1) - first;
    const Index column = chunk * chunk_filters;
    const Index columns = std::min(chunk_filters, g_.filters - column);
    const Index padded = round_up(columns, isa_.lanes);
    float* const products = frame[products_] + worker * positions_ * product_stride_;
    const float* b = frame[weights_] + column * positions_ * g_.channels;
    for (Index position = 0; position < positions_; ++position, b += padded * g_.channels) {
      isa_.multiply({.rows = tiles,
                     .columns = padded,
                     .a = inputs + position * input_stride_,
                     .a_stride = tile_stride(),
                     .run_length = g_.channels,
                     .b = b,
                     .next_b = b + padded * g_.channels,
                     .c = products + position * product_stride_,
                     .c_stride = chunk_filters});
    }
    const Epilogue epilogue = result_.epilogue(frame);
    for (Index tile = 0; tile < tiles; ++tile) {
      const auto [image, corner] = place_of(first + tile);
      const Index pixel = image * g_.output_height * g_.output_width;
      const Image<float> output{frame[result_.rows] + pixel * result_.stride() + column,
                                g_.output_height, g_.output_width, result_.stride()};
      if (frame[is_uneven_][first + tile] != 0) {
        uneven_.compute(frame, input_image(frame, image),
                        {output, corner, column, columns, epilogue.from(pixel, column)}, worker);
      } else {
        isa_.winograd_output(size_, products + tile * chunk_filters, product_stride_, columns,
                             output, corner, epilogue.from(pixel, column));
      }
    }
  }

  const Isa& isa_;
  Index size_;
  Index positions_;
  Geometry g_;
  View pixels_;
  View weights_;
  Result result_;
  int threads_;
  Index tiles_;
  Index blocks_;
  Index chunks_;
  bool shares_inputs_;
  std::vector<float> zeros_;
  UnevenTiles uneven_;
  View is_uneven_;  // By tile.
  Index input_stride_ = 0;
  Index product_stride_ = 0;
  View inputs_;
  View products_;
};

// In cycles. Weights stream from memory during the arithmetic, but the two never overlap fully.
double estimate(const Geometry& g, const Isa& isa, Index size, bool packs_each_time) {
  constexpr double bytes_per_cycle = 4;
  constexpr double cycles_per_packed_weight = 1.5;
  constexpr double cycles_per_transformed_vector = 4;
  const auto lanes = static_cast<double>(isa.lanes);
  const auto positions = static_cast<double>(size == 0 ? 9 : (size + 2) * (size + 2));
  const auto rows = static_cast<double>(size == 0 ? g.output_pixels() : count_tiles(g, size));
  const double weights =
      positions * static_cast<double>(g.channels * round_up(g.filters, isa.lanes));
  // Two vectors in a cycle, but only one of 512 bits: many processors take those in halves.
  const double multiply_adds_per_cycle = std::min(2 * lanes, 16.0);
  const double arithmetic = std::max(rows, 5.0) * weights / multiply_adds_per_cycle;
  const double memory = weights * sizeof(float) / bytes_per_cycle;
  const double transforms = size == 0
                                ? 0
                                : rows * positions * static_cast<double>(g.channels + g.filters) /
                                      lanes * cycles_per_transformed_vector;
  const double packing = packs_each_time ? weights * cycles_per_packed_weight : 0;
  return packing + std::max(arithmetic, memory) + 0.3 * std::min(arithmetic, memory) + transforms;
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
