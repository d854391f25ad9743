#include "tensor/autograd/tape.h"

#include <algorithm>
#include <atomic>

#include "tensor/autograd/gradient_slot.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/dispatch/mode.h"
#include "tensor/lazy/pending.h"
#include "tensor/lazy/placement.h"
#include "tensor/tracing/trace.h"

namespace parton {
namespace {

std::atomic<std::uint64_t> nodes_recorded;

Tensors without_origins(const Tensors& tensors) {
  Tensors plain;
  plain.reserve(tensors.size());
  for (const Tensor& tensor : tensors) plain.push_back(with_origin(tensor, {}));
  return plain;
}

// In a trace the zeros do not read `output`, so that the forward graph need not save it.
Tensor zero_gradient(const Tensor& output) {
  if (Trace::current() == nullptr) return invoke("zeros_like", {output})[0];
  return invoke("_zeros", {}, {{"shape", spec_of(output).shape}, {"dtype", output.dtype()}})[0];
}

// A backward pass stops at integers, but not at quantized codes. Those stand for floats, so the
// pass must reach the operator that throws, or their share of the gradient would be silently lost.
bool gives_codes(const TapeNode& node) {
  for (std::size_t i = 0; i < node.origins.size(); ++i) {
    if (node.origins[i] && !is_floating(node.input_specs[i].dtype)) return true;
  }
  return node.name == "_quantize" || node.name == "core.quantize" ||
         node.name.starts_with("_contrib_quantize");
}

}  // namespace

TapeNode::TapeNode(std::string name, const Tensors& inputs, const Tensors& outputs,
                   Backward backward)
    : name(std::move(name)),
      block(current_site.block),
      order(++nodes_recorded),
      marks(marks_passed()),
      backward(std::move(backward)) {
  for (const Tensor& input : inputs) {
    origins.push_back(wants_gradient(input) ? input.impl().origin : Origin());
    input_specs.push_back(spec_of(input));
  }
  for (const Tensor& output : outputs) output_specs.push_back(spec_of(output));
}

// Iterative, since recursion over a long tape would overflow the stack. It allocates nothing, so it
// cannot fail.
TapeNode::~TapeNode() {
  std::shared_ptr<TapeNode> unheld;
  const auto release_origins = [&](TapeNode& node) {
    for (Origin& origin : node.origins) {
      std::shared_ptr<TapeNode> source = std::move(origin.node);
      if (source.use_count() != 1) continue;
      source->next_unheld_ = std::move(unheld);
      unheld = std::move(source);
    }
  };
  release_origins(*this);
  while (unheld) {
    const std::shared_ptr<TapeNode> node = std::move(unheld);
    unheld = std::move(node->next_unheld_);
    release_origins(*node);
  }
}

bool wants_gradient(const Tensor& tensor) {
  const Origin& origin = tensor.impl().origin;
  return (is_floating(tensor.dtype()) || (origin.node && gives_codes(*origin.node))) &&
         (origin.node || (origin.slot && origin.slot->request() != GradReq::null));
}

Tensor with_origin(const Tensor& tensor, Origin origin) {
  Tensor::Impl impl = value_alone(tensor);
  impl.shape_value = tensor.impl().shape_value;
  impl.origin = std::move(origin);
  return make_tensor(std::move(impl));
}

Tensors record(std::string name, const Tensors& inputs, Tensors outputs,
               TapeNode::Backward backward, const std::shared_ptr<const Reach>& reach) {
  if (std::ranges::none_of(inputs, wants_gradient)) return outputs;
  const auto node =
      std::make_shared<TapeNode>(std::move(name), inputs, outputs, std::move(backward));
  node->reach = reach;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (reach && (*reach)[i].empty()) continue;
    outputs[i] = with_origin(outputs[i], {.node = node, .output = i});
  }
  return outputs;
}

Tensors record_operator(const std::shared_ptr<const Operator>& op, const Tensors& inputs,
                        Tensors outputs, bool training, const Tensor& random_key) {
  // BlockGrad is how graphs and files spell detach(), so it too keeps a pass from going further.
  if (std::ranges::none_of(inputs, wants_gradient) || op->schema().name == "BlockGrad") {
    return outputs;
  }
  auto backward = [op, training, random_key, saved_inputs = without_origins(inputs),
                   saved_outputs = outputs](const TapeNode::Call& call) {
    // What a gradient makes of labels alone is made on the operator's device too.
    Tensors inputs = placed(saved_inputs, placement_of(saved_outputs));
    Tensors outputs = saved_outputs;
    Tensors grads = call.output_grads;
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (!grads[i].defined()) grads[i] = zero_gradient(outputs[i]);
      if (recording_mode()) outputs[i] = with_origin(outputs[i], {.node = call.node, .output = i});
    }
    for (std::size_t i = 0; recording_mode() && i < inputs.size(); ++i) {
      inputs[i] = with_origin(inputs[i], call.node->origins[i]);
    }
    return gradient_widened(*op, {inputs, outputs, grads, call.needed, training, random_key});
  };
  return record(op->schema().name, inputs, std::move(outputs), std::move(backward));
}

Tensor key_tensor(std::uint64_t key) {
  return Tensor::from(std::vector{static_cast<std::int64_t>(key)}, {1});
}

}  // namespace parton
