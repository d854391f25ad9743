// Operators that take a shape from the elements of a tensor.
#include <parton/ops.h>

#include "ops/call.h"
#include "ops/common.h"
#include "ops/gradients.h"

namespace parton {
namespace ops {
namespace {

struct ReshapeTo final : Operator {
  std::vector<int> shape_inputs() const override { return {1}; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(inputs[1].shape.rank() == 1 && !is_floating(inputs.dtype(1)),
            "'extents' must be a vector of integers");
    Shape shape(inputs.value(1));
    const auto is_negative = [](Index extent) { return extent < 0; };
    const Index open = std::ranges::count(shape, -1);
    require(open <= 1 && std::ranges::count_if(shape, is_negative) == open,
            "the extents are {}, but only one may be negative, and that is -1", shape);
    if (open == 1) {
      Index& extent = shape[static_cast<int>(std::ranges::find(shape, -1) - shape.begin())];
      extent = 1;
      const Index others = shape.num_elements();
      require(others > 0, "-1 cannot be inferred beside an extent of 0");
      extent = inputs[0].shape.num_elements() / others;
    }
    return {{shape, inputs.dtype(0)}};
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {as_shape(args.output_grads[0], args.inputs[0].shape())};
  }
};

void register_shape_values() {
  register_operator<ReshapeTo>({"_reshape_to", {"data", "extents"}, OpKind::view});
}

const Family shape_values_family(register_shape_values);

}  // namespace
}  // namespace ops

Tensor shape_array(const Tensor& x) { return call("shape_array", {x}); }

Tensor reshape_to(const Tensor& x, const Tensor& extents) {
  return call("_reshape_to", {x, extents});
}

}  // namespace parton
