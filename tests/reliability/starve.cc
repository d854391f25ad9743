// Makes one allocation fail, at the first hundred places of several jobs and then at every
// STRIDE-th, and checks that the job can be done again afterwards: starve STRIDE
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <malloc.h>
#include <new>
#include <thread>
#include <unistd.h>

#include "model.h"

namespace {

using namespace parton;

std::int64_t allocations_left = -1;  // Until the failure. Negative: there is none to come.
bool tensors_refused = false;

bool is_refused() { return allocations_left >= 0 && allocations_left-- == 0; }

struct Subject {
  nn::HybridSequential net = any_size_cnn();
  Trainer trainer{net.collect_params(), "adam"};
  Tensor x = random::normal({2, 2, 5, 5});

  void backward() {
    const autograd::Record recording(/*training=*/false);
    square(net(x)).backward();
  }
};

struct Job {
  const char* name;
  void (*prepare)(Subject&);
  void (*work)(Subject&);
};

int rounds = 0;

// Other options each time, so that no recipe is in the cache.
Options uncached() { return {{"exclude", std::string(++rounds % 500, ',')}}; }

const std::array<Job, 10> jobs{{
    {"a large tensor's end", [](Subject&) {}, [](Subject&) { zeros({20000 + ++rounds}); }},
    {"a tape's end", [](Subject& s) { s.x.attach_grad(); },
     [](Subject& s) {
       const autograd::Record recording;
       const Tensor outlives_its_operands = (s.x * s.x) * (s.x + s.x);
     }},
    {"an eager call", [](Subject&) {}, [](Subject& s) { s.net(s.x); }},
    {"a first hybridized call", [](Subject& s) { s.net.hybridize({.static_alloc = true}); },
     [](Subject& s) { s.net(s.x); }},
    {"optimize_for and a call", [](Subject&) {},
     [](Subject& s) {
       s.net.optimize_for(s.x, {.backend = "hpu", .clear = true}, uncached());
       s.net(s.x);
     }},
    {"a first backward pass on hpu",
     [](Subject& s) { s.net.hybridize({.backend = "hpu"}, uncached()); },
     [](Subject& s) { s.backward(); }},
    {"a step", [](Subject& s) { s.backward(); }, [](Subject& s) { s.trainer.step(2); }},
    {"a cast", [](Subject& s) { s.x = cast(s.x, DType::float64); },
     [](Subject& s) { s.net.cast(DType::float64); }},
    {"a lazy call", [](Subject&) { load_module("hpu", uncached()); },
     [](Subject& s) { s.net(s.x).data(); }},
    {"the end of a lazy step",
     [](Subject& s) {
       load_module("hpu", uncached());
       s.backward();
       s.trainer.step(2);
     },
     [](Subject& /*s*/) { mark_step(); }},
}};

// Returns whether it came to the failure.
bool starve(const Job& job, std::int64_t place, const Tensor& expected) {
  Subject subject;
  job.prepare(subject);
  bool threw = true;
  allocations_left = place;
  try {
    job.work(subject);
    threw = false;
  } catch (const std::bad_alloc&) {
  } catch (const OutOfMemory&) {
  }
  const bool came_to_it = std::exchange(allocations_left, -1) < 0;
  tensors_refused = false;
  if (threw) job.work(subject);
  if (!(relative_error(subject.net(subject.x), expected) <= backend_tolerance)) {
    throw Error("the block gives a wrong result afterwards");
  }
  load_module("cpu");
  return came_to_it;
}

// Two tasks that each wait for the other can only end on two threads.
bool pool_recovers() {
  set_num_threads(2);
  allocations_left = 0;  // That of its first thread.
  parallel_for(2, 2, [](std::int64_t /*task*/, int /*worker*/) {});
  const bool was_refused = std::exchange(allocations_left, -1) < 0;
  std::atomic<int> arrived = 0;
  alarm(60);
  parallel_for(2, 2, [&](std::int64_t /*task*/, int /*worker*/) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
  alarm(0);
  return was_refused;
}

}  // namespace

void* operator new(std::size_t bytes) {
  void* const memory = is_refused() ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

// Tensors come from here. The library asks twice before it gives up.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int posix_memalign(void** memory, std::size_t alignment, std::size_t bytes) noexcept {
  tensors_refused = tensors_refused || is_refused();
  *memory = tensors_refused ? nullptr : memalign(alignment, bytes);
  return *memory == nullptr ? ENOMEM : 0;
}

int main(int /*argc*/, char** argv) {
  set_num_threads(1);
  const int stride = std::stoi(argv[1]);
  for (const Job& job : jobs) {
    Subject unharmed;
    job.prepare(unharmed);
    job.work(unharmed);
    const Tensor expected = unharmed.net(unharmed.x);
    load_module("cpu");
    std::int64_t place = 0;
    int survived = 0;
    try {
      for (; starve(job, place, expected); ++survived) place += place < 100 ? 1 : stride;
    } catch (const std::exception& error) {
      std::printf("%s, with allocation %lld refused: %s\n", job.name, static_cast<long long>(place),
                  error.what());
      return 1;
    }
    std::printf("%s: %d failures survived\n", job.name, survived);
    std::fflush(stdout);
  }
  return pool_recovers() ? 0 : 1;
}
