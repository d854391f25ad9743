// MXNet's operators for control flow, whose nodes hold graphs.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "graph/analysis.h"
#include "graph/control.h"
#include "graph/shape_rule.h"
#include "runtime/control_flow.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// An attribute that lists positions, each below `limit`.
Locations parse_locations(const char* key, const std::string& text, std::int64_t limit) {
  Locations locations;
  for (const std::string_view item : tuple_items(text)) {
    locations.push_back(parse_integer(item).value_or(-1));
    require(locations.back() >= 0 && locations.back() < limit,
            "'{}' holds '{}', but must hold positions from 0 to {}", key, item, limit - 1);
  }
  return locations;
}

// One of a node's graphs, with the node's input that feeds each of its own.
class Body {
 public:
  // `sources` is in MXNet's order of the graph's inputs.
  Body(const Symbol& graph, const Locations& sources) : graph_(graph), sources_(sources.size()) {
    const std::vector<int> order = depth_first_inputs(as_exported(graph));
    require(order.size() == sources.size() && order.size() == graph.inputs().size(),
            "a subgraph has {} inputs, but the attributes place {}", graph.inputs().size(),
            sources.size());
    for (std::size_t i = 0; i < order.size(); ++i) sources_[order[i]] = sources[i];
  }

  const Symbol& graph() const { return graph_; }
  const Locations& sources() const { return sources_; }

  void add_states(std::vector<int>& states) const {
    const std::vector<bool> is_state = state_variables(graph_);
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      if (is_state[graph_.inputs()[i]]) states.push_back(static_cast<int>(sources_[i]));
    }
  }

  // Settles the shapes in `inputs` that the graph's operators do.
  TensorSpecs infer(TensorSpecs& inputs, std::span<const ShapeValue> values) const {
    std::vector<GraphInput> described;
    for (const std::int64_t source : sources_)
      described.push_back({inputs[source], false, values[source]});
    const Symbol inferred = graph_.infer(described);
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      const Node& variable = inferred.node(inferred.inputs()[i]);
      if (variable.has_specs()) inputs[sources_[i]] = variable.output_specs()[0];
    }
    TensorSpecs outputs;
    for (const Value output : inferred.outputs()) {
      if (!inferred.producer(output).has_specs()) {
        throw UnknownShapeError(
            fmt::format("the shape of '{}' is not known", inferred.name_of(output)));
      }
      outputs.push_back(inferred.spec_of(output));
    }
    return outputs;
  }

 private:
  Symbol graph_;
  Locations sources_;
};

class ControlFlow : public ControlOperator {
 public:
  explicit ControlFlow(int num_graphs) : num_graphs_(num_graphs) {}

  int num_inputs() const override { return num_args_ - num_graphs_; }
  int num_outputs() const override { return num_outputs_; }
  std::vector<int> shape_inputs() const override { return shape_inputs_; }

  std::vector<Symbol> graphs() const override {
    std::vector<Symbol> all;
    all.reserve(bodies.size());
    for (const Body& body : bodies) all.push_back(body.graph());
    return all;
  }

  void set_graphs(const std::vector<Symbol>& graphs) override {
    require(std::ssize(graphs) == num_graphs_, "it got {} subgraphs, but takes {}", graphs.size(),
            num_graphs_);
    const std::vector<Locations> sources = place_inputs(graphs);
    for (int i = 0; i < num_graphs_; ++i) {
      const bool is_condition = i == 0 && num_graphs_ > 1;
      const int outputs = is_condition ? 1 : num_outputs_;
      require(std::ssize(graphs[i].outputs()) == outputs, "subgraph {} has {} outputs, expected {}",
              i, graphs[i].outputs().size(), outputs);
      const Body& body = bodies.emplace_back(graphs[i], sources[i]);
      for (const int input : shape_inputs_of(body.graph())) {
        shape_inputs_.push_back(static_cast<int>(body.sources()[input]));
      }
    }
  }

