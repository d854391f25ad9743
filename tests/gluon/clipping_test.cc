// Clipping by the gradients' joint norm.
#include <cmath>

#include "devices/on_mock.h"

namespace parton::test {
namespace {

// Two weights that start at 0, of which one has two paths. The test chooses their gradients.
struct ClippedPair {
  ClippedPair(const char* optimizer, const Options& settings, DType dtype = DType::float32)
      : a(net.param("a", {2}, {.init = init::Zero(), .dtype = dtype})),
        b(net.param("b", {1}, {.init = init::Zero(), .dtype = dtype})),
        trainer(tied(dtype), optimizer, settings) {}

  ParameterDict tied(DType dtype) {
    net.param("again", {1}, {.dtype = dtype}).tie_to(b);
    net.initialize();
    return net.collect_params();
  }

  void step(const Floats& of_a, float of_b, std::int64_t batch_size = 1) {
    const Tensors gradients{cast(vector_of(of_a), a.dtype()), cast(vector_of({of_b}), a.dtype())};
    autograd::backward({a.data(), b.data()}, {.head_grads = gradients});
    trainer.step(batch_size);
  }

  Tensor weights() const { return cast(concat({a.data(), b.data()}, 0), DType::float32); }

  Fn net;
  Parameter& a;
  Parameter& b;
  Trainer trainer;
};

TEST_CASE("gradients are clipped together, after their scaling, and tied ones count once",
          "[clipping]") {
  const bool is_lazy = GENERATE(false, true);
  if (is_lazy) NEEDS_BACKEND("hpu");
  const OnDevice device(is_lazy ? "hpu" : "cpu");
  const double limit = GENERATE(1.0, 6.0, 7.0, HUGE_VAL);
  CAPTURE(is_lazy, limit);
  const Metrics before = metrics();
  ClippedPair run("sgd", {{"learning_rate", 1}, {"rescale_grad", 2}, {"clip_global_norm", limit}});
  run.step({3, -4}, 12, 4);
  CHECK_CLOSE(run.trainer.gradient_norm(), vector_of({6.5}));
  CHECK_CLOSE(run.weights(), vector_of({-1.5, 2, -6}) * std::min(1.0, limit / 6.5));
  CHECK(metrics().cpu_fallbacks == before.cpu_fallbacks);
  CHECK((metrics().graphs_launched > before.graphs_launched) == is_lazy);
}

TEST_CASE("clip_gradient applies after the joint norm", "[clipping]") {
  ClippedPair run("sgd", {{"learning_rate", 1}, {"clip_global_norm", 6.5}, {"clip_gradient", 3}},
                  DType::float64);
  run.step({3, -4}, 12);
  CHECK(run.trainer.gradient_norm().dtype() == DType::float64);
  CHECK_CLOSE(run.weights(), vector_of({-1.5, 2, -3}));
}

TEST_CASE("the joint norm may exceed what 16-bit gradients hold", "[clipping]") {
  const bool is_lazy = GENERATE(false, true);
  if (is_lazy) NEEDS_BACKEND("hpu");
  const OnDevice device(is_lazy ? "hpu" : "cpu");
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  const float unit = dtype == DType::float16 ? 0x1.4p12F : is_lazy ? 0x1p50F : 0x1p100F;
  CAPTURE(is_lazy, dtype);
  ClippedPair run("sgd", {{"learning_rate", 1}, {"clip_global_norm", 13}}, dtype);
  run.step({3 * unit, -4 * unit}, 12 * unit);
  CHECK_CLOSE(run.trainer.gradient_norm(), vector_of({13 * unit}));
  CHECK_SAME(run.weights(), vector_of({-3, 4, -12}));
}

TEST_CASE("a step whose norm is not finite changes no weight and no state", "[clipping]") {
  const bool is_lazy = GENERATE(false, true);
  if (is_lazy) NEEDS_BACKEND("hpu");
  const OnDevice device(is_lazy ? "hpu" : "cpu");
  const char* const optimizer = GENERATE("sgd", "nag", "adam", "adamw", "rmsprop", "adagrad");
  const float bad = GENERATE(NAN, INFINITY);
  CAPTURE(is_lazy, optimizer, bad);
  Options settings{{"wd", 0.1}, {"clip_global_norm", 1}};
  if (optimizer == std::string("nag")) settings.set("momentum", 0.9);
  ClippedPair run(optimizer, settings);
  const TempFolder folder;
  const auto weights_and_states = [&] {
    run.trainer.save_checkpoint(folder / "run.npz");
    Tensors arrays;
    for (const auto& [name, value] : load_tensors(folder / "run.npz")) {
      if (name.starts_with("arg:") || name.starts_with("state")) arrays.push_back(value);
    }
    return concat(arrays, 0);
  };
  run.step({3, -4}, 12);
  const Tensor before = weights_and_states();
  run.step({3, bad}, 12);
  CHECK(!std::isfinite(run.trainer.gradient_norm().item()));
  CHECK(weights_and_states().to_vector() == before.to_vector());
  run.step({3, -4}, 12);
  CHECK(run.weights().to_vector()[0] < before.to_vector()[0]);
}

TEST_CASE("clipping neither waits for a device nor compiles again", "[clipping]") {
  const Mock mock;
  const bool is_placed = GENERATE(false, true);
  const Tensor x = random::normal({4, 32});
  const Options settings{{"learning_rate", 0.1}, {"clip_global_norm", 0.25}};
  const auto step = [&](Block& net, Trainer& trainer) {
    Tensor losses;
    {
      const autograd::Record recording;
      losses = square(net(x));
    }
    losses.backward();
    trainer.step(4);
    mark_step();
  };
  nn::HybridSequential reference = seeded_mlp();
  Trainer on_cpu(reference.collect_params(), "sgd", settings);
  for (int i = 0; i < 4; ++i) step(reference, on_cpu);

  nn::HybridSequential net = seeded_mlp();
  const OnDevice device(is_placed ? "cpu" : mock.name());
  if (is_placed) net.to(mock.device());
  Trainer trainer(net.collect_params(), "sgd", settings);
  for (int i = 0; i < 3; ++i) step(net, trainer);
  const std::int64_t compiled = metrics().recipes_compiled;
  const Traffic traffic = traffic_of([&] { step(net, trainer); });
  CHECK(traffic.launches > 0);
  CHECK(traffic.down + traffic.waits + traffic.fallbacks == 0);
  CHECK(metrics().recipes_compiled == compiled);
  CHECK(trainer.gradient_norm().item() > 0.25);
  CHECK_CLOSE(trainer.gradient_norm(), on_cpu.gradient_norm());
}

TEST_CASE("there is no norm without the setting, or before a step", "[clipping]") {
  ClippedPair off("sgd", {{"learning_rate", 1}, {"clip_global_norm", GENERATE(0, -1)}});
  off.step({3, -4}, 12);
  CHECK_SAME(off.weights(), vector_of({-3, 4, -12}));
  CHECK_ERROR(off.trainer.gradient_norm(), says("clip_global_norm"));
  CHECK_ERROR(ClippedPair("sgd", {{"clip_global_norm", 1}}).trainer.gradient_norm(),
              says("call step() first"));
  CHECK_ERROR(ClippedPair("sgd", {{"clip_global_norm", NAN}}), says("clip_global_norm"));
}

}  // namespace
}  // namespace parton::test
