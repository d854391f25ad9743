// Shape and type inference over a whole graph.
#include <algorithm>

#include <parton/symbol.h>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/open_extents.h"
#include "graph/shape_rule.h"
#include "graph/symbol_data.h"

namespace parton {
namespace {

void append_known(std::vector<ShapeValue>& values, std::size_t position, const ShapeValue& value) {
  if (!value) return;
  values.resize(position);
  values.push_back(value);
}

std::optional<TensorSpecs> infer_operator(const Node& node, TensorSpecs& inputs, bool require_all,
                                          ShapeValues& values) {
  try {
    TensorSpecs outputs = infer_outputs(*node.kernel(), inputs, values.inputs);
    values.outputs = evaluate_shape_values(*node.kernel(), inputs, values.inputs, outputs);
    return outputs;
  } catch (const UnknownShapeError& error) {
    if (!require_all) return std::nullopt;
    rethrow_at({location_of(node), error.what()});
  } catch (const Error& error) {
    rethrow_at({location_of(node), error.what()});
  }
}

std::optional<TensorSpecs> infer_subgraph(const Node& node, TensorSpecs& inputs, bool require_all,
                                          ShapeValues& values) {
  const Symbol& plain = node.subgraph()->body;
  std::vector<GraphInput> body_inputs(plain.inputs().size());
  for (std::size_t i = 0; i < body_inputs.size(); ++i) {
    body_inputs[i] = {inputs[i], node.is_constant_input(static_cast<int>(i))};
    if (i < values.inputs.size()) body_inputs[i].value = values.inputs[i];
  }
  const Symbol body = require_all ? plain.infer_all(body_inputs) : plain.infer(body_inputs);
  if (!std::ranges::all_of(body.nodes(), &Node::has_specs)) return std::nullopt;
  for (std::size_t i = 0; i < body_inputs.size(); ++i) inputs[i] = body.spec_of({body.inputs()[i]});
  TensorSpecs outputs;
  for (const Value output : body.outputs()) {
    append_known(values.outputs, outputs.size(), body.producer(output).output_value(output.output));
    outputs.push_back(body.spec_of(output));
  }
  values.body = std::make_shared<const Symbol>(body);
  return outputs;
}

}  // namespace

std::optional<TensorSpecs> infer_node(const Node& node, TensorSpecs& inputs, bool require_all,
                                      ShapeValues& values) {
  return (node.kernel() ? infer_operator : infer_subgraph)(node, inputs, require_all, values);
}

Symbol Symbol::infer(std::span<const GraphInput> inputs) const {
  return settle_open_extents(*this, inputs).run_inference(inputs, false);
}

Symbol Symbol::infer_all(std::span<const GraphInput> inputs) const {
  if (!data_->fully_inferred) require_known_operators(*this);
  return settle_open_extents(*this, inputs).run_inference(inputs, true);
}

bool Symbol::is_inferred_for(std::span<const GraphInput> given) const {
  return data_->fully_inferred &&
         std::ranges::equal(inputs(), given, [&](int index, const GraphInput& input) {
           return node(index).is_constant() == input.constant && spec_of({index}) == input.spec &&
                  node(index).output_value(0) == input.value;
         });
}

Symbol Symbol::run_inference(std::span<const GraphInput> given, bool require_all) const {
  require(given.size() == inputs().size(), "the graph has {} inputs, but {} were described",
          inputs().size(), given.size());
  if (is_inferred_for(given)) return *this;
  auto data = std::make_shared<Data>(*data_);
  std::vector<Node>& nodes = data->nodes;
  std::vector<const TensorSpec*> declared(nodes.size());
  const auto settle = [&](Node& variable, const TensorSpec& spec, const ShapeValue& value = {}) {
    if (!spec.shape.is_known()) return;
    Node::Specs specs{{}, {spec}};
    append_known(specs.output_values, 0, value);
    variable.specs_ = std::make_shared<const Node::Specs>(std::move(specs));
  };
  for (Node& node : nodes) node.specs_ = nullptr;
  for (std::size_t i = 0; i < given.size(); ++i) {
    declared[inputs()[i]] = &given[i].spec;
    nodes[inputs()[i]].constant_ = given[i].constant;
    settle(nodes[inputs()[i]], given[i].spec, given[i].value);
  }

  std::shared_ptr<const Node::Specs> latest;
  TensorSpecs input_specs;
  std::vector<bool> guessed(nodes.size());  // Whether a node's specs are stand-ins.
  for (Node& node : nodes) {
    if (node.is_variable()) continue;
    input_specs.clear();
    ShapeValues values;
    bool blocked = node.is_unknown();
    node.constant_ = !may_have_effects(node);
    node.constant_inputs_.clear();
    for (const Value& input : node.inputs()) {
      const Node& source = nodes[input.node];
      if (source.constant_) {
        node.constant_inputs_.resize(&input - node.inputs().data());
        node.constant_inputs_.push_back(true);
      }
      node.constant_ = node.constant_ && source.constant_;
      if (guessed[input.node]) guessed[node.index()] = true;
      if (source.has_specs()) {
        append_known(values.inputs, input_specs.size(), source.output_value(input.output));
        input_specs.push_back(source.output_specs()[input.output]);
      } else if (source.is_variable()) {
        input_specs.push_back(*declared[input.node]);
      } else {
        blocked = true;
      }
    }
    if (blocked) continue;
    std::optional<TensorSpecs> outputs;
    try {
      outputs = infer_node(node, input_specs, require_all, values);
    } catch (const Error&) {
      if (require_all || !guessed[node.index()] || is_out_of_memory()) throw;
    }
    if (!outputs) continue;
    if (const DynamicOperator* const dynamic = as_dynamic(node)) {
      if (!dynamic->has_exact_shapes(input_specs)) guessed[node.index()] = true;
    }
    for (std::size_t i = 0; i < input_specs.size(); ++i) {
      Node& source = nodes[node.inputs()[i].node];
      if (!source.has_specs()) settle(source, input_specs[i]);
    }
    // Consecutive operators often have the same specs, and then share one copy of them.
    if (!latest || latest->body || values.body || latest->inputs != input_specs ||
        latest->outputs != *outputs || latest->input_values != values.inputs ||
        latest->output_values != values.outputs) {
      latest = std::make_shared<const Node::Specs>(
          Node::Specs{input_specs, std::move(*outputs), std::move(values.inputs),
                      std::move(values.outputs), std::move(values.body)});
    }
    node.specs_ = latest;
  }

  for (const Node& node : nodes) {
    require(!require_all || node.has_specs(), "the shape of '{}' cannot be inferred", node.name());
  }
  data->fully_inferred = std::ranges::all_of(nodes, &Node::has_specs);
  Symbol result = *this;
  result.data_ = std::move(data);
  return result;
}

}  // namespace parton
