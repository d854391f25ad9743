#include "ops/onnx/control.h"

#include <parton/ops.h>

#include "graph/analysis.h"
#include "graph/control.h"
#include "graph/shape_rule.h"
#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"
#include "ops/shapes.h"
#include "tensor/values/tensor_impl.h"

namespace parton::onnx {
namespace {

Index decision_of(const Tensor& tensor) {
  const auto& known = tensor.impl().shape_value;
  const Integers elements = known ? *known : tensor.to_vector<Index>();
  require(elements.size() == 1, "a condition or a count has {} elements", elements.size());
  return elements[0];
}

class WithSlots : public ControlOperator {
 public:
  explicit WithSlots(int num_graphs) : num_graphs_(num_graphs) {}

  int num_inputs() const override { return num_inputs_; }
  int num_outputs() const override { return num_outputs_; }
  std::vector<int> shape_inputs() const override { return shape_inputs_; }
  bool has_exact_shapes(ops::SpecSpan /*inputs*/) const override { return false; }
  std::int64_t most_runs(const TensorSpecs& /*inputs*/) const override { return 1; }
  std::vector<Symbol> graphs() const override { return graphs_; }

  Behavior behavior(bool training) const override {
    return {.random = std::ranges::any_of(
                graphs_, [&](const Symbol& graph) { return has_effects(graph, training); })};
  }

  void set_graphs(const std::vector<Symbol>& graphs) override {
    require(std::ssize(graphs) == num_graphs_, "it got {} graphs, but takes {}", graphs.size(),
            num_graphs_);
    for (const Symbol& graph : graphs_ = graphs) {
      require(std::ssize(graph.outputs()) == outputs_of_graph() && graph.state_names().empty(),
              "its graph has {} outputs, but must have {}, and no states", graph.outputs().size(),
              outputs_of_graph());
      const std::vector<int>& slots = slots_.emplace_back(slots_of(graph, num_inputs_));
      for (const int input : shape_inputs_of(graph)) shape_inputs_.push_back(slots[input]);
    }
  }

  Tensors evaluate(const Tensors& inputs) const final {
    return run(inputs, [&](int body, const Tensors& arguments) {
      return invoke(graphs_[body], arguments);
    });
  }

  std::vector<BodyInput> body_inputs(int body) const final {
    std::vector<BodyInput> inputs;
    for (const int slot : slots_[body]) {
      inputs.push_back({slot, changes(slot) ? BodyInput::Role::state : BodyInput::Role::fixed});
    }
    return inputs;
  }

 protected:
  virtual int outputs_of_graph() const { return num_outputs_; }
  virtual bool changes(int /*slot*/) const { return false; }

  void fields(Fields& fields) override {
    fields.required("num_inputs", num_inputs_);
    fields.required("num_outputs", num_outputs_);
    ops::require_count("num_inputs", num_inputs_, 1);
    ops::require_output_count("num_outputs", num_outputs_);
  }

  Tensors call(int body, const Tensors& inputs, RunBody run_body) const {
    Tensors arguments;
    for (const int slot : slots_[body]) arguments.push_back(inputs[slot]);
    return run_body(body, arguments);
  }

  // A graph that these shapes do not fit may never run, so that is no error yet.
  TensorSpecs infer_graph(int body, const ShapeInputs& inputs) const {
    require(!graphs_.empty(), "it has no graphs");
    std::vector<GraphInput> described;
    for (const int slot : slots_[body]) {
      described.push_back({inputs[slot]});
      if (std::ranges::count(shape_inputs_, slot) > 0) described.back().value = inputs.value(slot);
    }
    try {
      const Symbol inferred = graphs_[body].infer(described);
      TensorSpecs outputs;
      for (const Value output : inferred.outputs()) outputs.push_back(inferred.spec_of(output));
      return outputs;
    } catch (const Error& error) {
      if (is_out_of_memory()) throw;
      throw UnknownShapeError(error.what());
    }
  }

