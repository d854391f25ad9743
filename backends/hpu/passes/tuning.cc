#include "passes/tuning.h"

#include <algorithm>
#include <map>
#include <mutex>

#include <fmt/format.h>

#include <parton/ops.h>
#include <parton/timing.h>

#include "kernels/direct.h"
#include "kernels/winograd.h"

namespace parton::hpu {
namespace {

// Times one algorithm on an image that is padded already, as the direct method needs it.
double milliseconds_for(Index size, Geometry g, const Program& like, bool packs_each_time) {
  g.height += 2 * std::exchange(g.vertical.pad, 0);
  g.width += 2 * std::exchange(g.horizontal.pad, 0);
  const Tensor pixels = ones({g.batch * g.height * g.width, g.channels});
  const Tensor weights = ones({g.filters, g.channels, 3, 3});

  Program trial(like.isa(), like.narrow(), like.num_threads());
  const View image = trial.add_input(0, pixels.spec(), false);
  const Filters filters{trial.add_input(1, weights.spec(), !packs_each_time),
                        ChannelMap(g.filters)};
  const Result result{trial.add_temporary({{g.output_pixels(), g.filters}}, row_major(2))};
  if (size == 0) {
    add_direct(trial, "", g, image, filters, result);
  } else {
    add_winograd(trial, size, g, image, filters, result);
  }
  trial.finish();

  const std::unique_ptr<Executable> executable = trial.prepare({Tensor(), weights});
  const std::vector<TensorView> inputs{{const_cast<void*>(pixels.data())},
                                       {const_cast<void*>(weights.data())}};
  // Inside a model, the other layers push a layer's weights out of the caches between its turns.
  const profiler::TimingOptions options{.number = 1, .repeat = 5, .cache_flush_bytes = 32 << 20};
  double least = 0;
  Tensor::create({{static_cast<Index>(trial.scratch_bytes())}, DType::uint8}, [&](void* scratch) {
    const Bindings bindings{inputs, {}, static_cast<std::byte*>(scratch)};
    least = profiler::time_evaluator([&] { executable->launch(bindings); }, options).min_ms;
  });
  return least;
}

}  // namespace

Index measured_winograd_size(const Geometry& g, const Program& program, bool packs_each_time) {
  constexpr std::size_t most_choices = 4096;
  static std::mutex mutex;  // Measurements would also disturb each other.
  static std::map<std::string, Index> choices;
  const std::string key = fmt::format("hpu convolution {} {} {} {}x{}x{}x{} {}", program.isa().name,
                                      program.num_threads(), packs_each_time, g.batch, g.filters,
                                      g.output_height, g.output_width, g.channels);
  const std::lock_guard lock(mutex);
  if (const auto known = choices.find(key); known != choices.end()) return known->second;
  const std::string choice = remember(key, [&] {
    std::map<double, Index> by_time;
    for (const Index size : {0, 2, 4})
      by_time.emplace(milliseconds_for(size, g, program, packs_each_time), size);
    return std::to_string(by_time.begin()->second);
  });
  if (choices.size() == most_choices) choices.clear();
  return choices[key] = choice == "4" ? 4 : choice == "2" ? 2 : 0;
}

}  // namespace parton::hpu
