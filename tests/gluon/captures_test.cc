// Tensors that a traced forward reads besides its inputs.
#include <optional>

#include "support/support.h"

namespace parton::test {
namespace {

struct Masked : HybridBlock {
  Tensor mask;
  int forwards = 0;

  Tensor forward(const Tensor& x) override {
    ++forwards;
    return mask.defined() ? x * (mask + 1) : x;
  }
};

TEST_CASE("a block follows a member that is set, rebound, swapped or moved", "[tracing]") {
  Masked net;
  in_every_mode(net, [&] {
    net.mask = {};
    CHECK(net(ones({1})).item() == 1);
    net.mask = full({1}, 2);
    CHECK(net(ones({1})).item() == 3);
    Tensor other = full({1}, 5);
    std::swap(net.mask, other);
    CHECK(net(ones({1})).item() == 6);
    net.mask += 1;
    CHECK(net(ones({1})).item() == 7);
  });
  net.hybridize();
  net(ones({1}));
  Masked moved = std::move(net);
  moved.mask = zeros({1});
  CHECK(moved(ones({1})).item() == 1);
  moved.mask = ones({1});
  CHECK(TempFolder().round_trip(moved)(ones({1})).item() == 2);
}

TEST_CASE("a member that keeps its value costs no trace, and one that keeps changing is named",
          "[tracing]") {
  Masked net;
  net.mask = ones({1});
  net.hybridize();
  for (int call = 0; call < 3; ++call) {
    Tensor copy = net.mask;
    net.mask = copy;
    copy = copy * 2;
    net(ones({1}));
  }
  CHECK(net.forwards == 1);
  const Warnings warnings;
  for (int call = 0; call < 25; ++call) {
    net.mask = full({1}, call);
    CHECK(net(ones({1})).item<int>() == call + 1);
  }
  REQUIRE(warnings.messages.size() == 1);
  CHECK_THAT(warnings.messages[0], says("Masked has been traced again"));
}

TEST_CASE("a block follows tensors in containers, their values, and attach_grad", "[tracing]") {
  Tensors table{full({1}, 2)};
  Tensor factor = full({1}, 3);
  Fn net([&](const Tensor& x) { return x * exp(table[0] * 0) * table[0] * factor.item(); });
  net.hybridize();
  CHECK(net(ones({1})).item() == 6);
  table.clear();
  table.push_back(full({1}, 4));
  CHECK(net(ones({1})).item() == 12);
  factor = full({1}, 5);
  CHECK(net(ones({1})).item() == 20);

  factor = ones({1});
  Fn doubled([&](const Tensor& x) { return x * (factor * 2); });
  doubled.hybridize();
  doubled(ones({1}));
  Tensor(factor).attach_grad();
  {
    const autograd::Record recording;
    doubled(ones({1})).backward();
  }
  CHECK(factor.grad().item() == 2);
}

TEST_CASE("state that follows from constants alone advances as it does eagerly", "[tracing]") {
  Tensor steps = zeros({1});
  Fn net([&](const Tensor& x) { return x * (steps += 1); });
  net.optimize_for(ones({1}), {.backend = backend_of({})});
  for (int call = 1; call <= 3; ++call) CHECK(net(ones({1})).item<int>() == call);
}

TEST_CASE("state that follows from the inputs is an error that names the block", "[tracing]") {
  Tensor cache = zeros({1});
  Tensor previous;
  Tensors history;
  std::optional<Tensor> latest;
  const std::vector<std::function<Tensor(const Tensor&)>> forwards{
      [&](const Tensor& x) {
        return cache = concat({cache, x}, 0);
      },
      [&](const Tensor& x) {
        return previous.defined() ? x - std::exchange(previous, x) : previous = x;
      },
      [&](const Tensor& x) { return history.push_back(x), concat(history, 0); },
      [&](const Tensor& x) { return *(latest = latest ? x + *latest : x); }};
  for (const auto& forward : forwards) {
    Fn net(forward);
    net.hybridize();
    CHECK_ERROR(net(ones({1})), says("Fn: its forward keeps a tensor"));
  }
  CHECK(cache.to_vector() == Floats{0});
  CHECK(!previous.defined());
}

}  // namespace
}  // namespace parton::test
