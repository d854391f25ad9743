// The one thread pool that the default kernels and the backends share.
#pragma once

#include <cstdint>

#include <parton/function_ref.h>
#include <parton/visibility.h>

namespace parton {

/// The most that set_num_threads() takes.
inline constexpr int max_num_threads = 256;

/// Sets how many threads work on one call, the caller among them. Throws below 1.
PARTON_API void set_num_threads(int count);

/// At first, available_processors().
PARTON_API int num_threads();

/// How many processors the calling thread's affinity and the cgroup limits allow, at present.
PARTON_API int available_processors();

/// Calls `task(index, worker)` for every index below `count`, and returns when all are done.
/// `worker` is below `max_workers`, and no two running tasks share one, so it can select scratch
/// memory. While the pool is busy, as it is inside a task, the caller does all the work itself.
/// The first exception from a task is rethrown here.
PARTON_API void parallel_for(std::int64_t count, int max_workers,
                             FunctionRef<void(std::int64_t index, int worker)> task);

}  // namespace parton
