// Steps of SGD on hpu, for tools/bench. It first writes the net and the batch to a folder, so that
// the peers start from the same.
#include <parton/parton.h>
#include <parton/zoo.h>

#include "steps.h"

namespace {

using namespace parton;

constexpr std::int64_t classes = 10;
constexpr double learning_rate = 0.01;
constexpr int checked_steps = 3;

// Adds the layers, and returns the shape of a batch.
Shape build(const std::string& name, nn::HybridSequential& net) {
  if (name == "dense" || name == "mlp") {
    if (name == "mlp") {
      for (const int units : {256, 128}) net.add(nn::Dense(units, {.activation = "relu"}));
    }
    net.add(nn::Dense(classes));
    return {128, 784};
  }
  if (name == "lenet") {
    for (const int channels : {20, 50}) {
      net.add(nn::Conv2D(channels, 5, {.activation = "relu"}));
      net.add(nn::MaxPool2D(2));
    }
    net.add(nn::Dense(500, {.activation = "relu"}));
    net.add(nn::Dense(classes));
    return {128, 1, 28, 28};
  }
  if (name == "resnet18") {
    net.add(zoo::resnet(18, {.classes = classes}));
    return {16, 3, 64, 64};
  }
  throw Error("the net is '" + name + "', but must be dense, mlp, lenet or resnet18");
}

void train(const std::vector<std::string>& words, const Options& options) {
  random::seed(1);
  nn::HybridSequential net;
  const Shape shape = build(words[0], net);
  const std::int64_t batch_size = shape[0];
  const Tensor data = random::uniform(shape);
  const Tensor labels = floor(random::uniform({batch_size}) * (classes - 0.01));
  net.initialize(init::Xavier());
  net.hybridize();
  net(data);
  const std::filesystem::path folder = words[1];
  net.export_model(folder / "model");
  save_tensors(folder / "data.npy", {{"data", data}});
  save_tensors(folder / "labels.npy", {{"labels", labels}});

  loss::SoftmaxCrossEntropy cross_entropy;
  net.hybridize(benchmark::on_hpu(), options);
  cross_entropy.hybridize(benchmark::on_hpu(), options);
  Trainer trainer(net.collect_params(), "sgd", {{"learning_rate", learning_rate}});
  const auto step = [&] { return benchmark::step(net, cross_entropy, trainer, data, labels); };

  const std::string losses = benchmark::first_losses(step, checked_steps);
  std::cout << R"({"learning_rate": )" << learning_rate << R"(, "losses": )" << losses << "}\n"
            << std::flush;
  benchmark::take_turns([&] { step(); });
}

}  // namespace

int main(int argc, char** argv) {
  return benchmark::run(argc, argv, 2, "dense|mlp|lenet|resnet18 FOLDER", train);
}
