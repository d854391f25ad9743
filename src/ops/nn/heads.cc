// The loss heads of MXNet's symbolic models. Each gives a prediction, but its gradient is that of a
// loss, in which the gradient of its own output does not count.
#include <parton/symbol.h>

#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/nn/softmax.h"

namespace parton::ops {
namespace {

Symbol graph_of(std::string_view op, const Options& attrs = {}) {
  return {{Node::variable("data"), Node::apply(op, "", {{0}}, attrs)}, {{1}}};
}

// From labels of outer x 1 x inner to outer x classes x inner.
Tensor one_hot_along_rows(const Tensor& labels, Index classes) {
  const Tensor all = arange(0, static_cast<double>(classes), 1, labels.dtype());
  const Tensor chosen = floor(as_dtype(labels, all.dtype()));
  return as_dtype(equal(chosen, as_shape(all, {classes, 1})), labels.dtype());
}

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
    softmax_lines<T>(args, split(args.inputs[0].shape()));
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    if (multi_output || preserve_shape) return {core_softmax(x, multi_output ? 1 : -1)};
    const AxisSplit s = split(x.shape());
    return {core::reshape(core_softmax(core::reshape(x, {s.outer, s.extent}), 1), x.shape())};
  }

  // That of the cross-entropy. Under out_grad, the output's gradient does count.
  Tensors gradient(const GradientArgs& args) const override {
    const Shape shape = args.inputs[0].shape();
    const Tensor label = as_dtype(args.inputs[1], args.inputs[0].dtype());
    if (label.shape() == shape) {
      return {(args.outputs[0] - label) *
              (out_grad ? args.output_grads[0] * grad_scale : full({}, grad_scale, label.dtype()))};
    }
    const AxisSplit s = split(shape);
    const Tensor classes = as_shape(label, {s.outer, 1, s.inner});
    const Tensor counted = not_equal(classes, ignore_label);
    Tensor target = one_hot_along_rows(classes, s.extent);
    if (smooth_alpha != 0 && !multi_output) {  // MXNet smooths no other mode.
      target = target * (1 - smooth_alpha) +
               (1 - target) * (smooth_alpha / static_cast<double>(s.extent - 1));
    }
    Tensor dx = (as_shape(args.outputs[0], {s.outer, s.extent, s.inner}) - target) * grad_scale;
    if (use_ignore) dx *= counted;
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

  Tensors lower(const LoweringArgs& args) const override { return {sigmoid(args.inputs[0])}; }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& y = args.outputs[0];
    const Tensor error = y - as_shape(args.inputs[1], y.shape());
    return {(schema().name == "MAERegressionOutput" ? sign(error) : error) *
            (grad_scale / static_cast<double>(y.shape().slice(1).num_elements()))};
  }
};

// The hinge loss, squared unless `use_linear`, of one classifier for each class against the rest.
struct SvmOutput final : Operator {
  float margin = 1;
  float regularization_coefficient = 1;
  bool use_linear = false;

  void fields(Fields& fields) override {
    fields.optional("margin", margin);
    fields.optional("regularization_coefficient", regularization_coefficient);
    fields.optional("use_linear", use_linear);
  }
  std::optional<Symbol> without_label() const override { return graph_of("_copy"); }
  Behavior behavior(bool /*training*/) const override { return {.passes_input = true}; }
  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const AxisSplit s = split_at_tail(x.shape(), 1);
    const Tensor labels = as_shape(as_dtype(args.inputs[1], x.dtype()), {s.outer, 1, 1});
    const Tensor side = as_shape(one_hot_along_rows(labels, s.extent), x.shape()) * 2 - 1;
    const Tensor shortfall = margin - side * x;
    return {side * (use_linear ? shortfall > 0 : relu(shortfall) * 2) *
            -regularization_coefficient};
  }
};

struct MakeLoss final : Operator {
  float grad_scale = 1;
  float valid_thresh = 0;
  std::string normalization = "null";

  void fields(Fields& fields) override {
    fields.optional("grad_scale", grad_scale);
    fields.optional("valid_thresh", valid_thresh);
    fields.choice("normalization", normalization, {"null", "batch", "valid"});
  }
  Behavior behavior(bool /*training*/) const override { return {.passes_input = true}; }
  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const auto batch = static_cast<double>(normalization == "batch" ? x.shape()[0] : 1);
    const Tensor dx = full(x.shape(), grad_scale / batch, x.dtype());
    if (normalization != "valid") return {dx};
    return {dx / as_shape(maximum(sum(x > valid_thresh), 1), {})};
  }
};

void register_heads() {
  const std::vector<std::string> inputs{"data", "label"};
  register_operator<SoftmaxOutput>({"SoftmaxOutput", inputs, OpKind::general, {"Softmax"}});
  register_operator<RegressionOutput>({"LinearRegressionOutput", inputs}, false);
  register_operator<RegressionOutput>({"MAERegressionOutput", inputs}, false);
  register_operator<RegressionOutput>({"LogisticRegressionOutput", inputs}, true);
  register_operator<SvmOutput>({"SVMOutput", inputs});
  register_operator<MakeLoss>({"MakeLoss", {"data"}, OpKind::general, {"make_loss"}});
}

const Family heads_family(register_heads);

}  // namespace
}  // namespace parton::ops
