#include "generator/kernels/ordering.h"
#include "generator/rules/rules.h"
#include "generator/rules/sampling.h"

namespace parton::opencl {
namespace {

// The first input's shape, as the axes before the node's axis, that axis, and those after it.
struct AroundAxis {
  explicit AroundAxis(const Application& a) {
    const Extents shape = a.shape(0);
    outer = product_of(std::span(shape).first(a.axis()));
    extent = shape[a.axis()];
    inner = product_of(std::span(shape).subspan(a.axis() + 1));
  }

  Expr clamped(const Expr& indices) const {
    const Expr from_zero = call("maximum", {indices, literal(Scalar::of(Index{0}))});
    return call("minimum", {from_zero, literal(Scalar::of(extent - 1))});
  }

  Index outer;
  Index extent;
  Index inner;
};

// Once transposed, a layer's bias could no longer be a part of its product's kernel.
Expr apply_transpose(const Application& a) {
  return a.schedule.view(a.schedule.stored_by_producer(a.inputs[0], a.count(0)),
                         View::transposed(a.shape(0), a.axes()));
}

Expr apply_slice(const Application& a) {
  const Extents shape = a.result_shape();
  const Extents begin = a.tuple("begin");
  const Extents step = a.tuple("step");
  View view{a.shape(0)};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    view.axes.push_back({axis, shape[axis], begin[axis], shape[axis] == 1 ? 1 : step[axis]});
  }
  return a.schedule.view(a.inputs[0], view);
}

Expr apply_concatenate(const Application& a) {
  const Extents strides = dense_strides(a.result_shape());
  std::vector<Schedule::Piece> pieces;
  Index offset = 0;
  for (int i = 0; i < std::ssize(a.inputs); ++i) {
    pieces.push_back({a.inputs[i], Layout::strided(a.shape(i), strides, offset)});
    offset += a.shape(i)[a.axis()] * strides[a.axis()];
  }
  return a.schedule.assembled(pieces, product_of(a.result_shape()));
}

Expr apply_pad(const Application& a) {
  const Extents shape = a.result_shape();
  const Extents before = a.tuple("before");
  const Extents between = a.tuple("between");
  std::vector<AffineCoordinate> coordinates;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    coordinates.push_back({Extents(shape.size()), -before[axis], between[axis] + 1});
    coordinates.back().factors[axis] = 1;
  }
  const int x = a.buffer(0);
  return Sampling(shape, a.shape(0), coordinates)
      .read(x, a.inputs[0]->dtype, a.broadcast(1, shape));
}

Expr apply_gather(const Application& a) {
  const AroundAxis x(a);
  const int table = a.buffer(0);
  const Index count = a.count(1);
  const Extents shape{x.outer, count, x.inner};
  const Expr indices =
      x.outer * x.inner == 1 ? a.inputs[1] : a.schedule.reusable(a.inputs[1], count);
  const Expr rows = x.clamped(a.schedule.view(indices, View::broadcast({count, 1}, shape)));
  return load(table, a.inputs[0]->dtype,
              call("add", {position(Layout::strided(shape, {x.extent * x.inner, 0, 1})),
                           call("multiply", {cast(rows, DType::int32), index_literal(x.inner)})}));
}

Expr apply_scatter(const Application& a) {
  const AroundAxis x(a);
  return scattered(a.schedule,
                   {a.inputs[0], x.clamped(a.inputs[1]), a.inputs[2], x.outer, x.extent, a.count(1),
                    x.inner, a.node.attrs().get<std::string>("combine") == "add"});
}

}  // namespace

void add_movement_rules(Rules& rules) {
  rules["core.reshape"] = [](const Application& a) { return a.inputs[0]; };
  rules["core.broadcast"] = [](const Application& a) { return a.broadcast(0, a.result_shape()); };
  rules["core.transpose"] = apply_transpose;
  rules["core.slice"] = apply_slice;
  rules["core.concatenate"] = apply_concatenate;
  rules["core.pad"] = apply_pad;
  rules["core.gather"] = apply_gather;
  rules["core.scatter"] = apply_scatter;
}

}  // namespace parton::opencl
