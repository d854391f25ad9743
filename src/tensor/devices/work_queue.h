// The work that a device has been given, and what became of it.
#pragma once

#include <exception>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include <parton/device_driver.h>

#include "base/storage.h"

namespace parton {

/// One launch or one transfer.
struct Submission {
  std::string what;  ///< It starts the message of a failure.
  /// Those that wrote what it reads. If one of them fails, so does it.
  std::vector<std::shared_ptr<Submission>> sources{};
  std::shared_ptr<const Storage> uploaded{};  ///< The device may read it until the work is done.

  /// Null once the work is known to be done. From then on, `failure` is final.
  std::shared_ptr<DeviceEvent> event{};
  std::exception_ptr failure{};
};
using Submissions = std::list<std::shared_ptr<Submission>>;

/// Callers do the locking.
class WorkQueue {
 public:
  explicit WorkQueue(DeviceDriver& driver) : driver_(driver) {}

  /// `enqueue` gives the driver the work. Nothing is thrown once it has returned.
  std::shared_ptr<Submission> submit(Submission submission, FunctionRef<void()> enqueue);
  /// Finds out, without waiting, what has become of the work that is done.
  void settle();
  /// What it has settled. Their uploaded storages must end where no device is locked.
  Submissions take_settled() { return std::move(settled_); }

  /// The event of the latest work that is not known to be done, or null.
  std::shared_ptr<DeviceEvent> latest_event() const;
  /// An event to wait for first, if the host is so far ahead that the queue holds too much.
  std::shared_ptr<DeviceEvent> event_to_catch_up_with() const;

  /// Throws `failure`, which then counts as reported.
  [[noreturn]] void report(const std::exception_ptr& failure);
  /// Throws the first failure that has not been reported, if there is one.
  void report_next_failure();

 private:
  void record(Submission& submission) noexcept;

  DeviceDriver& driver_;
  Submissions in_flight_;
  Submissions settled_;
  std::size_t uploading_bytes_ = 0;
  Submissions unreported_;  // Those that failed by themselves, up to a limit.
};

}  // namespace parton
