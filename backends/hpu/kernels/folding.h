// Scales and shifts by channel, which are folded into weights ahead of the calls.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "program.h"

namespace parton::hpu {

/// A chain of maps x -> x * scale + shift. The views are dense.
class ChannelMap {
 public:
  struct Scalar {
    double scale;
    double shift;
  };
  struct Bias {
    View shifts;
  };
  struct BatchNorm {
    View gamma;  ///< Empty if it is fixed at 1.
    View beta;
    View mean;  ///< Empty if it has been taken off.
    View variance;
    double epsilon;
    View inverse_deviation{};  ///< If it is known, in place of those two.
  };

  explicit ChannelMap(Index channels) : channels_(channels) {}

  void append(Scalar map);
  void append(const Bias& map);
  void append(const BatchNorm& map);

  bool empty() const { return maps_.empty(); }
  /// For the Preparation of anything that is computed from it.
  const std::string& key() const { return key_; }
  const std::vector<View>& sources() const { return sources_; }

  /// The whole chain as one map, for one channel.
  Scalar evaluate(const Frame& frame, Index channel) const;
  std::vector<float> evaluate(const Frame& frame, double Scalar::*part) const;
  View add_scales(Program& program) const { return add_part(program, "scales", &Scalar::scale); }
  View add_shifts(Program& program) const { return add_part(program, "shifts", &Scalar::shift); }

 private:
  View add_part(Program& program, const std::string& name, double Scalar::*part) const;

  Index channels_;
  std::vector<std::variant<Scalar, Bias, BatchNorm>> maps_;
  std::string key_;
  std::vector<View> sources_;
};

struct Filters;

/// Gives the weights as those of a plain convolution, with their scales folded in.
class FilterReader {
 public:
  FilterReader(const float* weights, const Filters& filters, std::vector<float> scales);
  /// Writes a row of `width` for each tap of each channel. It holds the filters, which are of one
  /// group, and then zeros.
  void read(Index filter, Index filters, Index channel, Index channels, float* out,
            Index width) const;

 private:
  const float* weights_;
  std::vector<float> scales_;
  Index taps_;
  bool is_transposed_;
  Index inner_;
  Index group_rows_;
};

/// A layer's weights, with the map of its output channels that follows it.
struct Filters {
  View weights;  ///< Dense and row-major.
  ChannelMap map;
  /// Whether the packed weights are bfloat16, two to an element of the view.
  bool bfloat16 = false;
  /// If it is not 0, the weights are channels x filters x taps, in this many groups, and mirrored:
  /// those of a transposed convolution, or a matrix that multiplies from the right.
  Index transposed_groups = 0;

  using Fill = std::function<void(const FilterReader& filters, float* out)>;
  View add_packed(Program& program, const std::string& key, Index size, Fill fill) const;
};

}  // namespace parton::hpu
