// ONNX's operators whose results are as large as the data decides.
#include <algorithm>
#include <numeric>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"

namespace parton::onnx {
namespace {

Tensor vector_of(const Integers& numbers) { return Tensor::from(numbers, {std::ssize(numbers)}); }

Integers places_of_truths(const Tensor& x) {
  const std::vector<std::uint8_t> truths = core::cast(x, DType::boolean).to_vector<std::uint8_t>();
  Integers places;
  for (Index i = 0; i < std::ssize(truths); ++i) {
    if (truths[i] != 0) places.push_back(i);
  }
  return places;
}

Tensors non_zero(const Call& call) {
  const Shape shape = call.x().shape();
  const Shape strides = row_major_strides(shape);
  const Integers places = places_of_truths(call.x());
  Integers coordinates;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    for (const Index place : places) coordinates.push_back(place / strides[axis] % shape[axis]);
  }
  return {Tensor::from(coordinates, {shape.rank(), std::ssize(places)})};
}

// Without an axis, they choose among all elements.
struct Candidates {
  explicit Candidates(const Call& call)
      : x(call.has("axis") ? call.x() : core::reshape(call.x(), {call.x().shape().num_elements()})),
        axis(call.axis("axis", 0, x.shape().rank())),
        count(x.shape()[axis]) {}

  Tensor at(const Integers& places) const {
    return places.empty() ? core::narrow(x, axis, 0, 0) : core::gather(x, vector_of(places), axis);
  }

  Tensor x;
  int axis;
  Index count;
};

Tensors compressed(const Call& call) {
  const Candidates candidates(call);
  const Integers places = places_of_truths(call.input("condition"));
  require(places.empty() || places.back() < candidates.count, "the condition is too long");
  return {candidates.at(places)};
}

// Equal slices become neighbours, in their own order. NaN is the largest, and equals NaN.
template <class T>
std::vector<Integers> groups_of_equals(const Candidates& candidates) {
  const std::vector<T> elements = candidates.x.to_vector<T>();
  const ops::AxisSplit split(candidates.x.shape(), candidates.axis);
  const auto precedes = [&](Index a, Index b) {
    for (Index line = 0; line < split.outer * split.inner; ++line) {
      const T first = elements[split.line_start(line) + a * split.inner];
      const T second = elements[split.line_start(line) + b * split.inner];
      if (ops::beats(first, second) || ops::beats(second, first)) return ops::beats(second, first);
    }
    return false;
  };
  Integers order(candidates.count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, precedes);
  std::vector<Integers> groups;
  for (const Index place : order) {
    if (groups.empty() || precedes(groups.back()[0], place)) groups.emplace_back();
    groups.back().push_back(place);
  }
  return groups;
}

Tensors unique_slices(const Call& call) {
  const Candidates candidates(call);
  std::vector<Integers> groups = is_floating(call.x().dtype())
                                     ? groups_of_equals<double>(candidates)
                                     : groups_of_equals<Index>(candidates);
  if (!call.flag("sorted", true)) std::ranges::sort(groups);
  Integers firsts;
  Integers inverse(candidates.count);
  Integers counts;
  for (const Integers& group : groups) {
    for (const Index place : group) inverse[place] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  return {candidates.at(firsts), vector_of(firsts), vector_of(inverse), vector_of(counts)};
}

// While tracing, each operator's placeholder shapes are those of selecting everything.
void define_selections() {
  const auto all_kept = [](const Call& call) {
    const Candidates candidates(call);
    TensorSpecs specs(4, {{candidates.count}, DType::int64});
    specs[0] = candidates.x.spec();
    return specs;
  };
  const auto all_coordinates = [](const Call& call) {
    const Shape shape = call.x().shape();
    return TensorSpecs{{{shape.rank(), shape.num_elements()}, DType::int64}};
  };
  define({
      {.op_type = "NonZero",
       .inputs = "X",
       .attributes = "",
       .compute = non_zero,
       .stand_in = all_coordinates},
      with_own_types({.op_type = "Compress",
                      .inputs = "input condition",
                      .attributes = "axis",
                      .compute = compressed,
                      .stand_in = all_kept}),
      with_own_types({.op_type = "Unique",
                      .inputs = "X",
                      .attributes = "axis sorted",
                      .compute = unique_slices,
                      .most_outputs = 4,
                      .stand_in = all_kept}),
  });
}

const ops::Family onnx_selections_family(define_selections);

}  // namespace
}  // namespace parton::onnx