 private:
  int num_graphs_;
  int num_inputs_ = 0;
  int num_outputs_ = 0;
  std::vector<Symbol> graphs_;
  std::vector<std::vector<int>> slots_;
  std::vector<int> shape_inputs_;
};

class OnnxIf final : public WithSlots {
 public:
  OnnxIf() : WithSlots(2) {}

  std::optional<int> deciding_input() const override { return 0; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    infer_graph(1, inputs);
    return infer_graph(0, inputs);
  }

  Tensors run(const Tensors& inputs, RunBody run_body) const override {
    return call(decision_of(inputs[0]) != 0 ? 0 : 1, inputs, run_body);
  }
};

class OnnxLoop final : public WithSlots {
 public:
  OnnxLoop() : WithSlots(1) {}

  // As if it took one step.
  TensorSpecs infer(ShapeInputs& inputs) const override { return after_one_step(inputs, 1); }

  Tensors run(const Tensors& inputs, RunBody run_body) const override {
    Tensors present = inputs;
    std::vector<Tensors> rows(num_outputs() - num_states_);
    const Index most = decision_of(inputs[count_slot]);
    Index steps = 0;
    for (; steps < most && decision_of(present[condition_slot]) != 0; ++steps) {
      present[step_slot] = Tensor::from(Integers{steps}, spec_of(inputs[step_slot]).shape);
      const Tensors results = call(0, present, run_body);
      std::copy_n(results.begin(), 1 + num_states_, present.begin() + condition_slot);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        rows[i].push_back(expand_dims(results[1 + num_states_ + i], 0));
      }
    }
    Tensors outputs(present.begin() + states_slot, present.begin() + states_slot + num_states_);
    if (steps == 0 && !rows.empty()) return with_empty_stacks(std::move(outputs), inputs);
    for (const Tensors& stack : rows) outputs.push_back(concat(stack, 0));
    return outputs;
  }

 private:
  enum : int { count_slot, step_slot, condition_slot, states_slot };

  int outputs_of_graph() const override { return 1 + num_outputs(); }
  bool changes(int slot) const override {
    return slot > count_slot && slot < states_slot + num_states_;
  }

  void fields(Fields& fields) override {
    WithSlots::fields(fields);
    fields.required("num_states", num_states_);
    require(num_states_ >= 0 && num_states_ <= std::min(num_outputs(), num_inputs() - states_slot),
            "it cannot have {} states", num_states_);
  }

  TensorSpecs after_one_step(const ShapeInputs& inputs, Index rows) const {
    TensorSpecs outputs = infer_graph(0, inputs);
    outputs.erase(outputs.begin());
    for (int i = num_states_; i < num_outputs(); ++i) {
      outputs[i].shape = ops::joined({rows}, outputs[i].shape);
    }
    return outputs;
  }

  Tensors with_empty_stacks(Tensors outputs, const Tensors& inputs) const {
    TensorSpecs specs = specs_of(inputs);
    std::vector<ShapeValue> values(inputs.size());
    for (const int slot : shape_inputs()) values[slot] = inputs[slot].to_vector<Index>();
    const TensorSpecs empty = after_one_step({schema(), specs, values}, 0);
    for (int i = num_states_; i < num_outputs(); ++i) {
      outputs.push_back(zeros(empty[i].shape, empty[i].dtype));
    }
    return outputs;
  }

  int num_states_ = 0;
};

const ops::Family onnx_control_family([] {
  register_operator<OnnxIf>({if_operator});
  register_operator<OnnxLoop>({loop_operator});
});

}  // namespace

std::vector<int> slots_of(const Symbol& graph, int count) {
  std::vector<int> slots;
  for (const int input : graph.inputs()) {
    slots.push_back(graph.node(input).attrs().get(slot_key, -1));
    require(slots.back() >= 0 && slots.back() < count, "'{}' stands for none of its {} inputs",
            graph.node(input).name(), count);
  }
  return slots;
}

}  // namespace parton::onnx
