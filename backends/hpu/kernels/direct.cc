#include "kernels/direct.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include <parton/threads.h>

#include "kernels/block_copy.h"
#include "kernels/stored_panels.h"

namespace parton::hpu {
namespace {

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
  const auto fill = [=, &isa](const FilterReader& reader, float* out) {
    const auto panel_at = [&](Index group, Index first) {
      return out + (group * padded + first) * taps * channels;
    };
    if (taps == 1) {  // The reader's order is the panels' already.
      return parallel_for(g.groups * panels, threads, [&](Index task, int /*worker*/) {
        const Index first = task % panels * isa.panel_width;
        const Index width = std::min(isa.panel_width, padded - first);
        reader.read(task / panels * filters + first, std::min(width, filters - first), 0, channels,
                    panel_at(task / panels, first), width);
      });
    }
    reader.for_blocks(g, threads, [&](const FilterBlock& block) {
      const Index width = block.width;
      float* const start = panel_at(block.group, block.first_filter) + block.channels.first * width;
      for (Index tap = 0; tap < taps; ++tap) {
        copy_block(isa, {block.rows + tap * width, taps * width, 1},
                   {start + tap * channels * width, width, 1}, block.channels.size(), width);
      }
    });
  };
  return source.add_packed(program, fmt::format("panels {}", g.groups),
                           g.groups * padded * taps * channels, fill);
}

Format format_of(const Filters& filters) {
  const DType stored = filters.weights.dtype;
  return stored == DType::float16                        ? Format::float16
         : stored == DType::bfloat16 || filters.bfloat16 ? Format::bfloat16
                                                         : Format::float32;
}

// For Isa::multiply_thin: one filter after the other, each ordered by tap and then by channel.
View pack_thin_filters(Program& program, const Geometry& g, const Filters& source) {
  const auto fill = [g, &isa = program.isa()](const FilterReader& reader, float* out) {
    std::vector<float> filter(g.channels * g.taps());
    for (Index i = 0; i < g.filters; ++i, out += filter.size()) {
      reader.read(i, 1, 0, g.channels, filter.data(), 1);
      copy_block(isa, {filter.data(), 1, g.taps()}, {out, g.channels, 1}, g.taps(), g.channels);
    }
  };
  return source.add_packed(program, "thin", g.filters * g.channels * g.taps(), fill);
}

// Each lane has a share of the depth, so its sum is short enough for float32.
bool suits_thin_product(const Geometry& g, const Isa& isa) {
  constexpr Index most_depth = 8192;
  const Index depth = g.channels * g.taps();
  return g.groups == 1 && g.filters * 4 <= isa.lanes && g.channels % isa.lanes == 0 &&
         depth >= 4 * isa.lanes && depth <= most_depth;
}

View add_panels(Program& program, const Geometry& g, const Filters& filters) {
  if (filters.weights.dtype == DType::float32) return pack_filters(program, g, filters);
  return add_stored_panels(program, filters.transposed_groups != 0
                                        ? filters.weights
                                        : permuted(filters.weights, {1, 0}));
}

}  // namespace

Direct::Direct(Program& program, std::string name, const Geometry& geometry, const View& pixels,
               const Filters& filters, Result result)
    : LineKernel(geometry, pixels, std::move(result)),
      isa_(program.isa()),
      name_(std::move(name)),
      format_(format_of(filters)),
      is_thin_(format_ == Format::float32 && suits_thin_product(g, isa_)),
      weights_(is_thin_ ? pack_thin_filters(program, g, filters) : add_panels(program, g, filters)),
      cache_bytes_(program.processor().cache_bytes),
      group_channels_(g.channels / g.groups),
      group_filters_(g.filters / g.groups),
      padded_filters_(is_thin_ ? g.filters : round_up(group_filters_, isa_.lanes)),
      is_pointwise_(g.taps() == 1 && g.output_pixels() == pixels.shape[0]),
      // A pass has a block's inputs and two panels, and leaves room for the results.
      pass_depth_(cache_bytes_ / 4 / (most_block_rows * Index{sizeof(float)})) {
  plan_runs();
  plan_tasks(program.threads_for(cost().work));
}

// Loading the weights costs as much as one more row, which matters where rows are few.
LineKernel::Cost Direct::cost() const {
  const Index weights = g.groups * padded_filters_ * depth();
  return {static_cast<double>(g.output_pixels() + 1) * static_cast<double>(weights),
          weights * bytes_of(format_)};
}

void Direct::run(const Frame& frame) const {
  if (tasks_.count == 1) return multiply(frame, {0, g.output_pixels()}, 0, {0, g.filters}, false);
  parallel_for(tasks_.count, threads_, [&](Index task, int /*worker*/) { run_task(frame, task); });
}

void Direct::run_lines(const Frame& frame, Index first, Index last, int /*worker*/) const {
  run_rows(frame, {first * g.output_width, last * g.output_width}, {0, group_filters_});
}

