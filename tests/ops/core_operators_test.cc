// The core operators' own meaning. lowering_test.cc meets them inside every lowering too.
#include <cmath>

#include <parton/lowering.h>

#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

using Int64s = std::vector<std::int64_t>;

Tensor int64s(const Int64s& values) { return Tensor::from(values, {std::ssize(values)}); }
Tensor numbered_from_0(const Shape& shape) {
  return call("core.reshape", {arange(0, static_cast<double>(shape.num_elements()))},
              {{"shape", shape}});
}

TEST_CASE("core.divide and core.remainder are C's, and take any divisor", "[ops][core]") {
  const Tensor a = int64s({7, -7, 7, 7, INT64_MIN});
  const Tensor b = int64s({2, 2, -2, 0, -1});
  CHECK(call("core.divide", {a, b}).to_vector<std::int64_t>() == Int64s{3, -3, -3, 0, INT64_MIN});
  CHECK(call("core.remainder", {a, b}).to_vector<std::int64_t>() == Int64s{1, -1, 1, 0, 0});
  CHECK(call("core.remainder", {vector_of({-7.5}), vector_of({2})}).item() == -1.5);
  CHECK(std::isnan(call("core.remainder", {vector_of({1}), vector_of({0})}).item()));
}

TEST_CASE("the core's sources give what their attributes say", "[ops][core]") {
  const auto constant = [](DType dtype, const char* values) {
    return call("core.constant", {}, {{"shape", Shape{2}}, {"dtype", dtype}, {"values", values}});
  };
  CHECK(constant(DType::int64, "(9007199254740993, -1)").to_vector<std::int64_t>() ==
        Int64s{9007199254740993, -1});
  CHECK(constant(DType::float16, "(-inf, 0.5)").to_vector() == Floats{-INFINITY, 0.5});
  CHECK(call("core.range", {}, {{"count", 3}}).to_vector<std::int64_t>() == Int64s{0, 1, 2});
  // The first outputs of the reference SplitMix64 for the seed 0.
  CHECK(call("core.random_bits", {int64s({0})}, {{"shape", Shape{2}}}).to_vector<std::int64_t>() ==
        Int64s{0xE220A8397B1DCDAF >> 11, 0x6E789E6AA1B965F4 >> 11});
}

TEST_CASE("core.check passes its input, or throws InvalidValue", "[ops][core]") {
  const auto check = [](const Floats& valid) {
    return call("core.check", {vector_of({4}), cast(vector_of(valid), DType::boolean)},
                {{"message", "too far"}});
  };
  CHECK(check({1, 1}).item() == 4);
  CHECK(check({}).item() == 4);
  CHECK_THROWS_AS(check({1, 0}), InvalidValue);
  CHECK_ERROR(check({0}), says("too far"));
}

TEST_CASE("the core's moves put each element in its place", "[ops][core]") {
  const Tensor x = numbered_from_0({2, 3});
  CHECK(call("core.slice", {x}, {{"begin", "(1, 2)"}, {"step", "(-1, -2)"}, {"shape", "(2, 2)"}})
            .to_vector() == Floats{5, 3, 2, 0});
  CHECK(call("core.pad", {vector_of({1, 2}), full({}, 9)},
             {{"before", "(1,)"}, {"after", "(2,)"}, {"between", "(1,)"}})
            .to_vector() == Floats{9, 1, 9, 2, 9, 9});
  const Tensor indices = int64s({7, -1, 2});
  CHECK(call("core.gather", {x, indices}, {{"axis", 1}}).to_vector() == Floats{2, 0, 2, 5, 3, 5});
  const auto scatter = [&](const char* combine) {
    return call("core.scatter", {x, indices, x + 10}, {{"axis", 1}, {"combine", combine}})
        .to_vector();
  };
  CHECK(scatter("replace") == Floats{11, 1, 12, 14, 4, 15});
  CHECK(scatter("add") == Floats{11, 1, 24, 17, 4, 33});
}

