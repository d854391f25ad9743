// The core operators that slide a window: convolution, pooling, and their gradients.
#include <limits>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/filtering.h"
#include "ops/nn/pool.h"

namespace parton::ops {
namespace {

struct CoreFiltering final : Filtering {
  using Filtering::Filtering;

  Sliding sliding;  // Its window is the filters'.
  Shape shape;      // Of a gradient.

  void fields(Fields& fields) override {
    fields.required("strides", sliding.strides);
    fields.required("before", sliding.before);
    fields.required("after", sliding.after);
    fields.required("dilations", sliding.dilations);
    fields.required("groups", groups);
    if (result() != Result::response) fields.required("shape", shape);
  }

  Sliding sliding_for(const Shapes& shapes) const override {
    Sliding whole = sliding;
    whole.window = shapes.filters.slice(2);
    return whole;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const DType dtype = require_real(inputs[0]).dtype;
    inputs.expect(1, {inputs[1].shape, dtype});
    require_count("groups", groups, 1);
    require(shape.rank() >= 0, "'shape' must be a tuple");
    for (const Index extent : shape) require_count("shape", extent, 0);
    const Shapes shapes = shapes_of(inputs[0].shape, inputs[1].shape, shape);
    const auto& [image, filters, response] = shapes;
    require(filters.rank() == image.rank() && image.rank() >= 3,
            "the image {} and the filters {} must have the same number of axes, three or more",
            image, filters);
    const Sliding whole = sliding_for(shapes);
    whole.validate(image);
    require(filters[0] % groups == 0, "{} filters do not divide into {} groups", filters[0],
            groups);
    require(image[1] % groups == 0 && image[1] / groups == filters[1],
            "the image has {} channels, but the filters take {} in each of {} groups", image[1],
            filters[1], groups);
    const TensorSpec y{joined({image[0], filters[0]}, whole.positions(image)), dtype};
    if (result() == Result::response) return {y};
    inputs.expect(result() == Result::image ? 0 : 1, y);
    return {{shape, dtype}};
  }

  // Each input's gradient is one of the three convolution operators, applied to the other input and
  // the output's gradient.
  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& first = args.inputs[0];
    const Tensor& second = args.inputs[1];
    const Tensor& grad = args.output_grads[0];
    const Shapes shapes = shapes_of(first.shape(), second.shape(), grad.shape());
    const auto of = [&](int input, Result member, const Tensors& operands) {
      return args.needed[input] ? apply_core(member, operands, shapes, sliding) : Tensor();
    };
    if (result() == Result::response) {
      return {of(0, Result::image, {grad, second}), of(1, Result::filters, {first, grad})};
    }
    if (result() == Result::image) {
      return {of(0, Result::response, {grad, second}), of(1, Result::filters, {grad, first})};
    }
    return {of(0, Result::image, {second, grad}), of(1, Result::response, {first, grad})};
  }
};

struct CorePoolWindow : Operator {
  std::string function;
  Sliding sliding;

  void fields(Fields& fields) override {
    fields.choice("function", function, {"max", "sum", "mean"});
    fields.required("window", sliding.window);
    fields.required("strides", sliding.strides);
    fields.required("before", sliding.before);
    fields.required("after", sliding.after);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    sliding.dilations = Shape::filled(std::max(sliding.rank(), 0), 1);
  }

  TensorSpec pooled(const TensorSpec& x) const {
    sliding.validate(require_real(x).shape);
    return {joined(x.shape.slice(0, 2), sliding.positions(x.shape)), x.dtype};
  }

  double flops(SpecSpan inputs, SpecSpan /*outputs*/) const override {
    auto count = static_cast<double>(pooled(inputs[0]).shape.num_elements());
    for (const Index extent : sliding.window) count *= static_cast<double>(extent);
    return count;
  }
};

struct CorePool final : CorePoolWindow {
  TensorSpecs infer(ShapeInputs& inputs) const override { return {pooled(inputs[0])}; }
  void compute(const KernelArgs& args) const override { Pool{sliding, function}.compute(args); }

  Tensors lower(const LoweringArgs& args) const override {
    if (!is_empty(args.inputs[0])) return {};
    const auto& [shape, dtype] = args.outputs[0];
    const double lowest = dtype == DType::float64 ? std::numeric_limits<double>::lowest()
                                                  : std::numeric_limits<float>::lowest();
    return {core::full(shape, function == "max" ? lowest : 0, dtype)};
  }

  Tensors gradient(const GradientArgs& args) const override {
    return invoke("core.pool_gradient", {args.inputs[0], args.output_grads[0]}, attrs());
  }
};

struct CorePoolGradient final : CorePoolWindow {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(1, pooled(inputs[0]));
    return {inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    Pool{sliding, function}.compute_gradient(args);
  }

  // It is linear in `dy`, and piecewise constant in `x`.
  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor& grad = args.output_grads[0];
    if (!args.needed[1] || is_empty(x)) return {};
    if (function != "max") return {{}, call("core.pool", {grad}, attrs())};
    const Index taps = sliding.window.num_elements();
    const Tensor zero = core::scalar(0, x.dtype());
    const Tensor first = call("core.argmax", {gather_windows(x, sliding)}, {{"axis", 2}});
    const Tensor won = core::apply("equal", {first, core::coordinates({taps, 1}, 0)});
    const Tensor at_maxima =
        core::reduce("sum", core::select(won, gather_windows(grad, sliding), zero), {2});
    const Tensor holds_pixels = core::apply("less", 0, call("core.pool", {ones_like(x)}, attrs()));
    return {{}, core::select(holds_pixels, core::reshape(at_maxima, holds_pixels.shape()), zero)};
  }
};

void register_core_windows() {
  using Result = Filtering::Result;
  register_operator<CoreFiltering>({"core.convolution", {"x", "filters"}}, Result::response);
  register_operator<CoreFiltering>({"core.convolution_input_gradient", {"dy", "filters"}},
                                   Result::image);
  register_operator<CoreFiltering>({"core.convolution_filter_gradient", {"x", "dy"}},
                                   Result::filters);
  register_operator<CorePool>({"core.pool", {"x"}});
  register_operator<CorePoolGradient>({"core.pool_gradient", {"x", "dy"}});
}

const Family core_windows_family(register_core_windows);

}  // namespace
}  // namespace parton::ops
