#include "formats/onnx/graph_builder.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/onnx/shape_formula.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "graph/splice.h"
#include "ops/onnx/control.h"
#include "ops/onnx/operators.h"
#include "tensor/lowering/node_lowering.h"

namespace parton::onnx {
namespace {

using ValueKind = FileValue::Kind;

// Floats too are literals up to the size of a shape value.
bool suits_literal(const TensorSpec& spec) { return suits_shape_value({spec.shape, DType::int64}); }

// Whether it makes a few integers of a few integers.
bool keeps_extents(const Operator& op, const Operands& inputs) {
  static constexpr std::array<std::string_view, 11> others{
      "Concat",         "transpose",      "onnx.Gather",    "onnx.Slice",
      "onnx.Split",     "onnx.ReduceMax", "onnx.ReduceMin", "onnx.ReduceProd",
      "onnx.ReduceSum", "onnx.CumSum",    "onnx.ScatterND"};
  const std::string& name = op.schema().name;
  if (name == "Cast") return !is_floating(op.attrs().get<DType>("dtype"));
  if (name == "onnx.ConstantOfShape") return inputs[0]->counts_extents;
  return op.schema().kind != OpKind::general || std::ranges::count(others, name) > 0;
}

// Whether its first result is float if its first input is. It may say no in doubt.
bool keeps_floats(const Operator& op) {
  static constexpr std::array<std::string_view, 21> known{
      "Convolution", "BatchNorm",    "Pooling",       "Activation",     "LeakyReLU",
      "relu",        "sigmoid",      "tanh",          "clip",           "Concat",
      "transpose",   "_check_shape", "broadcast_add", "broadcast_sub",  "broadcast_mul",
      "_mul_scalar", "_div_scalar",  "onnx.Conv",     "onnx.HardSwish", "onnx.Pad",
      "onnx.LRN"};
  return std::ranges::count(known, op.schema().name) > 0;
}

Node literal_node(const Tensor& value) {
  return Node::apply("core.constant", "literal", {}, constant_attrs(value));
}

void require_tensor(const Operand& operand) {
  require(operand != nullptr, "an input that it needs is left out");
  require(operand->kind <= ValueKind::data, "not supported: a sequence or an empty value");
}

// Nothing unless the results are small. A node that fails here says why when it is run.
std::optional<Tensors> computed_ahead(const Operator& op, const Operands& inputs) try {
  Tensors constants;
  std::vector<GraphInput> described;
  for (const Operand& input : inputs) {
    constants.push_back(input->constant);
    described.push_back({input->constant.spec()});
  }
  if (!std::ranges::all_of(infer_outputs(op, described), suits_literal)) return std::nullopt;
  return invoke(op.schema().name, constants, op.attrs());
} catch (const Error&) {
  if (is_out_of_memory()) throw;
  return std::nullopt;
}

}  // namespace

Operand make_operand(FileValue value) {
  return std::make_shared<const FileValue>(std::move(value));
}

Operand constant_operand(const Tensor& value, const std::string& name, bool is_widened) {
  const bool is_float = is_floating(value.dtype());
  const bool is_trained = !name.empty() && is_float && value.shape().num_elements() > 1;
  return make_operand(
      {.kind = suits_literal(value.spec()) && !is_trained ? ValueKind::literal : ValueKind::array,
       .constant = value,
       .name = name,
       .is_float = is_float,
       .is_widened = is_widened});
}

Operand integer_operand(std::int64_t value) {
  return constant_operand(Tensor::from(std::vector{value}, {}));
}

Operand GraphBuilder::as_weight(const Operand& operand) {
  if (operand->kind != ValueKind::literal || !operand->is_float) return operand;
  if (!operand->items.empty()) {
    return apply("_np_reshape", {as_weight(operand->items[0])},
                 {{"newshape", operand->constant.shape()}});
  }
  if (operand->name.empty()) return operand;
  FileValue weight = *operand;
  weight.kind = ValueKind::array;
  return weights_.try_emplace(operand, make_operand(std::move(weight))).first->second;
}

Value GraphBuilder::add(Node node, bool is_derived) {
  is_derived_.push_back(is_derived);
  return builder_.add(std::move(node));
}

Operand GraphBuilder::add_input(Node variable, bool is_float) {
  return make_operand({.is_float = is_float, .graph = this, .value = add(std::move(variable))});
}

Operand GraphBuilder::add_slot(int slot) {
  return add_input(Node::variable(fmt::format("input{}", slot), {{slot_key, slot}}), false);
}

// A constant that is no initializer is no weight, so it is marked as a state, and not trained.
Value GraphBuilder::add_array(const FileValue& array) {
  const Value value = add(array.name.empty() ? Node::variable("constant", {{state_key, true}})
                                             : Node::variable(array.name),
                          suits_literal(array.constant.spec()));
  (*arrays_)[builder_.node(value.node).name()] = array.constant;
  return value;
}

Operand GraphBuilder::add_state(const Operand& array) {
  return make_operand({.graph = this, .value = add_array(*array)});
}

Value GraphBuilder::value_of(const Operand& operand) {
  require_tensor(operand);
  if (operand->graph == this) return operand->value;
  if (operand->kind == ValueKind::literal) {  // Each reader has its own, to take into a subgraph.
    return add(literal_node(operand->constant), true);
  }
  if (const auto known = added_.find(operand); known != added_.end()) return known->second;
  if (!is_body()) return added_[operand] = add_array(*operand);
  captures_.push_back(operand);
  return added_[operand] = add_slot(next_slot_++)->value;
}

// A formula takes in small arrays as literals, but cannot reach out of its graph.
FileValue::Kind GraphBuilder::kind_of(const Operand& operand) const {
  if (operand->kind == ValueKind::array && !is_body() && suits_literal(operand->constant.spec())) {
    return ValueKind::derived;
  }
  const bool is_foreign = operand->kind == ValueKind::derived && operand->graph != this;
  return is_foreign ? ValueKind::data : operand->kind;
}

FileValue::Kind GraphBuilder::kind_of_results(const Operator& op, const Operands& inputs) const {
  if (op.reads_only_shapes()) return ValueKind::extents;
  if (dynamic_cast<const DynamicOperator*>(&op) != nullptr || op.behavior(true).random) {
    return ValueKind::data;
  }
  bool are_extents = true;
  bool are_literals = true;
  for (const Operand& input : inputs) {
    const ValueKind kind = kind_of(input);
    if (kind == ValueKind::array || kind == ValueKind::data) return ValueKind::data;
    are_literals = are_literals && kind == ValueKind::literal;
    are_extents = are_extents && kind != ValueKind::derived && !input->is_float;
  }
  if (are_literals) return ValueKind::literal;
  return are_extents && keeps_extents(op, inputs) ? ValueKind::extents : ValueKind::derived;
}

Operands GraphBuilder::apply(std::shared_ptr<const Operator> op, const Operands& inputs) {
  check_input_count(*op, inputs.size());
  std::ranges::for_each(inputs, require_tensor);
  FileValue result{.kind = kind_of_results(*op, inputs), .graph = this};
  Operands results;
  const bool reads_constant = op->reads_only_shapes() && inputs[0]->is_constant();
  if (result.kind == ValueKind::literal || reads_constant) {
    if (const std::optional<Tensors> computed = computed_ahead(*op, inputs)) {
      for (const Tensor& value : *computed) {
        FileValue literal = *constant_operand(value);
        if (op->schema().kind == OpKind::view && !inputs[0]->name.empty())
          literal.items = {inputs[0]};
        results.push_back(make_operand(std::move(literal)));
      }
      return results;
    }
    if (!reads_constant) result.kind = ValueKind::derived;
  }
  result.counts_extents = op->reads_only_shapes() && kind_of(inputs[0]) == ValueKind::extents;
  const bool is_float = keeps_floats(*op) && inputs[0]->is_float;
  const int count = op->num_outputs();
  std::vector<Value> values;
  for (const Operand& input : inputs) values.push_back(value_of(input));
  result.value =
      add(Node::apply(std::move(op), name_, std::move(values)), result.kind == ValueKind::derived);
  for (; result.value.output < count; ++result.value.output) {
    result.is_float = is_float && result.value.output == 0;
    results.push_back(make_operand(result));
  }
  return results;
}

Operand GraphBuilder::apply(std::string_view op, const Operands& inputs, const Options& attrs) {
  return apply(Operator::create(op, attrs), inputs)[0];
}

Operands GraphBuilder::apply_defined(std::string_view op_type, const Operands& inputs,
                                     Options attrs, int num_outputs) {
  const Signature& signature = *find_signature(op_type);
  bool depends_on_data = signature.definition.stand_in != nullptr;
  Operands kept;
  std::string names;
  const auto keep = [&](const Operand& operand, const std::string& name) {
    kept.push_back(operand);
    names += (names.empty() ? "" : ", ") + name;
  };
  for (std::size_t position = 0; position < inputs.size(); ++position) {
    const Operand& operand = inputs[position];
    if (!operand) continue;
    const Signature::Input* const input = signature.input_at(position);
    require(input != nullptr, "it has {} inputs, but takes at most {}", inputs.size(),
            signature.inputs.size());
    const ValueKind kind = input->is_setting ? kind_of(operand) : ValueKind::extents;
    constexpr Index most_elements_of_an_attribute = 1 << 16;
    const bool is_folded =
        input->is_setting && operand->is_constant() &&
        operand->constant.shape().num_elements() <= most_elements_of_an_attribute;
    if (is_folded) {
      attrs.set(input->name, constant_attrs(operand->constant).get("values", ""));
    } else if (kind == ValueKind::derived) {
      keep(add_formula(operand, true), input->name + encoded_suffix);
    } else if (kind != ValueKind::extents) {
      depends_on_data = true;
    }
    const bool is_replaced = is_folded || kind == ValueKind::derived;
    if (!is_replaced || signature.definition.keeps_settings) keep(operand, input->name);
  }
  attrs.set(keys::inputs, "(" + names + ")");
  if (!attrs.contains(keys::opset)) attrs.set(keys::opset, newest_operator_set);
  if (num_outputs != 1) attrs.set(keys::outputs, num_outputs);
  if (!depends_on_data) {
    return apply(Operator::create(fmt::format("{}{}", operator_prefix, op_type), attrs), kept);
  }
  attrs.set(keys::op_type, op_type);
  return apply(Operator::create(dynamic_operator, attrs), kept);
}

Operand GraphBuilder::as_shape_value(const Operand& operand) {
  return operand->graph == this && operand->kind == ValueKind::derived ? add_formula(operand, false)
                                                                       : operand;
}

// All the nodes between it and the nearest shape values, as one node that gives a shape value.
Operand GraphBuilder::add_formula(const Operand& derived, bool is_encoded) {
  constexpr std::size_t most_nodes_of_a_formula = 4096;
  std::map<int, Node> members;
  for (std::vector<int> open{derived->value.node}; !open.empty();) {
    const int index = open.back();
    open.pop_back();
    if (!is_derived_[index] || members.contains(index)) continue;
    const Node& node = builder_.node(index);
    members.emplace(index, node.is_variable() ? literal_node(arrays_->at(node.name())) : node);
    require(members.size() <= most_nodes_of_a_formula,
            "not supported: a shape that takes more than {} nodes", +most_nodes_of_a_formula);
    for (const Value input : builder_.node(index).inputs()) open.push_back(input.node);
  }
  const Excerpt formula = excerpt(members, {derived->value}, [](Value) { return "input"; });
  const Value value =
      add(Node::apply(shape_formula(formula.graph, is_encoded), name_, formula.sources));
  return make_operand({.kind = ValueKind::extents, .graph = this, .value = value});
}

std::string_view GraphBuilder::producer_of(const Operand& operand) const {
  return operand->graph == this ? builder_.node(operand->value.node).op() : std::string_view();
}

Symbol GraphBuilder::finish(const Operands& outputs, bool drops_unused_inputs) {
  std::vector<Value> values;
  for (const Operand& output : outputs) values.push_back(value_of(output));
  const Symbol graph = builder_.build(std::move(values));
  std::vector<bool> kept = reaches_outputs(graph);
  for (const int input : graph.inputs()) {
    if (is_body() || kept[input]) continue;
    kept[input] = arrays_->erase(graph.node(input).name()) == 0 && !drops_unused_inputs;
  }
  return keep_nodes(graph, kept);
}

}  // namespace parton::onnx
