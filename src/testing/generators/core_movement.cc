// Generators for the core operators that create, check or rearrange elements.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "testing/generators/core_table.h"
#include "testing/generators/operands.h"

namespace parton::testing::core_cases {
namespace {

// A node that reads no data is computed ahead, so a source needs a reader that does.
Terms constant(CaseBuilder& b, Op /*op*/, const Term& x) {
  const Shape shape = x.shape().slice(std::max(0, x.shape().rank() - 2));
  require(shape.num_elements() <= 1000, "it is too long for a literal");
  const Term elements = literal(b, b.draw(shape, -2, 2, x.dtype()));
  return b.apply_all(x.dtype() == DType::boolean ? "core.xor" : "core.add", {x, elements});
}

Terms range(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all("core.add", {x, b.apply(op, {}, {{"count", x.shape()[-1]}})});
}

Terms random_source(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(op, {b.input(b.draw({1}, -1, 1, DType::int64))}, {{"shape", x.shape()}});
}

Terms check(CaseBuilder& b, Op op, const Term& x) {
  const Shape shape = b.chance(50) ? x.shape() : b.shape(static_cast<int>(b.integer(0, 2)));
  const Term valid = b.input(Tensor::from(std::vector(shape.num_elements(), true), shape));
  const bool computes_first = x.dtype() != DType::boolean && b.chance(50);
  return b.apply_all(op, {computes_first ? b.apply("core.negate", {x}) : x, valid},
                     {{"message", "an element is not valid"}});
}

Terms regroup(CaseBuilder& b, Op op, const Term& x) {
  Shape shape;
  for (std::int64_t extent : x.shape()) {
    if (b.chance(15)) shape.push_back(1);
    if (extent % 2 == 0 && b.chance(40)) {
      extent /= 2;
      shape.push_back(2);
    }
    if (shape.rank() > 0 && b.chance(40)) {
      shape[-1] *= extent;
    } else {
      shape.push_back(extent);
    }
  }
  if (shape == x.shape()) shape.push_back(1);
  return b.apply_all(op, {x}, {{"shape", shape}});
}

Terms permute(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(op, {x}, {{"axes", b.permutation(x.shape().rank())}});
}

Terms broadcast(CaseBuilder& b, Op op, const Term& x) {
  Shape shape;
  if (b.chance(40)) shape.push_back(b.integer(1, 3));
  for (const std::int64_t extent : x.shape()) {
    shape.push_back(extent == 1 ? b.pick({1, 2, 9, 16}) : extent);
  }
  require(shape != x.shape(), "it would repeat nothing");
  return b.apply_all(op, {x}, {{"shape", shape}});
}

Terms strided_slice(CaseBuilder& b, Op op, const Term& x) {
  Shape begin;
  Shape step;
  Shape shape;
  for (const std::int64_t extent : x.shape()) {
    step.push_back(b.pick({1, 1, 1, 2, 3, -1, -2}));
    const std::int64_t skipped = b.chance(50) ? 0 : b.integer(0, extent / 2);
    const std::int64_t most = (extent - 1 - skipped) / std::abs(step[-1]) + 1;
    begin.push_back(step[-1] > 0 ? skipped : extent - 1 - skipped);
    shape.push_back(b.chance(60) ? most : b.integer(1, most));
  }
  return b.apply_all(op, {x}, {{"begin", begin}, {"step", step}, {"shape", shape}});
}

Terms concatenate(CaseBuilder& b, Op op, const Term& x) {
  const int axis = x.shape().index_of(b.axis_of(x.shape()));
  Terms parts{x};
  for (int more = b.pick({1, 1, 2, 6}); more > 0; --more) {
    Shape shape = x.shape();
    if (b.chance(60)) shape[axis] = b.integer(1, 5);
    const Term part = b.chance(15) ? x : b.operand(shape, x.dtype());
    parts.insert(b.chance(50) ? parts.begin() : parts.end(), part);
  }
  return b.apply_all(op, parts, {{"axis", axis}, {"count", parts.size()}});
}

Terms pad(CaseBuilder& b, Op op, const Term& x) {
  const Tensor value = b.draw({}, -1, 1, x.dtype());
  const Term filler = b.chance(50) ? literal(b, value) : b.input_or_weight(value);
  const int rank = x.shape().rank();
  return b.apply_all(op, {x, filler},
                     {{"before", tuple_of(b, rank, {0, 0, 1, 3})},
                      {"after", tuple_of(b, rank, {0, 0, 1, 2})},
                      {"between", tuple_of(b, rank, {0, 0, 0, 1, 2})}});
}

// Some indices repeat, and some are out of range.
Term indices_below(CaseBuilder& b, std::int64_t extent) {
  using Limits = std::numeric_limits<std::int64_t>;
  const Shape shape = tuple_of(b, b.pick({0, 1, 1, 2}), {1, 2, 5, 9});
  std::vector<std::int64_t> indices(shape.num_elements());
  for (std::int64_t& index : indices) {
    index = b.chance(80)
                ? b.integer(0, extent - 1)
                : b.pick<std::int64_t>({-1, extent, 1LL << 32, Limits::min(), Limits::max()});
  }
  return b.input_or_weight(Tensor::from(indices, shape));
}

Terms gather(CaseBuilder& b, Op op, const Term& x) {
  const int axis = x.shape().index_of(b.axis_of(x.shape()));
  const Term indices = indices_below(b, x.shape()[axis]);
  // As in an embedding, the table may be a weight.
  const bool is_table = b.pool().empty() && b.chance(30);
  return b.apply_all(
      op, is_table ? Terms{b.weight(x.tensor), b.input(indices.tensor)} : Terms{x, indices},
      {{"axis", axis}});
}

Terms scatter(CaseBuilder& b, Op op, const Term& x) {
  const int axis = x.shape().index_of(b.axis_of(x.shape()));
  const Term indices = indices_below(b, x.shape()[axis]);
  Shape shape = x.shape().slice(0, axis);
  for (const Shape& part : {indices.shape(), x.shape().slice(axis + 1)}) {
    for (const std::int64_t extent : part) shape.push_back(extent);
  }
  const bool adds = x.dtype() != DType::boolean && b.chance(50);
  return b.apply_all(op, {x, indices, b.operand(shape, x.dtype())},
                     {{"axis", axis}, {"combine", adds ? "add" : "replace"}});
}

}  // namespace

void Table::add_sources_and_movement() {
  add({"constant"}, {generator(constant, 0, 0), any, each_element, special});
  add({"range"}, {generator(range, 1, 0), {int64}, exact});
  add({"random_bits"}, {generator(random_source, 0, 0), {int64}, exact, special});
  add({"check"}, {generator(check, 0, 0), any, exact, special});
  add({"reshape"}, {generator(regroup, 0, 6), any, exact, special});
  add({"transpose"}, {{"", permute, 2, 5, false, 8}, any, exact, special});
  add({"broadcast"}, {generator(broadcast, 0, 3), any, exact, special});
  add({"slice"}, {generator(strided_slice, 1, 6), any, exact, special});
  add({"concatenate"}, {generator(concatenate, 1, 4), any, exact, special});
  add({"pad"}, {generator(pad, 1, 2), any, exact, special});
  add({"gather"}, {generator(gather, 1, 2), any, exact, special});
  add({"scatter"}, {generator(scatter, 1, 2), any, sums, special});
}

}  // namespace parton::testing::core_cases
