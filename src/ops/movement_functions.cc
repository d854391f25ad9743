// The typed functions of <parton/ops.h> that rearrange, order and index.
#include <parton/ops.h>

#include "ops/call.h"

namespace parton {

Tensor reshape(const Tensor& x, const Shape& shape) {
  return call("Reshape", {x}, {{"shape", shape}});
}
Tensor reshape_like(const Tensor& x, const Tensor& like) { return call("reshape_like", {x, like}); }
Tensor pick(const Tensor& x, const Tensor& indices, int axis, bool keepdims) {
  return call("pick", {x, indices}, {{"axis", axis}, {"keepdims", keepdims}});
}
Tensor flatten(const Tensor& x) { return call("Flatten", {x}); }
Tensor expand_dims(const Tensor& x, int axis) { return call("expand_dims", {x}, {{"axis", axis}}); }
Tensor squeeze(const Tensor& x, const std::optional<Shape>& axes) {
  return call("squeeze", {x}, {{"axis", axes}});
}
Tensor transpose(const Tensor& x, const Shape& axes) {
  return call("transpose", {x}, {{"axes", axes}});
}
Tensor swapaxes(const Tensor& x, int first, int second) {
  return call("SwapAxis", {x}, {{"dim1", first}, {"dim2", second}});
}
Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return call("broadcast_to", {x}, {{"shape", shape}});
}
Tensor slice_axis(const Tensor& x, int axis, int begin, std::optional<int> end) {
  return call("slice_axis", {x}, {{"axis", axis}, {"begin", begin}, {"end", end}});
}
Tensor concat(const Tensors& parts, int axis) {
  return call("Concat", parts, {{"num_args", parts.size()}, {"dim", axis}});
}
Tensors split(const Tensor& x, int parts, int axis) {
  return invoke("SliceChannel", {x}, {{"num_outputs", parts}, {"axis", axis}});
}
Tensor stop_gradient(const Tensor& x) { return call("BlockGrad", {x}); }

Tensor slice(const Tensor& x, const std::vector<SliceRange>& ranges) {
  const auto tuple = [&](auto member) {
    std::string text = "(";
    for (const SliceRange& range : ranges) text += Options::Value(range.*member).text + ",";
    return text + ")";
  };
  return call("slice", {x},
              {{"begin", tuple(&SliceRange::begin)},
               {"end", tuple(&SliceRange::end)},
               {"step", tuple(&SliceRange::step)}});
}
Tensor slice_like(const Tensor& x, const Tensor& like, const Shape& axes) {
  return call("slice_like", {x, like}, {{"axes", axes}});
}
Tensor broadcast_like(const Tensor& x, const Tensor& like) {
  return call("broadcast_like", {x, like});
}
// MXNet takes no negative axes here, so those are resolved, at the cost of a guard.
Tensor flip(const Tensor& x, const Shape& axes) {
  Shape resolved;
  for (const std::int64_t axis : axes) {
    resolved.push_back(axis < 0 ? x.shape().index_of(static_cast<int>(axis)) : axis);
  }
  return call("reverse", {x}, {{"axis", resolved}});
}
Tensor tile(const Tensor& x, const Shape& times) { return call("tile", {x}, {{"reps", times}}); }
Tensor repeat(const Tensor& x, int times, int axis) {
  return call("repeat", {x}, {{"repeats", times}, {"axis", axis}});
}
Tensor depth_to_space(const Tensor& x, int block) {
  return call("depth_to_space", {x}, {{"block_size", block}});
}
Tensor space_to_depth(const Tensor& x, int block) {
  return call("space_to_depth", {x}, {{"block_size", block}});
}
Tensor stack(const Tensors& parts, int axis) {
  return call("stack", parts, {{"num_args", parts.size()}, {"axis", axis}});
}

Tensor sort(const Tensor& x, int axis, bool ascending) {
  return call("sort", {x}, {{"axis", axis}, {"is_ascend", ascending}});
}
Tensor argsort(const Tensor& x, int axis, bool ascending) {
  return call("argsort", {x}, {{"axis", axis}, {"is_ascend", ascending}, {"dtype", DType::int64}});
}
TopK topk(const Tensor& x, int k, int axis) {
  const Tensors both =
      invoke("topk", {x}, {{"k", k}, {"axis", axis}, {"ret_typ", "both"}, {"dtype", DType::int64}});
  return {both[0], both[1]};
}

Tensor take(const Tensor& x, const Tensor& indices, int axis) {
  return call("take", {x, indices}, {{"axis", axis}});
}
Tensor gather_nd(const Tensor& x, const Tensor& indices) { return call("gather_nd", {x, indices}); }
Tensor scatter_nd(const Tensor& x, const Tensor& indices, const Shape& shape) {
  return call("scatter_nd", {x, indices}, {{"shape", shape}});
}
Tensor one_hot(const Tensor& indices, std::int64_t depth, DType dtype) {
  return call("one_hot", {indices}, {{"depth", depth}, {"dtype", dtype}});
}

Tensor sequence_mask(const Tensor& x, const Tensor& lengths, double value, int time_axis) {
  return call("SequenceMask", {x, lengths},
              {{"use_sequence_length", true}, {"value", value}, {"axis", time_axis}});
}
Tensor sequence_last(const Tensor& x, const Tensor& lengths, int time_axis) {
  return call("SequenceLast", {x, lengths}, {{"use_sequence_length", true}, {"axis", time_axis}});
}
Tensor sequence_reverse(const Tensor& x, const Tensor& lengths) {
  return call("SequenceReverse", {x, lengths}, {{"use_sequence_length", true}});
}

}  // namespace parton
