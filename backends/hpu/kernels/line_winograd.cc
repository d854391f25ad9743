#include "kernels/line_winograd.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include <parton/threads.h>

#include "kernels/direct.h"

namespace parton::hpu {
namespace {

// The most tiles whose products are held at once.
constexpr Index most_line_tiles = 48;
constexpr Index line_chunk_filters = 64;

// A line as tiles. With a dilation of d, d tiles interleave to cover a span of neighbouring
// outputs.
struct LineTiling {
  explicit LineTiling(const Geometry& g)
      : taps(ceil_div(g.horizontal.kernel, g.horizontal.stride)),
        size(line_positions + 1 - taps),
        channels(g.channels * g.horizontal.stride),
        depth(g.vertical.kernel * channels),
        span_tiles(g.horizontal.dilate),
        span_outputs(size * span_tiles),
        spans(ceil_div(g.output_width, std::max<Index>(span_outputs, 1))) {}

  Index first_output(Index tile) const {
    return span_tiles == 1 ? tile * size : tile / span_tiles * span_outputs + tile % span_tiles;
  }

  Index taps;
  Index size;
  Index channels;
  Index depth;
  Index span_tiles;
  Index span_outputs;
  Index spans;
};

// An entry of the filter transform. Each position evaluates the filter's polynomial at its
// interpolation point, divided by the product of that point's distances to the other points.
float filter_factor(Index position, Index tap, Index taps) {
  if (position == 0) return tap == 0 ? 1 : 0;
  if (position == line_positions - 1) return tap == taps - 1 ? 1 : 0;
  const double point = winograd_line_points[(position - 1) / 2];
  double norm = 2 * point * point;
  for (const double other : winograd_line_points) {
    if (other != point) norm *= point * point - other * other;
  }
  return static_cast<float>(std::pow(position % 2 == 1 ? point : -point, tap) / norm);
}

// By position, then in panels, whose rows are ordered by line, by pixel of a stride and by channel.
View pack_for_lines(Program& program, const Geometry& g, const Filters& source) {
  const Isa& isa = program.isa();
  const LineTiling tiling(g);
  const Index padded = round_up(g.filters, isa.lanes);
  const int threads = program.threads_to_pack(source.weights);
  const auto fill = [=, &isa](const FilterReader& reader, float* out) {
    const Index kernel = g.horizontal.kernel;
    const Index stride = g.horizontal.stride;
    std::array<std::array<float, line_positions>, line_positions> factors{};
    for (Index position = 0; position < line_positions; ++position) {
      for (Index tap = 0; tap < tiling.taps; ++tap)
        factors[position][tap] = filter_factor(position, tap, tiling.taps);
    }
    reader.for_blocks(g, threads, [&](const FilterBlock& block) {
      const Index width = block.width;
      const float* taps = block.rows;
      for (Index c = block.channels.first; c < block.channels.last; ++c, taps += g.taps() * width) {
        for (Index run = 0; run < g.vertical.kernel * stride; ++run) {
          const Index phase = run % stride;
          const TokenRows terms{taps + (run / stride * kernel + phase) * width, stride * width,
                                ceil_div(kernel - phase, stride), width};
          for (Index position = 0; position < line_positions; ++position) {
            float* const row = out + (position * padded + block.first_filter) * tiling.depth +
                               (run * g.channels + c) * width;
            std::fill_n(row, width, 0.0F);
            isa.mix_rows(terms, factors[position].data(), row);
          }
        }
      }
    });
  };
  return source.add_packed(program, fmt::format("line winograd {}", g.horizontal.stride),
                           line_positions * tiling.depth * padded, fill);
}

// A block is some spans of some lines. The input lines that it reads are transformed once, and each
// position is then a convolution down the lines.
class LineWinograd final : public LineKernel {
 public:
  LineWinograd(Program& program, const Geometry& g, const View& pixels, const Filters& filters,
               const Result& result)
      : LineKernel(g, pixels, result),
        isa_(program.isa()),
        tiling_(g),
        direct_(program, "", g, pixels, filters, result),
        weights_(pack_for_lines(program, g, filters)),
        padded_filters_(round_up(g.filters, isa_.lanes)),
        zeros_(tiling_.channels),
        threads_(program.threads_for(cost().work)) {
    plan_blocks(program.processor().cache_bytes);
    input_stride_ = skewed(input_lines(block_lines_) * line_floats());
    product_stride_ = skewed(most_line_tiles * line_chunk_filters);
    worker_size_ = line_positions * (input_stride_ + product_stride_) +
                   round_up(2 * input_lines(block_lines_) * block_tiles_, 16);
    scratch_ = program.add_temporary(program.num_threads() * worker_size_);
    for (Index y = 0; y < g.vertical.kernel; ++y)
      run_offsets_.push_back(y * g.vertical.dilate * line_floats());
  }

