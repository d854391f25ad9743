#include "kernels/scatter.h"

#include <algorithm>

#include <fmt/format.h>

#include <parton/threads.h>

#include "kernels/block_copy.h"

namespace parton::hpu {
namespace {

constexpr Index block_pixels = 48;
constexpr Index patch_bytes = 192 << 10;

// A row for each channel, and a column for each tap and filter.
View pack_patches(Program& program, const Geometry& g, const View& weights) {
  const Isa& isa = program.isa();
  const Index columns = g.taps() * g.filters;
  const auto fill = [=, &isa,
                     threads =
                         program.threads_for(8.0 * static_cast<double>(columns * g.channels))](
                        const Frame& frame, float* out) {
    constexpr Index channels_per_task = 16;
    parallel_for(ceil_div(g.channels, channels_per_task), threads, [&](Index task, int /*worker*/) {
      std::vector<float> row(round_up(columns, isa.lanes));
      for (Index channel = task * channels_per_task;
           channel < std::min(g.channels, (task + 1) * channels_per_task); ++channel) {
        copy_block({frame[weights] + channel * columns, 1, g.taps()}, {row.data(), g.filters, 1},
                   g.taps(), g.filters);
        for (Index first = 0; first < columns; first += isa.panel_width) {
          const Index width = std::min(isa.panel_width, std::ssize(row) - first);
          std::copy_n(row.data() + first, width, out + first * g.channels + channel * width);
        }
      }
    });
  };
  return program.add_packed({fmt::format("{} patches {}", isa.name, to_string(weights.shape)),
                             {weights},
                             g.channels * round_up(columns, isa.lanes),
                             fill});
}

// Patches overlap, so a task owns whole images.
class Scatter final : public Kernel {
 public:
  Scatter(Program& program, const Geometry& g, const View& pixels, const View& weights,
          const View& bias, const View& output)
      : isa_(program.isa()),
        g_(g),
        pixels_(pixels),
        weights_(weights),
        bias_(bias),
        output_(output),
        threads_(program.threads_for(g.multiply_adds())),
        patch_size_(g.taps() * g.filters),
        rows_(std::max(block_pixels, std::min<Index>(96, patch_bytes / (patch_size_ * 4)))),
        images_(std::clamp<Index>(rows_ / (g.height * g.width), 1, ceil_div(g.batch, threads_))),
        patches_(program.add_temporary(threads_ * rows_ * patch_size_)) {}

  std::vector<View> views() const override { return {pixels_, weights_, bias_, output_, patches_}; }
  std::string describe() const override { return "transposed convolution by patches"; }

  void run(const Frame& frame) const override {
    parallel_for(ceil_div(g_.batch, images_), threads_, [&](Index task, int worker) {
      run_images(frame, task * images_, std::min(g_.batch, (task + 1) * images_),
                 frame[patches_] + worker * rows_ * patch_size_);
    });
  }

 private:
  void run_images(const Frame& frame, Index first, Index last, float* patches) const {
    const Index outputs = g_.output_height * g_.output_width;
    float* const start = frame[output_] + first * outputs * g_.filters;
    if (bias_) {
      copy_block({frame[bias_], 0, 1}, {start, g_.filters, 1}, (last - first) * outputs,
                 g_.filters);
    } else {
      std::fill_n(start, (last - first) * outputs * g_.filters, 0.0F);
    }
    const Index end = last * g_.height * g_.width;
    for (Index pixel = first * g_.height * g_.width; pixel < end;) {
      const Index rows = ceil_div(end - pixel, ceil_div(end - pixel, rows_));
      isa_.multiply({.rows = rows,
                     .columns = patch_size_,
                     .a = frame[pixels_] + pixel * pixels_.strides[0],
                     .a_stride = pixels_.strides[0],
                     .run_length = g_.channels,
                     .b = frame[weights_],
                     .next_b = frame[weights_],
                     .c = patches,
                     .c_stride = patch_size_});
      for (Index row = 0; row < rows; ++row)
        add_patch(patches + row * patch_size_, pixel++, frame[output_]);
    }
  }

  void add_patch(const float* patch, Index pixel, float* output) const {
    const Index line = pixel / g_.width;
    const Index top = line % g_.height * g_.vertical.stride - g_.vertical.pad;
    const Index left = pixel % g_.width * g_.horizontal.stride - g_.horizontal.pad;
    const Index first = std::max<Index>(0, -left);
    const Index count = std::min(g_.horizontal.kernel, g_.output_width - left) - first;
    for (Index tap = 0; tap < g_.vertical.kernel && count > 0; ++tap) {
      const Index y = top + tap * g_.vertical.dilate;
      if (y < 0 || y >= g_.output_height) continue;
      float* const sums =
          output +
          ((line / g_.height * g_.output_height + y) * g_.output_width + left + first) * g_.filters;
      isa_.apply(Function::add, sums, patch + (tap * g_.horizontal.kernel + first) * g_.filters,
                 nullptr, sums, count * g_.filters);
    }
  }

  const Isa& isa_;
  Geometry g_;
  View pixels_;
  View weights_;
  View bias_;
  View output_;
  int threads_;
  Index patch_size_;
  Index rows_;
  Index images_;  // In a task.
  View patches_;
};

}  // namespace

void add_scatter(Program& program, const Geometry& geometry, const View& pixels,
                 const View& weights, const View& bias, const View& output) {
  const View packed = pack_patches(program, geometry, weights);
  program.add_kernel(std::make_unique<Scatter>(program, geometry, pixels, packed, bias, output));
}

}  // namespace parton::hpu
