#include "graph/shape_values.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/storage.h"

namespace parton {
namespace {

constexpr std::int64_t most_elements_of_a_shape_value = 64;

// Holds a shape value of any integer type.
using SmallBuffer = std::array<std::int64_t, most_elements_of_a_shape_value>;

bool is_pure(const Operator& op) {
  return dynamic_cast<const DynamicOperator*>(&op) == nullptr &&
         op.behavior(true) == op.behavior(false) && !op.behavior(false).random &&
         !op.behavior(false).updates_state;
}

}  // namespace

bool suits_shape_value(const TensorSpec& spec) {
  return !is_floating(spec.dtype) && spec.shape.is_known() &&
         spec.shape.num_elements() <= most_elements_of_a_shape_value;
}

std::vector<ShapeValue> evaluate_shape_values(const Operator& op,
                                              std::span<const TensorSpec> inputs,
                                              std::span<const ShapeValue> values,
                                              std::span<const TensorSpec> outputs) {
  if (!std::ranges::all_of(outputs, suits_shape_value) || !is_pure(op)) return {};
  const bool reads_values = !op.reads_only_shapes();
  if (reads_values && std::ranges::count_if(values, &ShapeValue::has_value) < std::ssize(inputs)) {
    return {};
  }
  if (op.behavior(false).passes_input) return {values.begin(), values.begin() + 1};

  std::vector<SmallBuffer> buffers(inputs.size() + outputs.size());
  std::vector<TensorView> views;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    views.push_back({reads_values ? buffers[i].data() : nullptr, inputs[i]});
    if (!reads_values) continue;
    const std::vector<std::int64_t> elements = values[i].value_or(std::vector<std::int64_t>());
    if (std::ssize(elements) != views[i].size() || !suits_shape_value(inputs[i])) return {};
    convert_elements(elements.data(), DType::int64, views[i].data, inputs[i].dtype,
                     views[i].size());
  }
  for (const TensorSpec& output : outputs) views.push_back({buffers[views.size()].data(), output});
  const std::span<const TensorView> results = std::span(views).subspan(inputs.size());
  try {
    std::optional<Storage> scratch;
    if (const std::size_t bytes = op.scratch_bytes(inputs, outputs, 1)) scratch.emplace(bytes);
    if (std::ranges::any_of(results, [](const TensorView& view) { return view.size() > 0; })) {
      op.compute({.inputs = std::span(views).first(inputs.size()),
                  .outputs = results,
                  .scratch = scratch ? scratch->data() : nullptr});
    }
  } catch (const Error&) {
    if (is_out_of_memory()) throw;
    return {};
  }
  std::vector<ShapeValue> found;
  for (const TensorView& result : results) {
    std::vector<std::int64_t> elements(result.size());
    convert_elements(result.data, result.spec.dtype, elements.data(), DType::int64, result.size());
    found.emplace_back(std::move(elements));
  }
  return found;
}

}  // namespace parton
