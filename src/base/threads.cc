#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <pthread.h>
#include <thread>

#include <parton/threads.h>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/scoped_value.h"

namespace parton {
namespace {

using std::memory_order_acquire;
using std::memory_order_relaxed;
using std::memory_order_release;

// Long enough to stay awake from one kernel of a model to the next; waking costs about 50 us.
constexpr std::chrono::microseconds spin_time{300};
// A calling thread counts as active for this long after its job, since it keeps its core busy until
// its next one.
constexpr std::chrono::microseconds caller_active_time{1000};
// How many parallel_for calls can share the pool at once. Further callers run their tasks alone.
// The teams of this many jobs fill one cache line.
constexpr int most_jobs = 8;
// Each thread that starts on a job wakes this many more.
constexpr int wakes_per_thread = 2;

struct ThisThread {
  const Scheduler* scheduler = nullptr;
  bool is_in_task = false;
  int last_job = 0;
};
thread_local ThisThread this_thread_in_pool;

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

// The state of one parallel_for call. Each worker has a slot, and the caller has the first. Workers
// join and leave through their own slots, so there is no shared counter to contend for.
class PoolJob {
 public:
  bool try_take() {
    return !is_taken_.load(memory_order_relaxed) && !is_taken_.exchange(true, memory_order_acquire);
  }

  // Returns a serial number that differs from the previous job's.
  std::uint16_t open(std::int64_t count, int workers, ParallelTask task) {
    const FloatMode mode = FloatMode::current();
    if (is_drained_.load(memory_order_relaxed)) is_drained_.store(false, memory_order_relaxed);
    for (int worker = 0; worker < workers; ++worker) {
      WorkerSlot& slot = slots_[worker];
      slot.next.store(count * worker / workers, memory_order_relaxed);
      slot.end = count * (worker + 1) / workers;
      slot.workers = workers;
      slot.mode = mode;
      slot.task = task;
    }
    for (int worker = 1; worker < workers; ++worker) {
      slots_[worker].state.store(State::vacant, memory_order_release);
    }
    return ++serial_;
  }

  bool try_join(int worker) {
    State expected = State::vacant;
    if (!slots_[worker].state.compare_exchange_strong(expected, State::occupied)) return false;
    slots_[worker].mode.install();
    return true;
  }

