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
// A caller still counts for this long after its job, since it keeps its core until the next one.
constexpr std::chrono::microseconds crowd_time{1000};
// Further callers work alone. The teams of this many jobs fill one cache line.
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

// One parallel_for at a time. Each of its workers has a seat, and the caller has the first. Workers
// come and go by their own seats, so that there is no counter for all of them to write.
class PoolJob {
 public:
  bool try_take() {
    return !is_taken_.load(memory_order_relaxed) && !is_taken_.exchange(true, memory_order_acquire);
  }

  // Gives a number that differs from the last time's.
  std::uint16_t open(std::int64_t count, int workers, ParallelTask task) {
    const FloatMode mode = FloatMode::current();
    if (is_drained_.load(memory_order_relaxed)) is_drained_.store(false, memory_order_relaxed);
    for (int worker = 0; worker < workers; ++worker) {
      Seat& seat = seats_[worker];
      seat.next.store(count * worker / workers, memory_order_relaxed);
      seat.end = count * (worker + 1) / workers;
      seat.workers = workers;
      seat.mode = mode;
      seat.task = task;
    }
    for (int worker = 1; worker < workers; ++worker) {
      seats_[worker].state.store(State::vacant, memory_order_release);
    }
    return ++serial_;
  }

  bool try_sit(int worker) {
    State expected = State::vacant;
    if (!seats_[worker].state.compare_exchange_strong(expected, State::occupied)) return false;
    seats_[worker].mode.install();
    return true;
  }

  // Each worker starts on its own range, so that it meets the data that it wrote in the last
  // kernel, and then helps with the others.
  void work(int worker) {
    const int workers = seats_[worker].workers;
    const ParallelTask task = *seats_[worker].task;
    try {
      for (int turn = 0, owner = worker; turn < workers; ++turn, ++owner) {
        if (owner == workers) owner = 0;
        Seat& seat = seats_[owner];
        // Looking first leaves the cache line of a finished range shared.
        while (seat.next.load(memory_order_relaxed) < seat.end) {
          if (is_drained_.load(memory_order_relaxed)) return;
          const std::int64_t index = seat.next.fetch_add(1, memory_order_relaxed);
          if (index < seat.end) task(index, worker);
        }
        if (is_drained_.load(memory_order_relaxed)) return;
      }
      // This spares the others their round, but costs each a cache miss.
      if (workers > 4) is_drained_.store(true, memory_order_relaxed);
    } catch (...) {
      is_drained_.store(true, memory_order_relaxed);
      if (!has_failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void leave(int worker) { seats_[worker].state.store(State::closed, memory_order_release); }

  // Waits for those who sit. A worker that has not arrived by now finds its seat closed, so a slow
  // wake-up delays nobody.
  void close() {
    for (int worker = 1; worker < seats_[0].workers; ++worker) {
      std::atomic<State>& state = seats_[worker].state;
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

  // It has a copy of all that its worker needs, who then starts after one cache miss.
  struct alignas(64) Seat {
    std::atomic<State> state{State::closed};
    int workers = 0;
    std::atomic<std::int64_t> next{0};
    std::int64_t end = 0;
    FloatMode mode;
    std::optional<ParallelTask> task;
  };

  std::array<Seat, max_num_threads> seats_;
  alignas(64) std::atomic<bool> is_drained_{false};  // No task is left to start.
  alignas(64) std::atomic<bool> is_taken_{false};
  std::atomic<bool> has_failed_{false};
  std::exception_ptr error_;
  std::uint16_t serial_ = 0;
};

// The pool's threads that a job invites: `size` of them from `first` on, in a ring of `usable`.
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
    crowd_ = 1;
  }

  void run(std::int64_t count, int workers, ParallelTask task, int& last_job) {
    const Visit visit(callers_);
    // Each caller has a core, so the pool's threads get those that remain.
    const int crowd = count_crowd(visit.callers);
    const int usable = limit_ - crowd;
    const int index = usable > 0 ? take_job(std::min(crowd, most_jobs), last_job) : -1;
    if (index < 0) {
      for (std::int64_t i = 0; i < count; ++i) task(i, 0);
      return;
    }
    last_job = index;
    PoolJob& job = jobs_[index];
    const int first = index * usable / std::min(crowd, most_jobs);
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

  struct Visit {
    explicit Visit(std::atomic<int>& count) : count(count), callers(++count) {}
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { --count; }

    std::atomic<int>& count;
    const int callers;
  };

  // The most callers that were here at once, of late.
  int count_crowd(int callers) {
    const int crowd = crowd_.load(memory_order_relaxed);
    if (callers == 1 && crowd == 1) return 1;
    const Clock::time_point now = Clock::now();
    if (callers < crowd && now < crowd_until_.load(memory_order_relaxed)) return crowd;
    crowd_until_.store(now + crowd_time, memory_order_relaxed);
    if (callers != crowd) crowd_.store(callers, memory_order_relaxed);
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

  // A system call for each sleeper would hold the caller up, so those that wake pass it on.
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
    const auto owes_core = [&] { return thread >= limit_ - crowd_; };
    for (;;) {
      spin_until([&] { return is_invited() || owes_core(); });
      if (index >= 0) return index;
      // In this order, either the caller sees the sleeper or the sleeper sees the team.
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
      if (!job.try_sit(worker)) continue;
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
  std::atomic<int> crowd_{1};
  std::atomic<int> started_{0};
  std::atomic<int> sleepers_{0};
  std::array<std::atomic<int>, max_num_threads> is_asleep_{};
  // Only callers touch these.
  alignas(64) std::atomic<int> callers_{0};
  std::atomic<Clock::time_point> crowd_until_;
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
