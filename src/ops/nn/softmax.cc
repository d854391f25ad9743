// The softmax family.
#include "ops/nn/softmax.h"

#include <limits>

#include "ops/core/core.h"
#include "ops/core/restriction.h"
#include "ops/gradients.h"
#include "ops/indices.h"
#include "ops/strided.h"

namespace parton::ops {
namespace {

Tensor softmax_gradient(const Tensor& y, const Tensor& dy, int axis, bool logarithm = false) {
  return logarithm ? dy - exp(y) * sum(dy, {axis}, true) : y * (dy - sum(dy * y, {axis}, true));
}

Tensor below_maximum(const Tensor& x, int axis) { return x - core::reduce("max", x, {axis}); }

struct CoreSoftmax final : RealOperator<CoreSoftmax> {
  explicit CoreSoftmax(bool logarithm) : logarithm(logarithm) {}

  bool logarithm;
  int axis = 0;

  void fields(Fields& fields) override { fields.required("axis", axis); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_axis(inputs[0].shape, axis);
    return {require_real(inputs[0])};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    softmax_lines<T>(args, {args.inputs[0].shape(), axis}, logarithm);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor shifted = below_maximum(args.inputs[0], axis);
    const Tensor weights = exp(shifted);
    const Tensor total = core::reduce("sum", weights, {axis});
    return {logarithm ? shifted - log(total) : weights / total};
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {softmax_gradient(args.outputs[0], args.output_grads[0], axis, logarithm)};
  }
};

enum class SoftmaxForm { plain, logarithm, negated };

// A second input leaves elements out: a length for each line, or else a mask that broadcasts. They
// get a probability of 0.
struct Softmax final : Operator {
  Softmax(SoftmaxForm form, bool masked) : form(form), masked(masked) {}

  SoftmaxForm form;
  bool masked;
  int axis = -1;
  std::optional<double> temperature;
  std::optional<DType> dtype;
  std::optional<bool> use_length = false;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("temperature", temperature);
    if (masked) return fields.hints({"normalize"});  // Whether to guard against overflow.
    fields.optional("dtype", dtype);
    fields.optional("use_length", use_length);
  }

  bool has_lengths() const { return use_length.value_or(false); }
  int num_inputs() const override { return masked || has_lengths() ? 2 : 1; }
  double divisor() const {
    return temperature.value_or(1) * (form == SoftmaxForm::negated ? -1 : 1);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    const int along = x.shape.index_of(axis);
    require(temperature.value_or(1) > 0, "'temperature' must be positive");
    if (has_lengths()) {
      require(form == SoftmaxForm::plain, "only softmax itself takes lengths");
      inputs.expect(1, {at_least_1d(with_axis_replaced(x.shape, along, {})), inputs.dtype(1)});
    }
    if (masked) {
      require(broadcast_shapes(x.shape, inputs[1].shape) == x.shape,
              "the mask must broadcast to the input's shape");
    }
    return {require_real({x.shape, dtype.value_or(x.dtype)})};
  }

  static DType working_type(DType input, DType output) {
    return input == DType::float64 ? input : output;
  }

  void compute(const KernelArgs& args) const override {
    const DType working = working_type(args.inputs[0].spec.dtype, args.outputs[0].spec.dtype);
    const std::vector<Index> lengths =
        has_lengths() ? read_lengths(args.inputs[1], args.inputs[0].shape()[axis])
                      : std::vector<Index>();
    run_as(working, args, [&](const KernelArgs& converted) {
      dispatch_real(working, [&]<class T>() {
        masked ? run_masked<T>(converted) : run<T>(converted, lengths);
      });
    });
  }

  template <class T>
  void run(const KernelArgs& args, std::span<const Index> lengths) const {
    const AxisSplit s(args.inputs[0].shape(), axis);
    for_lines<T>(args, s, [&](Line<const T> x, Line<T> y, Index line) {
      const Index count = has_lengths() ? lengths[line] : s.extent;
      softmax_line(x, y, count, static_cast<T>(divisor()), form == SoftmaxForm::logarithm);
      for (Index i = count; i < s.extent; ++i) y[i] = 0;
    });
  }

  template <class T>
  void run_masked(const KernelArgs& args) const {
    constexpr T left_out = -std::numeric_limits<T>::infinity();
    const Shape& shape = args.inputs[0].shape();
    const AxisSplit s(shape, axis);
    copy_region(shape, {args.inputs[1], broadcast_strides(args.inputs[1].shape(), shape)},
                {args.outputs[0]}, args.num_threads);
    for_lines<T>(args, s, [&](Line<const T> x, Line<T> y, Index /*line*/) {
      bool any = false;
      for (Index i = 0; i < s.extent; ++i) {
        any = any || y[i] != 0;
        y[i] = y[i] != 0 ? x[i] : left_out;
      }
      if (any) {
        softmax_line<T>({y.start, y.step}, y, s.extent, static_cast<T>(divisor()),
                        form == SoftmaxForm::logarithm);
      } else if (form == SoftmaxForm::plain) {
        for (Index i = 0; i < s.extent; ++i) y[i] = 0;
      }
    });
  }