TEST_CASE("core operators refuse every other spelling", "[ops][core]") {
  const Tensor x = numbered_from_0({2, 3});
  const Tensor index = int64s({0});
  const auto slice = [&](const char* begin, const char* step, const char* shape) {
    return call("core.slice", {x}, {{"begin", begin}, {"step", step}, {"shape", shape}});
  };
  CHECK_ERROR(slice("(0, 1)", "(1, 2)", "(2, 2)"), says("leave axis 1"));
  CHECK_ERROR(slice("(0, 1)", "(1, -1)", "(2, 3)"), says("leave axis 1"));
  CHECK_ERROR(slice("(-1, 0)", "(1, 1)", "(1, 1)"), says("leave axis 0"));
  CHECK_ERROR(slice("(0, 0)", "(1, 9223372036854775807)", "(1, 3)"), says("leave axis 1"));
  CHECK_ERROR(slice("(0, 0)", "(1, 0)", "(1, 1)"), says("cannot be 0"));
  CHECK_ERROR(slice("(0,)", "(1, 1)", "(1, 1)"), says("must have 2 entries"));
  const auto pad = [&](const Tensor& value, const char* before) {
    return call("core.pad", {x, value},
                {{"before", before}, {"after", "(0, 0)"}, {"between", "(0, 0)"}});
  };
  CHECK_ERROR(pad(zeros({}), "(-1, 0)"), says("'before' is -1"));
  CHECK_ERROR(pad(zeros({}), "None"), says("must have 2 entries"));
  CHECK_ERROR(pad(zeros({0}), "(1, 0)"), says("'value' has shape (0,)"));
  CHECK_ERROR(call("core.reshape", {x}, {{"shape", "(-1,)"}}), says("negative"));
  CHECK_ERROR(call("core.reshape", {x}, {{"shape", "(7,)"}}), says("another number of elements"));
  CHECK_ERROR(call("core.broadcast", {x}, {{"shape", "(-2, 3)"}}), says("negative"));
  CHECK_ERROR(call("core.transpose", {x}, {{"axes", "(-1, 0)"}}), says("count from 0"));
  CHECK_ERROR(call("core.transpose", {x}, {{"axes", "(0, 0)"}}), says("distinct"));
  CHECK_ERROR(call("core.concatenate", {}, {{"axis", 0}, {"count", 0}}), says("no input 0"));
  CHECK_ERROR(call("core.gather", {x, vector_of({0})}, {{"axis", 0}}), says("call for int64"));
  CHECK_ERROR(call("core.gather", {zeros({0}), index}, {{"axis", 0}}), says("is empty"));
  CHECK_ERROR(call("core.scatter", {x, index, x}, {{"axis", 0}, {"combine", "add"}}),
              says("'updates' has shape"));
  CHECK_ERROR(call("core.scatter", {x, index, zeros({1, 3})}, {{"axis", 0}}), says("'combine'"));
  CHECK_ERROR(call("core.reduce_sum", {x}, {{"axes", "(1, 0)"}}), says("which rise"));
  CHECK_ERROR(call("core.reduce_sum", {x}, {{"axes", "()"}}), says("must have entries"));
  CHECK_ERROR(call("core.reduce_max", {zeros({0})}, {{"axes", "(0,)"}}), says("is empty"));
  CHECK_ERROR(call("core.reduce_mean", {index}, {{"axes", "(0,)"}}), says("got int64"));
  CHECK_ERROR(call("core.argsort", {x}, {{"axis", 1}, {"descending", true}, {"count", 4}}),
              says("'count' is 4"));
  CHECK_ERROR(call("core.matmul", {x, ones({3})}), says("two axes"));
  CHECK_ERROR(call("core.less", {x, index}), says("cast one of them"));
  CHECK_ERROR(call("core.and", {x, x}), says("integers or booleans"));
  CHECK_ERROR(call("core.floor", {index}), says("got int64"));
  CHECK_ERROR(call("core.select", {x, x, x}), says("call for bool"));
  CHECK_ERROR(call("core.range", {}, {{"count", -1}}), says("negative"));
  CHECK_ERROR(
      call("core.constant", {}, {{"shape", "(3,)"}, {"dtype", "int32"}, {"values", "(1, 2)"}}),
      says("2 values do not fill"));
  CHECK_ERROR(
      call("core.constant", {}, {{"shape", "()"}, {"dtype", "int32"}, {"values", "(0.5,)"}}),
      says("no int32"));
}

