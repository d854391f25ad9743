// What the float graph does on the calibration samples.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "layers.h"
#include "ranges.h"

namespace parton::quantize {

/// Of each input channel of a layer.
struct Moments {
  std::vector<double> sums;
  std::vector<double> squares;
  double count = 0;
};

struct Observations {
  /// In int8: by the keys of layers, for their data; by those of families, for the data of all
  /// members; and by those of other activations. A value that was not finite has none.
  std::map<std::string, Range> ranges;
  std::map<std::string, Moments> moments;  ///< By Layer::weight_key.
  std::vector<Tensors> first_batches;      ///< Enough to measure errors on.
  Index num_samples = 0;
};

/// Runs the graph on one batch after another, and keeps only statistics.
Observations calibrate(const StageContext& context, const Settings& settings,
                       const std::vector<Layer>& layers);

}  // namespace parton::quantize
