#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include <parton/visibility.h>

namespace parton {

/// One line on standard error with the mean loss, the speed and the time left. It shows nothing
/// unless standard error is a terminal, and erases itself at the end.
class PARTON_API ProgressBar {
 public:
  /// The clock starts now.
  ProgressBar(std::string label, std::int64_t total_samples);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Counts a batch, whose mean loss was `loss`.
  void advance(std::int64_t samples, double loss);
  /// Over all samples so far. NaN before the first.
  double mean_loss() const;
  /// The line as it stands.
  std::string text() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  std::int64_t total_;
  std::int64_t done_ = 0;
  double loss_sum_ = 0;
  bool visible_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_drawn_{};
};

}  // namespace parton