  Tensors evaluate(const Tensors& inputs) const final {
    return run(inputs, [&](int body, const Tensors& arguments) {
      return invoke(bodies[body].graph(), arguments);
    });
  }

  std::vector<BodyInput> body_inputs(int body) const final {
    std::vector<BodyInput> inputs;
    for (const std::int64_t source : bodies[body].sources()) {
      inputs.push_back({static_cast<int>(source), role_of(source)});
    }
    return inputs;
  }

  std::vector<int> state_inputs() const override {
    std::vector<int> states;
    for (const Body& body : bodies) body.add_states(states);
    return states;
  }

  // Any effect is reported as `random`. Its kind does not matter, since it happens when the body's
  // operator is invoked.
  Behavior behavior(bool training) const override {
    return {.random = std::ranges::any_of(
                bodies, [&](const Body& body) { return has_effects(body.graph(), training); })};
  }

  TensorSpecs infer(ShapeInputs& inputs) const final {
    require(!bodies.empty(), "it has no subgraphs; call it through <parton/control_flow.h>");
    TensorSpecs specs;
    for (int i = 0; i < inputs.size(); ++i) {
      specs.push_back(inputs.is_known(i) ? inputs[i]
                                         : TensorSpec{Shape::unknown(), inputs.dtype(i)});
    }
    std::vector<ShapeValue> values(specs.size());
    for (const int input : shape_inputs_) values[input] = inputs.value(input);
    TensorSpecs outputs = infer_bodies(specs, values);
    for (int i = 0; i < inputs.size(); ++i) {
      if (!inputs.is_known(i) && specs[i].shape.is_known()) inputs.expect(i, specs[i]);
    }
    return outputs;
  }

  bool has_exact_shapes(std::span<const TensorSpec> /*inputs*/) const override {
    const auto may_vary = [](const Node& node) {
      return (as_dynamic(node) != nullptr && node.nested_graphs().empty()) || node.op() == "_cond";
    };
    return std::ranges::none_of(
        bodies, [&](const Body& body) { return any_nested(body.graph(), may_vary); });
  }

 protected:
  // For each graph, the node's input that feeds each of its own.
  virtual std::vector<Locations> place_inputs(const std::vector<Symbol>& graphs) = 0;
  virtual TensorSpecs infer_bodies(TensorSpecs& inputs,
                                   std::span<const ShapeValue> values) const = 0;
  virtual BodyInput::Role role_of(std::int64_t /*input*/) const { return BodyInput::Role::fixed; }

  // A loop that never ran traces its body, to learn the shapes of its outputs.
  Tensors call(int body, const Tensors& inputs, RunBody run_body) const {
    Tensors arguments;
    for (const std::int64_t source : bodies[body].sources()) arguments.push_back(inputs[source]);
    return Trace::current() != nullptr ? invoke(bodies[body].graph(), arguments)
                                       : run_body(body, arguments);
  }

  void fields(Fields& fields) override {
    fields.required("num_args", num_args_);
    fields.required("num_outputs", num_outputs_);
    require(num_args_ >= num_graphs_ && num_outputs_ >= 0,
            "it cannot have num_args={} and num_outputs={}", num_args_, num_outputs_);
  }

  std::vector<Body> bodies;

 private:
  int num_graphs_;
  int num_args_ = 0;
  int num_outputs_ = 0;
  std::vector<int> shape_inputs_;
};

class Loop : public ControlFlow {
 protected:
  using ControlFlow::ControlFlow;

  void fields(Fields& fields) override {
    ControlFlow::fields(fields);
    fields.required("num_out_data", num_stacked_);
  }

  void set_states(Locations inputs) {
    require(num_stacked_ >= 0 && num_outputs() - num_stacked_ == std::ssize(inputs),
            "it has {} outputs, but num_out_data is {} and there are {} states", num_outputs(),
            num_stacked_, inputs.size());
    states_ = std::move(inputs);
  }

