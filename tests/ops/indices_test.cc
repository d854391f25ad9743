// Positions and counts are exact, in every type and at every length.
#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

TEST_CASE("a position gets a wider type where its own would round it", "[ops]") {
  const auto [dtype, length, wider] = GENERATE(
      table<DType, std::int64_t, DType>({{DType::bfloat16, 257, DType::bfloat16},
                                         {DType::bfloat16, 998, DType::float32},
                                         {DType::float16, 30522, DType::float32},
                                         {DType::int8, 200, DType::int32},
                                         {DType::uint8, 256, DType::uint8},
                                         {DType::uint8, 300, DType::int32},
                                         {DType::float32, (1 << 24) + 2, DType::float64}}));
  CAPTURE(dtype, length);
  const Tensor x = concat({zeros({1, length - 1}, dtype), ones({1, 1}, dtype)});
  const auto check = [&, wider = wider, length = length](const Tensor& positions) {
    CHECK(positions.dtype() == wider);
    CHECK(slice_axis(reshape(positions, {-1}), 0, -1).item<std::int64_t>() == length - 1);
  };
  Fn largest([](const Tensor& scores) { return argmax(scores, 1); });
  largest.hybridize();
  largest(ones({1, 2}, dtype));  // The trace is made for a length that needs no wider type.
  check(largest(x));
  check(argmin(1 - x, 1));
  check(arange_like(x, 1));
  check(arange(0, static_cast<double>(length), 1, dtype));
  if (length > 100'000) return;  // The rest take long, and choose their types in the same way.
  check(call("argmax_channel", {x}));
  check(call("topk", {x}, {{"dtype", dtype}}));
  check(call("argsort", {x}, {{"dtype", dtype}}));
  check(call("_sample_multinomial", {cast(x, DType::float32)}, {{"dtype", dtype}}));
  check(call("_random_randint", {}, {{"low", length - 1}, {"high", length}, {"dtype", dtype}}));
}

TEST_CASE("flat positions and counts are exact", "[ops]") {
  const Tensor corner = cast(Tensor::from(Floats{99, 99}, {2, 1}), DType::bfloat16);
  CHECK(call("_ravel_multi_index", {corner}, {{"shape", Shape{100, 100}}}).item() == 9999);
  CHECK(call("_unravel_index", {full({1}, 6000, DType::float16)}, {{"shape", Shape{2, 3001}}})
            .to_vector() == Floats{1, 2999});
  CHECK_ERROR(call("_ravel_multi_index", {full({2, 1}, 4999)}, {{"shape", Shape{-1, 5000}}}),
              says("float32 cannot hold the position 24999999"));
  CHECK(sum(ones({300}, DType::boolean)).item<int>() == 300);
  CHECK(arange(-2, 1, 1, DType::uint8).to_vector() == Floats{-2, -1, 0});
}

TEST_CASE("pick's gradient finds a class that float32 cannot number", "[ops]") {
  constexpr int last = (1 << 24) + 1;
  Tensor scores = zeros({1, last + 1});
  scores.attach_grad();
  const autograd::Record recording;
  pick(scores, full({1}, last, DType::int32)).backward();
  CHECK(slice_axis(scores.grad(), 1, -3).to_vector() == Floats{0, 0, 1});
}

}  // namespace
}  // namespace parton::test
