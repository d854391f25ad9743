#include "kernels/channel_map.h"

#include <algorithm>

#include <fmt/format.h>

namespace parton::hpu {

// The shift is what the map makes of 0, and the scale what its products make of 1. In float64, a
// large bias can cancel a large mean.
double ChannelMap::evaluate(const Frame& frame, Index channel, bool with_shifts) const {
  double x = with_shifts ? 0 : 1;
  for (const Step& step : steps_) {
    if (step.shifts() && !with_shifts) continue;
    const double operand = frame[step.vector][channel * step.vector.strides[0]];
    x = step.function == Function::add        ? x + operand
        : step.function == Function::subtract ? x - operand
        : step.function == Function::multiply ? x * operand
                                              : x / operand;
  }
  return x;
}

float ChannelMap::scale(const Frame& frame, Index channel) const {
  return static_cast<float>(evaluate(frame, channel, false));
}

std::string ChannelMap::key(bool with_shifts) const {
  std::string text = std::to_string(channels_);
  for (const Step& step : steps_) {
    if (with_shifts || !step.shifts()) text += fmt::format(" {}", static_cast<int>(step.function));
  }
  return text;
}

std::vector<View> ChannelMap::sources(bool with_shifts) const {
  std::vector<View> views;
  for (const Step& step : steps_) {
    if (with_shifts || !step.shifts()) views.push_back(step.vector);
  }
  return views;
}

View ChannelMap::add_vector(Program& program, bool with_shifts) const {
  const std::vector<View> operands = sources(with_shifts);
  const Function plain = with_shifts ? Function::add : Function::multiply;
  if (operands.size() == 1 && is_dense(operands[0], row_major(1)) &&
      std::ranges::count(steps_, plain, &Step::function) == 1) {
    return operands[0];
  }
  const auto fill = [map = *this, with_shifts](const Frame& frame, float* out) {
    for (Index channel = 0; channel < map.channels_; ++channel) {
      out[channel] = static_cast<float>(map.evaluate(frame, channel, with_shifts));
    }
  };
  return program.add_packed(
      {(with_shifts ? "shifts " : "scales ") + key(with_shifts), operands, channels_, fill});
}

View ChannelMap::add_scales(Program& program) const { return add_vector(program, false); }

View ChannelMap::add_shifts(Program& program) const {
  return std::ranges::any_of(steps_, &Step::shifts) ? add_vector(program, true) : View();
}

}  // namespace parton::hpu
