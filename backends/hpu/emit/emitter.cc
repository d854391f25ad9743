#include "emit/emitter.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/padding.h"

namespace parton::hpu {
namespace {

void emit(Emitter& to, Site at, const op::Input& input) {
  to.define(at.result(), to.program.add_input(input.index, at.op.outputs[0],
                                              to.weights_are_fixed && at.op.is_constant));
}

void emit(Emitter& to, Site at, const op::Literal& literal) {
  to.define(at.result(), to.program.add_literal(at.op.outputs[0], literal.elements.data()));
}

void emit(Emitter& to, Site at, const op::Folded& folded) {
  to.define(at.result(), to.program.add_folded(at.op.outputs[0], folded.fold));
}

void emit(Emitter& to, Site at, const op::Range& /*range*/) {
  to.define(at.result(),
            dense_view(View::counting, at.op.outputs[0], row_major(at.op.shape().rank())));
}

void emit(Emitter& /*to*/, Site /*at*/, const op::Map& /*map*/) {
  throw std::logic_error("a map has joined no chain");
}

void emit(Emitter& to, Site at, const op::Chain& chain) {
  std::vector<View> operands;
  for (const Value input : at.op.inputs) operands.push_back(to.view(input));
  std::vector<View> outputs;
  for (int i = 0; i < std::ssize(at.op.outputs); ++i) {
    outputs.push_back(to.allocate(at.result(i), to.layout_for(at.result(i), operands)));
  }
  add_elementwise(to.program, chain.name, chain.formula, operands, outputs);
}

void emit(Emitter& to, Site at, const op::Check& check) {
  add_check(to.program, to.dense(at.input(0), to.layout_for(at.input(0), {to.view(at.input(0))})),
            check.message);
}

View block_at(View whole, const Shape& corner, const Shape& shape) {
  for (int axis = 0; axis < shape.rank(); ++axis)
    whole = narrowed(whole, axis, corner[axis], shape[axis]);
  return whole;
}

}  // namespace

View Emitter::view(Value value, const Layout& layout, FunctionRef<bool(const View&)> suits) {
  const View& present = view(value);
  if (present.buffer != View::counting && suits(present)) return present;
  std::vector<View>& copies = copies_[value];
  if (const auto found = std::ranges::find_if(copies, suits); found != copies.end()) return *found;
  const View& copy = copies.emplace_back(program.add_temporary(graph.spec(value), layout));
  suits_padding(present, copy) ? add_padding(program, present, copy)
                               : add_copy(program, present, copy);
  return copy;
}

View Emitter::dense(Value value, const Layout& layout) {
  return view(value, layout, [&](const View& candidate) { return is_dense(candidate, layout); });
}

View Emitter::matrix(Value value, const Layout& layout, Index columns) {
  const auto matrix_of = [&](const View& candidate) {
    return as_matrix(permuted(candidate, layout), columns);
  };
  return matrix_of(view(value, layout,
                        [&](const View& candidate) { return matrix_of(candidate).has_value(); }))
      .value_or(View());
}

View Emitter::rows(Value value, int axis) {
  const Shape& shape = graph.shape(value);
  return matrix(value, with_innermost(shape.rank(), axis), shape[axis]);
}

View Emitter::allocate(Value value, const Layout& layout) {
  if (const auto begun = views_.find(value); begun != views_.end()) return begun->second;
  const Place& place = graph.places.at(value);
  if (place.container < 0) return allocate_dense(value, layout);
  const Value container{place.container};
  const View whole =
      views_.contains(container) ? view(container) : dense_view(0, graph.spec(container), layout);
  const Shape& shape = graph.shape(value);
  const bool fits = graph.producer(container).as<op::Pad>() != nullptr ||
                    as_rows(block_at(whole, place.corner, shape), static_cast<int>(layout[-1]));
  if (!fits) return allocate_dense(value, layout);
  if (!views_.contains(container)) allocate_dense(container, layout);
  return views_[value] = block_at(view(container), place.corner, shape);
}

View Emitter::allocate_rows(Value value, int axis) {
  return as_rows(allocate(value, with_innermost(graph.shape(value).rank(), axis)), axis)
      .value_or(View());
}

View Emitter::allocate_dense(Value value, const Layout& layout) {
  return views_[value] = program.add_temporary(graph.spec(value), layout);
}

Layout Emitter::layout_for(Value value, const std::vector<View>& like) const {
  if (const std::optional<Layout>& wanted = graph.places.at(value).layout) return *wanted;
  const Shape& shape = graph.shape(value);
  for (const View& view : like) {
    if (view.shape == shape && view.buffer != View::counting && !repeats(view))
      return layout_of(view);
  }
  return row_major(shape.rank());
}

void emit_kernels(const Graph& graph, Program& program, bool weights_are_fixed) {
  Emitter to(graph, program, weights_are_fixed);
  for (int index = 0; index < std::ssize(graph.ops); ++index) {
    const Op& op = graph.ops[index];
    program.current_nodes = op.nodes;
    std::visit([&](const auto& operation) { emit(to, {op, index}, operation); }, op.operation);
  }
  for (int index = 0; index < std::ssize(graph.outputs); ++index) {
    const Value value = graph.outputs[index];
    if (graph.shape(value).num_elements() == 0 || program.try_make_output(to.view(value), index))
      continue;
    add_copy(program, to.view(value), program.add_output(index, graph.spec(value)));
  }
}

}  // namespace parton::hpu
