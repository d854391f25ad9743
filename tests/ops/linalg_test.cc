// What MXNet's answers cannot show: gradients at symmetric matrices, and operators it has only on a
// GPU.
#include <numbers>

#include "support/support.h"

namespace parton::test {
namespace {

Tensor normal64(const Shape& shape) { return cast(random::normal(shape), DType::float64); }

Tensor apply_operator(const char* op, const Tensors& inputs, const Options& attrs = {}) {
  return invoke(op, inputs, attrs)[0];
}

void check_slope(const std::function<Tensors(const Tensor&)>& function, Tensor x) {
  const auto objective = [&](const Tensor& at) {
    Tensor total = zeros({1}, DType::float64);
    for (const Tensor& y : function(at)) total += sum(sin(y + 1));
    return total;
  };
  const Tensor step = normal64(x.shape()) * 1e-6;
  const Tensor rise = (objective(x + step) - objective(x - step)) / 2;
  x.attach_grad();
  const autograd::Record recording;
  check_elements(sum(autograd::grad({objective(x)}, {x})[0] * step), rise, 1e-5);
}

TEST_CASE("factors of symmetric matrices have their true gradients", "[ops]") {
  random::seed(1);
  const auto [op, attrs] = GENERATE(table<const char*, Options>(
      {{"_linalg_potrf", {}}, {"_linalg_potrf", {{"lower", false}}}, {"_linalg_syevd", {}}}));
  check_slope(
      [&, op = op, attrs = attrs](const Tensor& x) {
        return invoke(op, {apply_operator("_linalg_syrk", {x})}, attrs);
      },
      normal64({2, 4, 6}));
}

TEST_CASE("large matrices are factored on any number of threads", "[ops][threads]") {
  random::seed(1);
  const Tensor a = apply_operator("_linalg_syrk", {normal64({4, 70, 140})});
  const ThreadCount threads(3);
  const Tensor identity = broadcast_like(reshape(eye(70, DType::float64), {1, 70, 70}), a);
  const Tensor factor = apply_operator("_linalg_potrf", {a});
  CHECK_CLOSE(batch_dot(apply_operator("_linalg_inverse", {a}), a), identity);
  CHECK_CLOSE(batch_dot(apply_operator("_linalg_potri", {factor}), a), identity);
  CHECK_CLOSE(invoke("_linalg_slogdet", {a})[1],
              2 * apply_operator("_linalg_sumlogdiag", {factor}));
  const Tensors eigen = invoke("_linalg_syevd", {a});
  CHECK_CLOSE(batch_dot(eigen[0], a), eigen[0] * expand_dims(eigen[1], -1));
  const Tensors ql = invoke("_linalg_gelqf", {a});
  CHECK_CLOSE(batch_dot(ql[1], ql[0]), a);
}

TEST_CASE("a matrix that has no factor or no inverse is an error", "[ops]") {
  Tensor singular = Tensor::from(Floats{1, 2, 2, 4}, {2, 2});
  CHECK_ERROR(invoke("_linalg_potrf", {singular}), says("not positive definite"));
  CHECK_ERROR(invoke("_linalg_inverse", {singular}), says("singular"));
  CHECK_ERROR(invoke("_linalg_potrf", {ones({2, 3})}), says("square"));
  CHECK_ERROR(invoke("_linalg_maketrian", {ones({4})}), says("do not fill a triangle"));
  CHECK(apply_operator("_linalg_det", {zeros({2, 0, 0})}).to_vector() == Floats{1, 1});
  singular.attach_grad();
  const autograd::Record recording;
  CHECK_SAME(autograd::grad({apply_operator("_linalg_det", {singular})}, {singular})[0],
             zeros({2, 2}));
}

TEST_CASE("the Fourier transform is its defining sum", "[ops]") {
  random::seed(1);
  const std::int64_t n = GENERATE(1, 7, 8, 60);
  const Tensor x = normal64({3, n});
  const Tensor k = arange(0, static_cast<double>(n), 1, DType::float64);
  const Tensor angles = expand_dims(k, 1) * k * (-2 * std::numbers::pi / static_cast<double>(n));
  const Tensor spectrum = apply_operator("_contrib_fft", {x});
  CHECK_CLOSE(spectrum, reshape(stack({dot(x, cos(angles)), dot(x, sin(angles))}, -1), {3, -1}));
  CHECK_CLOSE(apply_operator("_contrib_ifft", {spectrum}), x * static_cast<double>(n));
  check_slope([](const Tensor& at) { return invoke("_contrib_fft", {at}); }, x);
  check_slope([](const Tensor& at) { return invoke("_contrib_ifft", {at}); }, spectrum);
}

TEST_CASE("a count sketch adds signed features", "[ops]") {
  const auto sketch = [](const Tensor& x, float last_place = 2) {
    const auto row = [&](const Floats& values) {
      return cast(Tensor::from(values, {1, 3}), x.dtype());
    };
    return invoke("_contrib_count_sketch", {x, row({2, 0, last_place}), row({1, -1, -1})},
                  {{"out_dim", 4}});
  };
  CHECK(sketch(Tensor::from(Floats{1, 10, 100}, {1, 3}))[0].to_vector() == Floats{-10, 0, -99, 0});
  CHECK_ERROR(sketch(ones({1, 3}), 4), says("out of range"));
  check_slope(sketch, normal64({2, 3}));
}

}  // namespace
}  // namespace parton::test
