#include "graph/pure.h"

#include "base/error.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

constexpr const char* pure_name = "_pure";
constexpr const char* wrapped_op_key = "pure_op";
constexpr const char* wrapped_mode_key = "pure_training";

// Its other attributes are those of the operator that it wraps.
class Pure final : public Operator {
 public:
  int num_inputs() const override { return inner_->num_inputs() + (behavior_.random ? 1 : 0); }
  int num_outputs() const override {
    return inner_->num_outputs() + static_cast<int>(states_.size());
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpecs specs;
    for (int i = 0; i < inner_->num_inputs(); ++i) specs.push_back(inputs[i]);
    if (behavior_.random) inputs.expect(inner_->num_inputs(), {{1}, DType::int64});
    TensorSpecs outputs = infer_outputs(*inner_, specs);
    for (const int state : states_) outputs.push_back(specs[state]);
    return outputs;
  }

  Behavior behavior(bool /*training*/) const override {
    return {.passes_input = behavior_.passes_input};
  }

  void compute(const KernelArgs& args) const override {
    KernelArgs inner = args;
    inner.inputs = args.inputs.first(inner_->num_inputs());
    inner.outputs = args.outputs.first(inner_->num_outputs());
    inner.new_states = args.outputs.last(states_.size());
    inner.training = training_;
    if (behavior_.random) inner.random_key = *args.inputs.back().as<std::int64_t>();
    inner_->compute(inner);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensors inputs(args.inputs.begin(), args.inputs.begin() + inner_->num_inputs());
    const TensorSpecs outputs(args.outputs.begin(), args.outputs.begin() + inner_->num_outputs());
    return inner_->lower(
        {inputs, outputs, training_, behavior_.random ? args.inputs.back() : Tensor()});
  }

  std::size_t scratch_bytes(std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs,
                            int num_threads) const override {
    return inner_->scratch_bytes(inputs.first(inner_->num_inputs()),
                                 outputs.first(inner_->num_outputs()), num_threads);
  }

  double flops(std::span<const TensorSpec> inputs,
               std::span<const TensorSpec> outputs) const override {
    return inner_->flops(inputs.first(inner_->num_inputs()), outputs.first(inner_->num_outputs()));
  }

 protected:
  void fields(Fields& fields) override {
    for (auto& [key, value] : attrs_) fields.optional(key, value);
  }

  void configure(const Options& attrs) override {
    attrs_.assign(attrs.begin(), attrs.end());
    Options inner = attrs;
    inner.erase(wrapped_op_key);
    inner.erase(wrapped_mode_key);
    const auto name = attrs.get<std::string>(wrapped_op_key);
    require(name != pure_name, "it cannot wrap itself");
    inner_ = create(name, inner);
    training_ = attrs.get<bool>(wrapped_mode_key);
    behavior_ = inner_->behavior(training_);
    if (behavior_.updates_state) states_ = inner_->state_inputs();
  }

 private:
  std::vector<Options::Entry> attrs_;
  std::shared_ptr<const Operator> inner_;
  bool training_ = false;
  Behavior behavior_;
  std::vector<int> states_;
};

const bool pure_is_registered = []() noexcept {
  register_operator<Pure>({pure_name});
  return true;
}();

}  // namespace

std::shared_ptr<const Operator> as_pure_function(const Operator& op, bool training) {
  Options attrs = op.attrs();
  attrs.set(wrapped_op_key, op.schema().name);
  attrs.set(wrapped_mode_key, training);
  return Operator::create(pure_name, attrs);
}

}  // namespace parton
