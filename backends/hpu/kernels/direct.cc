#include "kernels/direct.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

// A block's inputs stay in the second-level cache while every panel of weights passes over them.
constexpr Index block_input_bytes = 160 << 10;
constexpr Index least_block_rows = 48;
constexpr Index most_block_rows = 96;
constexpr Index tasks_per_thread = 4;

// Each group's filters in panels, with rows ordered by tap and then by channel.
View pack(Program& program, const Geometry& g, const Filters& source, bool filters_last) {
  const Isa& isa = program.isa();
  const Index channels = g.channels / g.groups;
  const Index filters = g.filters / g.groups;
  const Index taps = g.taps();
  const Index padded = round_up(filters, isa.lanes);
  const Index panels = ceil_div(filters, isa.panel_width);
  const auto fill = [=, &isa, groups = g.groups](const float* weights,
                                                 const std::vector<float>& scales, float* out) {
    parallel_for(groups * panels, num_threads(), [&](Index task, int /*worker*/) {
      const Index first = task % panels * isa.panel_width;
      const Index width = std::min(isa.panel_width, padded - first);
      const Index real = std::min(width, filters - first);
      const Index filter = task / panels * filters + first;
      const Index filter_step = filters_last ? 1 : channels * taps;
      float* const panel = out + (task / panels * padded + first) * taps * channels;
      for (Index channel = 0; channel < channels; ++channel) {
        for (Index tap = 0; tap < taps; ++tap) {
          const float* const from = weights + filter * filter_step +
                                    (filters_last ? channel * filters : channel * taps + tap);
          float* const row = panel + (tap * channels + channel) * width;
          for (Index i = 0; i < real; ++i) row[i] = from[i * filter_step] * scales[filter + i];
          std::fill(row + real, row + width, 0.0F);
        }
      }
    });
  };
  return source.add_packed(program, fmt::format("panels {} {} {}", g.groups, filters, filters_last),
                           g.groups * padded * taps * channels, fill);
}

class Direct final : public Kernel {
 public:
  Direct(const Program& program, std::string name, const Geometry& g, const View& pixels,
         const View& weights, bool bfloat16, Result result)
      : isa_(program.isa()),
        name_(std::move(name)),
        g_(g),
        pixels_(pixels),
        weights_(weights),
        bfloat16_(bfloat16),
        result_(std::move(result)),
        threads_(program.threads_for(g.multiply_adds())) {
    plan_runs();
    plan_tasks();
  }

  std::vector<View> views() const override { return result_.views_and({pixels_, weights_}); }
  std::string describe() const override {
    return name_ + (bfloat16_ ? " in bfloat16" : "") + result_.fused;
  }

  void run(const Frame& frame) const override {
    const Index parts = g_.groups * chunks_;
    const Epilogue epilogue = result_.epilogue(frame);
    parallel_for(blocks_ * parts, threads_, [&](Index task, int /*worker*/) {
      run_task(frame, epilogue, weights_outermost_ ? task % blocks_ : task / parts,
               weights_outermost_ ? task / blocks_ : task % parts);
    });
  }

 private:
  Index pixel_stride() const { return pixels_.strides[0]; }
  Index depth() const { return g_.taps() * (g_.channels / g_.groups); }

  // Where pixels are dense, a whole line of the window is one run.
  void plan_runs() {
    const Index channels = g_.channels / g_.groups;
    const bool whole_lines = g_.horizontal.dilate == 1 && pixel_stride() == channels;
    run_length_ = whole_lines ? g_.horizontal.kernel * channels : channels;
    for (Index y = 0; y < g_.vertical.kernel; ++y) {
      for (Index x = 0; x < (whole_lines ? 1 : g_.horizontal.kernel); ++x) {
        run_offsets_.push_back((y * g_.vertical.dilate * g_.width + x * g_.horizontal.dilate) *
                               pixel_stride());
      }
    }
  }

  void plan_tasks() {
    const Index rows = g_.output_pixels();
    const Index filters = g_.filters / g_.groups;
    const Index fresh_per_row =
        std::min(depth(), g_.channels * g_.vertical.stride * g_.horizontal.stride * 2);
    const Index wanted = std::clamp(block_input_bytes / (fresh_per_row * Index{sizeof(float)}),
                                    least_block_rows, most_block_rows);
    blocks_ = std::max(rows / wanted, ceil_div(rows, most_block_rows));
    block_rows_ = round_up(ceil_div(rows, blocks_), 6);
    blocks_ = ceil_div(rows, block_rows_);
    // Neighbouring tasks go to one thread, so each reads only its share of the larger operand.
    weights_outermost_ = threads_ > 1 && filters * depth() > rows * fresh_per_row;
    const Index least_chunks =
        ceil_div(threads_ * tasks_per_thread, (weights_outermost_ ? 1 : blocks_) * g_.groups);
    chunk_columns_ =
        round_up(ceil_div(filters, threads_ == 1 ? 1 : least_chunks), isa_.panel_width);
    chunks_ = ceil_div(filters, chunk_columns_);
  }

  void run_task(const Frame& frame, const Epilogue& epilogue, Index block, Index part) const {
    const Index row = block * block_rows_;
    const Index rows = std::min(block_rows_, g_.output_pixels() - row);
    std::array<Index, most_block_rows> offsets;
    g_.find_windows(row, {offsets.data(), static_cast<std::size_t>(rows)}, pixel_stride());
    const Index group = part / chunks_;
    const Index filters = g_.filters / g_.groups;
    const Index first = part % chunks_ * chunk_columns_;
    const Index columns = std::min(chunk_columns_, filters - first);
    const Index column = group * filters + first;
    const Index column_bytes = depth() * (bfloat16_ ? 2 : 4);
    const std::byte* const b = reinterpret_cast<const std::byte*>(frame[weights_]) +
                               (group * round_up(filters, isa_.lanes) + first) * column_bytes;
    const bool same_weights_next =
        block + 1 < blocks_ && (weights_outermost_ || g_.groups * chunks_ == 1);
    isa_.multiply(
        {.rows = rows,
         .columns = columns,
         .a = frame[pixels_] + group * (g_.channels / g_.groups),
         .row_offsets = offsets.data(),
         .run_offsets = run_offsets_,
         .run_length = run_length_,
         .b = b,
         .next_b = same_weights_next ? b : b + round_up(columns, isa_.lanes) * column_bytes,
         .b_is_bfloat16 = bfloat16_,
         .c = frame[result_.rows] + row * result_.stride() + column,
         .c_stride = result_.stride(),
         .epilogue = epilogue.from(row, column)});
  }

  const Isa& isa_;
  std::string name_;
  Geometry g_;
  View pixels_;
  View weights_;
  bool bfloat16_;
  Result result_;
  int threads_;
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
                const View& pixels, const Filters& filters, bool filters_last,
                const Result& result) {
  program.add_kernel(std::make_unique<Direct>(program, name, geometry, pixels,
                                              pack(program, geometry, filters, filters_last),
                                              filters.bfloat16, result));
}

}  // namespace parton::hpu
