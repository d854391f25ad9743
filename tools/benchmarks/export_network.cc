// Writes a network with seeded weights to a folder, for tools/bench: MXNet's files, and an input.
#include <iostream>
#include <map>

#include <parton/zoo.h>

#include "networks.h"

namespace {

using namespace parton;

struct Recipe {
  Shape sample{3, 224, 224};
  // A weight's variance times its fan-in. He's 2 suits a chain of ReLUs, but with shortcuts the
  // activations would grow with the depth.
  double gain = 2;
  double lowest_input = -1;
  double highest_input = 1;
};

Recipe build(const std::string& name, nn::HybridSequential& net) {
  const std::map<std::string, std::pair<std::string, double>> in_zoo{
      {"resnet18", {"resnet18_v1", 1.2}},   {"vgg11", {"vgg11", 2}},
      {"squeezenet", {"squeezenet1.1", 2}}, {"densenet121", {"densenet121", 2}},
      {"resnet50", {"resnet50_v1", 1.2}},   {"mobilenetv2", {"mobilenetv2_1.0", 1.5}}};
  if (const auto found = in_zoo.find(name); found != in_zoo.end()) {
    net.add(zoo::get_model(found->second.first));
    return {.gain = found->second.second};
  }
  if (name == "encoder") {
    for (int i = 0; i < 4; ++i) net.add(benchmark::EncoderLayer());
    return {.sample = {128, benchmark::EncoderLayer::units}};
  }
  if (name == "detector") {
    net.add(benchmark::Detector());
    return {.sample = {3, 480, 640}, .gain = 1.5, .lowest_input = 0, .highest_input = 255};
  }
  if (name == "narrow-mobilenet") {
    net.add(benchmark::narrow_mobilenet());
    return {.sample = {3, 112, 112}, .gain = 1.2, .lowest_input = 0, .highest_input = 255};
  }
  if (name == "tiny-mlp") {
    for (int i = 0; i < 2; ++i) net.add(nn::Dense(64, {.activation = "relu"}));
    net.add(nn::Dense(10));
    return {.sample = {64}};
  }
  throw Error("there is no network '" + name + "'; tools/bench --help lists them");
}

// With shifts of 0 and scales of 1, an engine that left them out would pass the check.
void vary_shifts_and_scales(const ParameterDict& parameters) {
  for (const auto& [path, parameter] : parameters) {
    const std::string& name = parameter->name();
    if (name == "gamma" || name == "running_var") {
      parameter->set_data(random::uniform(parameter->shape(), 0.8, 1.2));
    } else if (name == "bias" || name == "beta" || name == "running_mean") {
      parameter->set_data(random::normal(parameter->shape(), 0, 0.05));
    }
  }
}

void write(const std::string& name, std::int64_t batch_size, const std::filesystem::path& folder) {
  random::seed(1);
  nn::HybridSequential net;
  const Recipe recipe = build(name, net);
  const auto batch_of = [&](std::int64_t size) {
    std::vector extents{size};
    extents.insert(extents.end(), recipe.sample.begin(), recipe.sample.end());
    return random::uniform(Shape(extents), recipe.lowest_input, recipe.highest_input);
  };
  net.initialize(
      init::Xavier({.rnd_type = "gaussian", .factor_type = "in", .magnitude = recipe.gain}));
  net.hybridize();
  net(Tensors{batch_of(1)});
  vary_shifts_and_scales(net.collect_params());
  net.export_model(folder / "model");
  save_tensors(folder / "inputs.npz", {{"data", batch_of(batch_size)}});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: " << argv[0] << " NAME BATCH FOLDER\n";
    return 2;
  }
  try {
    const Options given{{"BATCH", argv[2]}};
    write(argv[1], given.get<std::int64_t>("BATCH"), argv[3]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
