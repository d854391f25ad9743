// The one thread pool that the default kernels and the backends share, and the processor under it.
#pragma once

#include <cstdint>

#include <parton/function_ref.h>
#include <parton/visibility.h>

namespace parton {

/// The most that set_num_threads() takes.
inline constexpr int max_num_threads = 256;

/// Sets how many threads work on one call, the caller among them. Throws below 1.
PARTON_API void set_num_threads(int count);

/// How many threads work on one call. The default is available_cores().
PARTON_API int num_threads();

/// How many processors the calling thread's affinity and the cgroup limits allow, at present.
PARTON_API int available_processors();

/// The same, with the hyperthreads of one core counted once.
PARTON_API int available_cores();

/// Bytes of data cache.
struct CacheSizes {
  std::int64_t first_level;   ///< Of one core.
  std::int64_t second_level;  ///< Of one core.
  std::int64_t last_level;    ///< Shared, and on some processors the sum over all their dies.
};

/// As the C library reports them. Where it reports none, the sizes are 32 KiB, 512 KiB and 8 MiB.
PARTON_API CacheSizes cache_sizes();

/// One of the calls that parallel_for() makes.
using ParallelTask = FunctionRef<void(std::int64_t index, int worker)>;

/// Calls `task(index, worker)` for every index below `count`, and returns when all are done.
/// `worker` is below `max_workers`, and no two running tasks of one call share a worker, so it can
/// select scratch memory. The caller works too, and alone if no other thread is free. Every task
/// runs in the caller's floating-point mode. The first exception from a task is rethrown here.
PARTON_API void parallel_for(std::int64_t count, int max_workers, ParallelTask task);

/// A replacement for the thread pool: it must call `task` for every index, with workers below
/// `workers`.
using Scheduler = FunctionRef<void(std::int64_t count, int workers, ParallelTask task)>;

/// Runs `work`. Meanwhile, each parallel_for() of this thread that would use several workers goes
/// to `scheduler`, which can time its tasks.
PARTON_API void with_scheduler(Scheduler scheduler, FunctionRef<void()> work);

/// While it lives, this thread reads subnormal floats as zero and rounds subnormal results to zero,
/// since arithmetic on them is over 100 times slower on some processors. It sets FTZ and DAZ on
/// x86-64 and FZ on AArch64, and does nothing elsewhere or unless `enabled`.
class PARTON_API SubnormalsAsZero {
 public:
  explicit SubnormalsAsZero(bool enabled = true);
  SubnormalsAsZero(const SubnormalsAsZero&) = delete;
  SubnormalsAsZero& operator=(const SubnormalsAsZero&) = delete;
  /// Clears the flags that the constructor set.
  ~SubnormalsAsZero();

 private:
  std::uint64_t changed_flags_ = 0;
};

}  // namespace parton
