#include "compiler/lowering.h"

#include <algorithm>

namespace parton::hpu {
namespace {

// That of the first operand that is not broadcast, so that at least that one is read in order.
std::optional<Layout> natural_layout(const Expression& expression, const Shape& shape) {
  if (expression.view) {
    return expression.view.shape == shape ? std::optional(layout_of(expression.view))
                                          : std::nullopt;
  }
  for (const Expression& argument : expression.arguments) {
    if (std::optional<Layout> layout = natural_layout(argument, shape)) return layout;
  }
  return std::nullopt;
}

Expression rounded(Expression value) {
  return {Function::round_to_bfloat16, {std::move(value)}, "rounding to bfloat16"};
}

}  // namespace

Lowering::Lowering(const Symbol& graph, Program& program, const Settings& settings)
    : graph_(graph),
      program_(program),
      settings_(settings),
      uses_(graph),
      fused_(graph.nodes().size()) {
  for (int input = 0; input < std::ssize(graph.inputs()); ++input) {
    const Value value{graph.inputs()[input]};
    values_.emplace(value,
                    program.add_input(input, shape_of(value),
                                      settings.pack_ahead && graph.producer(value).is_constant()));
  }
  plan_concatenations();
}

// Backwards, so that a concatenation that is part of a later one passes its place on.
void Lowering::plan_concatenations() {
  for (int index = static_cast<int>(graph_.nodes().size()) - 1; index >= 0; --index) {
    const Node* const node = &graph_.node(index);
    if (node->op() != "Concat") continue;
    const Shape& shape = shape_of({node->index()});
    if (shape.rank() < 3 || shape.index_of(node->attrs().get<int>("dim")) != 1) continue;
    Placement next =
        placements_.try_emplace({node->index()}, Placement{node->index(), 0}).first->second;
    for (const Value input : node->inputs()) {
      placements_.try_emplace(input, next);
      next.channel += shape_of(input)[1];
    }
  }
}

void Lowering::mark_fused(const Node& node) {
  fused_[node.index()] = true;
  program_.current_nodes.push_back(node.index());
}

void Lowering::replace(std::vector<int> nodes, std::function<void()> lower) {
  for (const int node : nodes) fused_[node] = true;
  const int last = nodes.back();
  replacements_.emplace(last, Replacement{std::move(nodes), std::move(lower)});
}

void Lowering::lower_all(FunctionRef<void(const Node&)> rule) {
  for (const Node& node : graph_.nodes()) {
    if (const auto found = replacements_.find(node.index()); found != replacements_.end()) {
      program_.current_nodes = found->second.nodes;
      found->second.lower();
    } else if (!node.is_variable() && !is_fused(node)) {
      program_.current_nodes = {node.index()};
      rule(node);
      if (!settings_.rounds_results_of(node)) continue;
      for (int output = 0; output < node.num_outputs(); ++output) {
        define({node.index(), output}, rounded(expression({node.index(), output})));
      }
    }
  }
}

void Lowering::define(Value value, Expression expression) {
  if (!expression.view && expression.node < 0 &&
      expression.function != Function::round_to_bfloat16) {
    expression.node = value.node;
  }
  // A function adds itself and up to two more arguments, each of which may be this large.
  const bool may_wait =
      uses_.count(value) == 1 && expression.size() <= (max_expression_size - 1) / 3;
  values_.insert_or_assign(value, std::move(expression));
  if (!may_wait) view(value);
}

View Lowering::store(Value value, const Layout& layout) {
  const Expression source = expression(value);
  const View target =
      source.view ? copies_[value].emplace_back(program_.add_temporary(shape_of(value), layout))
                  : allocate(value, layout);
  add_elementwise(program_, source, target);
  return target;
}

View Lowering::view(Value value) {
  const Expression& source = values_.at(value);
  if (source.view) return source.view;
  const Shape& shape = shape_of(value);
  return store(value, natural_layout(source, shape).value_or(row_major(shape.rank())));
}

View Lowering::view(Value value, const Layout& layout, FunctionRef<bool(const View&)> suits) {
  if (const View& present = values_.at(value).view; present && suits(present)) return present;
  for (const View& copy : copies_[value]) {
    if (suits(copy)) return copy;
  }
  const View stored = store(value, layout);
  return suits(stored) ? stored
                       : store(value, layout);  // The first may be part of a concatenation.
}

View Lowering::rows(Value value, int axis) {
  const auto suits = [axis](const View& candidate) { return as_rows(candidate, axis).has_value(); };
  return as_rows(view(value, with_innermost(shape_of(value).rank(), axis), suits), axis)
      .value_or(View());
}

View Lowering::dense(Value value) {
  const Shape& shape = shape_of(value);
  return view(value, row_major(shape.rank()), [&](const View& candidate) {
    const std::optional<View> flat = reshaped(candidate, {shape.num_elements()});
    return flat && as_rows(*flat, 0);
  });
}

Value Lowering::operand(const Node& node, int input) {
  const Value value = node.inputs()[input];
  if (!settings_.in_bfloat16(node)) return value;
  values_.try_emplace(rounded_twin(value), rounded(expression(value)));
  return rounded_twin(value);
}

View Lowering::allocate(Value value, const Layout& layout) {
  const Shape& shape = shape_of(value);
  const auto placement = placements_.find(value);
  View target;
  if (placement != placements_.end() && layout == with_innermost(shape.rank(), 1)) {
    View& whole = concat_buffers_[placement->second.concat];
    if (!whole) whole = program_.add_temporary(shape_of({placement->second.concat}), layout);
    target = narrowed(whole, 1, placement->second.channel, shape[1]);
  } else {
    target = program_.add_temporary(shape, layout);
  }
  values_.insert_or_assign(value, target);
  return target;
}

View Lowering::allocate_rows(Value value, int axis) {
  return as_rows(allocate(value, with_innermost(shape_of(value).rank(), axis)), axis)
      .value_or(View());
}

void Lowering::bind_outputs() {
  for (int index = 0; index < std::ssize(graph_.outputs()); ++index) {
    const Value value = graph_.outputs()[index];
    const Expression source = expression(value);
    if (source.view && program_.try_make_output(source.view, index)) continue;
    add_elementwise(program_, source, program_.add_output(index, shape_of(value)));
  }
}

}  // namespace parton::hpu
