#include "ops/nn/backward_kernel.h"

#include "ops/core/core.h"
#include "tensor/lowering/composite.h"

namespace parton::ops {
namespace {

// Has the attributes of the operator that `forward_op` names. Its inputs are that operator's, then
// the gradients of its outputs, then its random key if it had one.
struct Backward final : Operator {
  std::string forward_op;
  bool training = false;
  std::vector<Options::Entry> forward_attrs;
  std::shared_ptr<const BackwardKernel> forward;

  void fields(Fields& fields) override {
    fields.required("forward_op", forward_op);
    fields.optional("training", training);
    for (auto& [key, value] : forward_attrs) fields.optional(key, value);
  }

  void configure(const Options& attrs) override {
    Options rest = attrs;
    rest.erase("forward_op");
    rest.erase("training");
    forward_attrs.assign(rest.begin(), rest.end());
    Operator::configure(attrs);
    if (forward_op != schema().name) {
      forward = std::dynamic_pointer_cast<const BackwardKernel>(create(forward_op, rest));
    }
    require(forward != nullptr, "'{}' has no backward kernel", forward_op);
  }

  bool has_key() const { return forward->behavior(training).random; }
  int num_inputs() const override {
    return forward->num_inputs() + forward->num_outputs() + (has_key() ? 1 : 0);
  }
  int num_outputs() const override { return forward->num_input_grads(); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs specs;
    while (std::ssize(specs) < forward->num_inputs()) {
      specs.push_back(inputs[static_cast<int>(specs.size())]);
    }
    ShapeInputs forward_inputs(forward->schema(), specs);
    int next = forward->num_inputs();
    for (const TensorSpec& output : forward->infer(forward_inputs)) inputs.expect(next++, output);
    if (has_key()) inputs.expect(next, {{1}, DType::int64});
    specs.resize(num_outputs());
    return specs;
  }

  void compute(const KernelArgs& args) const override {
    for (const TensorView& grad : args.outputs) {
      std::fill_n(grad.as<std::byte>(), grad.spec.num_bytes(), std::byte{0});
    }
    const auto output_grads = args.inputs.subspan(forward->num_inputs(), forward->num_outputs());
    if (std::ranges::all_of(output_grads, [](const TensorView& dy) { return dy.size() == 0; })) {
      return;
    }
    forward->compute_backward({args.inputs.first(forward->num_inputs()), output_grads, args.outputs,
                               args.num_threads, training,
                               has_key() ? *args.inputs.back().as<std::uint64_t>() : 0});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const auto first_grad = args.inputs.begin() + forward->num_inputs();
    const Tensors inputs(args.inputs.begin(), first_grad);
    const Tensors output_grads(first_grad, first_grad + forward->num_outputs());
    std::vector<bool> needed(num_outputs(), true);
    needed.resize(inputs.size());
    std::optional<Tensors> grads = gradient_of_lowering(
        *forward,
        {inputs, {}, output_grads, needed, training, has_key() ? args.inputs.back() : Tensor()});
    if (!grads) return {};
    grads->resize(num_outputs());
    for (int i = 0; i < num_outputs(); ++i) {
      const auto& [shape, dtype] = args.outputs[i];
      if (!(*grads)[i].defined()) (*grads)[i] = core::full(shape, 0, dtype);
    }
    return *grads;
  }
};

void register_backward() { register_operator<Backward>({"_backward"}); }

const Family backward_family(register_backward);

}  // namespace

Tensors BackwardKernel::gradient(const GradientArgs& args) const {
  Tensors inputs = args.inputs;
  inputs.insert(inputs.end(), args.output_grads.begin(), args.output_grads.end());
  if (behavior(args.training).random) inputs.push_back(args.random_key);
  Options backward_attrs = attrs();
  backward_attrs.set("forward_op", schema().name);
  backward_attrs.set("training", args.training);
  return invoke("_backward", inputs, backward_attrs);
}

}  // namespace parton::ops
