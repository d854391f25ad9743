// A program that starts and ends MPI itself: own_mpi finalize|throw|slow|threads
#include <iostream>
#include <mpi.h>
#include <thread>

#include <parton/dist.h>
#include <parton/parton.h>

namespace {

using namespace parton;

void run(const std::string& job) {
  const dist::Session session;
  if (job == "threads") std::cout << num_threads() << '\n';
  nn::Dense net(1, {.in_units = 1});
  net.initialize();
  dist::Trainer trainer(net.collect_params(), "sgd");
  {
    const autograd::Record recording;
    net(ones({1, 1})).backward();
  }
  if (job == "slow" && dist::rank() == 1) std::this_thread::sleep_for(std::chrono::seconds(12));
  if (job == "throw" && dist::rank() == 1) throw Error("the data ran dry");
  trainer.step(1);
  if (job != "finalize") return;
  MPI_Finalize();
  dist::barrier();
}

}  // namespace

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  try {
    run(argv[1]);
  } catch (const Error& error) {
    std::cerr << std::string(error.what()) + '\n';
  }
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  if (is_finalized == 0) MPI_Finalize();
}
