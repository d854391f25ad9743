// Which of a model's input axes could be left open, as far as its shape rules tell.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/onnx/export/export.h"
#include "ops/onnx/definition.h"

namespace parton::onnx::exporting {

/// Axes of the graph's variables that share one extent.
struct OpenAxis {
  struct Place {
    std::size_t variable;  ///< By its position among the graph's inputs.
    int axis;
  };

  std::vector<Place> places;
  Index sample;
  std::string name{};
  Index least = 1;
  Index most = 0;           ///< The largest that is tried.
  bool has_limit = false;   ///< Whether the model refuses any larger one.
  bool is_counted = false;  ///< It depends on data, so it must be open.
};
using OpenAxes = std::vector<OpenAxis>;

/// A variable with a source that is neither an argument nor a weight is counted.
OpenAxes find_open_axes(const ExportedModel& model);

struct Probes {
  std::vector<Symbol> graphs;
  std::size_t num_typical;  ///< These come first. The others have an axis at an end of its range.
};
/// Throws if the model refuses one.
Probes probes_for(const Symbol& graph, const OpenAxes& axes);

}  // namespace parton::onnx::exporting
