// Operations that only move elements. Most become a change of view, and cost nothing.
#include <algorithm>

#include "emit/emitter.h"
#include "kernels/elementwise.h"
#include "kernels/indexing.h"
#include "kernels/padding.h"
#include "kernels/stored_panels.h"

namespace parton::hpu {
namespace {

Layout image_layout_of(const View& view) {
  const int rank = view.shape.rank();
  const bool is_channels_last =
      rank > 2 && view.strides[channel_axis] == 1 && as_rows(view, channel_axis);
  return is_channels_last ? with_innermost(rank, channel_axis) : row_major(rank);
}

// Fills the two borders along one axis. `inside` is the padded tensor without the borders of the
// earlier axes, which are filled already.
void fill_borders(Program& program, const View& value, const View& inside, int axis, Index before,
                  Index extent) {
  const Index after = inside.shape[axis] - before - extent;
  if (before > 0 && before == after && inside.shape.rank() < Shape::max_rank) {
    View both = narrowed(inside, axis, 0, before);  // One copy fills both, by an added axis.
    both.shape.push_back(2);
    both.strides.push_back((before + extent) * inside.strides[axis]);
    return add_copy(program, value, both);
  }
  if (before > 0) add_copy(program, value, narrowed(inside, axis, 0, before));
  if (after > 0) add_copy(program, value, narrowed(inside, axis, before + extent, after));
}

// The two tensors of a gather or a scatter, each as three axes: the table, and the "listed" tensor,
// which has a slice of the table for each index. With one axis of indices the two have the same
// rank, and can keep their layout.
class IndexedViews {
 public:
  IndexedViews(const Emitter& to, Site at, int axis, Value laid_out)
      : table_(to.graph.shape(at.input(0))), count_(to.graph.shape(at.input(1)).num_elements()) {
    const Shape& indices = to.graph.shape(at.input(1));
    const View& model = to.view(laid_out);
    table_layout =
        indices.rank() == 1 && !repeats(model) ? image_layout_of(model) : row_major(table_.rank());
    listed_layout =
        indices.rank() == 1 ? table_layout : row_major(table_.rank() - 1 + indices.rank());
    for (int i = 0; table_layout[i] != axis; ++i)
      outer_ *= table_[static_cast<int>(table_layout[i])];
    extent_ = table_[axis];
  }

  View table(const View& dense) const { return as_three_axes(dense, extent_); }
  View listed(const View& dense) const { return as_three_axes(dense, count_); }

  Layout table_layout;
  Layout listed_layout;

 private:
  View as_three_axes(const View& dense, Index middle) const {
    const Shape shape{outer_, middle, table_.num_elements() / outer_ / extent_};
    return {dense.buffer, dense.offset, shape, row_major_strides(shape), dense.dtype};
  }

  Shape table_;
  Index count_;
  Index outer_ = 1;
  Index extent_ = 1;
};

bool is_packed_as_stored(const Emitter& to, Value table) {
  const auto packs_it = [&](const Op& op) {
    const auto* const layer = op.as<op::Layer>();
    return layer != nullptr && layer->method == op::Layer::Method::dense && !layer->is_transposed &&
           layer->bfloat16 != op::Layer::Bfloat16::pairs && op.inputs[1] == table;
  };
  return size_of(to.graph.spec(table).dtype) == 2 && to.program.is_known_ahead(to.view(table)) &&
         std::ranges::any_of(to.graph.ops, packs_it);
}

}  // namespace

void emit(Emitter& to, Site at, const op::Reshape& /*reshape*/) {
  const auto suits = [&](const View& view) { return reshaped(view, at.op.shape()).has_value(); };
  const View& present = to.view(at.input(0));
  const View source =
      suits(present) ? present : to.view(at.input(0), row_major(present.shape.rank()), suits);
  to.define(at.result(), reshaped(source, at.op.shape()).value_or(View()));
}

void emit(Emitter& to, Site at, const op::Transpose& transpose) {
  to.define(at.result(), permuted(to.view(at.input(0)), transpose.axes));
}

void emit(Emitter& to, Site at, const op::Broadcast& /*broadcast*/) {
  to.define(at.result(), broadcast(to.view(at.input(0)), at.op.shape()));
}

void emit(Emitter& to, Site at, const op::Slice& slice) {
  View view = to.view(at.input(0));
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    view = narrowed(view, axis, slice.begin[axis], at.op.shape()[axis]);
    if (view.shape[axis] > 1) view.strides[axis] *= slice.step[axis];
  }
  to.define(at.result(), view);
}

void emit(Emitter& to, Site at, const op::Concatenate& concatenate) {
  const View whole = to.allocate(at.result(), image_layout_of(to.view(at.input(0))));
  Index begin = 0;
  for (const Value input : at.op.inputs) {
    const View& source = to.view(input);
    const View part = narrowed(whole, concatenate.axis, begin, source.shape[concatenate.axis]);
    if (source != part) add_copy(to.program, source, part);
    begin += source.shape[concatenate.axis];
  }
}

void emit(Emitter& to, Site at, const op::Pad& pad) {
  const View& source = to.view(at.input(0));
  View value = to.view(at.input(1));
  value.shape = value.strides = {};
  View inside = to.allocate(
      at.result(), to.graph.places.at(at.result()).layout.value_or(image_layout_of(source)));
  const bool has_gaps = std::ranges::any_of(pad.between, [](Index count) { return count > 0; });
  if (!has_gaps && source.buffer != inside.buffer && suits_padding(source, inside))
    return add_padding(to.program, source, inside, value, pad.before[2], pad.before[3]);
  if (has_gaps) add_copy(to.program, value, inside);
  for (int axis = 0; axis < source.shape.rank(); ++axis) {
    if (!has_gaps)
      fill_borders(to.program, value, inside, axis, pad.before[axis], source.shape[axis]);
    inside = narrowed(inside, axis, pad.before[axis], source.shape[axis]);
    if (source.shape[axis] > 1) inside.strides[axis] *= pad.between[axis] + 1;
  }
  if (source != inside) add_copy(to.program, source, inside);
}

void emit(Emitter& to, Site at, const op::Gather& gather) {
  if (gather.axis == 0 && is_packed_as_stored(to, at.input(0))) {
    const View indices = to.dense(at.input(1));
    return add_gather_from_panels(to.program, to.view(at.input(0)), indices,
                                  to.allocate_dense(at.result(), row_major(at.op.shape().rank())));
  }
  const IndexedViews views(to, at, gather.axis, at.input(0));
  const View table = views.table(to.dense(at.input(0), views.table_layout));
  const View indices = to.dense(at.input(1));
  add_gather(to.program, table, indices,
             views.listed(to.allocate_dense(at.result(), views.listed_layout)));
}

void emit(Emitter& to, Site at, const op::Scatter& scatter) {
  const IndexedViews views(to, at, scatter.axis, at.input(2));
  const View updates = views.listed(to.dense(at.input(2), views.listed_layout));
  const View indices = to.dense(at.input(1));
  const View table = to.allocate_dense(at.result(), views.table_layout);
  add_copy(to.program, to.view(at.input(0)), table);
  add_index_update(to.program, scatter.adds, views.table(table), indices, updates);
}

}  // namespace parton::hpu
