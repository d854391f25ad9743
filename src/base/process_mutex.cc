#include "base/process_mutex.h"

#include <atomic>
#include <pthread.h>
#include <thread>

namespace parton {
namespace {

std::atomic<ProcessMutex*> newest_mutex;
thread_local ProcessMutex* newest_locked = nullptr;

}  // namespace

ProcessMutex::ProcessMutex() : older_(newest_mutex) {
  while (!newest_mutex.compare_exchange_weak(older_, this)) {
  }
  if (older_ == nullptr) pthread_atfork(lock_all, unlock_all, unlock_all);
}

// If any mutex is busy, it releases them all and starts again, since the holder may need another.
void ProcessMutex::lock_all() {
  for (newest_locked = newest_mutex;; std::this_thread::yield()) {
    ProcessMutex* taken = newest_locked;
    while (taken != nullptr && taken->try_lock()) taken = taken->older_;
    if (taken == nullptr) return;
    for (ProcessMutex* held = newest_locked; held != taken; held = held->older_) held->unlock();
  }
}

void ProcessMutex::unlock_all() {
  for (ProcessMutex* held = newest_locked; held != nullptr; held = held->older_) held->unlock();
}

}  // namespace parton
