#include "kernels/stored_panels.h"

#include <fmt/format.h>

#include <parton/threads.h>

namespace parton::hpu {
namespace {

class PanelGather final : public Kernel {
 public:
  PanelGather(Program& program, const View& table, const View& indices, const View& output)
      : isa_(program.isa()),
        rows_(table.shape[0]),
        depth_(table.shape[1]),
        panels_(add_stored_panels(program, permuted(table, {1, 0}))),
        indices_(indices),
        output_(output),
        threads_(program.threads_for(64 * static_cast<double>(output.shape.num_elements()))) {}

  std::vector<View> views() const override { return {panels_, indices_, output_}; }
  std::string describe() const override { return "gather from packed weights"; }

  void run(const Frame& frame) const override {
    parallel_for(indices_.shape.num_elements(), threads_, [&](Index task, int /*worker*/) {
      const Index row = std::clamp<Index>(
          reinterpret_cast<const Index*>(frame.bytes(indices_))[task], 0, rows_ - 1);
      const Index first = row - row % isa_.panel_width;
      const Index width = std::min(isa_.panel_width, round_up(rows_, isa_.lanes) - first);
      const auto* const column =
          reinterpret_cast<const std::uint16_t*>(frame[panels_]) + first * depth_ + row - first;
      auto* const out = reinterpret_cast<std::uint16_t*>(frame.bytes(output_)) + task * depth_;
      for (Index k = 0; k < depth_; ++k) out[k] = column[k * width];
    });
  }

 private:
  const Isa& isa_;
  Index rows_;
  Index depth_;
  View panels_;
  View indices_;
  View output_;
  int threads_;
};

}  // namespace

View add_stored_panels(Program& program, const View& matrix) {
  const Isa& isa = program.isa();
  const Index depth = matrix.shape[0];
  const Index filters = matrix.shape[1];
  const Index padded = round_up(filters, isa.lanes);
  const auto fill = [=, panel_width = isa.panel_width, threads = program.threads_to_pack(matrix)](
                        const Frame& frame, float* out) {
    const auto* const weights = reinterpret_cast<const std::uint16_t*>(frame.bytes(matrix));
    const Index down = matrix.strides[0];
    const Index across = matrix.strides[1];
    parallel_for(ceil_div(filters, panel_width), threads, [&](Index task, int /*worker*/) {
      const Index first = task * panel_width;
      const Index width = std::min(panel_width, padded - first);
      const Index real = std::min(width, filters - first);
      std::uint16_t* row = reinterpret_cast<std::uint16_t*>(out) + first * depth;
      for (Index k = 0; k < depth; ++k, row += width) {
        for (Index i = 0; i < real; ++i) row[i] = weights[k * down + (first + i) * across];
        std::fill(row + real, row + width, 0);
      }
    });
  };
  return program.add_packed(
      {fmt::format("{} stored panels", isa.name), {matrix}, ceil_div(padded * depth, 2), fill});
}

void add_gather_from_panels(Program& program, const View& table, const View& indices,
                            const View& output) {
  program.add_kernel(std::make_unique<PanelGather>(program, table, indices, output));
}

}  // namespace parton::hpu
