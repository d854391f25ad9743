#include "passes/formulas.h"

#include <algorithm>

namespace parton::hpu {
namespace {

// For kernels' descriptions. Null where the name of the user's operator serves as well.
const char* name_of_map(const Graph& graph, const Op& op) {
  if (op.as<op::Quantize>() != nullptr) return "quantization";
  const std::optional<float> scalar = graph.scalar(op.inputs.back());
  switch (std::get<op::Map>(op.operation).function) {
    case Function::add: return scalar ? "shift" : "add";
    case Function::subtract: return scalar ? "shift" : "subtract";
    case Function::multiply: return scalar ? "scale" : "multiply";
    case Function::divide: return scalar ? "scale" : "divide";
    case Function::maximum: return scalar == 0.0F ? "relu" : "maximum";
    case Function::minimum: return "minimum";
    case Function::clamp: return "clip";
    case Function::leaky_relu: return "leaky relu";
    case Function::sigmoid: return "sigmoid";
    case Function::tanh: return "tanh";
    case Function::gelu: return "gelu";
    case Function::round_to_bfloat16: return "rounding to bfloat16";
    default: return nullptr;
  }
}

}  // namespace

Formula formula_of(const Graph& graph, std::span<const int> members, std::vector<Value>& operands) {
  Formula formula;
  for (const int member : members) {
    const Op& op = graph.ops[member];
    Formula::Step step{std::get<op::Map>(op.operation).function, {}, op.outputs[0].dtype};
    for (const Value input : op.inputs) {
      if (const auto inside = std::ranges::find(members, input.node); inside != members.end()) {
        step.arguments.push_back(static_cast<int>(inside - members.begin()));
        continue;
      }
      const auto position = static_cast<int>(std::ranges::find(operands, input) - operands.begin());
      if (position == std::ssize(operands)) operands.push_back(input);
      step.arguments.push_back(Formula::operand(position));
    }
    formula.steps.push_back(std::move(step));
  }
  return formula;
}

std::string names_of(const Graph& graph, std::span<const int> members, int skipped_origin) {
  std::vector<int> origins{skipped_origin};
  std::string names;
  for (const int member : members) {
    const Op& op = graph.ops[member];
    if (std::ranges::count(origins, op.origin) > 0) continue;
    origins.push_back(op.origin);
    const auto is_kin = [&](int other) { return graph.ops[other].origin == op.origin; };
    const char* const own =
        std::ranges::count_if(members, is_kin) == 1 ? name_of_map(graph, op) : nullptr;
    names += (names.empty() ? "" : " + ") + (own != nullptr ? own : graph.written_ops[op.origin]);
  }
  return names;
}

}  // namespace parton::hpu
