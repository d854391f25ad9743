// Operators that only move elements. Most become a change of view, and cost nothing.
#include "compiler/rules.h"

namespace parton::hpu {
namespace {

void lower_identity(Lowering& lowering, const Node& node) {
  lowering.define({node.index()}, lowering.expression(node.inputs()[0]));
}

void lower_reshape(Lowering& lowering, const Node& node) {
  const Value input = node.inputs()[0];
  const Shape& shape = node.output_specs()[0].shape;
  if (shape == lowering.shape_of(input)) return lower_identity(lowering, node);
  const auto suits = [&](const View& view) { return reshaped(view, shape).has_value(); };
  const View source = lowering.view(input, row_major(lowering.shape_of(input).rank()), suits);
  lowering.define({node.index()}, reshaped(source, shape).value_or(View()));
}

void lower_transpose(Lowering& lowering, const Node& node) {
  const int rank = node.output_specs()[0].shape.rank();
  Shape axes = node.attrs().get("axes", row_major(rank));
  if (axes.rank() <= 0) {
    axes = {};
    for (int axis = rank - 1; axis >= 0; --axis) axes.push_back(axis);
  }
  if (node.op() == "SwapAxis") {
    std::swap(axes[node.attrs().get<int>("dim1")], axes[node.attrs().get<int>("dim2")]);
  }
  lowering.define({node.index()}, permuted(lowering.view(node.inputs()[0]), axes));
}

void lower_slice(Lowering& lowering, const Node& node) {
  const View whole = lowering.view(node.inputs()[0]);
  const int axis = node.attrs().get<int>("axis");
  const auto begin = node.attrs().get<Index>("begin");
  lowering.define({node.index()},
                  narrowed(whole, axis, begin < 0 ? begin + whole.shape[axis] : begin,
                           node.output_specs()[0].shape[axis]));
}

void lower_split(Lowering& lowering, const Node& node) {
  const View whole = lowering.view(node.inputs()[0]);
  const int axis = node.attrs().get<int>("axis");
  const Index extent = whole.shape[axis] / node.num_outputs();
  for (int part = 0; part < node.num_outputs(); ++part) {
    const View view = narrowed(whole, axis, part * extent, extent);
    const Shape& shape = node.output_specs()[part].shape;
    lowering.define({node.index(), part},
                    shape == view.shape ? view : reshaped(view, shape).value_or(View()));
  }
}

void lower_concat(Lowering& lowering, const Node& node) {
  const int axis = node.attrs().get<int>("dim");
  const View first = lowering.view(node.inputs()[0]);
  const int rank = first.shape.rank();
  const bool channels_last = rank > 2 && first.strides[1] == 1 && as_rows(first, 1);
  const View whole =
      lowering.allocate({node.index()}, channels_last ? with_innermost(rank, 1) : row_major(rank));
  Index begin = 0;
  for (const Value input : node.inputs()) {
    const View part = narrowed(whole, axis, begin, lowering.shape_of(input)[axis]);
    const Expression source = lowering.expression(input);
    if (source.view != part) add_elementwise(lowering.program(), source, part);
    begin += part.shape[axis];
  }
}

}  // namespace

void add_movement_rules(Rules& rules) {
  for (const char* op :
       {"Reshape", "_np_reshape", "_npx_reshape", "_np_squeeze", "_np_copy", "reshape_like",
        "Flatten", "expand_dims", "squeeze", "_copy", "BlockGrad"}) {
    rules[op] = {lower_reshape};
  }
  rules["Dropout"] = {lower_identity, [](const Node& node) -> Objection {
                        if (!node.has_effects(false)) return std::nullopt;
                        return "it draws random numbers in inference too";
                      }};
  rules["transpose"] = rules["_np_transpose"] = rules["SwapAxis"] = {lower_transpose};
  rules["slice_axis"] = {lower_slice};
  rules["SliceChannel"] = {lower_split};
  rules["Concat"] = {lower_concat};
}

}  // namespace parton::hpu
