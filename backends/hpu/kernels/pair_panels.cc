#include "kernels/pair_panels.h"

#include <fmt/format.h>

#include <parton/threads.h>

namespace parton::hpu {

View add_pair_panels(Program& program, const Geometry& g, const Filters& source) {
  const Isa& isa = program.isa();
  const Index channels = g.channels / g.groups;
  const Index pairs = ceil_div(channels, 2);
  const Index filters = g.filters / g.groups;
  const Index taps = g.taps();
  const Index padded = round_up(filters, isa.lanes);
  const Index panels = ceil_div(filters, isa.panel_width);
  const auto fill = [=, &isa, narrow = program.narrow().narrow_to_bfloat16, groups = g.groups,
                     threads = program.threads_to_pack(source.weights)](const FilterReader& reader,
                                                                        float* out) {
    parallel_for(groups * panels, threads, [&](Index task, int /*worker*/) {
      constexpr Index most_channels = 16;
      const Index first = task % panels * isa.panel_width;
      const Index width = std::min(isa.panel_width, padded - first);
      auto* const panel =
          reinterpret_cast<std::uint32_t*>(out) + (task / panels * padded + first) * taps * pairs;
      const Index plane = taps * width;  // Of one channel.
      std::vector<float> block(most_channels * plane);
      std::vector<std::uint16_t> bits(block.size());
      for (Index channel = 0; channel < channels; channel += most_channels) {
        const Index count = std::min(most_channels, channels - channel);
        reader.read(task / panels * filters + first, std::min(width, filters - first), channel,
                    count, block.data(), width);
        narrow(block.data(), bits.data(), count * plane);
        std::fill_n(bits.begin() + count * plane, count % 2 * plane, 0);
        for (Index i = 0; i < count; i += 2) {
          for (Index tap = 0; tap < taps; ++tap) {
            const std::uint16_t* const low = &bits[i * plane + tap * width];
            std::transform(low, low + width, low + plane,
                           panel + (tap * pairs + (channel + i) / 2) * width,
                           [](std::uint32_t even, std::uint32_t odd) { return even | odd << 16; });
          }
        }
      }
    });
  };
  return source.add_packed(program, fmt::format("pairs {}", g.groups),
                           g.groups * padded * taps * pairs, fill);
}

}  // namespace parton::hpu
