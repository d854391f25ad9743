// Eight threads call one block with changing shapes, and memory must stay flat: soak CALLS
#include <atomic>
#include <cstdio>
#include <fstream>
#include <random>
#include <thread>
#include <unistd.h>

#include "model.h"

namespace {

using namespace parton;

constexpr int threads = 8;
constexpr int rounds = 10;
constexpr int usual_shapes = 24;
constexpr int all_shapes = 1600;  // Far more than any cache holds.

double resident_megabytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1e6;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::int64_t calls_in_a_turn = std::stoll(argv[1]) / threads / rounds;
  nn::HybridSequential net = any_size_cnn();
  Tensors inputs;
  Tensors expected;
  for (int i = 0; i < all_shapes; ++i) {
    inputs.push_back(random::normal({1 + i % 4, 2, 1 + i / 4 % 20, 1 + i / 80}));
    expected.push_back(net(inputs.back()));
  }
  const OptimizeFlags flags{.backend = "hpu", .static_alloc = true, .static_shape = true};
  if (!net.optimize_for(inputs[0], flags).left_out.empty()) throw Error("hpu left nodes out");
  for (const Tensor& input : inputs) net(input);  // Every cache is full from here on.

  std::atomic<int> wrong = 0;
  double settled = 0;
  for (int round = 1; round <= rounds; ++round) {
    std::vector<std::jthread> callers;
    callers.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
      callers.emplace_back([&, seed = round * threads + thread] {
        std::mt19937 choose(seed);
        for (std::int64_t call = 0; call < calls_in_a_turn; ++call) {
          const std::size_t i = choose() % (choose() % 10 == 0 ? all_shapes : usual_shapes);
          if (!(relative_error(net(inputs[i]), expected[i]) <= backend_tolerance)) ++wrong;
        }
      });
    }
    callers.clear();
    if (round == rounds / 2) settled = resident_megabytes();
    std::printf("%9lld calls: %.1f MB resident, %.1f MB of tensors, %lld plans evicted\n",
                static_cast<long long>(round) * threads * calls_in_a_turn, resident_megabytes(),
                static_cast<double>(memory_stats().live_bytes) / 1e6,
                static_cast<long long>(metrics().plan_evictions));
  }
  if (wrong > 0) throw Error(std::to_string(wrong) + " results were wrong");
  if (resident_megabytes() > 1.1 * settled) throw Error("memory grew in the second half");
}
