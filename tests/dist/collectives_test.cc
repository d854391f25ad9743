// Every rank runs these; test_dist.py starts them.
#include <cmath>

#include <parton/dist.h>

#include "support/support.h"

namespace parton::test {
namespace {

using dist::Reduction;

TEST_CASE("each rank knows its place", "[dist]") {
  REQUIRE(std::to_string(dist::size()) == std::getenv("PARTON_TEST_RANKS"));
  CHECK_SAME(dist::allgather(full({1}, dist::rank())), arange(0, dist::size()));
  CHECK(dist::local_rank() == dist::rank());
  CHECK(dist::local_size() == dist::size());
  CHECK_ERROR(dist::Session(), says("already"));
}

TEST_CASE("the ranks of a host divide its processors", "[dist]") {
  const int processors = std::stoi(std::getenv("PARTON_TEST_PROCESSORS"));
  const int threads = dist::allreduce(full({1}, num_threads())).item<int>();
  CHECK(threads <= std::max(processors, dist::size()));
  if (dist::size() == 1) CHECK(threads == available_cores());
}

TEST_CASE("allreduce combines tensors of every type", "[dist]") {
  const DType dtype = GENERATE(DType::float32, DType::float64, DType::float16, DType::bfloat16,
                               DType::int8, DType::uint8, DType::int32, DType::int64);
  const auto r = static_cast<float>(dist::rank());
  const auto n = static_cast<float>(dist::size());
  const auto typed = [&](const Floats& values) { return cast(vector_of(values), dtype); };
  const Tensor x = typed({r, 9 - r});
  CHECK_SAME(dist::allreduce(x), typed({n * (n - 1) / 2, 9 * n - n * (n - 1) / 2}));
  CHECK_SAME(dist::allreduce(x, Reduction::min), typed({0, 10 - n}));
  CHECK_SAME(dist::allreduce(x, Reduction::max), typed({n - 1, 9}));
  if (is_floating(dtype)) {
    CHECK_SAME(dist::allreduce(x, Reduction::mean), typed({(n - 1) / 2, 9 - (n - 1) / 2}));
  } else {
    CHECK_ERROR(dist::allreduce(x, Reduction::mean), says("has no mean"));
  }
}

TEST_CASE("a NaN on any rank is the result of every reduction", "[dist]") {
  const Reduction reduction = GENERATE(Reduction::sum, Reduction::min, Reduction::max);
  Floats own(dist::size() + 1, -INFINITY);
  own[dist::rank()] = NAN;
  Floats expected(dist::size(), NAN);
  expected.push_back(-INFINITY);
  check_elements(dist::allreduce(vector_of(own), reduction), vector_of(expected), 0);
}

TEST_CASE("allreduce takes booleans, negative bytes, empty and large tensors", "[dist]") {
  const Tensor is_last = cast(full({1}, dist::rank() == dist::size() - 1), DType::boolean);
  CHECK(dist::allreduce(is_last, Reduction::max).item<bool>());
  CHECK(dist::allreduce(is_last, Reduction::min).item<bool>() == (dist::size() == 1));
  CHECK_ERROR(dist::allreduce(is_last), says("bool has no sum"));
  CHECK(dist::allreduce(cast(full({1}, -dist::rank()), DType::int8), Reduction::min).item<int>() ==
        1 - dist::size());
  CHECK(dist::allreduce(zeros({0, 3})).shape() == Shape{0, 3});
  CHECK_SAME(dist::allreduce(arange(0, 1000003)), arange(0, 1000003) * dist::size());
}

TEST_CASE("broadcast gives the root's tensor, whatever the others pass", "[dist]") {
  const int root = dist::size() - 1;
  const Tensor value = cast(reshape(arange(0, 6), {2, 3}), DType::int64);
  CHECK_SAME(dist::broadcast(dist::rank() == root ? value : Tensor(), root), value);
  CHECK_SAME(dist::broadcast(dist::rank() == 0 ? value : ones({7})), value);
  CHECK_ERROR(dist::broadcast(value, root + 1), says("there is no rank"));
  CHECK_ERROR(dist::broadcast(dist::rank() == 0 ? Tensor() : value), says("rank 0 is undefined"));
}

TEST_CASE("allgather joins different numbers of rows", "[dist]") {
  Floats expected;
  for (int rank = 0; rank < dist::size(); ++rank) expected.insert(expected.end(), 2 * rank, rank);
  const Tensor all = dist::allgather(full({dist::rank(), 2}, dist::rank()));
  CHECK(all.shape() == Shape{std::ssize(expected) / 2, 2});
  CHECK(all.to_vector() == expected);
  CHECK_ERROR(dist::allgather(zeros({})), says("no first axis"));
}

TEST_CASE("ranks that make different calls all get an error, and can go on", "[dist][several]") {
  const bool is_odd_one = dist::rank() == 1;
  CHECK_ERROR(
      dist::allreduce(ones({is_odd_one ? 3 : 2})),
      says("rank 0 is in an allreduce for the sum of float32 (2,), but rank 1 is") && says("(3,)"));
  CHECK_ERROR(is_odd_one ? dist::barrier() : void(dist::allgather(ones({1}))),
              says("rank 1 is at a barrier"));
  CHECK(dist::allreduce(ones({1})).item<int>() == dist::size());
}

TEST_CASE("a metric is reduced over samples, not over ranks", "[dist]") {
  metric::RMSE error;
  error.update(zeros({dist::rank()}), full({dist::rank()}, dist::rank()));
  error.update(zeros({1}), zeros({1}));
  double squares = 0;
  double count = 0;
  for (int rank = 0; rank < dist::size(); ++rank) {
    squares += rank * rank * rank;
    count += rank + 1;
  }
  CHECK(dist::allreduce(error) == std::sqrt(squares / count));
  CHECK(error.totals().count == dist::rank() + 1);
}

TEST_CASE("one seed gives every rank the same data, but other dropout masks", "[dist]") {
  const auto distinct_rows = [](const Tensor& row) {
    const Tensor all = dist::allgather(reshape(row, {1, -1}));
    std::set<Floats> rows;
    for (int i = 0; i < dist::size(); ++i) rows.insert(slice_axis(all, 0, i, i + 1).to_vector());
    return std::ssize(rows);
  };
  random::seed(3);
  CHECK(distinct_rows(random::normal({64})) == 1);
  const autograd::TrainMode training;
  CHECK(distinct_rows(nn::Dropout(0.5)(ones({64}))) == dist::size());
}

}  // namespace
}  // namespace parton::test
