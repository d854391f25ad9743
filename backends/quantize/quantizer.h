// Making each layer's quantized form once, and keeping it for every later trace.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "calibration.h"
#include "weights.h"

namespace parton::quantize {

/// A parameter of the quantized graph. Layers may share it.
struct StoredArray {
  std::string name;
  Tensor value;
};
using SharedArray = std::shared_ptr<StoredArray>;

struct QuantizedLayer {
  /// Runs the layer on the default kernels, from floats to floats, to measure its error.
  Tensor run(const Tensor& data) const;
  /// The attributes of the `core.range` that numbers its rows.
  Options row_numbers() const { return {{"count", arrays[0]->value.shape()[0]}}; }

  std::string refusal{};  ///< Why the layer stays in floats. If so, nothing else is set.
  std::string op{};
  Options attrs{};
  std::optional<AffineCoding> data_coding{};
  std::optional<Lookup> lookup{};     ///< Applied to the indices first.
  std::vector<SharedArray> arrays{};  ///< Its inputs after the data.
  bool rectifies = false;
  std::string form{};
  double error = 0;
};

/// What the pass remembers from one trace to the next.
class Quantizer {
 public:
  explicit Quantizer(Settings settings) : settings_(std::move(settings)) {}

  /// Returns a quantized form for each layer. The first call with any layers calibrates, if the
  /// settings say so.
  std::vector<const QuantizedLayer*> quantize(const StageContext& context,
                                              const std::vector<Layer>& layers);

  /// The scale and zero point for a key of Observations::ranges, unless that has no range.
  std::optional<AffineCoding> coding_of(const std::string& key) const;
  /// How the errors were measured.
  std::string describe_errors() const;
  /// Hands over a few calibration batches, if there are any.
  std::vector<Tensors> take_batches() { return std::exchange(seen_.first_batches, {}); }

 private:
  struct StoredMatrix {
    CodedMatrix coded;
    SharedArray codes{};
    SharedArray scales{};
  };

  std::string changed_parameter(const StageContext& context, const Layer& layer);
  QuantizedLayer make(const StageContext& context, const Layer& layer, const WeightFormat& format);
  const StoredMatrix* matrix_for(const StageContext& context, const Layer& layer,
                                 const WeightFormat& format);
  ColumnStatistics columns_of(const Layer& layer) const;
  SharedArray scales_for(const Layer& layer, const StoredMatrix& matrix,
                         const std::optional<AffineCoding>& data_coding);
  SharedArray bias_for(const StageContext& context, const Layer& layer, const CodedMatrix& coded);
  SharedArray store(const std::string& name, const Tensor& value);
  void measure_errors(const StageContext& context, const std::vector<Layer>& layers);

  Settings settings_;
  Observations seen_;
  TensorMap originals_;  // The parameters as they were quantized.
  std::map<std::string, std::optional<StoredMatrix>> matrices_;
  std::map<std::string, QuantizedLayer> layers_;
  std::map<std::string, QuantizedLayer> changed_;  // Refusals, by the parameter that has changed.
  std::set<std::string> names_;
  SharedArray levels_;
};

}  // namespace parton::quantize
