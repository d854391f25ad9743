// Trains and checkpoints without end, until one rank fails: faulty_job FAULT RANK CHECKPOINT
#include <csignal>
#include <iostream>
#include <thread>

#include <parton/dist.h>
#include <parton/parton.h>

namespace {

using namespace parton;

void run(const std::string& fault, int faulty_rank, const std::string& checkpoint) {
  nn::Dense net(1000, {.in_units = 1000});
  net.initialize();
  dist::Trainer trainer(net.collect_params(), "adam");
  for (;;) {
    {
      const autograd::Record recording;
      net(ones({1, 1000})).backward();
    }
    if (dist::rank() == faulty_rank && trainer.num_updates() == 3) {
      if (fault == "kill") std::raise(SIGKILL);
      if (fault == "return") return;
      throw Error("the data ran dry");
    }
    trainer.step(1);
    trainer.save_checkpoint(checkpoint);
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string fault = argv[1];
  if (fault == "check") {
    nn::Dense net(1000);
    Trainer trainer(net.collect_params(), "adam");
    trainer.load_checkpoint(argv[3]);
    std::cout << trainer.num_updates() << '\n';
    return 0;
  }
  try {
    const dist::Session session;
    run(fault, std::stoi(argv[2]), argv[3]);
  } catch (const Error& error) {
    if (fault == "uncaught") throw;
    std::cerr << error.what() << '\n';  // Its status is 0, but the job's must not be.
  }
}
