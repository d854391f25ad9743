#include "support/support.h"

namespace parton::test {
namespace {

// y = (a x) b, so that dy/db = a x and dy/da = b x.
struct TwoFactors : HybridBlock {
  Parameter& a = param("a", {1}, {.init = init::Constant(2)});
  Parameter& b = param("b", {1}, {.init = init::Constant(3)});
  Parameter& idle = param("idle", {1});

  TwoFactors() { initialize(); }
  Tensor forward(const Tensor& x) override { return relu(a.data() * x) * b.data(); }

  ParameterDict only(const Strings& paths) const {
    std::vector<ParameterDict::Entry> entries;
    for (const ParameterDict::Entry& entry : collect_params()) {
      if (std::ranges::count(paths, entry.first) > 0) entries.push_back(entry);
    }
    return ParameterDict(entries);
  }

  void backward() {
    const autograd::Record recording;
    (*this)(vector_of({5})).backward();
  }
};

TEST_CASE("a gradient hook runs before the pass goes on to earlier layers", "[autograd]") {
  const HybridizeFlags flags = GENERATE(from_range(every_way()));
  TwoFactors net;
  net.hybridize(flags);
  Floats seen;
  std::vector<std::size_t> kernels_before;
  std::size_t kernels = 0;
  const auto note = [&](const Tensors& gradients) {
    seen.push_back(gradients[0].item());
    kernels_before.push_back(kernels);
    CHECK((gradients.size() == 1 || !gradients[1].defined()));
  };
  net.only({"a", "idle"}).register_gradient_hook(note);
  const HookHandle late_layer = net.only({"b"}).register_gradient_hook(note);
  net.only({"idle"}).register_gradient_hook([](const Tensors&) { FAIL("no pass reaches it"); });
  profiler::watch([&] { net.backward(); }, [&](const profiler::WatchedValue&) { ++kernels; });
  REQUIRE(seen == Floats{10, 15});
  CHECK(kernels_before[0] < kernels_before[1]);
  CHECK(net.a.grad().item() == 15);
  CHECK(net.b.grad().item() == 10);

  late_layer.detach();
  net.a.set_grad_req(GradReq::add);
  net.backward();
  CHECK(seen == Floats{10, 15, 30});
}

TEST_CASE("a gradient hook that throws leaves every gradient as it was", "[autograd]") {
  TwoFactors net;
  net.only({"a"}).register_gradient_hook([](const Tensors&) { throw Error("not now"); });
  CHECK_ERROR(net.backward(), says("not now"));
  CHECK(net.a.grad().item() == 0);
  CHECK(net.b.grad().item() == 0);
  CHECK_ERROR(net.collect_params().register_gradient_hook({}), says("empty function"));
}

}  // namespace
}  // namespace parton::test
