#include "formats/onnx/export/spelling.h"

#include <algorithm>

#include "base/error.h"
#include "formats/onnx/export/graph_writer.h"
#include "graph/analysis.h"
#include "tensor/dispatch/conversion.h"

namespace parton::onnx::exporting {

Site::Site(GraphWriter& writer, const std::vector<Node>& probes, Operands inputs,
           OpenAttributes open)
    : writer(writer),
      draft(writer.draft()),
      probes(probes),
      inputs(std::move(inputs)),
      open_(std::move(open)) {}

void Site::require_constant(std::string_view key) const {
  require(!is_open(key), "'{}' of {} depends on the shapes", key, node().op());
}

Extents Site::extents(std::string_view key) const {
  if (const auto found = open_.find(key); found != open_.end()) return found->second;
  const Shape numbers = get<Shape>(key);
  return {numbers.begin(), numbers.end()};
}

Extents Site::output_shape(int output) const {
  const Extents known = writer.known_extents(inputs);
  Extents shape;
  for (int axis = 0; axis < node().output_specs()[output].shape.rank(); ++axis) {
    std::vector<Observation> observations;
    for (const Node& probe : probes) {
      observations.push_back({observations.size(), probe.output_specs()[output].shape[axis]});
    }
    const std::optional<Extent> extent = find_formula(observations, known);
    if (!extent) fail("no simple formula gives the shape of its result");
    shape.push_back(*extent);
  }
  return shape;
}

const Spelling* find_spelling(const Node& node) {
  static const auto by_operator = [] {
    std::map<std::string, Spelling> all;
    for (const Spellings& family :
         {elementwise_spellings(), movement_spellings(), reduction_spellings(), window_spellings(),
          layer_spellings(), quantized_spellings(), control_spellings(), detection_spellings()}) {
      for (const Spelling& spelling : family) all.emplace(spelling.op, spelling);
    }
    return all;
  }();
  const auto found = by_operator.find(node.op());
  if (found == by_operator.end()) return nullptr;
  const auto is_narrow = [](const TensorSpec& spec) { return is_16_bit(spec.dtype); };
  if (as_dynamic(node) == nullptr && !node.kernel()->takes_16_bit_floats() &&
      std::ranges::any_of(node.input_specs(), is_narrow)) {
    return nullptr;  // Its lowering computes in float32.
  }
  return !found->second.suits || found->second.suits(node) ? &found->second : nullptr;
}

}  // namespace parton::onnx::exporting
