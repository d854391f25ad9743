// Compares the throughput of all ranks with that of one, by turns: mpirun -n 2 scaling
#include <cstdio>
#include <thread>

#include <parton/dist.h>

#include "small_cnn.h"
#include "turns.h"

namespace {

using namespace parton;
using benchmark::median;

constexpr int turns = 80;
constexpr int steps_in_a_turn = 10;

struct Way {
  Way(const char* name, int ranks, std::optional<dist::TrainerOptions> exchange, bool waits = false)
      : name(name), ranks(ranks), waits(waits) {
    model.net.hybridize(benchmark::on_hpu());
    const Options settings{{"momentum", 0.9}};
    const ParameterDict parameters = model.net.collect_params();
    trainer = exchange ? std::make_unique<dist::Trainer>(parameters, "sgd", settings, *exchange)
                       : std::make_unique<Trainer>(parameters, "sgd", settings);
  }

  // The slowest rank's time counts. Cores differ in speed, so each in turn is the one that works
  // alone.
  void take_turn(int turn) {
    dist::barrier();
    double milliseconds = 0;
    if ((dist::rank() + turn) % dist::size() < ranks) {
      milliseconds = benchmark::milliseconds_for([&] { step(); }, steps_in_a_turn);
    } else if (!speeds.empty()) {  // Asleep, not polling, for most of the turn.
      std::this_thread::sleep_for(std::chrono::duration<double>(samples() / speeds.back()));
    }
    milliseconds = dist::allreduce(ones({1}) * milliseconds, dist::Reduction::max).item();
    speeds.push_back(1000 * samples() / milliseconds);
  }

  void step() {
    model.step(*trainer);
    if (waits) dist::barrier();
  }

  double samples() const { return ranks * steps_in_a_turn * benchmark::SmallCnn::batch; }

  const char* name;
  int ranks;
  bool waits;
  benchmark::SmallCnn model;
  std::unique_ptr<Trainer> trainer;
  std::vector<double> speeds;
};

}  // namespace

int main() {
  const dist::Session session;
  set_num_threads(1);
  std::array<Way, 5> ways{{{"one rank", 1, {}},
                           {"all ranks", dist::size(), dist::TrainerOptions{}},
                           {"all ranks, bf16 on the wire", dist::size(), {{.bf16 = true}}},
                           {"no exchange, but a barrier in each step", dist::size(), {}, true},
                           {"no exchange", dist::size(), {}}}};
  for (int turn = 0; turn <= turns; ++turn) {
    for (Way& way : ways) way.take_turn(turn);
  }
  if (dist::rank() > 0) return 0;
  std::printf("| way | samples/s | over one rank (quartiles) | bytes a step |\n");
  std::printf("| --- | --- | --- | --- |\n");
  for (const Way& way : ways) {
    std::vector<double> ratios;  // The first turn compiled.
    for (int turn = 1; turn <= turns; ++turn)
      ratios.push_back(way.speeds[turn] / ways[0].speeds[turn]);
    std::ranges::sort(ratios);
    const auto* const exchanging = dynamic_cast<const dist::Trainer*>(way.trainer.get());
    std::printf("| %s | %.0f | %.2f (%.2f to %.2f) | %zu |\n", way.name, median(way.speeds),
                median(ratios), ratios[turns / 4], ratios[turns * 3 / 4],
                exchanging != nullptr ? exchanging->last_step().bytes : 0);
  }
}
