#include "kernels/padding.h"

#include <algorithm>

#include "kernels/block_copy.h"
#include "kernels/line_kernel.h"

namespace parton::hpu {
namespace {

class Padding final : public LineKernel {
 public:
  Padding(const Program& program, const Geometry& g, const View& source, const View& target,
          const View& value)
      : LineKernel(g, as_rows(source, 1).value_or(source), {as_rows(target, 1).value_or(View())}),
        isa_(program.isa()),
        source_(source),
        value_(value),
        threads_(program.threads_for(cost().work)) {}

  std::vector<View> views() const override { return {pixels, result.rows, value_}; }
  std::string describe() const override { return value_ ? "padding" : "copy"; }
  Cost cost() const override { return {6 * static_cast<double>(g.output_pixels() * g.channels)}; }

  void run(const Frame& frame) const override {
    run_in_bands(frame, Index{4} * threads_, threads_);
  }

  void run_lines(const Frame& frame, Index first, Index last, int /*worker*/) const override {
    const float value = value_ ? *frame[value_] : 0;
    const Index size = g.output_width * g.channels;
    const Index before = g.horizontal.pad * g.channels;
    const Shape& strides = source_.strides;
    for (Index line = first; line < last; ++line) {
      float* const out = frame[result.rows] + line * size;
      const Index y = line % g.output_height - g.vertical.pad;
      if (y < 0 || y >= g.height) {
        std::fill_n(out, size, value);
        continue;
      }
      const float* const in = frame[source_] + line / g.output_height * strides[0] + y * strides[2];
      std::fill_n(out, before, value);
      copy_block(isa_, {in, strides[3], strides[1]}, {out + before, g.channels, 1}, g.width,
                 g.channels);
      std::fill(out + before + g.width * g.channels, out + size, value);
    }
  }

 private:
  const Isa& isa_;
  View source_;
  View value_;
  int threads_;
};

}  // namespace

// Short lines of planes are better transposed together, and a single line is a single task.
bool suits_padding(const View& source, const View& target) {
  constexpr Index least_planar_width = 16;
  return source.dtype == DType::float32 && source.buffer >= 0 && source.shape.rank() == 4 &&
         source.shape.slice(0, 2) == target.shape.slice(0, 2) && source.shape[2] > 1 &&
         is_dense(target, with_innermost(4, 1)) &&
         (source.strides[1] == 1 || source.shape[3] >= least_planar_width);
}

void add_padding(Program& program, const View& source, const View& target, const View& value,
                 Index top, Index left) {
  const Geometry g{.batch = source.shape[0],
                   .channels = source.shape[1],
                   .filters = source.shape[1],
                   .groups = source.shape[1],
                   .height = source.shape[2],
                   .width = source.shape[3],
                   .output_height = target.shape[2],
                   .output_width = target.shape[3],
                   .vertical = {.pad = top},
                   .horizontal = {.pad = left}};
  program.add_kernel(std::make_unique<Padding>(program, g, source, target, value), {});
}

}  // namespace parton::hpu
