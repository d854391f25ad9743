// The softmax family, and the loss heads of MXNet's symbolic models.
#include <cmath>

#include <parton/symbol.h>

#include "ops/gradients.h"
#include "ops/nn/lines.h"

namespace parton::ops {
namespace {

template <class T>
void softmax_lines(const KernelArgs& args, const AxisSplit& s, T temperature, bool logarithm) {
  for_lines<T>(args, s, [&](Line<const T> x, Line<T> y, Index /*index*/) {
    T largest = x[0];
    for (Index i = 1; i < s.extent; ++i) largest = std::max(largest, x[i]);
    double sum = 0;
    for (Index i = 0; i < s.extent; ++i) sum += y[i] = std::exp((x[i] - largest) / temperature);
    const auto total = static_cast<T>(logarithm ? std::log(sum) : sum);
    for (Index i = 0; i < s.extent; ++i) {
      y[i] = logarithm ? (x[i] - largest) / temperature - total : y[i] / total;
    }
  });
}

Tensor softmax_gradient(const Tensor& y, const Tensor& dy, int axis) {
  return y * (dy - sum(dy * y, {axis}, true));
}

Symbol graph_of(std::string_view op, const Options& attrs = {}) {
  return {{Node::variable("data"), Node::apply(op, "", {{0}}, attrs)}, {{1}}};
}

struct Softmax final : RealOperator<Softmax> {
  explicit Softmax(bool logarithm) : logarithm(logarithm) {}

  bool logarithm;
  int axis = -1;
  std::optional<double> temperature;
  std::optional<DType> dtype;
  std::optional<bool> use_length = false;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("temperature", temperature);
    fields.optional("dtype", dtype);
    fields.optional("use_length", use_length);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    x.shape.index_of(axis);
    require(temperature.value_or(1) > 0, "'temperature' must be positive");
    require(!use_length.value_or(false), "use_length is not supported; add a mask to the input");
    require(dtype.value_or(x.dtype) == x.dtype, "'dtype' must be the input's type");
    return {x};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    softmax_lines<T>(args, {args.inputs[0].shape(), axis}, static_cast<T>(temperature.value_or(1)),
                     logarithm);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& y = args.outputs[0];
    const Tensor& dy = args.output_grads[0];
    const Tensor dx =
        logarithm ? dy - exp(y) * sum(dy, {axis}, true) : softmax_gradient(y, dy, axis);
    return {temperature ? dx / *temperature : dx};
  }
};

struct SoftmaxActivation final : RealOperator<SoftmaxActivation> {
  std::string mode = "instance";

  void fields(Fields& fields) override { fields.choice("mode", mode, {"instance", "channel"}); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs[0].shape.index_of(axis());
    return {require_real(inputs[0])};
  }

  int axis() const { return mode == "channel" ? 1 : -1; }

  template <class T>
  void run(const KernelArgs& args) const {
    softmax_lines<T>(args, {args.inputs[0].shape(), axis()}, 1, false);
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {softmax_gradient(args.outputs[0], args.output_grads[0], axis())};
  }
};

// The label, and all attributes but the two that choose the axis, shape only the gradient.
struct SoftmaxOutput final : RealOperator<SoftmaxOutput> {
  bool multi_output = false;
  bool preserve_shape = false;
  float grad_scale = 1;
  float ignore_label = -1;
  bool use_ignore = false;
  bool out_grad = false;
  float smooth_alpha = 0;
  std::string normalization = "null";

  void fields(Fields& fields) override {
    fields.optional("multi_output", multi_output);
    fields.optional("preserve_shape", preserve_shape);
    fields.optional("grad_scale", grad_scale);
    fields.optional("ignore_label", ignore_label);
    fields.optional("use_ignore", use_ignore);
    fields.optional("out_grad", out_grad);
    fields.optional("smooth_alpha", smooth_alpha);
    fields.choice("normalization", normalization, {"null", "batch", "valid"});
  }