  // Which elements count, as bools of the input's rank.
  Tensor kept_by(const Tensor& second, const Shape& shape) const {
    if (masked) {
      const Shape leading = Shape::filled(shape.rank() - second.shape().rank(), 1);
      return core::reshape(core::cast(second, DType::boolean), joined(leading, second.shape()));
    }
    return core::apply("less", {core::coordinates(shape, shape.index_of(axis)),
                                core::reshape(core::cast(second, DType::int64),
                                              with_axis_replaced(shape, axis, {1}))});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const auto& [shape, result_type] = args.outputs[0];
    const DType working = working_type(args.inputs[0].dtype(), result_type);
    const int line = shape.index_of(axis);
    const bool logarithm = form == SoftmaxForm::logarithm;
    const Tensor kept = num_inputs() == 2 ? kept_by(args.inputs[1], shape) : Tensor();
    const auto where_kept = [&](const Tensor& condition, const Tensor& x, double other) {
      return core::select(condition, x, core::scalar(other, working));
    };
    Tensor x = core::cast(args.inputs[0], working);
    if (form == SoftmaxForm::negated) x = -x;
    if (kept.defined()) x = where_kept(kept, x, -INFINITY);
    // Dividing first would round the differences between large values.
    if (std::abs(divisor()) != 1) x = below_maximum(x, line) / std::abs(divisor());
    Tensor y = core_softmax(x, line, logarithm);
    if (has_lengths()) y = where_kept(kept, y, 0);
    if (masked) y = where_kept(core::reduce("max", kept, {line}), y, logarithm ? -INFINITY : 0);
    return {core::cast(y, result_type)};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& y = args.outputs[0];
    const bool logarithm = form == SoftmaxForm::logarithm;
    Tensor dy = args.output_grads[0];
    if (masked && logarithm) dy *= not_equal(as_dtype(args.inputs[1], y.dtype()), 0);
    const Tensor dx = softmax_gradient(y, dy, axis, logarithm);
    return {as_dtype(divisor() == 1 ? dx : dx / divisor(), args.inputs[0].dtype())};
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
    softmax_lines<T>(args, {args.inputs[0].shape(), axis()});
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core_softmax(args.inputs[0], axis())};
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {softmax_gradient(args.outputs[0], args.output_grads[0], axis())};
  }
};

// Summed over the batch. As in MXNet, no probability counts as less than 1e-8.
struct CrossEntropy final : RealOperator<CrossEntropy> {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape.rank() == 2 && x.shape[1] > 0, "the input must be batch x classes");
    inputs.expect(1, {{x.shape[0]}, x.dtype});
    return {{{1}, x.dtype}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Index classes = args.inputs[0].shape()[1];
    std::vector<T> row(classes);
    double total = 0;
    for (Index n = 0; n < args.inputs[1].size(); ++n) {
      const auto label = convert<Index>(args.inputs[1].as<T>()[n]);
      require(label >= 0 && label < classes, "a label is {}, but there are {} classes", label,
              classes);
      softmax_line<T>({args.inputs[0].as<T>() + n * classes, 1}, {row.data(), 1}, classes, 1,
                      false);
      total -= std::log(std::max<double>(row[label], 1e-8));
    }
    *args.outputs[0].as<T>() = static_cast<T>(total);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Shape shape = args.inputs[0].shape();
    const auto classes = static_cast<double>(shape[1]);
    const Tensor labels = core::cast(args.inputs[1], DType::int64);
    const Tensor valid = core::apply(
        "and", {core::apply("less_equal", 0, labels), core::apply("less", labels, classes)});
    const Tensor places = core::range(shape[0]) * classes +
                          core::check(labels, valid, "a label is not one of the classes");
    const Tensor scores =
        core::reshape(core_softmax(args.inputs[0], 1, /*logarithm=*/true), {shape.num_elements()});
    return {-core::reduce("sum", maximum(core::gather(scores, places, 0), std::log(1e-8)), {0})};
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& x = args.inputs[0];
    return {(softmax(x) - one_hot(args.inputs[1], x.shape()[1], x.dtype())) * args.output_grads[0]};
  }
};

void register_softmax() {
  constexpr OpKind general = OpKind::general;
  register_operator<CoreSoftmax>({"core.softmax", {"x"}}, false);
  register_operator<CoreSoftmax>({"core.log_softmax", {"x"}}, true);
  register_operator<Softmax>({"softmax", {"data", "length"}, general, {"_npx_softmax"}},
                             SoftmaxForm::plain, false);
  register_operator<Softmax>({"log_softmax", {"data"}, general, {"_npx_log_softmax"}},
                             SoftmaxForm::logarithm, false);
  register_operator<Softmax>({"softmin", {"data"}}, SoftmaxForm::negated, false);
  register_operator<Softmax>({"masked_softmax", {"data", "mask"}, general, {"_npx_masked_softmax"}},
                             SoftmaxForm::plain, true);
  register_operator<Softmax>(
      {"masked_log_softmax", {"data", "mask"}, general, {"_npx_masked_log_softmax"}},
      SoftmaxForm::logarithm, true);
  register_operator<SoftmaxActivation>({"SoftmaxActivation", {"data"}});
  register_operator<CrossEntropy>({"softmax_cross_entropy", {"data", "label"}});
}

const Family softmax_family(register_softmax);

}  // namespace
}  // namespace parton::ops
