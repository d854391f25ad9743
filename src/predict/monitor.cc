#include "predict/monitor.h"

#include <algorithm>

namespace parton::predict {
namespace {

std::string role_of_input(const Node& node, std::size_t index) {
  const bool has_name = node.kernel() && index < node.kernel()->schema().inputs.size();
  return has_name ? node.kernel()->schema().inputs[index] : "arg" + std::to_string(index);
}

}  // namespace

Monitor::Monitor(const Model& model, Callback see, bool sees_inputs)
    : graph_(model.file_graph), see_(std::move(see)), sees_inputs_(sees_inputs) {
  const std::vector<std::string> needed = model.graph.input_names();
  for (const Node& node : graph_.nodes()) {
    const bool is_loss_head = node.kernel() && node.kernel()->without_label();
    const auto has_value = [&](Value input) -> bool { return has_value_[input.node]; };
    has_value_.push_back(node.is_variable() ? std::ranges::count(needed, node.name()) > 0
                         : is_loss_head     ? has_value(node.inputs()[0])
                                            : std::ranges::all_of(node.inputs(), has_value));
  }
}

Symbol Monitor::graph() const {
  std::vector<Value> values;
  for (const Node& node : graph_.nodes()) {
    if (node.is_variable() || !has_value_[node.index()]) continue;
    for (int i = 0; i < node.num_outputs(); ++i) values.push_back({node.index(), i});
  }
  return {graph_.nodes(), values};
}

Tensors Monitor::show(const Tensors& results, const TensorMap& variables) const {
  std::map<Value, Tensor> values;
  auto result = results.begin();
  for (const Node& node : graph_.nodes()) {
    if (!has_value_[node.index()]) continue;
    if (node.is_variable()) {
      values[{node.index()}] = variables.at(node.name());
      continue;
    }
    for (std::size_t i = 0; sees_inputs_ && i < node.inputs().size(); ++i) {
      const Value input = node.inputs()[i];
      if (!has_value_[input.node]) continue;
      if (graph_.producer(input).is_variable()) see_(graph_.name_of(input), values.at(input));
      see_(node.name() + "_" + role_of_input(node, i), values.at(input));
    }
    for (int i = 0; i < node.num_outputs(); ++i) {
      see_(graph_.name_of({node.index(), i}), values[{node.index(), i}] = *result++);
    }
  }
  Tensors outputs;
  for (const Value output : graph_.outputs()) outputs.push_back(values.at(output));
  return outputs;
}

}  // namespace parton::predict