  std::vector<View> views() const override {
    std::vector<View> all = direct_.views();
    all.insert(all.end(), {weights_, scratch_});
    return all;
  }
  std::string describe() const override {
    return fmt::format("Winograd F(1x{}) convolution{}", tiling_.size, result.fused);
  }
  Cost cost() const override {
    const Index weights = line_positions * tiling_.depth * padded_filters_;
    const Index tiles = g.batch * g.output_height * tiling_.spans * tiling_.span_tiles;
    return {1.3 * static_cast<double>(tiles) * static_cast<double>(weights),
            weights * Index{sizeof(float)}};
  }

  void run(const Frame& frame) const override {
    const Index blocks = g.batch * bands_ * pieces_;
    parallel_for(blocks * filter_parts_, threads_, [&](Index task, int worker) {
      const Index block = task % blocks;
      const Index above = block / pieces_ / bands_ * g.output_height;
      const Range band = part_of(g.output_height, bands_, block / pieces_ % bands_);
      compute(frame, {above + band.first, above + band.last}, block % pieces_,
              part_of(chunks(), filter_parts_, task / blocks), worker);
    });
  }

  void run_lines(const Frame& frame, Index first, Index last, int worker) const override {
    const Index bands = ceil_div(last - first, block_lines_);
    for (Index block = 0; block < bands * pieces_; ++block) {
      const Range band = part_of(last - first, bands, block / pieces_);
      compute(frame, {first + band.first, first + band.last}, block % pieces_, {0, chunks()},
              worker);
    }
  }

 private:
  struct Scratch {
    float* inputs;
    float* products;
    TileEnergy* energies;
  };

  // Keeps the positions of one tile from falling into one set of the cache.
  static Index skewed(Index floats) { return round_up(floats, 32) + 16; }

  Index chunks() const { return ceil_div(g.filters, line_chunk_filters); }
  Index line_floats() const { return block_tiles_ * tiling_.channels; }
  Index input_lines(Index lines) const {
    return (lines - 1) * g.vertical.stride + g.vertical.reach();
  }

  void plan_blocks(Index cache_bytes) {
    const bool is_line = g.output_height == 1;
    pieces_ = ceil_div(tiling_.spans, most_line_tiles / tiling_.span_tiles);
    // Where there are few blocks, each thread transforms them for a share of the weights.
    filter_parts_ =
        std::clamp<Index>(threads_ / (g.batch * g.output_height * pieces_), 1, chunks());
    if (is_line)
      pieces_ = Division{tiling_.spans, pieces_, g.batch * filter_parts_, 2}.best_parts(threads_);
    block_tiles_ = ceil_div(tiling_.spans, pieces_) * tiling_.span_tiles;
    const Index line_bytes = line_positions * line_floats() * Index{sizeof(float)};
    block_lines_ = std::min(most_line_tiles / block_tiles_, g.output_height);
    while (block_lines_ < g.output_height &&
           input_lines(block_lines_ + 1) * line_bytes <= cache_bytes / 8) {
      ++block_lines_;
    }
    bands_ = Division{g.output_height, ceil_div(g.output_height, block_lines_),
                      g.batch * pieces_ * filter_parts_}
                 .best_parts(threads_);
  }

  void compute(const Frame& frame, Range lines, Index piece, Range chunks, int worker) const {
    float* const memory = frame[scratch_] + worker * worker_size_;
    float* const products = memory + line_positions * input_stride_;
    const Scratch scratch{
        memory, products,
        reinterpret_cast<TileEnergy*>(products + line_positions * product_stride_)};
    const Range spans = part_of(tiling_.spans, pieces_, piece);
    const Range tiles{spans.first * tiling_.span_tiles, spans.last * tiling_.span_tiles};
    transform(frame, lines, tiles, scratch);
    const Index groups = ceil_div(lines.size(), most_line_tiles / tiles.size());
    for (Index chunk = chunks.first; chunk < chunks.last; ++chunk) {
      for (Index group = 0; group < groups; ++group) {
        const Range part = part_of(lines.size(), groups, group);
        multiply(frame, part, tiles.size(), chunk, scratch);
        restore(frame, {lines.first + part.first, lines.first + part.last}, tiles, chunk, products);
      }
    }
    const Range filters{chunks.first * line_chunk_filters,
                        std::min(chunks.last * line_chunk_filters, g.filters)};
    for (Index line = 0; line < lines.size(); ++line) {
      mend(frame, lines.first + line, spans, filters,
           scratch.energies + line * g.vertical.stride * block_tiles_);
    }
  }

