// Rounding a matrix of weights to codes and scales.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include <parton/tensor.h>

#include "settings.h"

namespace parton::quantize {

struct WeightFormat {
  int bits = 8;
  Index group_size = 0;  ///< 0 for one scale in each row.
};

/// What is known of the data that each column multiplies. Both are empty, or have an entry for each
/// column, for each group of a convolution.
struct ColumnStatistics {
  std::vector<float> means{};
  std::vector<float> importances{};  ///< In proportion to what a squared error there costs.
};

struct CodedMatrix {
  Tensor codes;
  Tensor scales;
  // For each row.
  std::vector<double> squares{};
  std::vector<double> squared_errors{};
  std::vector<double> mean_errors{};  ///< By how much rounding lowers its product with the means.
};

/// `weights` has the rows on its first axis, and any floating type. They are multiplied by
/// `factors` first, unless that is empty. Returns nothing if a weight is not finite.
std::optional<CodedMatrix> code_matrix(const Tensor& weights, std::span<const double> factors,
                                       const WeightFormat& format, const ColumnStatistics& columns);

/// What the 16 codes of 4 bits stand for.
Tensor four_bit_levels();

}  // namespace parton::quantize
