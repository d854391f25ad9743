// How each core operator is applied.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "tensor/lowering/node_lowering.h"
#include "tensor/values/tensor_impl.h"
#include "testing/moves.h"

namespace parton::testing {
namespace core_move {
namespace {

// Further extents stay small beside a large operand.
std::int64_t extent_beside(CaseBuilder& b, const Term& x) {
  return x.shape().num_elements() > 20'000 ? b.pick({1, 2, 3}) : b.pick({1, 3, 8, 16, 17, 35});
}

Term literal(CaseBuilder& b, const Tensor& elements) {
  return b.apply("core.constant", {}, constant_attrs(elements));
}

// A shape that broadcasts with `shape`, and either may be the one that is repeated.
Shape broadcast_partner(CaseBuilder& b, Shape shape) {
  if (b.chance(40)) return shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (b.chance(40)) shape[axis] = shape[axis] == 1 ? 3 : 1;
  }
  return b.chance(40) ? shape.slice(static_cast<int>(b.integer(0, shape.rank()))) : shape;
}

Term second_operand(CaseBuilder& b, const Term& x) {
  if (b.chance(20)) return literal(b, b.draw({}, -1, 1, x.dtype()));
  return b.operand(broadcast_partner(b, x.shape()), x.dtype());
}

Terms plain(CaseBuilder& b, Op op, const Term& x) { return b.apply_all(op, {x}); }

Terms pairwise(CaseBuilder& b, Op op, const Term& x) {
  const Term other = second_operand(b, x);
  return b.chance(50) ? b.apply_all(op, {x, other}) : b.apply_all(op, {other, x});
}

Terms division(CaseBuilder& b, Op op, const Term& x) {
  const Shape shape = broadcast_partner(b, x.shape());
  const double low = b.pick({-1.5, 0.25});
  return b.apply_all(op, {x, b.input_or_weight(b.draw(shape, low, low + 1.25, x.dtype()))});
}

// Backends like to treat the usual exponents apart.
Terms power(CaseBuilder& b, Op op, const Term& x) {
  if (b.chance(50)) return b.apply_all(op, {x, second_operand(b, x)});
  const double exponent = b.pick({2.0, 3.0, 0.5, -0.5, -1.0, 0.0});
  return b.apply_all(op, {x, literal(b, b.draw({}, exponent, exponent, x.dtype()))});
}

Terms select(CaseBuilder& b, Op op, const Term& x) {
  const Term condition = b.operand(broadcast_partner(b, x.shape()), DType::boolean);
  const Term other = second_operand(b, x);
  return b.chance(50) ? b.apply_all(op, {condition, x, other})
                      : b.apply_all(op, {condition, other, x});
}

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

Shape tuple_of(CaseBuilder& b, int rank, std::initializer_list<int> choices) {
  Shape tuple;
  for (int axis = 0; axis < rank; ++axis) tuple.push_back(b.pick(choices));
  return tuple;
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

// Some are equal, and some are out of range.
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

// It keeps the scale of a sum of `terms` products.
Term factor(CaseBuilder& b, const Shape& shape, std::int64_t terms, DType dtype) {
  const double scale = std::sqrt(3.0 / static_cast<double>(terms));
  return b.input_or_weight(b.draw(shape, -scale, scale, dtype));
}

Terms matmul(CaseBuilder& b, Op op, const Term& x) {
  const bool x_is_left = b.chance(70);
  const std::int64_t depth = x.shape()[x_is_left ? -1 : -2];
  const std::int64_t width = extent_beside(b, x);
  Shape shape = broadcast_partner(b, x.shape().slice(0, x.shape().rank() - 2));
  shape.push_back(x_is_left ? depth : width);
  shape.push_back(x_is_left ? width : depth);
  const Term other = factor(b, shape, depth, x.dtype());
  return b.apply_all(op, x_is_left ? Terms{x, other} : Terms{other, x});
}

Terms attend(CaseBuilder& b, Op op, const Term& x) {
  const Shape q = x.shape();
  const bool causal = b.chance(60);
  const bool has_mask = b.chance(40);
  const bool has_bias = b.chance(30);
  const bool has_past = b.chance(40);
  const double dropout = b.chance(25) ? 0.25 : 0;
  const std::int64_t groups = b.chance(50) ? q[1] : 1;
  const std::int64_t keys = causal ? q[2] + b.pick({0, 0, 2}) : extent_beside(b, x);
  const std::int64_t capacity = has_past ? extent_beside(b, x) : 0;
  const std::int64_t features = b.chance(60) ? q[3] : extent_beside(b, x);
  const auto tokens = [&](std::int64_t count, std::int64_t width) {
    return b.input(b.draw({q[0], groups, count, width}, -1, 1, x.dtype()));
  };
  const auto table = [&](DType dtype) {
    Shape shape{q[0], q[1], q[2], capacity + keys};
    for (int axis = 0; axis < 3; ++axis) shape[axis] = b.chance(50) ? shape[axis] : 1;
    return b.input_or_weight(b.draw(shape, -1, 1, dtype));
  };
  const auto number = [&](std::int64_t value) {
    return b.input(Tensor::from(std::vector{value}, {1}));
  };
  Terms inputs{x, tokens(keys, q[3]), tokens(keys, features)};
  if (has_mask) inputs.push_back(table(DType::boolean));
  if (has_bias) inputs.push_back(table(x.dtype()));
  if (has_past) {
    inputs.insert(inputs.end(), {tokens(capacity, q[3]), tokens(capacity, features),
                                 number(b.integer(-1, capacity + 1))});
  }
  if (dropout > 0) inputs.push_back(number(b.integer(0, 1000)));
  if (op != "core.attention") inputs.push_back(b.operand({q[0], q[1], q[2], features}, x.dtype()));
  return b.apply_all(op, inputs,
                     {{"scale", 1 / std::sqrt(static_cast<double>(q[3]))},
                      {"causal", causal},
                      {"window", causal ? b.pick({0, 0, 1, 4}) : 0},
                      {"fill", b.pick({-1e18, -3.0})},
                      {"dropout", dropout},
                      {"has_mask", has_mask},
                      {"has_bias", has_bias},
                      {"has_past", has_past}});
}

// Windows over an image, and the shape of what they give.
struct Windows {
  Windows(CaseBuilder& b, const Shape& image, bool dilates) : result(image) {
    const int rank = image.rank() - 2;
    const int usual = b.pick({0, 0, 0, 1, 3});  // 0 for anything.
    window = usual > 0 ? Shape::filled(rank, usual) : tuple_of(b, rank, {1, 2, 3, 3, 4});
    const Shape ones = Shape::filled(rank, 1);
    const Shape strides = usual > 0 ? ones : tuple_of(b, rank, {1, 1, 2, 3});
    const Shape dilations = usual > 0 || !dilates ? ones : tuple_of(b, rank, {1, 1, 2});
    Shape before;
    Shape after;
    for (int axis = 0; axis < rank; ++axis) {
      // A convolution's window may be all padding, but not a pooling's.
      const std::int64_t most = dilates ? 3 : window[axis] - 1;
      before.push_back(usual > 0 ? usual / 2 : b.integer(0, most));
      after.push_back(usual > 0 ? usual / 2 : b.integer(0, most));
      const std::int64_t room =
          image[axis + 2] + before[-1] + after[-1] - (window[axis] - 1) * dilations[axis] - 1;
      require(room >= 0, "the window is too large");
      result[axis + 2] = room / strides[axis] + 1;
    }
    attrs = {{"strides", strides}, {"before", before}, {"after", after}};
    attrs.set(dilates ? "dilations" : "window", dilates ? dilations : window);
  }

  Shape window;
  Shape result;
  Options attrs;
};

// Scales that are powers of 2 meet ties, and the others meet saturation.
Terms recode(CaseBuilder& b, Op op, const Term& x) {
  return b.apply_all(
      op, {x}, {{"scale", b.pick({1.0F, 2.0F, 0.013F})}, {"zero_point", b.pick({0, 3, 128, 255})}});
}

// Any values of the type.
Term codes(CaseBuilder& b, const Shape& shape, DType dtype) {
  const Tensor bytes = converted(b.draw(shape, 0, 256), dtype);
  return b.chance(80) ? b.weight(bytes) : b.input(bytes);
}

Term scales(CaseBuilder& b, const Shape& shape, DType dtype) {
  return b.weight(b.draw(shape, 1e-4, 1e-2, dtype));
}

// With odd multiples of one number, each is far from a tie whichever of them is the largest. So a
// division that is off in its last bit cannot move a code. A whole row is scaled by its span, which
// doubling the negative ones keeps odd.
Term safely_rounded(CaseBuilder& b, const Shape& shape, bool has_groups) {
  std::vector<float> values = b.draw(shape, -8, 8).to_vector();
  const float unit = b.pick({0.01F, 0.125F, 3.0F});
  for (float& value : values)
    value = (2 * std::floor(value) + 1) * (value < 0 && !has_groups ? 2 : 1) * unit;
  return b.input(Tensor::from(values, shape));
}

Terms quantized_matmul(CaseBuilder& b, Op op, const Term& x, int bits, bool has_groups) {
  const std::int64_t depth = x.shape()[-1];
  const std::int64_t width = extent_beside(b, x);
  const std::int64_t group_size = has_groups ? b.pick({8, 16, 24, 32, 32, 64}) : 0;
  const bool is_coded = x.dtype() == DType::uint8;
  Terms inputs{is_coded ? x : safely_rounded(b, x.shape(), has_groups),
               bits == 4 ? codes(b, {width, (depth + 1) / 2}, DType::uint8)
                         : codes(b, {width, depth}, DType::int8),
               has_groups
                   ? scales(b, {width, (depth + group_size - 1) / group_size}, DType::bfloat16)
                   : scales(b, {width}, DType::float32)};
  if (bits == 4) inputs.push_back(codes(b, {16}, DType::int8));
  return b.apply_all(op, inputs,
                     {{"zero_point", is_coded ? b.pick({0, 3, 128, 255}) : 0},
                      {"group_size", group_size},
                      {"bits", bits}});
}

Terms convolve(CaseBuilder& b, Op op, const Term& x) {
  Windows windows(b, x.shape(), true);
  const std::int64_t channels = x.shape()[1];
  const std::int64_t groups = b.chance(20) ? channels : channels % 2 == 0 && b.chance(40) ? 2 : 1;
  const std::int64_t outputs = groups * (groups > 2 ? b.pick({1, 1, 2}) : extent_beside(b, x));
  Shape filters{outputs, channels / groups};
  for (const std::int64_t extent : windows.window) filters.push_back(extent);
  const std::int64_t fan_in = filters.num_elements() / outputs;
  windows.result[1] = outputs;
  require(windows.result.num_elements() * fan_in <= 4'000'000, "it is too much work");
  Options& attrs = windows.attrs;
  attrs.set("groups", groups);
  if (op == "core.convolution") {
    return b.apply_all(op, {x, factor(b, filters, fan_in, x.dtype())}, attrs);
  }
  if (op == "core.quantized_convolution") {
    attrs.set("zero_point", b.pick({0, 3, 128, 255}));
    return b.apply_all(
        op, {x, codes(b, filters, DType::int8), scales(b, {outputs}, DType::float32)}, attrs);
  }
  if (op == "core.convolution_filter_gradient") {
    attrs.set("shape", filters);
    return b.apply_all(op, {x, b.operand(windows.result, x.dtype())}, attrs);
  }
  attrs.set("shape", x.shape());
  return b.apply_all(
      op,
      {b.input(b.draw(windows.result, -1, 1, x.dtype())), factor(b, filters, fan_in, x.dtype())},
      attrs);
}

Terms pool(CaseBuilder& b, Op op, const Term& x, const char* function) {
  Windows windows(b, x.shape(), false);
  windows.attrs.set("function", function);
  Terms inputs{x};
  if (op == "core.pool_gradient") inputs.push_back(b.operand(windows.result, x.dtype()));
  return b.apply_all(op, inputs, windows.attrs);
}

using Types = std::vector<DType>;
using Values = std::vector<double>;

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Table {
 public:
  Table() {
    add_elementwise();
    add_casts();
    add_sources_and_movement();
    add_along_axes();
    add_products_and_windows();
    add_quantized();
  }

  std::vector<CoreMove> all;

 private:
  using enum Accuracy;
  using enum DType;

  // A copy of `like` for each of these operators.
  void add(std::initializer_list<const char*> names, const CoreMove& like) {
    for (const char* name : names) all.emplace_back(like).move.op = std::string("core.") + name;
  }

  static Move move(const decltype(Move::make)& make, int least_rank, int weight) {
    return {.op = "", .make = make, .least_rank = least_rank, .weight = weight};
  }

  void add_elementwise() {
    add({"negate", "abs"}, {move(plain, 0, 1), numbers, exact, special});
    add({"floor"}, {move(plain, 0, 0), floats, exact, special});
    add({"exp", "sin", "cos", "tanh", "erf", "sigmoid"},
        {move(plain, 0, 1), floats, each_element, special});
    add({"gelu"}, {move(plain, 0, 2), floats, each_element, joined(finite, {NAN})});
    add({"gelu_slope"}, {move(plain, 0, 0), floats, sums, joined(finite, {NAN})});
    add({"sqrt", "log"}, {{"", plain, 0, 4, true}, floats, each_element, special, 0.1, 2});
    add({"expm1", "log1p"}, {move(plain, 0, 0), floats, each_element, special, -0.9, 2});
    add({"expm1", "log1p"},
        {move(plain, 0, 0), {float32}, each_element, {}, -1e-6, 1e-6, "-near-0"});
    add({"add", "subtract", "multiply"}, {move(pairwise, 0, 5), numbers, each_element, special});
    add({"divide"}, {move(division, 0, 1), numbers, each_element, special});
    add({"remainder"}, {move(division, 0, 0), numbers, each_element, special});
    add({"maximum", "minimum"}, {move(pairwise, 0, 3), numbers, exact, special});
    add({"power"}, {move(power, 0, 0), floats, each_element, special, 0.1, 2});
    add({"atan2"}, {move(pairwise, 0, 0), floats, each_element, special});
    add({"and", "or", "xor"}, {move(pairwise, 0, 0), joined(integers, {boolean}), exact, special});
    add({"equal", "not_equal", "less", "less_equal"}, {move(pairwise, 0, 0), any, exact, special});
    add({"select"}, {move(select, 0, 2), any, exact, special});
  }

  void add_casts() {
    const Values beyond_limits = joined(special, {300, -300, 1e10, -1e30});
    for (const DType target : any) {
      const auto cast = [target](CaseBuilder& b, Op op, const Term& x) {
        return b.apply_all(op, {x}, {{"dtype", target}});
      };
      Types sources = any;
      std::erase(sources, target);
      add({"cast"},
          {move(cast, 0, 0), sources, exact, beyond_limits, -100, 100, "-to-" + to_string(target)});
    }
  }

  void add_sources_and_movement() {
    add({"constant"}, {move(constant, 0, 0), any, each_element, special});
    add({"range"}, {move(range, 1, 0), {int64}, exact});
    add({"random_bits"}, {move(random_source, 0, 0), {int64}, exact, special});
    add({"check"}, {move(check, 0, 0), any, exact, special});
    add({"reshape"}, {move(regroup, 0, 6), any, exact, special});
    add({"transpose"}, {{"", permute, 2, 5, false, 8}, any, exact, special});
    add({"broadcast"}, {move(broadcast, 0, 3), any, exact, special});
    add({"slice"}, {move(strided_slice, 1, 6), any, exact, special});
    add({"concatenate"}, {move(concatenate, 1, 4), any, exact, special});
    add({"pad"}, {move(pad, 1, 2), any, exact, special});
    add({"gather"}, {move(gather, 1, 2), any, exact, special});
    add({"scatter"}, {move(scatter, 1, 2), any, sums, special});
  }

  void add_along_axes() {
    const Values unbounded{NAN, INFINITY, 0};
    add({"reduce_sum"}, {move(over_axes, 1, 2), numbers, sums, unbounded});
    add({"reduce_mean"}, {move(over_axes, 1, 2), floats, sums, unbounded});
    add({"reduce_product"}, {move(over_axes, 1, 0), numbers, sums, {1, -1}, 0.9, 1.1});
    add({"reduce_max", "reduce_min"}, {move(over_axes, 1, 1), any, exact, special});
    add({"cumsum"}, {move(along_one_axis, 1, 1), numbers, sums, unbounded});
    add({"argmax", "argsort"}, {move(along_one_axis, 1, 0), numbers, exact, special});
    // A large element overflows a naive softmax, and an infinitely small one is a mask.
    add({"softmax", "log_softmax"},
        {move(along_one_axis, 1, 2), floats, sums, {100, -INFINITY, 0, 1}});
    add({"moments"}, {move(moments, 1, 0), floats, sums});
    add({"moments"}, {move(moments, 1, 0), {float32}, sums, {}, 10'000, 10'004, "-far-from-0"});
    add({"layer_norm"}, {move(along_one_axis, 1, 3), floats, sums});
    add({"rms_norm"}, {move(along_one_axis, 1, 0), floats, sums});
  }

  void add_products_and_windows() {
    add({"matmul"}, {move(matmul, 2, 8), floats, sums});
    add({"attention", "attention_gradient"}, {{"", attend, 4, 4, false, 0}, floats, sums});
    add({"convolution"}, {{"", convolve, 3, 5, false, 12}, floats, sums});
    add({"convolution_input_gradient", "convolution_filter_gradient"},
        {{"", convolve, 3, 5, false, 0}, floats, sums});
    for (const char* function : {"max", "sum", "mean"}) {
      const auto make = [=](CaseBuilder& b, Op op, const Term& x) {
        return pool(b, op, x, function);
      };
      const std::string variety = std::string("-") + function;
      add({"pool"},
          {{"", make, 3, 5, false, 2}, floats, sums, {NAN, -INFINITY, 2}, -2, 2, variety});
      add({"pool_gradient"},
          {{"", make, 3, 5, false, 0}, floats, sums, {2}, -2, 2, variety});  // With ties.
    }
  }

  // No random graph has them, since rounding can turn a last bit into a whole step.
  void add_quantized() {
    const auto product = [](int bits, bool has_groups) {
      const auto make = [=](CaseBuilder& b, Op op, const Term& x) {
        return quantized_matmul(b, op, x, bits, has_groups);
      };
      return move(make, 2, 0);
    };
    add({"quantize"}, {move(recode, 0, 0), {float32}, exact, joined(special, {1.5, -2.5, 3})});
    add({"dequantize"}, {move(recode, 0, 0), {uint8}, exact, special});
    add({"quantized_convolution"}, {{"", convolve, 3, 5, false, 0}, {uint8}, sums, finite});
    add({"quantized_matmul"}, {product(8, false), {uint8, float32}, sums});
    add({"quantized_matmul"}, {product(8, true), {float32}, sums, {}, -2, 2, "-in-groups"});
    add({"quantized_matmul"}, {product(4, true), {float32}, sums, {}, -2, 2, "-4-bits"});
  }

  const Types floats{float32, float64, float16, bfloat16};
  const Types integers{int64, int32, int8, uint8};
  const Types numbers = joined(floats, integers);
  const Types any = joined(numbers, {boolean});
  const Values finite{0, -0.0, 1, -1, 2, 0.5, 100, -100};
  const Values special = joined(finite, {NAN, INFINITY, -INFINITY});
};

}  // namespace
}  // namespace core_move

const std::vector<CoreMove>& core_moves() {
  static const std::vector<CoreMove> all = core_move::Table().all;
  return all;
}

}  // namespace parton::testing
