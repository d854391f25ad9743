#include "predict/monitor.h"

#include <algorithm>

namespace parton::predict {
namespace {

std::string role_of_input(const Node& node, std::size_t index) {
  const bool has_name = node.kernel() && index < node.kernel()->schema().inputs.size();
  return has_name ? node.kernel()->schema().inputs[index] : "arg" + std::to_string(index);
}

}  // namespace

Monitor::Monitor(std::shared_ptr<const Model> model, Callback see, bool sees_inputs)
    : model_(std::move(model)), see_(std::move(see)), sees_inputs_(sees_inputs) {}

Symbol Monitor::graph() const {
  std::vector<Value> values;
  for (const Node& node : model_->graph.nodes()) {
    for (int i = 0; !node.is_variable() && i < node.num_outputs(); ++i) {
      values.push_back({node.index(), i});
    }
  }
  return {model_->graph.nodes(), values};
}

// A loss head is another node in the graph for inference, but its output keeps the file's name.
std::string Monitor::name_of(Value value) const {
  const std::vector<Value>& outputs = model_->graph.outputs();
  const auto output = std::ranges::find(outputs, value);
  return output != outputs.end() ? model_->output_names[output - outputs.begin()]
                                 : model_->graph.name_of(value);
}

Tensors Monitor::show(const Tensors& results, const TensorMap& variables) const {
  std::map<Value, Tensor> values;
  auto result = results.begin();
  for (const Node& node : model_->graph.nodes()) {
    if (node.is_variable()) {
      values[{node.index()}] = variables.at(node.name());
      continue;
    }
    for (std::size_t i = 0; sees_inputs_ && i < node.inputs().size(); ++i) {
      const Value input = node.inputs()[i];
      const Node& source = model_->graph.producer(input);
      if (source.is_variable()) see_(source.name(), values.at(input));
      see_(node.name() + "_" + role_of_input(node, i), values.at(input));
    }
    for (int i = 0; i < node.num_outputs(); ++i) {
      see_(name_of({node.index(), i}), values[{node.index(), i}] = *result++);
    }
  }
  Tensors outputs;
  for (const Value output : model_->graph.outputs()) outputs.push_back(values.at(output));
  return outputs;
}

}  // namespace parton::predict
