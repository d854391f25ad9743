// ONNX's operators that give elements another shape, or take regular parts of them.
#include <numeric>

#include <parton/ops.h>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"
#include "ops/strided.h"

namespace parton::onnx {
namespace {

Tensor reshaped_as_asked(const Call& call) {
  const Shape old = call.x().shape();
  Shape shape(call.integers("shape"));
  std::optional<int> open;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) shape[axis] = old[axis];
    if (shape[axis] >= 0) continue;
    require(shape[axis] == -1 && !open, "only one extent may be negative, and that is -1");
    shape[*(open = axis)] = 1;
  }
  if (open) {
    require(shape.num_elements() > 0, "-1 cannot be inferred beside an extent of 0");
    shape[*open] = old.num_elements() / shape.num_elements();
  }
  return core::reshape(call.x(), shape);
}

Tensor flattened_to_matrix(const Call& call) {
  const Shape shape = call.x().shape();
  const int axis =
      call.integer("axis", 1) == shape.rank() ? shape.rank() : call.axis("axis", 1, shape.rank());
  return core::reshape(call.x(),
                       {shape.slice(0, axis).num_elements(), shape.slice(axis).num_elements()});
}

Tensor squeezed(const Call& call) {
  const Shape old = call.x().shape();
  const Shape axes = axes_from_start(call.integers("axes", {}), old.rank());
  Shape shape;
  for (int axis = 0; axis < old.rank(); ++axis) {
    const bool goes = axes.rank() > 0 ? std::ranges::count(axes, axis) > 0 : old[axis] == 1;
    require(!goes || old[axis] == 1, "axis {} has extent {}, not 1", axis, old[axis]);
    if (!goes) shape.push_back(old[axis]);
  }
  return core::reshape(call.x(), shape);
}

Tensor unsqueezed(const Call& call) {
  const Shape old = call.x().shape();
  const Integers given = call.integers("axes");
  const int rank = old.rank() + Shape(given).rank();
  const Shape axes = axes_from_start(given, rank);
  Shape shape;
  for (int axis = 0, next = 0; axis < rank; ++axis) {
    shape.push_back(std::ranges::count(axes, axis) > 0 ? 1 : old[next++]);
  }
  return core::reshape(call.x(), shape);
}

// By default, the first `count`.
Shape listed_axes(const Call& call, std::size_t count) {
  Integers leading(count);
  std::iota(leading.begin(), leading.end(), 0);
  const Shape axes = axes_from_start(call.integers("axes", leading), call.x().shape().rank());
  require(std::cmp_equal(axes.rank(), count), "it has {} axes, expected {}", axes.rank(), count);
  return axes;
}

Tensors sliced(const Call& call) {
  const Integers starts = call.integers("starts");
  const Integers ends = call.integers("ends");
  const Integers steps = call.integers("steps", Integers(starts.size(), 1));
  require(ends.size() == starts.size() && steps.size() == starts.size(),
          "'starts', 'ends' and 'steps' differ in length");
  const Shape axes = listed_axes(call, starts.size());
  Shape shape = call.x().shape();
  Shape begin = Shape::filled(shape.rank(), 0);
  Shape step = Shape::filled(shape.rank(), 1);
  for (int i = 0; i < axes.rank(); ++i) {
    require(steps[i] != 0, "a step is 0");
    const auto axis = static_cast<int>(axes[i]);
    const Index extent = shape[axis];
    if (extent == 0) continue;
    const Index back = steps[i] < 0 ? 1 : 0;
    const auto placed = [&](Index position, Index least) {
      return std::clamp(position < 0 ? position + extent : position, least, extent - back);
    };
    const Index first = placed(starts[i], 0);
    const Index span = back == 1 ? first - placed(ends[i], -1) : placed(ends[i], 0) - first;
    step[axis] = std::clamp(steps[i], -extent, extent);
    shape[axis] = span > 0 ? ops::ceil_div(span, std::abs(step[axis])) : 0;
    begin[axis] = span > 0 ? first : 0;
  }
  return {core::slice(call.x(), begin, step, shape)};
}

Tensors split_parts(const Call& call) {
  const int axis = call.axis("axis", 0, call.x().shape().rank());
  const Index extent = call.x().shape()[axis];
  const Index count = call.num_outputs();
  require(call.integer("num_outputs", count) == count, "num_outputs is not its number of outputs");
  Integers sizes = call.integers("split", {});
  if (sizes.empty()) {
    require(call.opset() >= 18 || extent % count == 0, "{} cannot be split into {} equal parts",
            extent, count);
    sizes.assign(count, ops::ceil_div(extent, count));
    sizes.back() = extent - (count - 1) * sizes[0];
  }
  Tensors parts;
  Index begin = 0;
  for (const Index size : sizes) {
    if (size < 0 || size > extent - begin) break;
    parts.push_back(core::narrow(call.x(), axis, size > 0 ? begin : 0, size));
    begin += size;
  }
  require(std::ssize(sizes) == count && parts.size() == sizes.size() && begin == extent,
          "its sizes do not divide {} among {} outputs", extent, count);
  return parts;
}

// One of the parts that SplitToSequence would give.
Tensors chunk_of(const Call& call) {
  const int axis = call.axis("axis", 0, call.x().shape().rank());
  const Index extent = call.x().shape()[axis];
  const Index size = call.integer("size");
  ops::require_count("size", size, 1);
  const Index count = ops::ceil_div(extent, size);
  const Index position = call.integer("position");
  require(position >= -count && position < count, "there is no position {} among {}", position,
          count);
  const Index begin = (position < 0 ? position + count : position) * size;
  return {core::narrow(call.x(), axis, begin, std::min(size, extent - begin))};
}

