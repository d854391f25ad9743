// Scales and shifts by channel, such as a BatchNorm's, which are folded into a layer's weights and
// bias.
#pragma once

#include <string>
#include <vector>

#include "program.h"

namespace parton::hpu {

/// A chain of sums and products with a value for each channel, as one map x -> x * scale + shift.
class ChannelMap {
 public:
  explicit ChannelMap(Index channels) : channels_(channels) {}

  /// `function` is add, subtract, multiply or divide, and `vector` is its second operand.
  void append(Function function, const View& vector) { steps_.push_back({function, vector}); }

  Index channels() const { return channels_; }
  float scale(const Frame& frame, Index channel) const;
  /// For the Packing of anything that is computed from the scales.
  std::string scale_key() const { return key(false); }
  std::vector<View> scale_sources() const { return sources(false); }

  /// These return dense vectors. add_shifts() returns an empty view if the map adds nothing.
  View add_scales(Program& program) const;
  View add_shifts(Program& program) const;

 private:
  struct Step {
    Function function;
    View vector;

    bool shifts() const { return function == Function::add || function == Function::subtract; }
  };

  double evaluate(const Frame& frame, Index channel, bool with_shifts) const;
  std::string key(bool with_shifts) const;
  std::vector<View> sources(bool with_shifts) const;
  View add_vector(Program& program, bool with_shifts) const;

  Index channels_;
  std::vector<Step> steps_;
};

}  // namespace parton::hpu
