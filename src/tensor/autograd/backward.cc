// The backward pass over a tape, and the calls that start one.
#include "tensor/autograd/backward.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include <parton/autograd.h>

#include "base/error.h"
#include "tensor/autograd/gradient_delivery.h"
#include "tensor/dispatch/mode.h"
#include "tensor/lazy/pending.h"
#include "tensor/tracing/trace.h"

namespace parton {
namespace {

// A slot, or one output of a node.
using Target = std::pair<const void*, int>;

Target target_of(const Origin& origin) {
  return origin.slot ? Target(origin.slot.get(), 0) : Target(origin.node.get(), origin.output);
}

class BackwardPass {
 public:
  // With no `variables`, every slot is a goal.
  BackwardPass(const Tensors& heads, const Tensors* variables) : all_slots_(variables == nullptr) {
    for (std::size_t i = 0; variables != nullptr && i < variables->size(); ++i) {
      goals_.insert(target_of((*variables)[i].impl().origin));
    }
    collect(heads);
  }

  void add(const Origin& origin, const Tensor& gradient) {
    if (all_slots_ && origin.slot) return delivery_.add(origin.slot, gradient);
    if (leads_to_goal(origin)) sums_[target_of(origin)].add(gradient);
  }

  void run(bool retain) {
    std::uint64_t marks = nodes_.empty() ? 0 : nodes_.back()->marks;
    for (; !nodes_.empty(); nodes_.pop_back()) {
      const std::shared_ptr<TapeNode>& node = nodes_.back();
      if (!useful_.contains(node.get())) continue;
      // Flush wherever the forward pass called mark_step(), so that a mark which isolates changing
      // shapes does so for their gradients too.
      if (std::exchange(marks, node->marks) != node->marks && Trace::current() == nullptr) {
        flush_pending(flush_cause::mark_in_backward);
      }
      const SiteScope site({node->block, true});
      with_context([&] { return "the gradient of " + node->name; }, [&] { step(node); });
      if (!retain) node->backward = nullptr;
    }
  }

  Tensor sum_for(const Origin& origin) const {
    const auto found = sums_.find(target_of(origin));
    return found == sums_.end() ? Tensor() : found->second.value();
  }

  void store_gradients() { delivery_.commit(); }

 private:
  bool leads_to_goal(const Origin& origin) const {
    return origin && (goals_.contains(target_of(origin)) ||
                      (origin.slot ? all_slots_ : useful_.contains(origin.node.get())));
  }

  // Empty for the inputs that this pass does not reach through the node.
  const std::vector<Origin>& origins_of(const TapeNode& node) const {
    return node.reach ? reached_origins_.at(&node) : node.origins;
  }

  // From the latest node back, so that each knows all of its outputs that are used.
  void collect(const Tensors& heads) {
    std::map<std::uint64_t, std::shared_ptr<TapeNode>> waiting;
    const auto visit = [&](const Origin& origin) {
      if (all_slots_ && origin.slot) delivery_.expect(origin.slot);
      const std::shared_ptr<TapeNode>& node = origin.node;
      if (!node) return;
      waiting.emplace(node->order, node);
      if (!node->reach) return;
      std::vector<Origin>& reached = reached_origins_[node.get()];
      reached.resize(node->origins.size());
      for (const int input : (*node->reach)[origin.output]) reached[input] = node->origins[input];
    };
    for (const Tensor& head : heads) visit(head.impl().origin);
    while (!waiting.empty()) {
      nodes_.push_back(waiting.extract(std::prev(waiting.end())).mapped());
      std::ranges::for_each(origins_of(*nodes_.back()), visit);
    }
    std::ranges::reverse(nodes_);
    for (const std::shared_ptr<TapeNode>& node : nodes_) {
      if (std::ranges::any_of(origins_of(*node),
                              [&](const Origin& origin) { return leads_to_goal(origin); })) {
        useful_.insert(node.get());
      }
    }
  }

  void step(const std::shared_ptr<TapeNode>& node) {
    Tensors output_grads;
    for (int i = 0; i < std::ssize(node->output_specs); ++i) {
      output_grads.push_back(sum_for({.node = node, .output = i}));
      if (!goals_.contains({node.get(), i})) sums_.erase({node.get(), i});
    }
    std::vector<bool> needed;
    for (const Origin& origin : origins_of(*node)) needed.push_back(leads_to_goal(origin));
    std::vector<bool> owed = needed;
    const auto deliver = [&](std::size_t input, const Tensor& gradient) {
      if (!owed[input]) return;
      owed[input] = false;
      if (gradient.defined() && spec_of(gradient) != node->input_specs[input]) {
        fail("it gave {} for input {}, which is {}", spec_of(gradient), input,
             node->input_specs[input]);
      }
      add(node->origins[input], gradient);
    };
    Tensors grads;
    if (std::ranges::any_of(output_grads, &Tensor::defined)) {
      require(node->backward != nullptr,
              "an earlier backward pass has freed what it saved; give that pass retain_graph");
      grads = node->backward({node, output_grads, needed, deliver});
    }
    require(grads.size() <= needed.size(), "it gave {} gradients for {} inputs", grads.size(),
            needed.size());
    grads.resize(needed.size());
    for (std::size_t i = 0; i < grads.size(); ++i) deliver(i, grads[i]);
  }