  // Each worker starts on its own range, so that it meets the data that it wrote in the last
  // kernel, and then helps with the others.
  void work(int worker) {
    const int workers = slots_[worker].workers;
    const ParallelTask task = *slots_[worker].task;
    try {
      for (int turn = 0, owner = worker; turn < workers; ++turn, ++owner) {
        if (owner == workers) owner = 0;
        WorkerSlot& slot = slots_[owner];
        // Looking first leaves the cache line of a finished range shared.
        while (slot.next.load(memory_order_relaxed) < slot.end) {
          if (is_drained_.load(memory_order_relaxed)) return;
          const std::int64_t index = slot.next.fetch_add(1, memory_order_relaxed);
          if (index < slot.end) task(index, worker);
        }
        if (is_drained_.load(memory_order_relaxed)) return;
      }
      // Setting the flag saves the other workers a scan of all ranges, but costs each a cache miss.
      if (workers > 4) is_drained_.store(true, memory_order_relaxed);
    } catch (...) {
      is_drained_.store(true, memory_order_relaxed);
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void leave(int worker) { slots_[worker].state.store(State::closed, memory_order_release); }

  // Waits for the workers that have joined. One that has not arrived yet finds its slot closed, so
  // a slow wake-up delays nobody.
  void close() {
    for (int worker = 1; worker < slots_[0].workers; ++worker) {
      std::atomic<State>& state = slots_[worker].state;
      const auto try_close = [&] {
        State seen = state.load(memory_order_acquire);
        return seen == State::closed ||
               (seen == State::vacant && state.compare_exchange_strong(seen, State::closed));
      };
      while (!spin_until(try_close)) std::this_thread::yield();
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    has_failed_.store(false, memory_order_relaxed);
    is_taken_.store(false, memory_order_release);
    if (error) std::rethrow_exception(error);
  }

 private:
  enum class State { closed, vacant, occupied };

  // Holds a copy of everything that its worker needs, so that the worker starts after one cache
  // miss.
  struct alignas(64) WorkerSlot {
    std::atomic<State> state{State::closed};
    int workers = 0;
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
    FloatMode mode;
    std::optional<ParallelTask> task;
  };

  std::array<WorkerSlot, max_num_threads> slots_;
  alignas(64) std::atomic<bool> is_drained_{false};  // No task is left to start.
  alignas(64) std::atomic<bool> is_taken_{false};
  std::atomic<bool> has_failed_{false};
  std::exception_ptr error_;
  std::uint16_t serial_ = 0;
};

// The threads of the pool that may join a job: `size` of them from `first` on, wrapping around at
// `usable`.
struct alignas(8) Team {
  std::uint16_t serial = 0;
  std::uint16_t first = 0;
  std::uint16_t size = 0;
  std::uint16_t usable = 0;

  // The thread's number as a worker of the job, or 0 if it is not invited.
  int worker_for(int thread) const {
    const int place = thread >= first ? thread - first : thread - first + usable;
    return thread < usable && place < size ? place + 1 : 0;
  }
  bool operator==(const Team&) const = default;
};

class Pool {
 public:
  explicit Pool(int threads) : limit_(threads) {}

  int limit() const { return limit_; }
  void set_limit(int threads) {
    limit_ = threads;
    active_callers_ = 1;
  }

  void run(std::int64_t count, int workers, ParallelTask task, int& last_job) {
    const CallerScope caller(callers_);
    // Each caller has a core, so the pool's threads get those that remain.
    const int active_callers = count_active_callers(caller.callers);
    const int usable = limit_ - active_callers;
    const int index = usable > 0 ? take_job(std::min(active_callers, most_jobs), last_job) : -1;
    if (index < 0) {
      for (std::int64_t i = 0; i < count; ++i) task(i, 0);
      return;
    }
    last_job = index;
    PoolJob& job = jobs_[index];
    const int first = index * usable / std::min(active_callers, most_jobs);
    const int size = std::min(workers - 1, usable);
    start_threads(std::min(first + size, usable));
    const Team team{job.open(count, size + 1, task), static_cast<std::uint16_t>(first),
                    static_cast<std::uint16_t>(size), static_cast<std::uint16_t>(usable)};
    teams_[index] = team;
    wake_some(team);
    job.work(0);
    job.close();
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Teams = std::array<Team, most_jobs>;

  struct CallerScope {
    explicit CallerScope(std::atomic<int>& count) : count(count), callers(++count) {}
    CallerScope(const CallerScope&) = delete;
    CallerScope& operator=(const CallerScope&) = delete;
    ~CallerScope() { --count; }

    std::atomic<int>& count;
    const int callers;
  };

  // The most threads that have recently been inside run() at once.
  int count_active_callers(int callers) {
    const int active_callers = active_callers_.load(memory_order_relaxed);
    if (callers == 1 && active_callers == 1) return 1;
    const Clock::time_point now = Clock::now();
    if (callers < active_callers && now < active_until_.load(memory_order_relaxed))
      return active_callers;
    active_until_.store(now + caller_active_time, memory_order_relaxed);
    if (callers != active_callers) active_callers_.store(callers, memory_order_relaxed);
    return callers;
  }

  // A caller that gets the same job again gets the same threads, whose caches hold its data.
  int take_job(int jobs, int preferred) {
    if (preferred < jobs && jobs_[preferred].try_take()) return preferred;
    for (int index = 0; index < jobs; ++index) {
      if (jobs_[index].try_take()) return index;
    }
    return -1;
  }

  void start_threads(int wanted) {
    if (started_ >= wanted) return;
    try {
      const std::lock_guard lock(starting_);
      for (; started_ < wanted; ++started_) std::thread(&Pool::serve, this, +started_).detach();
    } catch (const std::exception&) {
      // No thread or no memory for one: those that exist do the work, and the next job asks again.
    }
  }

  // A system call for each sleeping thread would delay the caller, so each thread that wakes up
  // wakes a few more.
  void wake_some(Team team) {
    if (sleepers_ == 0) return;
    int woken = 0;
    for (int place = 0; place < team.size && woken < wakes_per_thread; ++place) {
      const int thread = team.first + place;
      std::atomic<int>& is_asleep =
          is_asleep_[thread < team.usable ? thread : thread - team.usable];
      if (is_asleep == 0 || is_asleep.exchange(0) == 0) continue;
      is_asleep.notify_one();
      ++woken;
    }
  }

  // The next job from `start` on that has newly invited the thread, or -1.
  int find_invitation(int thread, int start, Teams& seen) const {
    for (int turn = 0; turn < most_jobs; ++turn) {
      const int index = (start + turn) % most_jobs;
      const Team team = teams_[index];
      if (team == seen[index]) continue;
      seen[index] = team;
      if (team.worker_for(thread) > 0) return index;
    }
    return -1;
  }

  int await_invitation(int thread, int start, Teams& seen) {
    int index = -1;
    const auto is_invited = [&] { return (index = find_invitation(thread, start, seen)) >= 0; };
    const auto must_yield_core = [&] { return thread >= limit_ - active_callers_; };
    for (;;) {
      spin_until([&] { return is_invited() || must_yield_core(); });
      if (index >= 0) return index;
      // With the stores in this order, either the caller sees that this thread sleeps, or this
      // thread sees the new team.
      is_asleep_[thread] = 1;
      ++sleepers_;
      if (!is_invited()) is_asleep_[thread].wait(1);
      is_asleep_[thread] = 0;
      --sleepers_;
      if (index >= 0) return index;
    }
  }

  [[noreturn]] void serve(int thread) {
    this_thread_in_pool.is_in_task = true;
    Teams seen;
    for (int index = 0;;) {
      index = await_invitation(thread, index + 1, seen);
      const int worker = seen[index].worker_for(thread);
      PoolJob& job = jobs_[index];
      if (!job.try_join(worker)) continue;
      wake_some(seen[index]);
      job.work(worker);
      job.leave(worker);
    }
  }

  std::array<PoolJob, most_jobs> jobs_;
  // Waiting threads read this line, so one store tells all of them of a job.
  alignas(64) std::array<std::atomic<Team>, most_jobs> teams_;
  // Everybody reads these, and they seldom change.
  alignas(64) std::atomic<int> limit_;
  std::atomic<int> active_callers_{1};
  std::atomic<int> started_{0};
  std::atomic<int> sleepers_{0};
  std::array<std::atomic<int>, max_num_threads> is_asleep_{};
  // Only callers touch these.
  alignas(64) std::atomic<int> callers_{0};
  std::atomic<Clock::time_point> active_until_;
  std::mutex starting_;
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
  pool().set_limit(count);
}

int num_threads() { return pool().limit(); }

void parallel_for(std::int64_t count, int max_workers, ParallelTask task) {
  const auto workers =
      static_cast<int>(std::min<std::int64_t>({count, max_workers, num_threads()}));
  if (workers > 1) {
    ThisThread& self = this_thread_in_pool;
    if (self.scheduler != nullptr) return (*self.scheduler)(count, workers, task);
    if (!self.is_in_task) {
      const ScopedValue in_task(self.is_in_task, true);
      return pool().run(count, workers, task, self.last_job);
    }
  }
  for (std::int64_t index = 0; index < count; ++index) task(index, 0);
}

void with_scheduler(Scheduler scheduler, FunctionRef<void()> work) {
  const ScopedValue<const Scheduler*> scope(this_thread_in_pool.scheduler, &scheduler);
  work();
}

}  // namespace parton
