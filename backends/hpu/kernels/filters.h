// A layer's float weights, and reading them in the order in which kernels pack them.
#pragma once

#include <string>
#include <vector>

#include "kernels/channel_map.h"
#include "kernels/division.h"
#include "kernels/geometry.h"
#include "program.h"

namespace parton::hpu {

struct Filters;

/// What FilterReader::read() gives for some channels of one panel.
struct FilterBlock {
  Index group;
  Index first_filter;  ///< Among the group's.
  Index width;
  Range channels;
  float* rows;
};

/// Gives the weights as those of a plain convolution, with their scales folded in.
class FilterReader {
 public:
  FilterReader(const Isa& isa, const float* weights, const Filters& filters,
               std::vector<float> scales);
  /// Writes a row of `width` floats for each tap of each channel: a weight for each filter, and
  /// then zeros. The filters must be of one group, or depthwise.
  void read(Index filter, Index filters, Index channel, Index channels, float* out,
            Index width) const;
  /// Visits all the weights of a convolution, on several threads.
  void for_blocks(const Geometry& g, int threads,
                  FunctionRef<void(const FilterBlock&)> visit) const;

 private:
  void read_block(Index group, Index group_filters, Range filters, Range channels, float* rows,
                  FunctionRef<void(const FilterBlock&)> visit) const;

  const Isa& isa_;
  const float* weights_;
  std::vector<float> scales_;
  Index taps_;
  bool is_transposed_;
  Index inner_;
  Index group_rows_;
};

/// A layer's weights, with the map of its output channels that follows it.
struct Filters {
  View weights;  ///< Dense and row-major. Those of a dense layer without scales may have 16 bits.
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