  template <class List>
  List states_in(const List& inputs) const {
    List states;
    for (const std::int64_t input : states_) states.push_back(inputs[input]);
    return states;
  }

  Tensors with_states(Tensors inputs, const Tensors& states) const {
    for (std::size_t i = 0; i < states.size(); ++i) inputs[states_[i]] = states[i];
    return inputs;
  }

  BodyInput::Role role_of(std::int64_t input) const override {
    return std::ranges::count(states_, input) > 0 ? BodyInput::Role::state : BodyInput::Role::fixed;
  }

  LoopResult iterate(const Tensors& inputs, RunBody run_body) const {
    const Tensors all = call(static_cast<int>(bodies.size()) - 1, inputs, run_body);
    return {{all.begin(), all.begin() + num_stacked_}, {all.begin() + num_stacked_, all.end()}};
  }

  static Tensors flattened(LoopResult result) {
    result.outputs.insert(result.outputs.end(), result.states.begin(), result.states.end());
    return std::move(result.outputs);
  }

  TensorSpecs infer_iterations(TensorSpecs& inputs, std::span<const ShapeValue> values,
                               std::int64_t count) const {
    TensorSpecs outputs = bodies.back().infer(inputs, values);
    if (has_exact_shapes({}))
      check_states(states_in(inputs), {outputs.begin() + num_stacked_, outputs.end()});
    for (int i = 0; i < num_stacked_; ++i) outputs[i] = stack_of(outputs[i], count);
    return outputs;
  }

 private:
  int num_stacked_ = 0;
  Locations states_;  // Among the node's inputs.
};

// Its inputs are the data, the states, and whatever else the body reads.
class Foreach final : public Loop {
 public:
  Foreach() : Loop(1) {}

  Tensors run(const Tensors& inputs, RunBody run_body) const override {
    const auto once = [&](const Tensors& items, const Tensors& states) {
      Tensors present = with_states(inputs, states);
      std::ranges::copy(items, present.begin());
      return iterate(present, run_body);
    };
    return flattened(
        foreach (once, {inputs.begin(), inputs.begin() + num_data_}, states_in(inputs)));
  }

  std::int64_t most_runs(const TensorSpecs& inputs) const override { return inputs[0].shape[0]; }

 private:
  BodyInput::Role role_of(std::int64_t input) const override {
    return input < num_data_ ? BodyInput::Role::item : Loop::role_of(input);
  }

  void fields(Fields& fields) override {
    Loop::fields(fields);
    fields.required("in_data_locs", data_locs_);
    fields.required("in_state_locs", state_locs_);
    fields.required("remain_locs", remain_locs_);
    fields.hints({"in_state_index"});
  }

  std::vector<Locations> place_inputs(const std::vector<Symbol>& graphs) override {
    Locations sources(graphs[0].inputs().size(), -1);
    std::int64_t next = 0;
    const auto place = [&](const char* key, const std::string& text) {
      Locations inputs;
      for (const std::int64_t location : parse_locations(key, text, std::ssize(sources))) {
        inputs.push_back(sources[location] = next++);
      }
      return inputs;
    };
    num_data_ = std::ssize(place("in_data_locs", data_locs_));
    set_states(place("in_state_locs", state_locs_));
    place("remain_locs", remain_locs_);
    require(next == num_inputs() && std::ranges::count(sources, -1) == 0,
            "its attributes do not match its {} inputs to the subgraph's {}", num_inputs(),
            sources.size());
    return {sources};
  }

  TensorSpecs infer_bodies(TensorSpecs& inputs, std::span<const ShapeValue> values) const override {
    const TensorSpecs data(inputs.begin(), inputs.begin() + num_data_);
    for (const TensorSpec& spec : data) {
      if (!spec.shape.is_known()) throw UnknownShapeError("the shape of its data is not known");
    }
    const std::int64_t count = count_items(data);
    std::ranges::transform(data, inputs.begin(), item_of);
    return infer_iterations(inputs, values, count);
  }

  std::string data_locs_;
  std::string state_locs_;
  std::string remain_locs_;
  std::int64_t num_data_ = 0;
};

