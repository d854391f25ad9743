#include <algorithm>
#include <atomic>
#include <cfenv>
#include <latch>
#include <limits>
#include <numeric>

#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("parallel_for runs each task once, on no more threads than allowed", "[base][threads]") {
  const int threads = GENERATE(1, 2, 5);
  const ThreadCount limit(threads);
  std::vector<int> runs(2000);
  std::vector<std::atomic<int>> busy(threads);
  std::atomic<int> shared_workers = 0;
  parallel_for(std::ssize(runs), 64, [&](std::int64_t index, int worker) {
    if (++busy.at(worker) > 1) ++shared_workers;
    parallel_for(2, 64, [&](std::int64_t /*inner*/, int /*worker*/) { ++runs[index]; });
    --busy[worker];
  });
  CHECK(std::ranges::count(runs, 2) == 2000);
  CHECK(shared_workers == 0);
}

TEST_CASE("an exception in a task reaches the caller, and the pool goes on", "[base][threads]") {
  const ThreadCount limit(3);
  const auto throwing = [](std::int64_t index, int /*worker*/) {
    if (index == 77) throw Error("task 77");
  };
  CHECK_ERROR(parallel_for(100, 3, throwing), says("task 77"));
  std::atomic<std::int64_t> sum = 0;
  parallel_for(100, 3, [&](std::int64_t index, int /*worker*/) { sum += index; });
  CHECK(sum == 4950);
  CHECK_ERROR(set_num_threads(0), says("got 0"));
}

// Whether this thread's arithmetic makes a subnormal number, or reads one.
bool keeps_subnormals() {
  const volatile float least_normal = std::numeric_limits<float>::min();
  const volatile float subnormal = std::numeric_limits<float>::denorm_min();
  const volatile float half = least_normal / 2;
  return half != 0 || subnormal * 0x1p100f != 0;
}

// What `probe` gives on each of four threads, which wait for one another.
template <class Probe>
std::vector<int> on_four_threads(Probe probe) {
  const ThreadCount limit(4);
  std::vector<int> results(4);
  std::latch all_arrived(4);
  parallel_for(4, 4, [&](std::int64_t index, int /*worker*/) {
    all_arrived.arrive_and_wait();
    results[index] = probe();
  });
  return results;
}

TEST_CASE("SubnormalsAsZero holds for its scope alone", "[base][threads]") {
  CHECK(keeps_subnormals());
  {
    const SubnormalsAsZero disabled(false);
    CHECK(keeps_subnormals());
    const SubnormalsAsZero outer;
    CHECK(!keeps_subnormals());
    { const SubnormalsAsZero inner; }
    CHECK(!keeps_subnormals());
  }
  CHECK(keeps_subnormals());
}

TEST_CASE("tasks run in the caller's floating-point mode", "[base][threads]") {
  {
    const SubnormalsAsZero flushing;
    CHECK(on_four_threads(keeps_subnormals) == std::vector(4, 0));
  }
  CHECK(on_four_threads(keeps_subnormals) == std::vector(4, 1));

  const auto rounds_up = [] {
    const volatile float one = 1;
    return one + 0x1p-40f > 1 && std::fegetround() == FE_UPWARD;
  };
  std::fesetround(FE_UPWARD);
  const std::vector<int> upward = on_four_threads(rounds_up);
  std::fesetround(FE_TONEAREST);
  CHECK(upward == std::vector(4, 1));
  CHECK(on_four_threads(rounds_up) == std::vector(4, 0));
}

TEST_CASE("a scheduler takes the pool's place while its work runs", "[base][threads]") {
  const ThreadCount limit(3);
  std::vector<std::int64_t> order;
  const auto backwards = [&](std::int64_t count, int workers, ParallelTask task) {
    CHECK(workers == 3);
    while (count-- > 0) task(count, 0);
  };
  const auto note = [&](std::int64_t index, int /*worker*/) { order.push_back(index); };
  with_scheduler(backwards, [&] { parallel_for(4, 8, note); });
  CHECK(order == std::vector<std::int64_t>{3, 2, 1, 0});
  CHECK(on_four_threads([] { return 7; }) == std::vector(4, 7));
}

TEST_CASE("the processor has cores, and caches that grow by level", "[base][threads]") {
  CHECK(available_cores() >= 1);
  CHECK(available_cores() <= available_processors());
  const CacheSizes caches = cache_sizes();
  CHECK(caches.first_level >= 4096);
  CHECK(caches.second_level >= caches.first_level);
  CHECK(caches.last_level >= caches.second_level);
}

}  // namespace
}  // namespace parton::test