  // How many of a line's `extent` pixels are at `first` and at steps of the dilation after it.
  Index count_from(Index first, Index extent, Index most) const {
    const Index rest = std::max<Index>(extent - first, 0);
    return rest >= most * tiling_.span_tiles ? most : ceil_div(rest, tiling_.span_tiles);
  }

  void transform(const Frame& frame, Range lines, Range tiles, const Scratch& scratch) const {
    const Index top = lines.first / g.output_height * g.height +
                      lines.first % g.output_height * g.vertical.stride;
    const Index width = g.width / g.horizontal.stride;
    const float* const image = frame[pixels];
    LineTile in{.data = nullptr,
                .step = tiling_.span_tiles * tiling_.channels,
                .pixels = 0,
                .zeros = zeros_.data(),
                .channels = tiling_.channels,
                .outputs = 0,
                .whole_taps = g.horizontal.kernel / g.horizontal.stride};
    for (Index line = 0; line < input_lines(lines.size()); ++line) {
      for (Index tile = 0; tile < tiles.size(); ++tile) {
        const Index x = tiling_.first_output(tiles.first + tile);
        in.data = image + ((top + line) * width + std::min(x, width)) * tiling_.channels;
        in.pixels = count_from(x, width, line_positions);
        in.outputs = count_from(x, g.output_width, tiling_.size);
        const Index place = line * block_tiles_ + tile;
        scratch.energies[place] =
            isa_.winograd_line_input(in, scratch.inputs + place * tiling_.channels, input_stride_);
      }
    }
  }

  // The lines count from the block's first.
  void multiply(const Frame& frame, Range lines, Index tiles, Index chunk,
                const Scratch& scratch) const {
    std::array<Index, most_line_tiles> offsets;
    Index rows = 0;
    for (Index line = lines.first; line < lines.last; ++line) {
      for (Index tile = 0; tile < tiles; ++tile)
        offsets[rows++] = line * g.vertical.stride * line_floats() + tile * tiling_.channels;
    }
    const Index column = chunk * line_chunk_filters;
    const Index position_size = padded_filters_ * tiling_.depth;
    const float* const first = frame[weights_] + column * tiling_.depth;
    for (Index position = 0; position < line_positions; ++position) {
      const float* const b = first + position * position_size;
      isa_.multiply({.rows = rows,
                     .columns = std::min(line_chunk_filters, padded_filters_ - column),
                     .a = scratch.inputs + position * input_stride_,
                     .row_offsets = offsets.data(),
                     .run_offsets = run_offsets_,
                     .run_length = tiling_.channels,
                     .b = b,
                     .next_b = position + 1 < line_positions ? b + position_size
                               : chunk + 1 < chunks() ? first + line_chunk_filters * tiling_.depth
                                                      : first,
                     .c = scratch.products + position * product_stride_,
                     .c_stride = line_chunk_filters});
    }
  }

  void restore(const Frame& frame, Range lines, Range tiles, Index chunk,
               const float* products) const {
    const Index column = chunk * line_chunk_filters;
    LineOutputs out{.data = frame[result.rows] + column,
                    .stride = result.stride(),
                    .channels = std::min(line_chunk_filters, g.filters - column),
                    .epilogue = result.epilogue(frame).from(0, column),
                    .size = tiling_.size,
                    .row_step = tiling_.span_tiles};
    const Range outputs{tiling_.first_output(tiles.first),
                        std::min(tiling_.first_output(tiles.last), g.output_width)};
    for (Index line = lines.first; line < lines.last; ++line) {
      for (Index tile = tiles.first; tile < tiles.last; ++tile, products += line_chunk_filters) {
        const Index x = tiling_.first_output(tile);
        out.first_row = line * g.output_width + x;
        out.count = count_from(x, g.output_width, tiling_.size);
        isa_.winograd_line_output(products, product_stride_, out);
      }
      if (out.epilogue.tail == nullptr) continue;
      const Index row = line * g.output_width + outputs.first;
      isa_.run_tail(out.epilogue, row, out.data + row * out.stride, out.stride, outputs.size(),
                    out.channels);
    }
  }

