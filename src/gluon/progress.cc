#include <algorithm>
#include <cmath>
#include <cstdio>
#include <unistd.h>

#include <parton/progress.h>

#include "base/error.h"

namespace parton {
namespace {

constexpr const char* erase_line = "\r\033[K";

}  // namespace

ProgressBar::ProgressBar(std::string label, std::int64_t total_samples)
    : label_(std::move(label)), total_(total_samples), visible_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (visible_) std::fputs(erase_line, stderr);
}

void ProgressBar::advance(std::int64_t samples, double loss) {
  if (samples == 0) return;  // The mean loss of an empty batch is NaN.
  done_ += samples;
  loss_sum_ += loss * static_cast<double>(samples);
  if (!visible_ || Clock::now() - last_drawn_ < std::chrono::milliseconds(100)) return;
  last_drawn_ = Clock::now();
  std::fputs((erase_line + text()).c_str(), stderr);
}

double ProgressBar::mean_loss() const {
  return done_ > 0 ? loss_sum_ / static_cast<double>(done_) : NAN;
}

std::string ProgressBar::text() const {
  constexpr std::int64_t width = 20;
  const std::int64_t filled =
      total_ > 0 ? std::clamp<std::int64_t>(done_ * width / total_, 0, width) : width;
  std::string bar = fmt::format("{} [{:<{}}]", label_, std::string(filled, '='), width);
  if (done_ <= 0) return bar;
  const double speed =
      static_cast<double>(done_) / std::chrono::duration<double>(Clock::now() - start_).count();
  return fmt::format("{} loss {:.4f}, {:.0f} samples/s, {:.0f} s left", bar, mean_loss(), speed,
                     static_cast<double>(std::max<std::int64_t>(total_ - done_, 0)) / speed);
}

}  // namespace parton
