// Integer tensors that follow from shapes.
#include "support/support.h"

namespace parton::test {
namespace {

// As exported models do it: (batch, length, 6) to (batch, length * 2, 3), from the shape as data.
Tensor split_heads(const Tensor& x) {
  const Tensor extents = shape_array(x);
  const auto at = [&](std::int64_t axis) {
    return take(extents, Tensor::from(std::vector{axis}, {1}));
  };
  return reshape_to(
      x, concat({at(0), at(1) * 2, Tensor::from(std::vector<std::int64_t>{-1}, {1})}, 0));
}

TEST_CASE("inference finds shape values, and shape rules read them", "[shapes]") {
  const Symbol graph({Node::variable("x"), Node::apply("shape_array", "extents", {{0}}),
                      Node::apply("reverse", "turned", {{1}}, {{"axis", 0}}),
                      Node::apply("_reshape_to", "y", {{0}, {2}})},
                     {{3}});
  for (const std::int64_t rows : {2, 7}) {
    const Symbol inferred = graph.infer_all(std::vector<GraphInput>{{{{rows, 5}}}});
    CHECK(inferred.node(2).output_value(0) == std::vector<std::int64_t>{5, rows});
    CHECK(!inferred.node(3).output_value(0));
    CHECK(inferred.spec_of({3}).shape == Shape{5, rows});
    CHECK(ops_of(lower_to_core(inferred).graph) == Strings{"core.reshape"});
  }
}

TEST_CASE("a shape that is computed from shapes serves every size, in every mode", "[shapes]") {
  Fn net([](const Tensor& x) { return softmax(split_heads(x * 2.0) * 0.0); });
  in_every_mode(net, [&] {
    for (const Shape& shape : {Shape{2, 4, 6}, Shape{1, 5, 6}}) {
      Tensor x = random::normal(shape);
      const Tensor y = net(x);
      REQUIRE(y.shape() == Shape{shape[0], shape[1] * 2, 3});
      CHECK_CLOSE(y, full(y.shape(), 1.0 / 3));
      x.attach_grad();
      const autograd::Record recording;
      net(x).backward();
      CHECK(x.grad().to_vector() == Floats(shape.num_elements(), 0));
    }
  });
}

TEST_CASE("shape values neither cut a subgraph nor reach a kernel", "[shapes][hpu]") {
  NEEDS_BACKEND("hpu");
  Fn net([](const Tensor& x) { return sum(split_heads(exp(x)), {2}); });
  const PartitionReport report =
      net.optimize_for(zeros({2, 4, 6}), {.backend = "hpu"}, {{"strict", true}});
  REQUIRE(report.subgraphs.size() == 1);
  CHECK(report.subgraphs[0].kernels == Strings{"elementwise exp", "row sums"});
  const std::int64_t fallbacks = metrics().cpu_fallbacks;
  CHECK(net(zeros({3, 5, 6})).to_vector() == Floats(30, 3));
  CHECK(metrics().cpu_fallbacks == fallbacks);
  CHECK(net.forwards == 1);
}

TEST_CASE("a lazy device does not stop for a shape value", "[shapes][hpu]") {
  NEEDS_BACKEND("hpu");
  const OnDevice device("hpu");
  const std::int64_t launched = metrics().graphs_launched;
  const Tensor y = sum(split_heads(exp(zeros({2, 4, 6}))), {2});
  CHECK(metrics().graphs_launched == launched);
  CHECK(y.to_vector() == Floats(16, 3));
}

TEST_CASE("extents that depend on data, or that do not fit, are refused", "[shapes]") {
  const auto extents = [](const std::vector<int>& values) {
    return Tensor::from(values, {std::ssize(values)});
  };
  Fn net([](const Tensors& in) { return Tensors{reshape_to(in[0], in[1])}; });
  CHECK(net(Tensors{ones({6}), extents({2, -1})})[0].shape() == Shape{2, 3});
  CHECK_ERROR(net(Tensors{ones({6}), extents({4, -1})}), says("another number of elements"));
  CHECK_ERROR(net(Tensors{ones({6}), extents({-1, -1})}), says("only one may be negative"));
  CHECK_ERROR(net(Tensors{ones({0}), extents({0, -1})}), says("beside an extent of 0"));
  CHECK_ERROR(net(Tensors{ones({6}), vector_of({2, 3})}), says("vector of integers"));
  net.hybridize();
  CHECK_ERROR(net(Tensors{ones({6}), extents({2, 3})}), says("'extents' decides a shape"));
}

}  // namespace
}  // namespace parton::test
