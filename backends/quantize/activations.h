// Which values of a graph int8 rounds to 8 bits.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "layers.h"

namespace parton::quantize {

struct Activation {
  /// Set for a value that no layer reads, and that is rounded only so that it need not be stored as
  /// floats. The key finds its range again in another trace.
  std::string key{};
  /// Whether its other readers take the rounded value too.
  bool replaces_floats = false;
};
using Activations = std::map<Value, Activation>;

Activations place_activations(const StageContext& context, const std::vector<Layer>& layers);

}  // namespace parton::quantize
