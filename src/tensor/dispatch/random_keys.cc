#include "tensor/dispatch/random_keys.h"

#include <mutex>
#include <utility>

#include <parton/random.h>

#include "base/process_mutex.h"
#include "tensor/dispatch/mode.h"

namespace parton {
namespace {

ProcessMutex& sequence_mutex() {
  static ProcessMutex& mutex = *new ProcessMutex;
  return mutex;
}

random::State sequence;
thread_local PrivateRandomStream* private_stream = nullptr;

}  // namespace

void random::seed(std::uint64_t value) {
  const std::lock_guard lock(sequence_mutex());
  sequence = {.seed = value, .training_stream = sequence.training_stream};
}

random::State random::state() {
  const std::lock_guard lock(sequence_mutex());
  return sequence;
}

void random::set_state(const State& state) {
  const std::lock_guard lock(sequence_mutex());
  sequence = state;
}

std::uint64_t draw_random_key() {
  if (private_stream != nullptr) {
    return random_bits(private_stream->seed_, private_stream->drawn_++);
  }
  const std::lock_guard lock(sequence_mutex());
  const std::uint64_t stream = training_mode() ? sequence.training_stream : 0;
  return random_bits(random_bits(sequence.seed, stream), sequence.drawn++);
}

PrivateRandomStream::PrivateRandomStream(std::uint64_t seed)
    : seed_(seed), outer_(std::exchange(private_stream, this)) {}

PrivateRandomStream::~PrivateRandomStream() { private_stream = outer_; }

}  // namespace parton
