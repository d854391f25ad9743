// Integer weights in the panels that the narrow routines read.
#pragma once

#include <functional>
#include <string>

#include "program.h"

namespace parton::hpu {

/// Which of a filter's weights goes into each place of its column in a panel.
struct WeightOrder {
  static constexpr Index zero = -1;

  std::string name;  ///< All that the order depends on, besides the weights' shape.
  Index runs;
  Index run_words;
  std::function<Index(Index run, Index place)> position;
};

/// 8-bit filters for a NarrowProduct.
class CodePanels {
 public:
  /// `weights` is dense or a matrix, with the filters along its first axis. `zero_point` is that of
  /// the data. Without it, products must have NarrowProduct::row_zero_points.
  CodePanels(Program& program, const View& weights, Index groups, std::optional<int> zero_point,
             const WeightOrder& order);

  const View& view() const { return panels_; }
  /// Sets the product's weights, from filter `first` of a group on. That filter must start a panel.
  void bind(const Frame& frame, Index group, Index first, NarrowProduct& product) const;

 private:
  Index depth_;           // In words.
  Index padded_filters_;  // Of one group.
  Index all_filters_;
  View panels_;  // NarrowProduct::starts for all filters, and then the panels.
};

/// Weights with a bfloat16 scale for each group of a row, as core.quantized_matmul has them.
struct GroupedWeights {
  View weights;  ///< int8, or uint8 with two 4-bit indices in each. All views are dense.
  View scales;
  View levels;  ///< What the 4-bit indices stand for. Empty for int8.
  Index channels;
  Index group_size;

  Index groups() const { return scales.shape[1]; }
};

/// Packs the weights and their scales as GroupedProduct::b.
View add_grouped_panels(Program& program, const GroupedWeights& source);

}  // namespace parton::hpu
