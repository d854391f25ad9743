// Times a training step of a small CNN eagerly, hybridized and in lazy mode, by turns.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "small_cnn.h"
#include "turns.h"

namespace {

using namespace parton;
using benchmark::median;

struct Way {
  const char* name;
  const char* device;
  Options options{};
  HybridizeFlags flags{.active = false};
  std::vector<double> turns{};
};

double milliseconds_for_a_step(const Way& way) {
  load_module(way.device, way.options);
  benchmark::SmallCnn model;
  model.net.hybridize(way.flags);
  Trainer trainer(model.net.collect_params(), "sgd", {{"momentum", 0.9}});
  std::vector<double> steps(40);
  for (double& step : steps) step = benchmark::milliseconds_for([&] { model.step(trainer); });
  return median(steps);
}

}  // namespace

int main() {
  std::vector<Way> ways{{"hybridized on hpu", "cpu", {}, benchmark::on_hpu()},
                        {"eager on the CPU", "cpu"},
                        {"eager on hpu", "hpu", {{"lazy", false}}},
                        {"lazy", "hpu"},
                        {"lazy in bfloat16", "hpu", {{"bf16", true}}}};
  for (int turn = 0; turn < 5; ++turn) {
    for (Way& way : ways) way.turns.push_back(milliseconds_for_a_step(way));
  }
  std::printf("| way | step, ms | time over hybridized |\n| --- | --- | --- |\n");
  for (const Way& way : ways) {
    const auto [least, most] = std::ranges::minmax(way.turns);
    std::printf("| %s | %.2f (%.2f to %.2f) | %.2f |\n", way.name, median(way.turns), least, most,
                median(way.turns) / median(ways[0].turns));
  }
}
