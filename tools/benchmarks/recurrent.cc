// Runs a stack of recurrent layers on hpu, for tools/bench, or trains it if there are steps to
// check. A folder has its packed parameters, its input, and the targets of training.
#include <memory>

#include <parton/parton.h>

#include "steps.h"

namespace {

using namespace parton;

std::unique_ptr<nn::RecurrentLayer> layers(const Options& settings) {
  const auto mode = settings.get<std::string>("mode");
  const auto units = settings.get<std::int64_t>("units");
  const nn::RecurrentOptions options{.num_layers = settings.get<std::int64_t>("layers")};
  if (mode == "lstm") return std::make_unique<nn::LSTM>(units, options);
  if (mode == "gru") return std::make_unique<nn::GRU>(units, options);
  throw Error("the mode is '" + mode + "', but must be lstm or gru");
}

void recur(const std::vector<std::string>& words, const Options& options) {
  const Options settings{{"mode", words[0]},
                         {"units", words[1]},
                         {"layers", words[2]},
                         {"learning_rate", words[3]},
                         {"checked_steps", words[4]}};
  const std::filesystem::path folder = words[5];
  const Tensor data = benchmark::load_array(folder / "data.npy");
  const Tensor targets = benchmark::load_array(folder / "targets.npy");
  const auto net = layers(settings);
  net->set_packed_parameters(benchmark::load_array(folder / "parameters.npy"));
  net->hybridize(benchmark::on_hpu(), options);

  loss::L2 l2;
  l2.hybridize(benchmark::on_hpu(), options);
  Trainer trainer(net->collect_params(), "sgd", {{"learning_rate", words[3]}});
  const auto step = [&] { return benchmark::step(*net, l2, trainer, data, targets); };

  const int checked_steps = settings.get<int>("checked_steps");
  const std::string losses = benchmark::first_losses(step, checked_steps);
  save_tensors(words[6], {{"outputs", (*net)(data)}});
  std::cout << R"({"losses": )" << losses << "}\n" << std::flush;
  benchmark::take_turns([&] { checked_steps > 0 ? step() : (*net)(data); });
}

}  // namespace

int main(int argc, char** argv) {
  return benchmark::run(
      argc, argv, 7, "lstm|gru UNITS LAYERS LEARNING_RATE CHECKED_STEPS FOLDER OUTPUT.npy", recur);
}
