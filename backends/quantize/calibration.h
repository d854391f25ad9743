// What the float graph does on the calibration samples.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "layers.h"
#include "ranges.h"

namespace parton::quantize {

/// The sums and the sums of squares of each input channel of a layer.
struct Moments {
  std::vector<double> sums;
  std::vector<double> squares;
  double count = 0;
};

struct Observations {
  /// For int8. Layer::key gives the range of a layer's data, Layer::family_key that of all the
  /// layers with that key, and Activation::key that of another value. A value that was not finite
  /// has no range.
  std::map<std::string, Range> ranges;
  std::map<std::string, Moments> moments;  ///< By Layer::weight_key.
  std::vector<Tensors> first_batches;      ///< Enough to measure errors on.
  Index num_samples = 0;
};

/// Runs the graph on one batch after another, and keeps only statistics.
Observations calibrate(const StageContext& context, const Settings& settings,
                       const std::vector<Layer>& layers);

}  // namespace parton::quantize