Tensors expanded(const Call& call) {
  const Shape shape(call.integers("shape"));
  require(shape.is_known(), "the shape is {}, but must not be negative", shape);
  return {core::broadcast(call.x(), ops::broadcast_shapes(call.x().shape(), shape))};
}

Tensors tiled(const Call& call) {
  const Shape repeats(call.integers("repeats"));
  Tensor y = call.x();
  require(repeats.rank() == y.shape().rank() && repeats.is_known(), "'repeats' is {}", repeats);
  for (int axis = 0; axis < repeats.rank(); ++axis) {
    Shape shape = y.shape();
    const Index outer = shape.slice(0, axis).num_elements();
    const Index inner = shape.slice(axis).num_elements();
    if (repeats[axis] == 1) continue;
    shape[axis] = Shape{shape[axis], repeats[axis]}.num_elements();
    y = core::broadcast(core::reshape(y, {outer, 1, inner}), {outer, repeats[axis], inner});
    y = core::reshape(y, shape);
  }
  return {y};
}

// Where each element of a padded axis comes from.
Tensor padding_sources(const std::string& mode, Index extent, Index before, Index after) {
  require(extent > 0, "an empty axis cannot be padded from its own elements");
  const Index period = mode == "reflect" ? 2 * (extent - 1) : extent;
  const Tensor position = core::range(before + extent + after) - static_cast<double>(before);
  if (mode == "edge" || period == 0) return position;  // A gather clamps them.
  const Tensor phase = mod(position, static_cast<double>(period));
  return mode == "wrap" ? phase : minimum(phase, static_cast<double>(period) - phase);
}

// Negative amounts cut, and do so first.
Tensors padded_as_asked(const Call& call) {
  const Integers pads = call.integers("pads");
  const std::size_t count = pads.size() / 2;
  Tensor y = call.x();
  const int rank = y.shape().rank();
  require(pads.size() % 2 == 0 && (call.has("axes") || std::cmp_equal(count, rank)),
          "'pads' has {} entries, but must have two for each axis", pads.size());
  const Shape axes = listed_axes(call, count);
  const std::string mode = call.text("mode");
  Shape before = Shape::filled(rank, 0);
  Shape after = before;
  for (std::size_t i = 0; i < count; ++i) {
    const auto axis = static_cast<int>(axes[static_cast<int>(i)]);
    const Index extent = y.shape()[axis];
    constexpr Index least = -(Index{1} << 31);
    for (const Index amount : {pads[i], pads[count + i]}) ops::require_count("pads", amount, least);
    const Index total = extent + pads[i] + pads[count + i];
    require(total >= 0, "'pads' cuts more than axis {} has", axis);
    before[axis] = std::clamp<Index>(pads[i], 0, total);
    after[axis] = std::clamp<Index>(pads[count + i], 0, total);
    const Index kept = total - before[axis] - after[axis];
    y = core::narrow(y, axis, kept > 0 ? std::max<Index>(-pads[i], 0) : 0, kept);
    if (mode == "constant" || before[axis] + after[axis] == 0) continue;
    y = core::gather(y, padding_sources(mode, kept, before[axis], after[axis]), axis);
  }
  if (mode != "constant") return {y};
  const Tensor given = call.optional_input("constant_value");
  const Tensor value = given.defined() && given.shape().num_elements() > 0
                           ? core::reshape(given, {})
                           : core::scalar(call.real("value", 0), y.dtype());
  return {core::pad(y, value, before, after, Shape::filled(rank, 0))};
}

Tensors triangle_of(const Call& call) {
  const Shape shape = call.x().shape();
  const Shape matrix{shape[-2], shape[-1]};
  const Tensor offset = core::coordinates(matrix, 1) - core::coordinates(matrix, 0);
  const Tensor k =
      call.has("k") ? core::reshape(call.input("k"), {}) : core::scalar(0, DType::int64);
  const Tensor is_kept =
      core::apply("less_equal", call.flag("upper", true) ? Tensors{k, offset} : Tensors{offset, k});
  return {core::select(is_kept, call.x(), core::scalar(0, call.x().dtype()))};
}

constexpr auto view_of = of_kind<OpKind::view>;

void define_reshaping() {
  define({
      view_of("Reshape", "data $shape", "allowzero", reshaped_as_asked),
      view_of("Flatten", "input", "axis", flattened_to_matrix),
      view_of("Squeeze", "data $axes", "", squeezed),
      view_of("Unsqueeze", "data $axes", "", unsqueezed),
      with_own_types({"Slice", "data $starts $ends $axes $steps", "", sliced}),
      with_own_types({"Split", "input $split", "axis num_outputs", split_parts, 1 << 16}),
      with_own_types({"parton.Chunk", "input", "axis size position", chunk_of}),
      with_own_types({"Expand", "input $shape", "", expanded}),
      with_own_types({"Tile", "input $repeats", "", tiled}),
      with_own_types({"Pad", "data $pads constant_value $axes",
                      "mode=constant|reflect|edge|wrap value", padded_as_asked}),
      with_own_types({"Trilu", "input k", "upper", triangle_of}),
  });
}

const ops::Family onnx_reshaping_family(define_reshaping);

}  // namespace
}  // namespace parton::onnx
