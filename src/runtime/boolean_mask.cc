// The one operator without graphs whose output's shape depends on its inputs' values.
#include <parton/ops.h>

#include "graph/shape_rule.h"
#include "runtime/control_flow.h"

namespace parton {
namespace {

class BooleanMask final : public DynamicOperator {
 public:
  // As if the mask kept everything.
  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(1, {{inputs[0].shape[axis_]}, inputs.dtype(1)});
    return {inputs[0]};
  }
  bool has_exact_shapes(std::span<const TensorSpec> /*inputs*/) const override { return false; }

  Tensors evaluate(const Tensors& inputs) const override {
    const std::vector<double> mask = read_decision(inputs[1]);
    std::vector<std::int64_t> kept;
    for (std::int64_t i = 0; i < std::ssize(mask); ++i) {
      if (mask[i] != 0) kept.push_back(i);
    }
    return invoke("take", {inputs[0], Tensor::from(kept, {std::ssize(kept)})}, {{"axis", axis_}});
  }

 private:
  void fields(Fields& fields) override { fields.optional("axis", axis_); }

  int axis_ = 0;
};

const bool boolean_mask_registered = []() noexcept {
  register_operator<BooleanMask>({"_contrib_boolean_mask", {"data", "index"}});
  return true;
}();

}  // namespace

Tensor boolean_mask(const Tensor& x, const Tensor& mask, int axis) {
  // MXNet's operator takes the first axis only.
  if (axis != 0) return swapaxes(boolean_mask(swapaxes(x, 0, axis), mask), 0, axis);
  return invoke("_contrib_boolean_mask", {x, mask})[0];
}

}  // namespace parton
