// The machine's limits at a thread count: float32 multiply-adds, and reads from main memory.
#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <sys/mman.h>
#include <thread>
#include <vector>

// Accumulators are arrays of vectors, which those of scalable size cannot form.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3)
#define HWY_TARGET_INCLUDE "machine.cc"

// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace machine::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

const char* target() { return hwy::TargetName(HWY_TARGET); }

// Returns the number of operations. `value` is read and written, so that the compiler cannot remove
// any.
double multiply_add(float& value) {
  // Enough independent chains to fill every pipeline, and few enough to stay in registers.
  constexpr int chains = HWY_ARCH_X86 ? 12 : 24;
  constexpr int steps = 4'000'000;
  const Floats floats;
  const auto factor = hn::Set(floats, value);
  std::array<hn::Vec<Floats>, chains> sums;
  for (int i = 0; i < chains; ++i) sums[i] = hn::Set(floats, static_cast<float>(i));
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (int i = 0; i < chains; ++i) sums[i] = hn::MulAdd(factor, factor, sums[i]);
  }
  for (const auto& sum : sums) value += hn::GetLane(hn::SumOfLanes(floats, sum));
  return 2.0 * chains * steps * static_cast<double>(hn::Lanes(floats));
}

// Returns the bytes read. Their sum goes to `result`, so that the compiler cannot remove any read.
template <std::size_t streams>
double read_streams(std::span<const float> values, float& result) {
  // Streams that lie a power of two apart collide in the memory, and can halve the rate.
  constexpr std::size_t gap = 272;
  const Floats floats;
  const std::size_t length = values.size() / streams - gap;
  std::array<hn::Vec<Floats>, streams> sums;
  for (auto& sum : sums) sum = hn::Zero(floats);
  for (std::size_t i = 0; i + hn::Lanes(floats) <= length; i += hn::Lanes(floats)) {
#pragma GCC unroll 8
    for (std::size_t stream = 0; stream < streams; ++stream) {
      sums[stream] = hn::Add(sums[stream], hn::LoadU(floats, &values[stream * length + i]));
    }
  }
  for (const auto& sum : sums) result += hn::GetLane(hn::SumOfLanes(floats, sum));
  return static_cast<double>(streams * length * sizeof(float));
}

// How many streams keep the prefetchers busy depends on the processor, so trials take turns.
double read_all(std::span<const float> values, int trial, float& result) {
  constexpr std::array readers{read_streams<1>, read_streams<2>, read_streams<4>, read_streams<8>};
  return readers[trial % readers.size()](values, result);
}

}  // namespace machine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace machine {
namespace {

HWY_EXPORT(target);
HWY_EXPORT(multiply_add);
HWY_EXPORT(read_all);

// The best of several trials, in billions a second of what `work` counts on all threads together.
double best_rate(int threads, const std::function<double(int thread, int trial)>& work) {
  constexpr int trials = 16;
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::vector<double> done(threads);
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> team;
      for (int i = 1; i < threads; ++i) team.emplace_back([&, i] { done[i] = work(i, trial); });
      done[0] = work(0, trial);
    }
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    best = std::max(best, done[0] * threads / took.count() / 1e9);
  }
  return best;
}

// In huge pages where there are any, which are read faster.
std::unique_ptr<float, decltype(&std::free)> ones(std::size_t count) {
  constexpr std::size_t huge_page = std::size_t{1} << 21;
  const std::size_t bytes = (count * sizeof(float) / huge_page + 1) * huge_page;
  auto* const values = static_cast<float*>(std::aligned_alloc(huge_page, bytes));
  if (values == nullptr) throw std::bad_alloc();
  madvise(values, bytes, MADV_HUGEPAGE);
  std::fill_n(values, count, 1.0F);
  return {values, std::free};
}

void report(int threads) {
  const char* const vectors = HWY_DYNAMIC_DISPATCH(target)();
  std::vector<float> results(threads);
  const double gflops = best_rate(threads, [&](int thread, int) {
    results[thread] = 0.5F;
    return HWY_DYNAMIC_DISPATCH(multiply_add)(results[thread]);
  });

  constexpr std::size_t beyond_any_cache = std::size_t{1} << 28;
  const std::size_t part = std::bit_ceil(beyond_any_cache / threads);
  const auto values = ones(part * threads);
  const double bandwidth = best_rate(threads, [&](int thread, int trial) {
    const std::span<const float> own(values.get() + thread * part, part);
    return HWY_DYNAMIC_DISPATCH(read_all)(own, trial, results[thread]);
  });
  std::printf("{\"vectors\": \"%s\", \"gflops\": %.1f, \"gb_per_s\": %.1f}\n", vectors, gflops,
              bandwidth);
}

}  // namespace
}  // namespace machine

int main(int argc, char** argv) {
  const long threads = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (threads < 1 || threads > 4096) {
    std::fprintf(stderr, "usage: %s THREADS\n", argv[0]);
    return 2;
  }
  machine::report(static_cast<int>(threads));
}
#endif