class WhileLoop final : public Loop {
 public:
  WhileLoop() : Loop(2) {}

  Tensors run(const Tensors& inputs, RunBody run_body) const override {
    return flattened(while_loop(
        [&](const Tensors& states) { return call(0, with_states(inputs, states), run_body)[0]; },
        [&](const Tensors& states) { return iterate(with_states(inputs, states), run_body); },
        states_in(inputs), max_iterations_));
  }

  std::int64_t most_runs(const TensorSpecs& /*inputs*/) const override { return max_iterations_; }

 private:
  void fields(Fields& fields) override {
    Loop::fields(fields);
    fields.required("max_iterations", max_iterations_);
    fields.required("cond_input_locs", condition_locs_);
    fields.required("func_input_locs", body_locs_);
    fields.required("func_var_locs", state_locs_);
  }

  std::vector<Locations> place_inputs(const std::vector<Symbol>& /*graphs*/) override {
    const Locations sources = parse_locations("func_input_locs", body_locs_, num_inputs());
    Locations states = parse_locations("func_var_locs", state_locs_, std::ssize(sources));
    for (std::int64_t& state : states) state = sources[state];
    set_states(std::move(states));
    return {parse_locations("cond_input_locs", condition_locs_, num_inputs()), sources};
  }

  TensorSpecs infer_bodies(TensorSpecs& inputs, std::span<const ShapeValue> values) const override {
    check_iterations(max_iterations_);
    check_condition(bodies[0].infer(inputs, values)[0]);
    return infer_iterations(inputs, values, max_iterations_);
  }

  std::int64_t max_iterations_ = 0;
  std::string condition_locs_;
  std::string body_locs_;
  std::string state_locs_;
};

class Cond final : public ControlFlow {
 public:
  Cond() : ControlFlow(3) {}

  Tensors run(const Tensors& inputs, RunBody run_body) const override {
    return cond(
        call(0, inputs, run_body)[0], [&] { return call(1, inputs, run_body); },
        [&] { return call(2, inputs, run_body); });
  }

  std::int64_t most_runs(const TensorSpecs& /*inputs*/) const override { return 1; }

  bool has_exact_shapes(std::span<const TensorSpec> inputs) const override {
    TensorSpecs specs(inputs.begin(), inputs.end());
    const std::vector<ShapeValue> unknown(specs.size());
    return ControlFlow::has_exact_shapes(inputs) && shape_inputs().empty() &&
           bodies[1].infer(specs, unknown) == bodies[2].infer(specs, unknown);
  }

 private:
  static constexpr std::array keys{"cond_input_locs", "then_input_locs", "else_input_locs"};

  void fields(Fields& fields) override {
    ControlFlow::fields(fields);
    for (std::size_t i = 0; i < keys.size(); ++i) fields.required(keys[i], locs_[i]);
  }

  std::vector<Locations> place_inputs(const std::vector<Symbol>& /*graphs*/) override {
    std::vector<Locations> sources;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      sources.push_back(parse_locations(keys[i], locs_[i], num_inputs()));
    }
    return sources;
  }

  TensorSpecs infer_bodies(TensorSpecs& inputs, std::span<const ShapeValue> values) const override {
    check_condition(bodies[0].infer(inputs, values)[0]);
    TensorSpecs outputs = bodies[1].infer(inputs, values);
    check_branches(outputs, bodies[2].infer(inputs, values));
    return outputs;
  }

  std::array<std::string, keys.size()> locs_;
};

const bool control_operators_registered = []() noexcept {
  constexpr OpKind general = OpKind::general;
  register_operator<Foreach>({"_foreach", {}, general, {"_npx_foreach"}});
  register_operator<WhileLoop>({"_while_loop", {}, general, {"_npx_while_loop"}});
  register_operator<Cond>({"_cond", {}, general, {"_npx_cond"}});
  return true;
}();

}  // namespace
}  // namespace parton
