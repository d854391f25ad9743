#pragma once

#include <mutex>

namespace parton {

/// The lock of something that the whole process shares. fork() waits until no other thread holds
/// one, so the child finds them all free. It must never be destroyed.
class ProcessMutex : public std::mutex {
 public:
  ProcessMutex();

 private:
  static void lock_all();
  static void unlock_all();

  ProcessMutex* older_ = nullptr;
};

}  // namespace parton