void Direct::run_rows(const Frame& frame, Range rows, Range filters) const {
  for (Index row = rows.first; row < rows.last;) {
    const Index rest = rows.last - row;
    const Index count =
        std::min(rest, round_up(ceil_div(rest, ceil_div(rest, most_block_rows)), 6));
    for (Index group = 0; group < g.groups; ++group)
      multiply(frame, {row, row + count}, group, filters, true);
    row += count;
  }
}

void Direct::plan_tasks(int threads) {
  threads_ = threads;
  const Index rows = g.output_pixels();
  const Index fresh_per_row =
      std::min(depth(), g.channels * g.vertical.stride * g.horizontal.stride * 2);
  // A block's inputs stay in cache while every panel of weights passes over them.
  const Index wanted = std::clamp(cache_bytes_ / 6 / (fresh_per_row * Index{sizeof(float)}),
                                  least_block_rows, most_block_rows);
  tasks_.blocks = std::max(rows / wanted, ceil_div(rows, most_block_rows));
  // Neighbouring tasks go to one thread, so each reads only its share of the larger operand.
  tasks_.weights_outermost = threads > 1 && group_filters_ * depth() > rows * fresh_per_row;
  const Index least_chunks = ceil_div(threads * tasks_per_thread,
                                      (tasks_.weights_outermost ? 1 : tasks_.blocks) * g.groups);
  tasks_.chunk_columns =
      round_up(ceil_div(group_filters_, threads == 1 ? 1 : least_chunks), isa_.panel_width);
  // One row has nothing to reuse, and small tasks let the threads end together.
  if (rows == 1 && threads > 1) {
    tasks_.chunk_columns =
        round_up(ceil_div(group_filters_, threads * tasks_per_thread * 4), one_row_columns);
  }
  tasks_.chunks = ceil_div(group_filters_, tasks_.chunk_columns);
  if (rows >= 12) {
    tasks_.blocks = Division{rows, tasks_.blocks, tasks_.chunks * g.groups, 3}.best_parts(threads);
  }
  tasks_.count = tasks_.blocks * tasks_.chunks * g.groups;
}

void Direct::run_task(const Frame& frame, Index task) const {
  const Index parts = g.groups * tasks_.chunks;
  const Index block = tasks_.weights_outermost ? task % tasks_.blocks : task / parts;
  const Index part = tasks_.weights_outermost ? task / tasks_.blocks : task % parts;
  const Index column = part % tasks_.chunks * tasks_.chunk_columns;
  multiply(frame, part_of(g.output_pixels(), tasks_.blocks, block), part / tasks_.chunks,
           {column, std::min(column + tasks_.chunk_columns, group_filters_)},
           block + 1 < tasks_.blocks && (tasks_.weights_outermost || parts == 1));
}

// Where pixels are dense, a whole line of the window is one run.
void Direct::plan_runs() {
  const bool whole_lines = g.horizontal.dilate == 1 && pixel_stride() == group_channels_;
  const Index run_taps = whole_lines ? g.horizontal.kernel : 1;
  run_length_ = run_taps * group_channels_;
  run_offsets_ = g.run_offsets(run_taps, pixel_stride());
}

void Direct::multiply(const Frame& frame, Range rows, Index group, Range columns,
                      bool same_weights_next) const {
  const Index row = rows.first;
  std::array<Index, most_block_rows> offsets;
  if (!is_pointwise_) g.find_windows(row, std::span(offsets).first(rows.size()), pixel_stride());
  const Index column = group * group_filters_ + columns.first;
  const Index column_bytes = depth() * bytes_of(format_);
  const std::byte* const b = reinterpret_cast<const std::byte*>(frame[weights_]) +
                             (group * padded_filters_ + columns.first) * column_bytes;
  (is_thin_ ? isa_.multiply_thin : isa_.multiply)(
      {.rows = rows.size(),
       .columns = columns.size(),
       .a = frame[pixels] + group * group_channels_ + (is_pointwise_ ? row * pixel_stride() : 0),
       .a_stride = pixel_stride(),
       .row_offsets = is_pointwise_ ? nullptr : offsets.data(),
       .run_offsets = run_offsets_,
       .run_length = run_length_,
       .b = b,
       .next_b = same_weights_next ? b : b + round_up(columns.size(), isa_.lanes) * column_bytes,
       .b_format = format_,
       .c = frame[result.rows] + row * result.stride() + column,
       .c_stride = result.stride(),
       .epilogue = result.epilogue(frame).from(row, column),
       .pass_depth = pass_depth_});
}

void add_direct(Program& program, const std::string& name, const Geometry& geometry,
                const View& pixels, const Filters& filters, const Result& result) {
  const DType stored = filters.weights.dtype;
  const bool is_narrow = stored != DType::float32 && !filters.bfloat16;
  program.add_kernel(std::make_unique<Direct>(
      program, is_narrow ? name + " with " + to_string(stored) + " weights" : name, geometry,
      pixels, filters, result));
}

}  // namespace parton::hpu
