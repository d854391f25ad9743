#include "kernels/col2im.h"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include <parton/threads.h>

#include "kernels/block_copy.h"
#include "kernels/division.h"

namespace parton::hpu {
namespace {

constexpr Index block_pixels = 48;
constexpr Index patch_bytes = 192 << 10;

// A row for each channel, and a column for each tap and filter.
View pack_patches(Program& program, const Geometry& g, const View& weights) {
  const Isa& isa = program.isa();
  const Index columns = g.taps() * g.filters;
  const auto fill =
      [=, &isa, threads = program.threads_for(8.0 * static_cast<double>(columns * g.channels))](
          const Frame& frame, float* out) {
        constexpr Index channels_per_task = 16;
        parallel_for_ranges(g.channels, channels_per_task, threads, [&](Range part) {
          std::vector<float> row(round_up(columns, isa.lanes));
          for (Index channel = part.first; channel < part.last; ++channel) {
            copy_block(isa, {frame[weights] + channel * columns, 1, g.taps()},
                       {row.data(), g.filters, 1}, g.taps(), g.filters);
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

// The pixels that a task reads and writes, counted through all images.
struct PatchShare {
  Index first_input;
  Index end_input;
  Index first_output;
  Index end_output;
};

// A band of one image's output rows, or of its columns if it is a line.
PatchShare band_of(const Geometry& g, Index image, Index band, Index bands) {
  const bool is_line = g.height == 1 && g.output_height == 1;
  const Slide& slide = is_line ? g.horizontal : g.vertical;
  const Index inputs = is_line ? g.width : g.height;
  const Index outputs = is_line ? g.output_width : g.output_height;
  const Range own = part_of(outputs, bands, band);
  // The first input whose patch starts at `start` or later.
  const auto input_from = [&](Index start) {
    const Index line = ceil_div(std::max<Index>(0, start + slide.pad), slide.stride);
    return (image * inputs + std::min(line, inputs)) * (is_line ? 1 : g.width);
  };
  const auto output_at = [&](Index line) {
    return (image * outputs + line) * (is_line ? 1 : g.output_width);
  };
  return {input_from(own.first - slide.reach() + 1), input_from(own.last), output_at(own.first),
          output_at(own.last)};
}

// Patches overlap, so a task owns a part of the output: whole images, or a band of one.
class Col2Im final : public Kernel {
 public:
  Col2Im(Program& program, const Geometry& g, const View& pixels, const View& weights,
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
        bands_(g.batch < threads_ ? threads_ / std::gcd<Index>(g.batch, threads_) : 1),
        patches_(program.add_temporary(threads_ * rows_ * patch_size_)) {}

  std::vector<View> views() const override { return {pixels_, weights_, bias_, output_, patches_}; }
  std::string describe() const override { return "transposed convolution by patches"; }

  void run(const Frame& frame) const override {
    parallel_for(ceil_div(g_.batch, images_) * bands_, threads_, [&](Index task, int worker) {
      run_share(frame, share_of(task), frame[patches_] + worker * rows_ * patch_size_);
    });
  }

 private:
  PatchShare share_of(Index task) const {
    if (bands_ > 1) return band_of(g_, task / bands_, task % bands_, bands_);
    const Index first = task * images_, end = std::min(g_.batch, first + images_);
    const Index inputs = g_.height * g_.width, outputs = g_.output_height * g_.output_width;
    return {first * inputs, end * inputs, first * outputs, end * outputs};
  }

  void run_share(const Frame& frame, const PatchShare& share, float* patches) const {
    const Index outputs = share.end_output - share.first_output;
    float* const start = frame[output_] + share.first_output * g_.filters;
    if (bias_) {
      copy_block(isa_, {frame[bias_], 0, 1}, {start, g_.filters, 1}, outputs, g_.filters);
    } else {
      std::fill_n(start, outputs * g_.filters, 0.0F);
    }
    const Index end = share.end_input;
    for (Index pixel = share.first_input; pixel < end;) {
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
        add_patch(patches + row * patch_size_, pixel++, share, frame[output_]);
    }
  }

  void add_patch(const float* patch, Index pixel, const PatchShare& share, float* output) const {
    const Index line = pixel / g_.width;
    const Index top = line % g_.height * g_.vertical.stride - g_.vertical.pad;
    const Index left = pixel % g_.width * g_.horizontal.stride - g_.horizontal.pad;
    for (Index tap = 0; tap < g_.vertical.kernel; ++tap) {
      const Index y = top + tap * g_.vertical.dilate;
      if (y < 0 || y >= g_.output_height) continue;
      const Index start = (line / g_.height * g_.output_height + y) * g_.output_width + left;
      const Index first = std::max({Index{0}, -left, share.first_output - start});
      const Index count =
          std::min({g_.horizontal.kernel, g_.output_width - left, share.end_output - start}) -
          first;
      if (count <= 0) continue;
      float* const sums = output + (start + first) * g_.filters;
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
  Index bands_;   // In an image.
  View patches_;
};

}  // namespace

void add_col2im(Program& program, const Geometry& geometry, const View& pixels, const View& weights,
                const View& bias, const View& output) {
  const View packed = pack_patches(program, geometry, weights);
  program.add_kernel(std::make_unique<Col2Im>(program, geometry, pixels, packed, bias, output));
}

}  // namespace parton::hpu