TEST_CASE("the gradients of core operators agree with finite differences", "[ops][core]") {
  const auto real = [](const Shape& shape, double shift) {
    return cast(sin(numbered_from_0(shape) + shift) + 2, DType::float64);
  };
  const Tensor x = real({2, 3}, 0);
  const Tensor row = real({3}, 0.7) * 0.3;
  const Tensor indices = int64s({2, 0, 2});
  const Tensor flags = cast(vector_of({1, 0, 1}), DType::boolean);
  std::vector<std::tuple<std::string, Tensors, Options>> calls{
      {"select", {flags, x, row}, {}},
      {"check", {x, ones({1}, DType::boolean)}, {{"message", "no"}}},
      {"reshape", {x}, {{"shape", "(6,)"}}},
      {"transpose", {x}, {{"axes", "(1, 0)"}}},
      {"broadcast", {row}, {{"shape", "(2, 3)"}}},
      {"slice", {x}, {{"begin", "(1, 2)"}, {"step", "(1, -2)"}, {"shape", "(1, 2)"}}},
      {"concatenate", {x, x * 2}, {{"axis", 1}, {"count", 2}}},
      {"pad",
       {x, full({}, 3, x.dtype())},
       {{"before", "(1, 0)"}, {"after", "(0, 2)"}, {"between", "(0, 1)"}}},
      {"gather", {x, indices}, {{"axis", 1}}},
      {"scatter", {x, indices, x * 2}, {{"axis", 1}, {"combine", "add"}}},
      {"scatter", {x, indices, x * 2}, {{"axis", 1}, {"combine", "replace"}}},
      {"cumsum", {x}, {{"axis", 1}}},
      {"rms_norm", {x, row}, {{"axis", 1}, {"epsilon", 0.01}}},
      {"matmul", {real({2, 2, 2}, 1), x}, {}}};
  for (const char* name : {"negate", "abs", "floor", "sqrt", "exp", "log", "expm1", "log1p", "sin",
                           "cos", "tanh", "erf", "sigmoid", "gelu", "gelu_slope"}) {
    calls.push_back({name, {row}, {}});
  }
  for (const char* name : {"add", "subtract", "multiply", "divide", "remainder", "maximum",
                           "minimum", "power", "atan2"}) {
    calls.push_back({name, {x - 1.3, row}, {}});
  }
  for (const std::string name : {"sum", "product", "mean", "max", "min"}) {
    calls.push_back({"reduce_" + name, {x}, {{"axes", "(1,)"}}});
  }
  for (auto& [name, inputs, attrs] : calls) {
    if (name == "power") inputs[0] = x;
    const auto loss = [&real, op = "core." + name, attrs = attrs](const Tensors& values) {
      const Tensor y = call(op, values, attrs);
      return sum(y * real(y.shape(), 2));
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_floating(inputs[i].dtype())) continue;
      const std::string op = name;
      CAPTURE(op, i);
      Tensors values = inputs;
      const Tensor direction = real(inputs[i].shape(), 5);
      values[i] = inputs[i] + direction * 1e-6;
      const auto above = loss(values).item<double>();
      values[i] = inputs[i] - direction * 1e-6;
      const auto below = loss(values).item<double>();
      values[i] = inputs[i] + 0;
      values[i].attach_grad();
      const autograd::Record recording;
      const Tensor gradient = autograd::grad({loss(values)}, {values[i]})[0];
      CHECK(std::abs(sum(gradient * direction).item<double>() - (above - below) / 2e-6) < 1e-5);
    }
  }
}

}  // namespace
}  // namespace parton::test
