// A backward node has no link to its forward node, so it finds that node's state by a hash of the
// forward call's inputs and outputs.
#include "partition/mxnet/states.h"

#include <cstring>
#include <deque>
#include <set>

#include "base/error.h"
#include "base/process_mutex.h"
#include "base/storage.h"
#include "tensor/values/tensor_impl.h"

namespace parton::mxnet {
namespace {

struct LivingStates {
  ProcessMutex mutex;
  std::set<NodeState*> all;
};

LivingStates& living_states() {
  static auto* const states = new LivingStates;  // Static blocks may outlive a static.
  return *states;
}

}  // namespace

NodeState::NodeState(LibraryPtr library, Callback create, Options attrs)
    : library_(std::move(library)), create_(create), attrs_(std::move(attrs)) {
  const std::lock_guard lock(living_states().mutex);
  living_states().all.insert(this);
}

NodeState::~NodeState() {
  const std::lock_guard lock(living_states().mutex);
  living_states().all.erase(this);
}

std::size_t NodeState::fingerprint(std::span<const TensorView> inputs,
                                   std::span<const TensorView> outputs) const {
  std::string digest = to_string(attrs_);
  for (const std::span<const TensorView> views : {inputs, outputs}) {
    for (const TensorView& view : views) {
      const std::string_view bytes(view.as<char>(), view.spec.num_bytes());
      digest += fmt::format(" {} {}", view.spec, std::hash<std::string_view>()(bytes));
    }
  }
  return std::hash<std::string>()(digest);
}

void NodeState::forward(std::span<const TensorView> inputs, std::span<const TensorView> outputs) {
  const std::lock_guard lock(living_states().mutex);
  latest_call_.reset();
  if (TensorSpecs specs = specs_of_views(inputs); !state_ || specs != specs_) {
    state_.emplace(library_, create_, attrs_, specs);
    specs_ = std::move(specs);
  }
  state_->compute(Direction::forward, inputs, outputs);
  latest_call_ = fingerprint(inputs, outputs);
}

void NodeState::backward(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                         std::span<const TensorView> arguments,
                         std::span<const TensorView> gradients) const {
  const std::size_t call = fingerprint(inputs, outputs);
  const std::lock_guard lock(living_states().mutex);
  for (const NodeState* const node : living_states().all) {
    if (node->create_ == create_ && node->latest_call_ == call) {
      return node->state_->compute(Direction::backward, arguments, gradients);
    }
  }
  std::deque<Storage> memory;
  const auto copies_of = [&](std::span<const TensorView> views) {
    std::vector<TensorView> copies;
    for (const TensorView& view : views) {
      copies.push_back({memory.emplace_back(view.spec.num_bytes()).data(), view.spec});
      std::copy_n(view.as<char>(), view.spec.num_bytes(), copies.back().as<char>());
    }
    return copies;
  };
  const State fresh(library_, create_, attrs_, specs_of_views(inputs));
  const std::vector<TensorView> repeated = copies_of(outputs);
  fresh.compute(Direction::forward, copies_of(inputs), repeated);
  require(fingerprint(inputs, repeated) == call,
          "its state has been used again since this forward call, which a new state does not "
          "repeat; call backward before the next forward");
  fresh.compute(Direction::backward, arguments, gradients);
}

}  // namespace parton::mxnet
