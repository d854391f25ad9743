// Exports and checkpoints into the present folder without end, or checks what is there:
// writer both|checkpoint|check
#include <iostream>

#include <parton/parton.h>

namespace {

using namespace parton;

// All of a whole file's weights are one number, which differs from round to round.
void require_uniform(const Tensor& weight) {
  if (min(weight).item() != max(weight).item()) throw Error("a file mixes two rounds");
}

void run(const std::string& job) {
  nn::Dense net(1000, {.in_units = 1000});
  Trainer trainer(net.collect_params(), "sgd");
  if (job == "check") {
    trainer.load_checkpoint("checkpoint");
    require_uniform(net.collect_params().at("weight").data());
    require_uniform(
        SymbolBlock::imports("net-symbol.json", {"data"}, "net-0000.params")(ones({1, 1000})));
    return;
  }
  net.hybridize();
  for (int round = 1;; ++round) {
    net.initialize(init::Constant(round), /*force=*/true);
    net(ones({1, 1000}));
    if (job != "checkpoint") net.export_model("net");
    trainer.save_checkpoint("checkpoint");
    std::cout << "written" << std::endl;
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  try {
    run(argv[1]);
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
