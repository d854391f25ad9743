#include "kernels/direct.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <parton/threads.h>

#include "kernels/block_copy.h"
#include "kernels/line_kernel.h"
#include "kernels/stored_panels.h"

namespace parton::hpu {
namespace {

// A block's inputs stay in the second-level cache while every panel of weights passes over them.
constexpr Index block_input_bytes = 160 << 10;
constexpr Index least_block_rows = 48;
constexpr Index most_block_rows = 96;
constexpr Index tasks_per_thread = 4;
constexpr Index one_row_columns = 64;  // Enough sums to hide the latency of their additions.

// Each group's filters in panels, with rows ordered by tap and then by channel.
View pack_filters(Program& program, const Geometry& g, const Filters& source) {
  const Isa& isa = program.isa();
  const Index channels = g.channels / g.groups;
  const Index filters = g.filters / g.groups;
  const Index taps = g.taps();
  const Index padded = round_up(filters, isa.lanes);
  const Index panels = ceil_div(filters, isa.panel_width);
  const int threads = program.threads_to_pack(source.weights);
  const auto fill = [=, &isa, groups = g.groups](const FilterReader& reader, float* out) {
    parallel_for(groups * panels, threads, [&](Index task, int /*worker*/) {
      const Index first = task % panels * isa.panel_width;
      const Index width = std::min(isa.panel_width, padded - first);
      const Index real = std::min(width, filters - first);
      const Index filter = task / panels * filters + first;
      float* const panel = out + (task / panels * padded + first) * taps * channels;
      if (taps == 1) return reader.read(filter, real, 0, channels, panel, width);
      constexpr Index most_channels = 16;
      std::vector<float> block(most_channels * taps * width);
      for (Index channel = 0; channel < channels; channel += most_channels) {
        const Index count = std::min(most_channels, channels - channel);
        reader.read(filter, real, channel, count, block.data(), width);
        for (Index tap = 0; tap < taps; ++tap) {
          copy_block({block.data() + tap * width, taps * width, 1},
                     {panel + (tap * channels + channel) * width, width, 1}, count, width);
        }
      }
    });
  };
  return source.add_packed(program, fmt::format("panels {}", g.groups),
                           g.groups * padded * taps * channels, fill);
}

class Direct final : public LineKernel {
 public:
  Direct(const Program& program, std::string name, const Geometry& g, const View& pixels,
         const View& weights, Format format, Result result)
      : LineKernel(g, pixels, std::move(result)),
        isa_(program.isa()),
        name_(std::move(name)),
        weights_(weights),
        format_(format),
        threads_(program.threads_for(g.multiply_adds())),
        group_channels_(g.channels / g.groups),
        group_filters_(g.filters / g.groups),
        padded_filters_(round_up(group_filters_, isa_.lanes)),
        is_pointwise_(g.taps() == 1 && g.output_pixels() == pixels.shape[0]) {
    plan_runs();
    plan_tasks();
  }

  std::vector<View> views() const override { return result.views_and({pixels, weights_}); }
  std::string describe() const override { return name_ + result.fused; }

  void run(const Frame& frame) const override {
    const Index parts = g.groups * chunks_;
    if (blocks_ * parts == 1)
      return multiply(frame, {0, g.output_pixels(), 0, 0, g.filters, false});
    parallel_for(blocks_ * parts, threads_, [&](Index task, int /*worker*/) {
      const Index block = weights_outermost_ ? task % blocks_ : task / parts;
      const Index part = weights_outermost_ ? task / blocks_ : task % parts;
      const Index row = block * block_rows_;
      multiply(frame,
               {.row = row,
                .rows = std::min(block_rows_, g.output_pixels() - row),
                .group = part / chunks_,
                .first = part % chunks_ * chunk_columns_,
                .most_columns = chunk_columns_,
                .same_weights_next = block + 1 < blocks_ && (weights_outermost_ || parts == 1)});
    });
  }

  void run_lines(const Frame& frame, Index first, Index last, int /*worker*/) const override {
    const Index end = last * g.output_width;
    for (Index row = first * g.output_width; row < end;) {
      const Index rows = std::min(
          end - row, round_up(ceil_div(end - row, ceil_div(end - row, most_block_rows)), 6));
      for (Index group = 0; group < g.groups; ++group)
        multiply(frame, {row, rows, group, 0, g.filters, true});
      row += rows;
    }
  }

 private:
  struct Block {
    Index row;
    Index rows;
    Index group;
    Index first;  // Among the group's filters.
    Index most_columns;
    bool same_weights_next;
  };

  Index pixel_stride() const { return pixels.strides[0]; }
  Index depth() const { return g.taps() * group_channels_; }