  // The test of winograd_most_energy_ratio. `energy` is that of the tile's first input line.
  bool is_even(const TileEnergy* energy) const {
    TileEnergy sum{0, 0};
    for (Index y = 0; y < g.vertical.kernel; ++y, energy += g.vertical.dilate * block_tiles_)
      sum = {sum.total + energy->total, sum.least_window + energy->least_window};
    // Squares that have overflowed or vanished prove nothing.
    return sum.least_window > 1e-30F && sum.total < sum.least_window * winograd_most_energy_ratio;
  }

  // Computes the spans that have an uneven tile again, by the direct method.
  void mend(const Frame& frame, Index line, Range spans, Range filters,
            const TileEnergy* energies) const {
    const auto row_of = [&](Index span) {
      return line * g.output_width + std::min(span * tiling_.span_outputs, g.output_width);
    };
    Index uneven_from = spans.first;
    for (Index span = spans.first; span < spans.last; ++span, energies += tiling_.span_tiles) {
      const Index tiles = std::min(tiling_.span_tiles, row_of(span + 1) - row_of(span));
      if (!std::all_of(energies, energies + tiles,
                       [&](const TileEnergy& energy) { return is_even(&energy); })) {
        continue;
      }
      if (uneven_from < span) direct_.run_rows(frame, {row_of(uneven_from), row_of(span)}, filters);
      uneven_from = span + 1;
    }
    direct_.run_rows(frame, {row_of(uneven_from), row_of(spans.last)}, filters);
  }

  const Isa& isa_;
  LineTiling tiling_;
  Direct direct_;
  View weights_;
  Index padded_filters_;
  std::vector<float> zeros_;
  int threads_;
  Index pieces_ = 1;  // Of a line.
  Index bands_ = 1;   // Of an image.
  Index filter_parts_ = 1;
  Index block_tiles_ = 0;  // On one line.
  Index block_lines_ = 0;
  Index input_stride_ = 0;
  Index product_stride_ = 0;
  Index worker_size_ = 0;
  std::vector<Index> run_offsets_;
  View scratch_;
};

}  // namespace

bool prefers_line_winograd(const Geometry& g, const Program& program, bool packs_each_time) {
  const LineTiling tiling(g);
  const auto [kernel, stride, dilate, pad] = g.horizontal;
  // Two taps would give seven outputs, whose rounding is too coarse.
  if (!g.is_planar() || g.groups > 1 || tiling.taps < 3 || tiling.size < 2 || tiling.channels < 4 ||
      g.filters * 4 <= program.isa().lanes || dilate > (stride > 1 ? 1 : most_line_tiles)) {
    return false;
  }
  constexpr double cycles_per_transformed_vector = 3;
  constexpr double cycles_per_input_tile = 40;
  constexpr double least_gain = 1.15;
  const Processor& processor = program.processor();
  const Index lanes = program.isa().lanes;
  const auto cycles = [&](Index rows, Index depth) {
    const auto weights = static_cast<double>(depth * round_up(g.filters, lanes));
    return processor.product_cycles(static_cast<double>(rows), weights);
  };
  const auto transforms = [&](Index channels) {
    return static_cast<double>(line_positions * ceil_div(channels, lanes)) *
           cycles_per_transformed_vector;
  };
  const Index tiles = g.batch * g.output_height * tiling.spans * tiling.span_tiles;
  const auto lines_read = static_cast<double>(std::min(g.vertical.stride, g.vertical.kernel));
  const double per_tile =
      lines_read * (transforms(tiling.channels) + cycles_per_input_tile) + transforms(g.filters);
  const double packing = packs_each_time ? 2 * processor.packing_cycles(static_cast<double>(
                                                   line_positions * tiling.depth * g.filters))
                                         : 0;
  return least_gain * (cycles(tiles, line_positions * tiling.depth) + packing +
                       static_cast<double>(tiles) * per_tile) <
         cycles(g.output_pixels(), g.taps() * g.channels);
}

void add_line_winograd(Program& program, const Geometry& geometry, const View& pixels,
                       const Filters& filters, const Result& result) {
  program.add_kernel(std::make_unique<LineWinograd>(program, geometry, pixels, filters, result));
}

}  // namespace parton::hpu
