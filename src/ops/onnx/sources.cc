// ONNX's operators that make values: fills, ranges and random numbers.
#include <cmath>
#include <numbers>

#include <parton/ops.h>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"
#include "ops/shapes.h"

namespace parton::onnx {
namespace {

Shape extents_in(const Call& call, std::string_view key) {
  const Shape shape(call.integers(key));
  require(shape.is_known(), "the shape is {}, but must not be negative", shape);
  return shape;
}

Tensors constant_of_shape(const Call& call) {
  return {core::broadcast(core::reshape(call.input("value"), {}), extents_in(call, "shape"))};
}

Tensors range_of(const Call& call) {
  const Tensor start = core::reshape(call.x(), {});
  const Tensor delta = core::reshape(call.input("delta"), {});
  require(call.real("delta") != 0, "'delta' is 0");
  const auto bound = [&](std::string_view key) -> long double {
    return is_floating(start.dtype()) ? call.real(key)
                                      : static_cast<long double>(call.integer(key));
  };
  long double span = bound("limit") - bound("start");
  if (start.dtype() == DType::float32) span = static_cast<float>(span);
  const long double steps = span / bound("delta");
  const long double count =
      std::ceil(is_floating(start.dtype()) ? static_cast<double>(steps) : steps);
  require(count < 0x1p48, "it would have {} elements", static_cast<double>(count));
  const Tensor positions = core::range(count > 0 ? static_cast<Index>(count) : 0);
  return {start + core::cast(positions, start.dtype()) * delta};
}

Tensors eye_like(const Call& call) {
  const Shape shape = call.x().shape();
  require(shape.rank() == 2, "it takes a matrix");
  const Tensor offset = core::coordinates(shape, 1) - core::coordinates(shape, 0);
  return {core::cast(core::apply("equal", offset, call.real("k", 0)),
                     call.dtype("dtype", call.x().dtype()))};
}

Tensors one_hot_of(const Call& call) {
  const double depth = std::trunc(call.real("depth"));
  require(depth >= 1 && depth < 0x1p48, "'depth' is {}", depth);
  const Shape given = call.x().shape();
  const int axis = call.axis("axis", -1, given.rank() + 1);
  Shape shape = ops::with_axis_inserted(given, axis, 1);
  Tensor indices = core::reshape(core::cast(call.x(), DType::int64), shape);
  indices = core::select(core::apply("less", indices, 0), indices + depth, indices);
  shape[axis] = static_cast<Index>(depth);
  const Tensor values = core::reshape(call.input("values"), {2});
  const auto value = [&](Index at) { return core::reshape(core::narrow(values, 0, at, 1), {}); };
  return {core::select(core::apply("equal", {indices, core::coordinates(shape, axis)}), value(1),
                       value(0))};
}

// Above 0 and below 1. A seed chooses another stream of the generator that random::seed() sets.
Tensor open_fractions(const Call& call, const Shape& shape, DType dtype, int stream = 0) {
  const double seed = call.real("seed", 0);
  const Tensor key = core::apply("xor", call.random_key(), std::trunc(seed * 1024) * 2 + stream);
  const double levels = dtype == DType::float64 ? 0x1p52 : 0x1p23;
  const Tensor level = core::apply("divide", core::random_bits(key, shape), 0x1p53 / levels);
  return (core::cast(level, dtype) + 0.5) / levels;
}

// In the shape and type of its input, or else in those of its attributes.
template <Tensor (*draw)(const Call&, const Shape&, DType)>
Tensors drawn(const Call& call) {
  const bool is_like = !call.inputs().empty();
  const DType dtype = call.dtype("dtype", is_like ? call.x().dtype() : DType::float32);
  const Shape shape = is_like ? call.x().shape() : extents_in(call, "shape");
  return {core::cast(draw(call, shape, dtype == DType::float64 ? dtype : DType::float32), dtype)};
}

Tensor draw_uniform(const Call& call, const Shape& shape, DType dtype) {
  const double low = call.real("low", 0);
  return open_fractions(call, shape, dtype) * (call.real("high", 1) - low) + low;
}

// Box and Muller's transform.
Tensor draw_normal(const Call& call, const Shape& shape, DType dtype) {
  const Tensor radius = sqrt(log(open_fractions(call, shape, dtype)) * -2);
  const Tensor angle = open_fractions(call, shape, dtype, 1) * (2 * std::numbers::pi);
  return radius * cos(angle) * call.real("scale", 1) + call.real("mean", 0);
}

Tensor draw_bernoulli(const Call& call, const Shape& shape, DType dtype) {
  return core::apply("less", {open_fractions(call, shape, dtype), core::cast(call.x(), dtype)});
}

// The largest of the logits plus Gumbel's noise.
Tensors multinomial(const Call& call) {
  const Shape logits = call.x().shape();
  require(logits.rank() == 2, "it takes a matrix");
  const Shape shape{logits[0], call.integer("sample_size", 1), logits[1]};
  const Tensor scores = core::reshape(call.x(), {logits[0], 1, logits[1]}) -
                        log(-log(open_fractions(call, shape, call.x().dtype())));
  const Tensor classes = invoke("core.argmax", {scores}, {{"axis", 2}})[0];
  return {core::cast(core::reshape(classes, shape.slice(0, 2)), call.dtype("dtype", DType::int32))};
}

Tensors dropped_out(const Call& call) {
  const Tensor& x = call.x();
  const Shape shape = x.shape();
  // Before set 10, the mask has the type of the data.
  const DType mask_type = call.opset() < 10 ? x.dtype() : DType::boolean;
  if (!call.has("training_mode")) return {x, core::full(shape, 1, mask_type)};
  const Tensor given = call.optional_input("ratio");
  const Tensor rate = core::select(core::reshape(call.input("training_mode"), {}),
                                   given.defined() ? core::cast(core::reshape(given, {}), x.dtype())
                                                   : core::scalar(0.5, x.dtype()),
                                   core::scalar(0, x.dtype()));
  const Tensor mask = core::apply("less", {rate, open_fractions(call, shape, x.dtype())});
  return {core::select(mask, x / (1 - rate), core::scalar(0, x.dtype())), mask};
}

Definition random_source(Definition definition) {
  definition.is_random = true;
  definition.attributes += " seed";
  definition.keeps_16_bits = definition.inputs == "input";
  return definition;
}

void define_sources() {
  define({
      // The converter makes its attribute `value` the second input.
      with_own_types({"ConstantOfShape", "$shape value", "", constant_of_shape}),
      // 16-bit floats count in float32.
      {.op_type = "Range",
       .inputs = "$start $limit $delta",
       .attributes = "stash_type=1",
       .compute = range_of,
       .keeps_settings = true},
      with_own_types({"EyeLike", "input", "dtype:type k", eye_like}),
      with_own_types({"OneHot", "indices $depth values", "axis", one_hot_of}),
      random_source({"RandomUniform", "", "dtype:type high low shape", drawn<draw_uniform>}),
      random_source({"RandomUniformLike", "input", "dtype:type high low", drawn<draw_uniform>}),
      random_source({"RandomNormal", "", "dtype:type mean scale shape", drawn<draw_normal>}),
      random_source({"RandomNormalLike", "input", "dtype:type mean scale", drawn<draw_normal>}),
      random_source({"Bernoulli", "input", "dtype:type", drawn<draw_bernoulli>}),
      random_source({"Multinomial", "logits", "dtype:type sample_size", multinomial}),
      random_source({"Dropout", "data ratio training_mode", "ratio", dropped_out, 2}),
  });
}

const ops::Family onnx_sources_family(define_sources);

}  // namespace
}  // namespace parton::onnx