  // Where pixels are dense, a whole line of the window is one run.
  void plan_runs() {
    const bool whole_lines = g.horizontal.dilate == 1 && pixel_stride() == group_channels_;
    run_length_ = (whole_lines ? g.horizontal.kernel : 1) * group_channels_;
    for (const Index line : g.window_lines()) {
      for (Index x = 0; x < (whole_lines ? 1 : g.horizontal.kernel); ++x) {
        run_offsets_.push_back((line + x * g.horizontal.dilate) * pixel_stride());
      }
    }
  }

  void plan_tasks() {
    const Index rows = g.output_pixels();
    const Index filters = group_filters_;
    const Index fresh_per_row =
        std::min(depth(), g.channels * g.vertical.stride * g.horizontal.stride * 2);
    const Index wanted = std::clamp(block_input_bytes / (fresh_per_row * Index{sizeof(float)}),
                                    least_block_rows, most_block_rows);
    blocks_ = std::max(rows / wanted, ceil_div(rows, most_block_rows));
    block_rows_ = round_up(ceil_div(rows, blocks_), 6);
    blocks_ = ceil_div(rows, block_rows_);
    // Neighbouring tasks go to one thread, so each reads only its share of the larger operand.
    weights_outermost_ = threads_ > 1 && filters * depth() > rows * fresh_per_row;
    const Index least_chunks =
        ceil_div(threads_ * tasks_per_thread, (weights_outermost_ ? 1 : blocks_) * g.groups);
    chunk_columns_ =
        round_up(ceil_div(filters, threads_ == 1 ? 1 : least_chunks), isa_.panel_width);
    // One row has nothing to reuse, and small tasks let the threads end together.
    if (rows == 1 && threads_ > 1) {
      chunk_columns_ =
          round_up(ceil_div(filters, threads_ * tasks_per_thread * 4), one_row_columns);
    }
    chunks_ = ceil_div(filters, chunk_columns_);
  }

  void multiply(const Frame& frame, const Block& block) const {
    const auto [row, rows, group, first, most_columns, same_weights_next] = block;
    std::array<Index, most_block_rows> offsets;
    if (!is_pointwise_)
      g.find_windows(row, {offsets.data(), static_cast<std::size_t>(rows)}, pixel_stride());
    const Index columns = std::min(most_columns, group_filters_ - first);
    const Index column = group * group_filters_ + first;
    const Index column_bytes = depth() * bytes_of(format_);
    const std::byte* const b = reinterpret_cast<const std::byte*>(frame[weights_]) +
                               (group * padded_filters_ + first) * column_bytes;
    isa_.multiply(
        {.rows = rows,
         .columns = columns,
         .a = frame[pixels] + group * group_channels_ + (is_pointwise_ ? row * pixel_stride() : 0),
         .a_stride = pixel_stride(),
         .row_offsets = is_pointwise_ ? nullptr : offsets.data(),
         .run_offsets = run_offsets_,
         .run_length = run_length_,
         .b = b,
         .next_b = same_weights_next ? b : b + round_up(columns, isa_.lanes) * column_bytes,
         .b_format = format_,
         .c = frame[result.rows] + row * result.stride() + column,
         .c_stride = result.stride(),
         .epilogue = result.epilogue(frame).from(row, column)});
  }

  const Isa& isa_;
  std::string name_;
  View weights_;
  Format format_;
  int threads_;
  Index group_channels_;
  Index group_filters_;
  Index padded_filters_;
  bool is_pointwise_;  // Each row reads the input's row of the same number.
  std::vector<Index> run_offsets_;
  Index run_length_ = 0;
  Index block_rows_ = 0;
  Index blocks_ = 0;
  Index chunk_columns_ = 0;
  Index chunks_ = 0;
  bool weights_outermost_ = false;
};

}  // namespace

void add_direct(Program& program, const std::string& name, const Geometry& geometry,
                const View& pixels, const Filters& filters, const Result& result) {
  const DType stored = filters.weights.dtype;
  const bool is_narrow = stored != DType::float32;
  const Format format = stored == DType::float16        ? Format::float16
                        : is_narrow || filters.bfloat16 ? Format::bfloat16
                                                        : Format::float32;
  const std::string form =
      is_narrow && !filters.bfloat16 ? " with " + to_string(stored) + " weights" : "";
  const View weights = is_narrow
                           ? add_stored_panels(program, filters.transposed_groups != 0
                                                            ? filters.weights
                                                            : permuted(filters.weights, {1, 0}))
                           : pack_filters(program, geometry, filters);
  program.add_kernel(
      std::make_unique<Direct>(program, name + form, geometry, pixels, weights, format, result));
}

}  // namespace parton::hpu
