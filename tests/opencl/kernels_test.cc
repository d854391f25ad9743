// Each kind of kernel, at sizes that reach its edges and that a simulator can still run.
#include <limits>

#include "opencl/on_opencl.h"

namespace parton::test {
namespace {

using Integers = std::vector<std::int64_t>;

// Few distinct values, so that there are ties.
Tensor coarse(const Shape& shape) { return floor(random::uniform(shape, -4, 4)); }

Tensor with_element(const Tensor& x, std::size_t index, float value) {
  Floats values = x.to_vector();
  values.at(index) = value;
  return Tensor::from(values, x.shape());
}

TEST_CASE("elementwise kernels broadcast, and keep NaN", "[kernels]") {
  // test_processes.py reads this line, to be sure that its simulator was used.
  std::cout << "device: " << opencl_device().description() << '\n';
  random::seed(1);
  check_on_opencl(
      [](const Tensors& x) {
        const Tensor y = apply_core("maximum", {x[0], x[1]});
        return Tensors{y, tanh(y) * x[2] + exp(x[1]), apply_core("less", {y, x[2]})};
      },
      {with_element(random::normal({3, 7, 11}), 5, NAN), random::normal({7, 1}),
       random::normal({3, 1, 11})});
}

TEST_CASE("integers wrap, and divide without faults", "[kernels]") {
  using Limits = std::numeric_limits<std::int64_t>;
  const Tensor a = Tensor::from(Integers{Limits::min(), Limits::max(), -7, 7, 5}, {5});
  const Tensor b = Tensor::from(Integers{-1, 2, 2, 0, -3}, {5});
  const OpenClRun run = run_on_opencl(
      [](const Tensors& x) {
        return Tensors{apply_core("divide", x), apply_core("remainder", x),
                       apply_core("multiply", x)};
      },
      {a, b});
  CHECK(run.outputs[0].to_vector<std::int64_t>() ==
        Integers{Limits::min(), Limits::max() / 2, -3, 0, -1});
  CHECK(run.outputs[1].to_vector<std::int64_t>() == Integers{0, 1, -1, 0, 2});
  CHECK(run.outputs[2].to_vector<std::int64_t>() == Integers{Limits::min(), -2, -14, 0, -15});
  check_on_opencl("random_bits", {Tensor::from(Integers{-12345}, {1})}, {{"shape", Shape{3, 50}}});
}

TEST_CASE("casts round and saturate as the default kernels do", "[kernels]") {
  check_on_opencl(
      [](const Tensors& x) {
        Tensors results;
        for (const DType dtype :
             {DType::float16, DType::bfloat16, DType::int8, DType::int64, DType::boolean}) {
          results.push_back(apply_core("cast", x, {{"dtype", dtype}}));
        }
        results.push_back(apply_core("cast", {results[0]}, {{"dtype", DType::int32}}));
        return results;
      },
      {vector_of({0, -1.75, 300.5, 2049, 257, 1e-7, 7e4, 1e30, -INFINITY, NAN})});
}

TEST_CASE("a transposition goes through tiles", "[kernels][tiles]") {
  random::seed(1);
  CHECK(check_on_opencl("transpose", {random::normal({2, 33, 3, 17})},
                        {{"axes", Shape{0, 3, 2, 1}}}) == Strings{"tiled transposition"});
}

TEST_CASE("slices, pads and concatenations move the right elements", "[kernels]") {
  random::seed(1);
  const Tensor x = random::normal({4, 6, 5});
  check_on_opencl(
      "slice", {x},
      {{"begin", Shape{1, 5, 0}}, {"step", Shape{1, -2, 3}}, {"shape", Shape{3, 3, 2}}});
  check_on_opencl(
      "pad", {x, full({}, 9)},
      {{"before", Shape{0, 2, 1}}, {"after", Shape{1, 0, 3}}, {"between", Shape{0, 2, 0}}});
  check_on_opencl("concatenate", {x, random::normal({4, 2, 5}), x}, {{"axis", 1}, {"count", 3}});
}

TEST_CASE("gathers clamp their indices, and scatters keep the order of theirs", "[kernels]") {
  random::seed(1);
  const Tensor x = random::normal({2, 6, 3});
  const Tensor indices = cast(floor(random::uniform({140}, -2, 8)), DType::int64);
  check_on_opencl("gather", {x, indices}, {{"axis", 1}});
  for (const char* combine : {"replace", "add"}) {
    check_on_opencl("scatter", {x, indices, random::normal({2, 140, 3})},
                    {{"axis", 1}, {"combine", combine}});
  }
}

TEST_CASE("reductions are right alone, in teams and in parts", "[kernels]") {
  random::seed(1);
  const Options first{{"axes", Shape{0}}};
  const Options last{{"axes", Shape{1}}};
  check_on_opencl("reduce_sum", {random::normal({37, 5})}, last);
  check_on_opencl("reduce_mean", {random::normal({5, 301})}, last);
  check_on_opencl("reduce_max", {with_element(random::normal({130, 5}), 7, NAN)}, first);
  check_on_opencl("reduce_min", {cast(coarse({3, 4, 40}), DType::int8)}, {{"axes", Shape{0, 2}}});
  CHECK(check_on_opencl("reduce_sum", {with_element(random::normal({2, 16500}), 3, INFINITY)},
                        last) == Strings{"reduction", "reduction"});
}

TEST_CASE("lines are normalized and summed along any axis", "[kernels]") {
  random::seed(1);
  const Tensor rows = with_element(random::normal({3, 70}) * 30, 2, -INFINITY);
  const Tensor columns = random::normal({70, 3}) + 5;
  check_on_opencl("softmax", {rows}, {{"axis", 1}});
  check_on_opencl("log_softmax", {rows}, {{"axis", 0}});
  check_on_opencl("cumsum", {columns}, {{"axis", 0}});
  check_on_opencl("layer_norm", {columns, random::normal({70}), random::normal({70})},
                  {{"axis", 0}, {"epsilon", 1e-5}});
  check_on_opencl(
      [](const Tensors& x) {
        const Tensors m = invoke("core.moments", x, {{"axes", Shape{0}}, {"epsilon", 1e-5}});
        return Tensors{m[0], x[0] - m[0] - m[1], m[2], m[3]};
      },
      {columns});
}

TEST_CASE("sorting is stable, with NaN as the largest", "[kernels]") {
  random::seed(1);
  const Tensor x = with_element(with_element(coarse({150, 2}), 31, NAN), 8, -0.0F);
  check_on_opencl("argsort", {x}, {{"axis", 0}, {"descending", true}, {"count", 149}});
  check_on_opencl("argmax", {x}, {{"axis", 0}});
}

TEST_CASE("products are right in whole tiles, at their edges and in parts", "[kernels]") {
  random::seed(1);
  check_on_opencl("matmul", {random::normal({2, 67, 19}), random::normal({2, 19, 9})});
  check_on_opencl("matmul", {random::normal({5, 520}), random::normal({520, 6})});
  check_on_opencl("matmul", {random::normal({1, 70}), random::normal({70, 9})});
}

TEST_CASE("convolutions and their gradients are right, in groups and depthwise", "[kernels]") {
  random::seed(1);
  const int groups = GENERATE(2, 10);
  const Tensor x = random::normal({2, 10, 6, 5});
  const Tensor filters = random::normal({10, 10 / groups, 3, 2});
  Options attrs{{"strides", Shape{2, 1}},
                {"before", Shape{1, 0}},
                {"after", Shape{0, 2}},
                {"dilations", Shape{1, 2}},
                {"groups", groups}};
  const Tensor dy = random::normal(apply_core("convolution", {x, filters}, attrs).shape());
  check_on_opencl("convolution", {x, filters}, attrs);
  attrs.set("shape", x.shape());
  check_on_opencl("convolution_input_gradient", {dy, filters}, attrs);
  attrs.set("shape", filters.shape());
  check_on_opencl("convolution_filter_gradient", {x, dy}, attrs);
}

TEST_CASE("poolings and their gradients are right for ties and empty windows", "[kernels]") {
  random::seed(1);
  const Tensor x = with_element(coarse({1, 2, 5, 6}), 0, -INFINITY);
  const Options attrs{{"function", GENERATE("max", "mean")},
                      {"window", Shape{3, 2}},
                      {"strides", Shape{2, 1}},
                      {"before", Shape{2, 2}},
                      {"after", Shape{1, 0}}};
  // In float32, since the maximum of an empty window is the type's lowest number.
  const Tensor expected = apply_core("pool", {x}, attrs);
  const auto pool = [&](const Tensors& image) { return invoke("core.pool", image, attrs); };
  check_elements(run_on_opencl(pool, {x}).outputs[0], expected, 1e-6);
  check_on_opencl("pool_gradient", {x, random::normal(expected.shape())}, attrs);
}

TEST_CASE("a long line is spread over several work-groups") {
  random::seed(1);
  const Strings kernels = check_on_opencl("softmax", {random::normal({1, 50000})}, {{"axis", 1}});
  CHECK(std::ranges::count(kernels, "reduction") == 4);  // Two rounds for the maximum and the sum.
}

void check_sums_that_cancel(int extent) {
  Floats terms(extent, 0.25);
  terms[1] = 3e9;
  terms[extent - 1] = -3e9;
  const double sum = 0.25 * (extent - 2);
  const OpenClRun run = run_on_opencl(
      [](const Tensors& x) {
        const Options axes{{"axes", Shape{0}}};
        return Tensors{apply_core("reduce_sum", x, axes), apply_core("reduce_mean", x, axes),
                       apply_core("cumsum", x, {{"axis", 0}})};
      },
      {vector_of(terms)});
  CHECK(run.outputs[0].item() == sum);
  check_elements(run.outputs[1], full({1}, sum / extent), 1e-6);
  CHECK(run.outputs[2].to_vector().back() == sum);
  if (extent > 300) return;  // The moments of longer lines are the core's lowering.
  const auto moments = [](const Tensors& x) {
    return invoke("core.moments", x, {{"axes", Shape{0}}, {"epsilon", 0}});
  };
  check_elements(run_on_opencl(moments, {vector_of(terms)}).outputs[0], run.outputs[1], 1e-6);
}

TEST_CASE("one work-item keeps the small terms of a sum that cancels", "[kernels]") {
  check_sums_that_cancel(4);
}

TEST_CASE("a team keeps the small terms of a sum that cancels", "[kernels]") {
  check_sums_that_cancel(300);
}

TEST_CASE("several work-groups keep the small terms of a sum that cancels", "[kernels]") {
  check_sums_that_cancel(16500);
}

TEST_CASE("long sums stay accurate") {
  constexpr int count = 1 << 22;
  const Tensor tenths = full({count, 5}, 0.1);
  const OpenClRun run = run_on_opencl(
      [](const Tensors& x) {
        return Tensors{apply_core("reduce_sum", {x[0]}, {{"axes", Shape{0}}}),
                       apply_core("matmul", {transpose(x[0]), x[0]})};
      },
      {tenths});
  // One running sum in float32 would be off by 4%.
  check_elements(run.outputs[0], full({1, 5}, 0.1 * count), 1e-6);
  check_elements(run.outputs[1], full({5, 5}, 0.01 * count), 2e-5);
}

}  // namespace
}  // namespace parton::test
