// Tracking a device's queued work and its failures.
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
  std::string what;  ///< The prefix of any error message.
  /// The submissions that wrote this one's inputs. If one of them fails, so does this one.
  std::vector<std::shared_ptr<Submission>> sources{};
  /// An upload's source, which must live until the work is done.
  std::shared_ptr<const Storage> uploaded{};

  /// Null once the work is known to be done. From then on, `failure` is final.
  std::shared_ptr<DeviceEvent> event{};
  std::exception_ptr failure{};
};
using Submissions = std::list<std::shared_ptr<Submission>>;

/// The submissions of one device, in order. Callers do the locking.
class WorkQueue {
 public:
  explicit WorkQueue(DeviceDriver& driver) : driver_(driver) {}

  /// `enqueue` gives the driver the work. If it returns, submit() does not throw.
  std::shared_ptr<Submission> submit(Submission submission, FunctionRef<void()> enqueue);
  /// Polls the oldest submissions, and records success or failure for those that are done.
  void settle();
  /// The submissions that settle() has finished. The caller must release their `uploaded` storages
  /// while it holds no device's lock.
  Submissions take_settled() { return std::move(settled_); }

  /// The event of the latest work that is not known to be done, or null.
  std::shared_ptr<DeviceEvent> latest_event() const;
  /// If the queue holds too much, an event that the host should wait for before it submits more.
  /// Otherwise null.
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
  Submissions unreported_;  // Failures that are not inherited from a source, up to a limit.
};

}  // namespace parton
