// ONNX's operators that read or write at indices.
#include "ops/onnx/indexing.h"

#include <parton/ops.h>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/scans.h"
#include "ops/shapes.h"

namespace parton::onnx {
namespace {

Tensor as_vector(const Tensor& x) { return core::reshape(x, {x.shape().num_elements()}); }

// Into the flattened tensor of `shape`.
Tensor element_offsets(const Shape& shape, const Tensor& indices, int axis) {
  const Shape reach = indices.shape();
  require(reach.rank() == shape.rank(), "the indices must have the rank of the data");
  const Shape strides = row_major_strides(shape);
  Tensor others = core::scalar(0, DType::int64);
  for (int other = 0; other < shape.rank(); ++other) {
    if (other == axis || reach[other] <= std::min<Index>(shape[other], 1)) continue;
    require(reach[other] <= shape[other], "the indices reach beyond axis {}", other);
    others = others + core::coordinates(reach, other) * static_cast<double>(strides[other]);
  }
  return positions_within(indices, shape[axis]) * static_cast<double>(strides[axis]) + others;
}

// The data as a list of the slices that tuples of indices name, and each tuple's place in it.
struct Slices {
  Slices(const Tensor& x, const Tensor& tuples, Index batch_axes) {
    const Shape shape = x.shape();
    const Shape lead = tuples.shape().slice(0, tuples.shape().index_of(-1));
    const Index length = tuples.shape()[-1];
    require(batch_axes >= 0 && batch_axes <= lead.rank() && length <= shape.rank() - batch_axes,
            "the indices do not fit the data");
    const auto batch = static_cast<int>(batch_axes);
    const int indexed = batch + static_cast<int>(length);
    require(lead.slice(0, batch) == shape.slice(0, batch), "the batch axes differ");
    places = core::scalar(0, DType::int64);
    for (int axis = 0; axis < indexed; ++axis) {
      const Tensor index =
          axis < batch
              ? core::coordinates(lead, axis)
              : positions_within(
                    core::reshape(core::narrow(tuples, lead.rank(), axis - batch, 1), lead),
                    shape[axis]);
      places = axis == 0 ? index : places * static_cast<double>(shape[axis]) + index;
    }
    places = core::broadcast(places, lead);
    list = core::reshape(
        x, ops::joined({shape.slice(0, indexed).num_elements()}, shape.slice(indexed)));
  }