  std::optional<Symbol> without_label() const override {
    if (multi_output || preserve_shape) {
      return graph_of("softmax", {{"axis", multi_output ? 1 : -1}});
    }
    return Symbol(
        {Node::variable("data"), Node::apply("Flatten", "rows", {{0}}),
         Node::apply("softmax", "softmax", {{1}}), Node::apply("reshape_like", "", {{2}, {0}})},
        {{3}});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(inputs[0].shape.rank() >= 2, "the input needs a batch axis and at least one more");
    return {require_real(inputs[0])};
  }

  AxisSplit split(const Shape& shape) const {
    return multi_output ? AxisSplit(shape, 1)
                        : split_at_tail(shape, preserve_shape ? shape.rank() - 1 : 1);
  }

  template <class T>
  void run(const KernelArgs& args) const {
    softmax_lines<T>(args, split(args.inputs[0].shape()), 1, false);
  }

  // That of the cross-entropy: as in MXNet, the head gradient counts only under out_grad.
  Tensors gradient(const GradientArgs& args) const override {
    const Shape shape = args.inputs[0].shape();
    const Tensor& label = args.inputs[1];
    require(label.dtype() == args.inputs[0].dtype() && smooth_alpha == 0,
            "it needs labels of the data's type, and no smooth_alpha");
    if (label.shape() == shape) {
      return {(args.outputs[0] - label) *
              (out_grad ? args.output_grads[0] * grad_scale : full({}, grad_scale, label.dtype()))};
    }
    const AxisSplit s = split(shape);
    const Tensor classes = as_shape(label, {s.outer, 1, s.inner});
    const Tensor counted = use_ignore ? not_equal(classes, ignore_label) : ones_like(classes);
    const Tensor one_hot =
        equal(classes,
              as_shape(arange(0, static_cast<double>(s.extent), 1, label.dtype()), {s.extent, 1}));
    Tensor dx =
        (as_shape(args.outputs[0], {s.outer, s.extent, s.inner}) - one_hot) * counted * grad_scale;
    if (normalization == "valid") {
      dx /= maximum(sum(counted), 1);
    } else {
      dx /= static_cast<double>(s.inner * (normalization == "batch" ? s.outer : 1));
    }
    return {out_grad ? as_shape(dx, shape) * args.output_grads[0] : as_shape(dx, shape)};
  }
};

struct RegressionOutput final : RealOperator<RegressionOutput> {
  explicit RegressionOutput(bool logistic) : logistic(logistic) {}

  bool logistic;
  float grad_scale = 1;

  void fields(Fields& fields) override { fields.optional("grad_scale", grad_scale); }
  std::optional<Symbol> without_label() const override {
    return graph_of(logistic ? "sigmoid" : "_copy");
  }
  Behavior behavior(bool /*training*/) const override { return {.passes_input = !logistic}; }
  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }

  template <class T>
  void run(const KernelArgs& args) const {
    const T* const x = args.inputs[0].as<T>();
    std::transform(x, x + args.inputs[0].size(), args.outputs[0].as<T>(),
                   [](T value) { return 1 / (1 + std::exp(-value)); });
  }

  // That of its loss: as in MXNet, the head gradient does not count.
  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& y = args.outputs[0];
    const Tensor error = y - as_shape(args.inputs[1], y.shape());
    return {(schema().name == "MAERegressionOutput" ? sign(error) : error) *
            (grad_scale / static_cast<double>(y.shape().slice(1).num_elements()))};
  }
};

void register_all() {
  register_operator<Softmax>({"softmax", {"data"}}, false);
  register_operator<Softmax>({"log_softmax", {"data"}}, true);
  register_operator<SoftmaxActivation>({"SoftmaxActivation", {"data"}});
  register_operator<SoftmaxOutput>(
      {"SoftmaxOutput", {"data", "label"}, OpKind::general, {"Softmax"}});
  register_operator<RegressionOutput>({"LinearRegressionOutput", {"data", "label"}}, false);
  register_operator<RegressionOutput>({"MAERegressionOutput", {"data", "label"}}, false);
  register_operator<RegressionOutput>({"LogisticRegressionOutput", {"data", "label"}}, true);
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
