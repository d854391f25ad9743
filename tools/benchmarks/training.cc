// Steps of SGD on hpu, for tools/bench. It first writes the net and the batch to a folder, so that
// the peers start from the same.
#include <parton/parton.h>
#include <parton/zoo.h>

#include "steps.h"

namespace {

using namespace parton;

constexpr std::int64_t classes = 10;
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
  if (name == "mobilenetv2") {
    net.add(zoo::mobilenet_v2(1, classes));
    return {16, 3, 64, 64};
  }
  throw Error("the net is '" + name + "', but must be dense, mlp, lenet, resnet18 or mobilenetv2");
}

// From shifts of 0, MobileNetV2's gradients explode, and PyTorch's own second loss in float32 is 2%
// off that in float64. With fewer activations clipped, the engines' losses can be compared.
void raise_shifts(const ParameterDict& parameters) {
  for (const auto& [path, parameter] : parameters) {
    if (parameter->name() == "beta") parameter->set_data(parameter->data() + 2);
  }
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
  const bool is_unstable = words[0] == "mobilenetv2";
  if (is_unstable) raise_shifts(net.collect_params());
  const double learning_rate = is_unstable ? 0.001 : 0.01;
  const std::filesystem::path folder = words[1];
  net.export_model(folder / "model");
  save_tensors(folder / "inputs.npz", {{"data", data}});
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
  return benchmark::run(argc, argv, 2, "dense|mlp|lenet|resnet18|mobilenetv2 FOLDER", train);
}
