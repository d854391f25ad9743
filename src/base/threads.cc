#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <pthread.h>
#include <thread>

#include <parton/threads.h>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/scoped_value.h"

namespace parton {
namespace {

using Task = ParallelTask;

thread_local const Scheduler* current_scheduler = nullptr;

// Long enough to stay awake from one kernel of a model to the next; waking costs about 50 us.
constexpr std::chrono::microseconds spin_time{300};

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins until `done` holds or the spin time is over, and says which.
template <class Condition>
bool spin_until(const Condition& done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  do {
    for (int i = 0; i < 32; ++i) {
      if (done()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

class Pool {
 public:
  explicit Pool(int threads) : limit(threads) {}

  std::atomic<int> limit;

  // Runs the tasks unless the pool is taken.
  bool try_run(std::int64_t count, int workers, Task task) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    workers = std::min(workers, start_workers(workers));
    for (int worker = 0; worker < workers; ++worker) {
      shares_[worker].next.store(count * worker / workers, std::memory_order_relaxed);
      shares_[worker].end = count * (worker + 1) / workers;
    }
    Job job{.task = task, .workers = workers};
    job_ = &job;
    for (int worker = 1; worker < workers; ++worker) {
      ++shares_[worker].calls;
      shares_[worker].calls.notify_one();
    }
    work(job, 0);
    // A worker that has not arrived by now finds no job, so a slow wake-up delays nobody.
    job_ = nullptr;
    while (!spin_until([this] { return visitors_ == 0; })) std::this_thread::yield();
    taken_.store(false, std::memory_order_release);
    if (job.error) std::rethrow_exception(job.error);
    return true;
  }

 private:
  struct Job {
    Task task;
    int workers;
    FloatMode mode = FloatMode::current();
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
  };

  // Each worker starts on its own range, so that it meets the data that it wrote in the last
  // kernel, and then helps with the others.
  struct alignas(64) Share {
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
    std::atomic<int> calls{0};
  };

  int start_workers(int wanted) {
    try {
      for (; started_ < wanted; ++started_) std::thread(&Pool::serve, this, started_).detach();
    } catch (const std::exception&) {
      // No thread or no memory for one: those that exist do the work, and the next job asks again.
    }
    return started_;
  }

  [[noreturn]] void serve(int worker) {
    std::atomic<int>& calls = shares_[worker].calls;
    for (int seen = 0;;) {
      if (!spin_until([&] { return calls != seen; })) calls.wait(seen);
      seen = calls;
      ++visitors_;
      Job* const job = job_;
      if (job != nullptr && worker < job->workers) {
        job->mode.install();
        work(*job, worker);
      }
      --visitors_;
    }
  }

  void work(Job& job, int worker) {
    try {
      for (int turn = 0; turn < job.workers; ++turn) {
        Share& share = shares_[(worker + turn) % job.workers];
        while (!job.failed.load(std::memory_order_relaxed)) {
          const std::int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
          if (index >= share.end) break;
          job.task(index, worker);
        }
      }
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
  }

  std::array<Share, max_num_threads> shares_;
  std::atomic<bool> taken_{false};
  std::atomic<Job*> job_{nullptr};
  std::atomic<int> visitors_{0};
  int started_ = 1;  // The caller is worker 0.
};

Pool& pool() {
  // Never destroyed: its threads sleep through exit.
  static Pool* const instance = [] {
    auto* const made = new Pool(std::min(available_cores(), max_num_threads));
    // A forked child has none of those threads, and starts its own.
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&pool(), num_threads()); });
    return made;
  }();
  return *instance;
}

}  // namespace

void set_num_threads(int count) {
  require(count >= 1 && count <= max_num_threads, "set_num_threads: got {}, expected 1 to {}",
          count, +max_num_threads);
  pool().limit = count;
}

int num_threads() { return pool().limit; }

void parallel_for(std::int64_t count, int max_workers, Task task) {
  const auto workers =
      static_cast<int>(std::min<std::int64_t>({count, max_workers, num_threads()}));
  if (workers > 1 && current_scheduler != nullptr)
    return (*current_scheduler)(count, workers, task);
  if (workers > 1 && pool().try_run(count, workers, task)) return;
  for (std::int64_t index = 0; index < count; ++index) task(index, 0);
}

void with_scheduler(Scheduler scheduler, FunctionRef<void()> work) {
  const ScopedValue<const Scheduler*> scope(current_scheduler, &scheduler);
  work();
}

SubnormalsAsZero::SubnormalsAsZero(bool enabled) {
  if (!enabled) return;
  const std::uint64_t flags = read_float_register();
  changed_flags_ = subnormal_flags & ~flags;
  if (changed_flags_ != 0) write_float_register(flags | changed_flags_);
}

SubnormalsAsZero::~SubnormalsAsZero() {
  if (changed_flags_ != 0) write_float_register(read_float_register() & ~changed_flags_);
}

}  // namespace parton