  Tensor list;
  Tensor places;
};

// The core's scatter keeps the last of equal indices. After sorting, that one can hold them all.
Tensor scatter_combined(const Tensor& list, const Tensor& places, const Tensor& updates,
                        std::string_view function) {
  const Index count = places.shape().num_elements();
  if (updates.shape().num_elements() == 0) return list;
  const Tensor order = argsort(as_vector(places), 0);
  const Tensor sorted = core::gather(as_vector(places), order, 0);
  Shape rows = list.shape();
  rows[0] = count;
  Shape column = Shape::filled(rows.rank(), 1);
  column[0] = count;
  const auto combine = [&](const Tensor& a, const Tensor& b) {
    return core::apply(function, {a, b});
  };
  const Tensor all = running(core::gather(core::reshape(updates, rows), order, 0), 0, combine,
                             core::reshape(sorted, column));
  return core::scatter(list, sorted, combine(core::gather(list, sorted, 0), all), 0, "replace");
}

// The old value counts as one of the terms. Integers are floored.
Tensor scatter_mean(const Tensor& list, const Tensor& places, const Tensor& updates) {
  const DType wide = is_floating(list.dtype()) ? list.dtype() : DType::int64;
  const Tensor sums =
      core::scatter(core::cast(list, wide), places, core::cast(updates, wide), 0, "add");
  const Tensor counts = core::scatter(core::full(list.shape(), 1, wide), places,
                                      core::full(updates.shape(), 1, wide), 0, "add");
  const Tensor mean =
      is_floating(wide) ? sums / counts : invoke("_npi_floor_divide", {sums, counts})[0];
  return core::cast(mean, list.dtype());
}

Tensor scattered(const Call& call, const Tensor& list, const Tensor& places) {
  const Tensor& updates = call.input("updates");
  const std::string reduction = call.text("reduction");
  const bool is_logical = list.dtype() == DType::boolean;
  const Tensor y =
      reduction == "none"                 ? core::scatter(list, places, updates, 0, "replace")
      : reduction == "add" && !is_logical ? core::scatter(list, places, updates, 0, "add")
      : reduction == "mean"               ? scatter_mean(list, places, updates)
      : reduction == "mul"
          ? scatter_combined(list, places, updates, is_logical ? "and" : "multiply")
      : reduction == "min" ? scatter_combined(list, places, updates, is_logical ? "and" : "minimum")
                           : scatter_combined(list, places, updates, is_logical ? "or" : "maximum");
  return core::reshape(y, call.x().shape());
}

int indexed_axis(const Call& call) { return call.axis("axis", 0, call.x().shape().rank()); }

// On an empty axis it still has a shape, which a Scan over nothing needs.
Tensors gather_slices(const Call& call) {
  const int axis = indexed_axis(call);
  Shape shape = call.x().shape();
  const Tensor positions = positions_within(call.input("indices"), shape[axis]);
  if (shape[axis] > 0) return {core::gather(call.x(), positions, axis)};
  shape[axis] = 1;
  return {core::gather(core::full(shape, 0, call.x().dtype()), positions, axis)};
}

Tensors scatter_elements(const Call& call) {
  return {scattered(call, as_vector(call.x()),
                    element_offsets(call.x().shape(), call.input("indices"), indexed_axis(call)))};
}

Tensors gather_by_tuples(const Call& call) {
  const Slices slices(call.x(), call.input("indices"), call.integer("batch_dims", 0));
  return {core::gather(slices.list, slices.places, 0)};
}

Tensors scatter_by_tuples(const Call& call) {
  const Slices slices(call.x(), call.input("indices"), 0);
  return {scattered(call, slices.list, slices.places)};
}

Tensors top_k(const Call& call) {
  const Tensor& x = call.x();
  const int axis = call.axis("axis", -1, x.shape().rank());
  const Index count = call.integer("k");
  require(count >= 0 && count <= x.shape()[axis], "k is {}, but the axis has {}", count,
          x.shape()[axis]);
  if (count == 0) {
    const Tensor none = core::narrow(x, axis, 0, 0);
    return {none, core::full(none.shape(), 0, DType::int64)};
  }
  const Tensor indices =
      invoke("core.argsort", {x},
             {{"axis", axis}, {"descending", call.flag("largest", true)}, {"count", count}})[0];
  return {gather_elements(x, indices, axis), indices};
}

Tensors reverse_sequences(const Call& call) {
  const Shape shape = call.x().shape();
  const int time = call.axis("time_axis", 0, 2);
  const int batch = call.axis("batch_axis", 1, 2);
  require(time != batch && shape.rank() >= 2, "time and batch must be its first two axes");
  Shape by_item = Shape::filled(shape.rank(), 1);
  by_item[batch] = shape[batch];
  const Tensor given = core::reshape(call.input("sequence_lens"), by_item);
  const Tensor lengths = core::check(
      given, core::apply("equal", {given, core::clamp(given, 0, static_cast<double>(shape[time]))}),
      "a length is beyond its sequence");
  const Tensor step = core::coordinates(shape, time);
  const Tensor source =
      core::select(core::apply("less", {step, lengths}), lengths - 1 - step, step);
  return {gather_elements(call.x(), core::broadcast(source, shape), time)};
}

void define_indexing() {
  const std::string reduction = "reduction=none|add|mul|max|min|mean";
  define({
      with_own_types({"Gather", "data indices", "axis", gather_slices}),
      with_own_types({"GatherElements", "data indices", "axis",
                      [](const Call& call) {
                        return Tensors{
                            gather_elements(call.x(), call.input("indices"), indexed_axis(call))};
                      }}),
      with_own_types({"GatherND", "data indices", "batch_dims", gather_by_tuples}),
      {"Scatter", "data indices updates", "axis reduction=none", scatter_elements},
      {"ScatterElements", "data indices updates", "axis " + reduction, scatter_elements},
      {"ScatterND", "data indices updates", reduction, scatter_by_tuples},
      // Sorted is one of the orders that sorted=0 allows.
      {"TopK", "X $k", "axis largest sorted", top_k, 2},
      with_own_types(
          {"ReverseSequence", "input sequence_lens", "batch_axis time_axis", reverse_sequences}),
  });
}

const ops::Family onnx_indexing_family(define_indexing);

}  // namespace

Tensor positions_within(const Tensor& indices, Index extent) {
  require(!is_floating(indices.dtype()), "indices must be integers, not {}", indices.dtype());
  const auto size = static_cast<double>(extent);
  const Tensor given = core::cast(indices, DType::int64);
  const Tensor positions = core::select(core::apply("less", given, 0), given + size, given);
  const Tensor is_valid = core::apply(
      "and", {core::apply("less_equal", 0, positions), core::apply("less", positions, size)});
  return core::check(positions, is_valid,
                     fmt::format("an index is outside an axis of {} elements", extent));
}

Tensor gather_elements(const Tensor& x, const Tensor& indices, int axis) {
  return core::gather(as_vector(x), element_offsets(x.shape(), indices, axis), 0);
}

}  // namespace parton::onnx
