// Training in 16 bits, and the trainer across casts.
#include <cmath>

#include "support/support.h"

namespace parton::test {
namespace {

// One weight, whose gradient the test chooses.
struct Driven {
  Driven(const Tensor& start, const char* optimizer, const Options& settings = {})
      : weight(net.param("weight", start.shape(), {.dtype = start.dtype()})),
        trainer(net.collect_params(), optimizer, settings) {
    weight.set_data(start);
  }

  void backward(const Tensor& gradient) {
    autograd::backward({weight.data()}, {.head_grads = {cast(gradient, weight.dtype())}});
  }
  void step(const Tensor& gradient) {
    backward(gradient);
    trainer.step(1);
  }

  Fn net;
  Parameter& weight;
  Trainer trainer;
};

nn::HybridSequential dense_and_norm() {
  nn::HybridSequential net;
  net.add(nn::Dense(2, {.in_units = 3}));
  net.add(nn::BatchNorm({.in_channels = 2}));
  net.initialize();
  net.cast(DType::float16);
  return net;
}

TEST_CASE("adamw follows PyTorch", "[training]") {
  TensorMap t;
  for (const auto& [name, value] : load_tensors(fixture("pytorch/training.npz"))) t[name] = value;
  Driven run(t["start"], "adamw", {{"learning_rate", 0.01}, {"wd", 0.1}});
  for (const Tensor& gradient : split(t["gradients"], 30, 0)) run.step(reshape(gradient, {-1}));
  check_elements(run.weight.data(), t["adamw"], 1e-12);
}

TEST_CASE("a clip_gradient of 0 or less clips nothing", "[training]") {
  Driven run(ones({1}), "sgd", {{"learning_rate", 0.25}, {"clip_gradient", GENERATE(0, -1)}});
  run.step(full({1}, 2));
  CHECK(run.weight.data().item() == 0.5);
}

TEST_CASE("a 16-bit weight is the rounding of the float32 one, under every optimizer",
          "[training]") {
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  const char* const optimizer = GENERATE("sgd", "nag", "adam", "adamw", "rmsprop", "adagrad");
  const bool is_lazy = GENERATE(false, true);
  if (is_lazy) NEEDS_BACKEND("hpu");
  CAPTURE(dtype, optimizer, is_lazy);
  const OnDevice device(is_lazy ? "hpu" : "cpu");
  // No single update would move a weight of 1, and the smaller gradient's square is 0 in float16.
  Options settings{{"learning_rate", 1e-4}};
  if (std::string(optimizer) == "nag") settings.set("momentum", 0.5);
  const Tensor gradient = vector_of({1, 0x1p-14F});
  Driven narrow(ones({2}, dtype), optimizer, settings);
  Driven wide(ones({2}), optimizer, settings);
  for (int step = 0; step < 200; ++step) {
    narrow.step(gradient);
    wide.step(gradient);
  }
  CHECK_SAME(narrow.weight.data(), cast(wide.weight.data(), dtype));
  CHECK(narrow.weight.data().to_vector()[0] < 1);

  narrow.weight.set_data(full({2}, 8, dtype));
  narrow.step(gradient);
  CHECK(narrow.weight.data().to_vector() == Floats{8, 8});
}

TEST_CASE("many 16-bit terms of one gradient all count", "[training]") {
  const Tensor one = ones({1}, DType::bfloat16);
  Driven run(one, "sgd");
  run.weight.set_grad_req(GradReq::add);
  for (int pass = 0; pass < 1024; ++pass) run.backward(one);
  CHECK(run.weight.grad().item() == 1024);

  Fn net([](const Tensor& x) { return concat(Tensors(1024, -x), 0); });
  in_every_mode(net, [&] {
    Tensor x = one.detach();
    x.attach_grad();
    const autograd::Record recording;
    net(x).backward();
    CHECK(x.grad().item() == -1024);
  });
}

TEST_CASE("a checkpoint keeps the master weights, and loads after a cast", "[training]") {
  const TempFolder folder;
  const Tensor gradient = ones({1});
  const bool casts_late = GENERATE(false, true);
  Driven unbroken(ones({1}, casts_late ? DType::float32 : DType::bfloat16), "adam");
  unbroken.step(gradient);
  if (casts_late) unbroken.net.cast(DType::bfloat16);
  unbroken.trainer.save_checkpoint(folder / "run");
  Driven resumed(zeros({1}, DType::bfloat16), "adam");
  resumed.trainer.load_checkpoint(folder / "run");
  for (int step = 0; step < 20; ++step) {
    unbroken.step(gradient);
    resumed.step(gradient);
    CHECK_SAME(resumed.weight.data(), unbroken.weight.data());
  }
}

TEST_CASE("16-bit checkpoints of version 0.1 resume whole", "[training]") {
  const auto file = fixture(GENERATE("v0.1/float16.checkpoint", "v0.1/cast.checkpoint"));
  nn::HybridSequential net = dense_and_norm();
  Trainer trainer(net.collect_params(), "adam");
  trainer.load_checkpoint(file);
  const TempFolder folder;
  trainer.save_checkpoint(folder / "again");
  const NamedTensors old_arrays = load_tensors(file);
  const NamedTensors new_arrays = load_tensors(folder / "again");
  REQUIRE(new_arrays.size() == old_arrays.size());
  for (std::size_t i = 1; i < old_arrays.size(); ++i) {  // After the version.
    CHECK(new_arrays[i].name == old_arrays[i].name);
    check_elements(new_arrays[i].value, old_arrays[i].value, 0);
  }
  const autograd::Record recording;
  exp(net(cast(reshape(sin(arange(0, 12)), {4, 3}), DType::float16))).backward();
  trainer.step(4);
  CHECK(trainer.num_updates() == 4);
  CHECK(std::isfinite(sum(net.collect_params().at("0.weight").data()).item()));
}

TEST_CASE("cast keeps BatchNorm in float32, as Gluon's files have it", "[training]") {
  nn::HybridSequential net = dense_and_norm();
  const auto file = fixture("mxnet/files/float16.params");
  net.load_parameters(file);
  CHECK(net(ones({2, 3}, DType::float16)).dtype() == DType::float16);
  SymbolBlock imported = TempFolder().round_trip(net);
  imported.cast(DType::float64);
  CHECK(imported.collect_params().at("1.gamma").dtype() == DType::float64);
  imported.cast(DType::float16);
  for (const auto& [name, value] : load_tensors(file)) {
    CHECK_SAME(net.collect_params().at(name).data(), value);
    CHECK_SAME(imported.collect_params().at(name).data(), value);
  }
}

TEST_CASE("losses stay finite in float16 where they are in float32", "[training]") {
  const auto check = [](loss::Loss&& loss, const std::vector<Floats>& rows, float expected) {
    Tensors inputs;
    for (const Floats& row : rows)
      inputs.push_back(cast(expand_dims(vector_of(row), 0), DType::float16));
    const Tensor value = loss(inputs)[0];
    CHECK(value.dtype() == DType::float16);
    check_elements(value, full({1}, expected), 1e-3, 1e-6);
  };
  check(loss::SigmoidBinaryCrossEntropy({.from_sigmoid = true}), {{1, 0}, {1, 0}}, 0);
  check(loss::KLDiv(), {{-2, -1}, {1, 0}}, 2);
  check(loss::Triplet(), {{0, 0}, {300, 0}, {0, 300}}, 1);
  check(loss::CosineEmbedding(), {{30, 40}, {40, 30}, {1}}, 0.04F);
}

}  // namespace
}  // namespace parton::test
