#pragma once

#include <mutex>

namespace parton {

/// A mutex for process-wide state that is safe across fork(): fork() waits until no other thread
/// holds any ProcessMutex, so the child finds them all unlocked. It must never be destroyed.
class ProcessMutex : public std::mutex {
 public:
  ProcessMutex();

 private:
  static void lock_all();
  static void unlock_all();

  ProcessMutex* older_ = nullptr;
};

}  // namespace parton
