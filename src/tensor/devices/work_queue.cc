#include "tensor/devices/work_queue.h"

#include <algorithm>

#include "base/error.h"

namespace parton {
namespace {

constexpr std::size_t most_in_flight = 4096;
constexpr std::size_t most_unreported = 64;
constexpr std::size_t most_uploading_bytes = std::size_t{1} << 30;

// The exception that is being handled. The values are lost by now, so even a lack of memory is not
// something to try again.
std::exception_ptr deferred_failure(const std::string& what) noexcept {
  try {
    const std::string message = fmt::format("{}: {}", what, current_exception_text());
    try {
      throw;
    } catch (const InvalidValue&) {
      throw InvalidValue(message);
    } catch (...) {
      throw DeviceError(message);
    }
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

std::shared_ptr<Submission> WorkQueue::submit(Submission submission, FunctionRef<void()> enqueue) {
  const auto added = in_flight_.emplace_back(std::make_shared<Submission>(std::move(submission)));
  if (added->uploaded) uploading_bytes_ += added->uploaded->size();
  try {
    enqueue();
  } catch (...) {
    // Whatever was queued before the error must not count as part of the next submission.
    record(*added);
    throw;
  }
  record(*added);
  return added;
}

void WorkQueue::record(Submission& submission) noexcept {
  try {
    submission.event = driver_.record();
    require(submission.event != nullptr, "record() returned nothing");
  } catch (...) {
    submission.failure = deferred_failure(submission.what);
  }
}

void WorkQueue::settle() {
  while (!in_flight_.empty()) {
    Submission& oldest = *in_flight_.front();
    try {
      if (oldest.event && !oldest.event->is_done()) return;
      if (oldest.event) oldest.event->wait();
    } catch (...) {
      oldest.failure = deferred_failure(oldest.what);
    }
    // The first cause is the one to name.
    const auto cause = std::ranges::find_if(
        oldest.sources, [](const auto& source) { return source->failure != nullptr; });
    const bool is_news = oldest.failure && cause == oldest.sources.end();
    if (cause != oldest.sources.end()) oldest.failure = (*cause)->failure;
    if (is_news && unreported_.size() < most_unreported) unreported_.push_back(in_flight_.front());
    oldest.event = nullptr;
    oldest.sources.clear();
    if (oldest.uploaded) uploading_bytes_ -= oldest.uploaded->size();
    settled_.splice(settled_.end(), in_flight_, in_flight_.begin());
  }
}

std::shared_ptr<DeviceEvent> WorkQueue::latest_event() const {
  for (auto work = in_flight_.rbegin(); work != in_flight_.rend(); ++work) {
    if ((*work)->event) return (*work)->event;
  }
  return nullptr;
}

std::shared_ptr<DeviceEvent> WorkQueue::event_to_catch_up_with() const {
  if (in_flight_.size() < most_in_flight && uploading_bytes_ < most_uploading_bytes) return nullptr;
  return (*std::next(in_flight_.begin(), std::ssize(in_flight_) / 2))->event;
}

void WorkQueue::report(const std::exception_ptr& failure) {
  unreported_.remove_if([&](const auto& work) { return work->failure == failure; });
  std::rethrow_exception(failure);
}

void WorkQueue::report_next_failure() {
  if (!unreported_.empty()) report(std::exception_ptr(unreported_.front()->failure));
}

}  // namespace parton