  bool all_slots_;
  std::set<Target> goals_;
  std::vector<std::shared_ptr<TapeNode>> nodes_;  // In the order of recording.
  std::unordered_set<const TapeNode*> useful_;    // The nodes that lead to a goal.
  std::map<const TapeNode*, std::vector<Origin>> reached_origins_;  // Of nodes that have a reach.
  std::map<Target, GradientSum> sums_;
  GradientDelivery delivery_;  // Gets the slots' gradients, if all slots are goals.
};

BackwardPass run_pass(const Tensors& heads, const Tensors* variables,
                      const autograd::BackwardOptions& options) {
  const Tensors& given = options.head_grads;
  require(given.empty() || given.size() == heads.size(),
          "backward: got {} head gradients for {} heads", given.size(), heads.size());
  const RecordingSwitch recording(options.create_graph);
  BackwardPass pass(heads, variables);
  for (std::size_t i = 0; i < heads.size(); ++i) {
    const bool is_given = !given.empty() && given[i].defined();
    const Tensor gradient =
        is_given ? given[i] : invoke("ones_like", {with_origin(heads[i], {})})[0];
    require(spec_of(gradient) == spec_of(heads[i]),
            "backward: head {} is {}, but its gradient is {}", i, spec_of(heads[i]),
            spec_of(gradient));
    pass.add(heads[i].impl().origin, gradient);
  }
  pass.run(options.retain_graph || options.create_graph);
  return pass;
}

void require_recorded(const Tensors& heads) {
  require(Trace::current() == nullptr, "a hybridized forward cannot run a backward pass");
  require(std::ranges::any_of(heads, wants_gradient),
          "backward: the result was not recorded, or depends on nothing that wants a gradient; "
          "compute it under autograd::Record, from parameters or tensors with attach_grad()");
}

}  // namespace

Tensors gradients_of(const Tensors& heads, const Tensors& variables,
                     const autograd::BackwardOptions& options) {
  const BackwardPass pass = run_pass(heads, &variables, options);
  Tensors gradients;
  for (const Tensor& variable : variables) {
    gradients.push_back(pass.sum_for(variable.impl().origin));
  }
  return gradients;
}

void autograd::backward(const Tensors& heads, const BackwardOptions& options) {
  require_recorded(heads);
  run_pass(heads, nullptr, options).store_gradients();
}

Tensors autograd::grad(const Tensors& heads, const Tensors& variables,
                       const BackwardOptions& options) {
  require_recorded(heads);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    require(wants_gradient(variables[i]),
            "grad: variable {} is neither attached, a parameter's data, nor a recorded result", i);
  }
  Tensors gradients = gradients_of(heads, variables, options);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (!gradients[i].defined()) {
      gradients[i] = invoke("zeros_like", {with_origin(variables[i], {})})[0];
    }
  }
  return gradients;
}

Tensors autograd::with_gradient(const Tensors& inputs, const Tensors& outputs,
                                BackwardFunction backward) {
  require(
      Trace::current() == nullptr,
      "a hybridized forward cannot use with_gradient(); register an operator with that gradient");
  require(backward != nullptr, "with_gradient: the function is empty");
  Tensors plain;
  for (const Tensor& output : outputs) plain.push_back(with_origin(output, {}));
  if (!recording_mode()) return plain;
  return record("a user's function", inputs, plain,
                [plain, backward = std::move(backward)](const TapeNode::Call& call) {
                  Tensors grads = call.output_grads;
                  for (std::size_t i = 0; i < grads.size(); ++i) {
                    if (!grads[i].defined()) grads[i] = invoke("zeros_like", {plain[i]})[0];
                  }
                  return backward(grads);
                });
}

void Tensor::attach_grad(GradReq request) {
  require(Trace::current() == nullptr, "a hybridized forward cannot call attach_grad()");
  require(is_floating(dtype()),
          "attach_grad: the tensor is {}, but only floating-point values have gradients", dtype());
  auto slot = std::make_shared<GradientSlot>();
  slot->set_request(request);
  // A trace may have folded this tensor as a constant without a gradient.
  if (!impl().origin) Captures::outdate(*this);
  impl().origin = {std::move(slot)};
}

Tensor Tensor::grad() const {
  const std::shared_ptr<GradientSlot>& slot = impl().origin.slot;
  require(slot && slot->request() != GradReq::null,
          "grad: the tensor has no gradient; call attach_grad() before recording");
  return slot->read(spec());
}

void Tensor::backward() const { autograd::backward({*this}); }

Tensor Tensor::detach() const {
  return Trace::current() != nullptr ? invoke("BlockGrad", {*this})[0] : with_origin(*this, {});
}

}  // namespace parton
