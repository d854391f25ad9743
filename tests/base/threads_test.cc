#include <algorithm>
#include <atomic>
#include <cfenv>
#include <latch>
#include <limits>
#include <numeric>
#include <thread>

#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("parallel_for runs each task once, on no more threads than allowed", "[base][threads]") {
  const int threads = GENERATE(1, 2, 5, 64);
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

TEST_CASE("many callers get their own tasks, workers and exceptions", "[base][threads]") {
  const ThreadCount limit(GENERATE(2, 7, 64));
  std::atomic<int> faults = 0;
  const auto call = [&](int caller) {
    for (int round = 0; round < 100; ++round) {
      const int max_workers = 1 + (caller + round * 7) % 40;
      const bool throws = round % 10 == 9;
      std::vector<int> runs(1 + (caller * 31 + round * 13) % 150);
      std::vector<int> tasks_by_worker(max_workers);  // Not atomic: a sanitizer sees any sharing.
      const auto task = [&](std::int64_t index, int worker) {
        ++tasks_by_worker.at(worker);
        ++runs[index];
        if (throws && index == 0) throw Error(std::to_string(caller));
      };
      try {
        parallel_for(std::ssize(runs), max_workers, task);
        faults += throws || std::ranges::count(runs, 1) != std::ssize(runs) ||
                  std::reduce(tasks_by_worker.begin(), tasks_by_worker.end()) != std::ssize(runs);
      } catch (const std::exception& error) {
        faults += !throws || error.what() != std::to_string(caller);
      }
    }
  };
  std::vector<std::jthread> callers(12);
  for (int caller = 0; caller < std::ssize(callers); ++caller) {
    callers[caller] = std::jthread(call, caller);
  }
  callers.clear();
  CHECK(faults == 0);
}

TEST_CASE("all workers wake, and each starts on the same range again", "[base][threads]") {
  constexpr int threads = 64;
  const ThreadCount limit(threads);
  const auto threads_by_range = [&] {
    std::vector<std::thread::id> starters(threads);
    std::latch all_arrived(threads);
    parallel_for(3 * threads, threads, [&](std::int64_t index, int worker) {
      if (index != 3 * worker) return;
      starters[worker] = std::this_thread::get_id();
      all_arrived.arrive_and_wait();
    });
    return starters;
  };
  const std::vector<std::thread::id> first = threads_by_range();
  CHECK(std::set(first.begin(), first.end()).size() == threads);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // So that they fall asleep.
  CHECK(threads_by_range() == first);
}

TEST_CASE("a second caller gets the idle workers, less one for its own core", "[base][threads]") {
  const auto [threads, second_team] = GENERATE(table<int, int>({{2, 1}, {6, 3}, {8, 4}}));
  const ThreadCount limit(threads);
  std::vector<std::thread::id> second_threads(second_team * 5);
  const auto second_call = [&, team = second_team] {
    std::latch all_arrived(team);
    parallel_for(std::ssize(second_threads), team + (team == 1), [&](std::int64_t index, int) {
      second_threads[index] = std::this_thread::get_id();
      if (index % 5 == 0) all_arrived.arrive_and_wait();
    });
  };
  parallel_for(2, 2, [&](std::int64_t index, int /*worker*/) {
    if (index == 0) std::thread(second_call).join();
  });
  CHECK(std::ssize(std::set(second_threads.begin(), second_threads.end())) == second_team);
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
