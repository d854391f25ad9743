// Generators for the core operators that work along axes: reductions, sorting and normalization.
#include <cmath>

#include "base/error.h"
#include "testing/generators/core_table.h"

namespace parton::testing::core_cases {
namespace {

Shape some_axes(CaseBuilder& b, const Term& x) {
  Shape axes;
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    if (b.chance(50)) axes.push_back(axis);
  }
  require(axes.rank() > 0, "it would reduce nothing");
  return axes;
}

Terms over_axes(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(op, {x}, {{"axes", some_axes(b, x)}});
}

// A large epsilon, since a line of nearly equal values would amplify rounding.
constexpr double epsilon = 0.05;

// The residue alone is nothing but rounding, so it is judged by how well it centres `x`.
Terms moments(CaseBuilder& b, Op op, const Term& x) {
  Terms results = b.apply_all(op, {x}, {{"axes", some_axes(b, x)}, {"epsilon", epsilon}});
  results[1] = b.apply("core.subtract", {b.apply("core.subtract", {x, results[0]}), results[1]});
  return results;
}

Terms along_one_axis(CaseBuilder& b, Op op, const Term& x) {
  const int axis = x.shape().index_of(b.chance(30) ? -1 : b.axis_of(x.shape()));
  const std::int64_t extent = x.shape()[axis];
  Terms inputs{x};
  Options attrs{{"axis", axis}};
  if (op == "core.argsort") {
    attrs.set("descending", b.chance(50));
    attrs.set("count", b.chance(50) ? extent : b.integer(1, extent));
  } else if (op.ends_with("_norm")) {
    attrs.set("epsilon", epsilon);
    inputs.push_back(b.operand({extent}, x.dtype()));
    if (op == "core.layer_norm") inputs.push_back(b.operand({extent}, x.dtype()));
  }
  return b.apply_all(op, inputs, attrs);
}

}  // namespace

void Table::add_along_axes() {
  const Values unbounded{NAN, INFINITY, 0};
  add({"reduce_sum"}, {generator(over_axes, 1, 2), numbers, sums, unbounded});
  add({"reduce_mean"}, {generator(over_axes, 1, 2), floats, sums, unbounded});
  add({"reduce_product"}, {generator(over_axes, 1, 0), numbers, sums, {1, -1}, 0.9, 1.1});
  add({"reduce_max", "reduce_min"}, {generator(over_axes, 1, 1), any, exact, special});
  add({"cumsum"}, {generator(along_one_axis, 1, 1), numbers, sums, unbounded});
  add({"argmax", "argsort"}, {generator(along_one_axis, 1, 0), numbers, exact, special});
  // A large element overflows a naive softmax, and an infinitely small one is a mask.
  add({"softmax", "log_softmax"},
      {generator(along_one_axis, 1, 2), floats, sums, {100, -INFINITY, 0, 1}});
  add({"moments"}, {generator(moments, 1, 0), floats, sums});
  add({"moments"}, {generator(moments, 1, 0), {float32}, sums, {}, 10'000, 10'004, "-far-from-0"});
  add({"layer_norm"}, {generator(along_one_axis, 1, 3), floats, sums});
  add({"rms_norm"}, {generator(along_one_axis, 1, 0), floats, sums});
}

}  // namespace parton::testing::core_cases
