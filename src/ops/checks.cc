#include "ops/checks.h"

#include <cmath>

#include "graph/shape_rule.h"
#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/indices.h"

namespace parton::ops {
namespace {

std::string describe(const Domain& domain) {
  const auto& [what, low, high, step, ignore_index] = domain;
  const bool is_open = std::isinf(high);
  const std::string range = step > 0 && high == low + step
                                ? fmt::format("{} or {}", low, high)
                                : fmt::format("{}{}", step > 0 ? "a whole number " : "",
                                              is_open ? fmt::format("from {} on", low)
                                                      : fmt::format("from {} to {}", low, high));
  return ignore_index ? fmt::format("{}, or the ignore_index {}", range, *ignore_index) : range;
}

// Mixing or smoothing labels can round them a little past their bounds.
double slack_of(const Domain& domain) { return domain.step > 0 ? 0 : 0x1p-7; }

bool contains(const Domain& domain, double value) {
  const double slack = slack_of(domain);
  const double steps = domain.step > 0 ? (value - domain.low) / domain.step : 0;
  return std::isfinite(value) && value >= domain.low - slack && value <= domain.high + slack &&
         steps == std::floor(steps);
}

// The first finite value of `dtype` from `bound` on, going up or down.
double first_value_from(double bound, bool up, DType dtype) {
  if (!is_floating(dtype)) return up ? std::ceil(bound) : std::floor(bound);
  return dispatch_real(dtype, [&]<class T>() -> double {
    constexpr T largest = std::numeric_limits<T>::max();
    const auto nearest = static_cast<T>(std::clamp<double>(bound, -largest, largest));
    return (up ? nearest < bound : nearest > bound)
               ? std::nextafter(nearest, up ? largest : -largest)
               : nearest;
  });
}

// require_within() in core operators. There is no lowering if `step` or `low` has a fraction.
Tensors lowered_check(const Tensor& values, const Domain& domain) {
  const auto& [what, low, high, step, ignore_index] = domain;
  if (step > 0 && (step != std::floor(step) || low != std::floor(low))) return {};
  const bool floats = is_floating(values.dtype());
  const Tensor x = core::cast(values, floats ? widened(values.dtype()) : DType::int64);
  const auto exact = static_cast<double>(largest_exact_integer(values.dtype()));
  const bool may_be_rounded = step > 0 && floats && high > exact;
  const double least = first_value_from(low - slack_of(domain), true, x.dtype());
  const double most =
      first_value_from(may_be_rounded ? exact - 1 : high + slack_of(domain), false, x.dtype());
  Tensor valid =
      core::apply("and", {core::apply("less_equal", least, x), core::apply("less_equal", x, most)});
  if (step > 0 && floats) valid = core::apply("and", {valid, core::apply("equal", {x, floor(x)})});
  if (step > 1) {
    const Tensor rest = core::apply("remainder", core::cast(x, DType::int64) - low, step);
    valid = core::apply("and", {valid, core::apply("equal", rest, 0)});
  }
  const auto ignored = static_cast<double>(ignore_index.value_or(0));
  if (ignore_index && first_value_from(ignored, true, x.dtype()) == ignored) {
    valid = core::apply("or", {valid, core::apply("equal", x, ignored)});
  }
  const std::string rounding =
      may_be_rounded ? fmt::format(", and below {} in {}", exact, values.dtype()) : "";
  return {
      core::check(values, valid, fmt::format("{} must be {}{}", what, describe(domain), rounding))};
}

Shape without_ones(const Shape& shape) {
  Shape rest;
  for (const Index extent : shape) {
    if (extent != 1) rest.push_back(extent);
  }
  return rest;
}

void require_labels_fit(const Shape& labels, const Shape& wanted) {
  require(labels_fit(labels, wanted), "the labels have shape {}, but the predictions call for {}",
          labels, wanted);
}

struct CheckValues final : Operator {
  Domain domain;
  Shape ranks;

  void fields(Fields& fields) override {
    fields.required("what", domain.what);
    fields.required("low", domain.low);
    fields.required("high", domain.high);
    fields.optional("step", domain.step);
    fields.optional("ignore_index", domain.ignore_index);
    fields.optional("ranks", ranks);
  }

  bool takes_16_bit_floats() const override { return true; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const int rank = inputs[0].shape.rank();
    require(ranks.rank() <= 0 || std::count(ranks.begin(), ranks.end(), rank) > 0,
            "it has {} axes, but must have one of {}", rank, ranks);
    return {inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    require_within(args.inputs[0], domain);
    convert_tensor(args.inputs[0], args.outputs[0], args.num_threads);
  }

  Tensors gradient(const GradientArgs& args) const override { return args.output_grads; }

  Tensors lower(const LoweringArgs& args) const override {
    return lowered_check(args.inputs[0], domain);
  }
};

struct CheckShape final : Operator {
  std::string what;
  Shape extents;

  void fields(Fields& fields) override {
    fields.required("what", what);
    fields.required("extents", extents);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(is_compatible(extents, inputs[0].shape), "{} must have shape {}{}", what, extents,
            extents.is_known() ? "" : ", where -1 is any extent");
    return {inputs[0]};
  }

  Tensors gradient(const GradientArgs& args) const override { return args.output_grads; }
};

struct ReshapeLabels final : Operator {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_labels_fit(inputs[0].shape, inputs[1].shape);
    return {{inputs[1].shape, inputs.dtype(0)}};
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {as_shape(args.output_grads[0], args.inputs[0].shape())};
  }
};

struct PickLabel final : Operator {
  int axis = -1;
  bool keepdims = false;
  std::optional<Index> ignore_index;
  std::shared_ptr<const Operator> pick;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("keepdims", keepdims);
    fields.optional("ignore_index", ignore_index);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    pick = create("pick", {{"axis", axis}, {"keepdims", keepdims}});
  }

  bool takes_16_bit_floats() const override { return true; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape& scores = inputs[0].shape;
    if (inputs[1].shape != with_axis_replaced(scores, axis, {1})) {
      require_labels_fit(inputs[1].shape, with_axis_replaced(scores, axis, {}));
    }
    return pick->infer(inputs);
  }

  Domain classes_of(const Shape& scores) const {
    return {"a label", 0, static_cast<double>(scores[axis] - 1), 1, ignore_index};
  }

  void compute(const KernelArgs& args) const override {
    require_within(args.inputs[1], classes_of(args.inputs[0].shape()));
    pick->compute(args);
  }

  Tensors gradient(const GradientArgs& args) const override { return pick->gradient(args); }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& scores = args.inputs[0];
    const Tensor labels = lowered_check(args.inputs[1], classes_of(scores.shape()))[0];
    return invoke("pick", {scores, labels}, pick->attrs());
  }
};

void register_checks() {
  register_operator<CheckValues>({"_check_values", {"data"}});
  register_operator<CheckShape>({"_check_shape", {"data"}, OpKind::view});
  register_operator<ReshapeLabels>({"_reshape_labels", {"labels", "like"}, OpKind::view});
  register_operator<PickLabel>({"_pick_label", {"scores", "labels"}});
}

const Family checks_family(register_checks);

}  // namespace
}  // namespace parton::ops

namespace parton {

void require_within(const TensorView& values, const Domain& domain) {
  const DType dtype = values.spec.dtype;
  const auto exact = static_cast<double>(ops::largest_exact_integer(dtype));
  const bool may_be_rounded = domain.step > 0 && is_floating(dtype) && domain.high > exact;
  std::vector<double> numbers(values.size());
  convert_elements(values.data, dtype, numbers.data(), DType::float64, values.size());
  for (const double value : numbers) {
    if (domain.ignore_index && value == static_cast<double>(*domain.ignore_index)) continue;
    const bool is_inside = ops::contains(domain, value);
    if (is_inside && !(may_be_rounded && value >= exact)) continue;
    const std::string shown = dtype == DType::float32 ? fmt::format("{}", static_cast<float>(value))
                                                      : fmt::format("{}", value);
    throw InvalidValue(
        is_inside
            ? fmt::format("{} is {}, but {} rounds whole numbers from {} on; use int32",
                          domain.what, shown, dtype, exact)
            : fmt::format("{} is {}, but must be {}", domain.what, shown, ops::describe(domain)));
  }
}

Tensor checked(const Tensor& x, const Domain& domain, const Shape& ranks) {
  return call("_check_values", {x},
              {{"what", domain.what},
               {"low", domain.low},
               {"high", domain.high},
               {"step", domain.step},
               {"ignore_index", domain.ignore_index},
               {"ranks", ranks}});
}

bool labels_fit(const Shape& labels, const Shape& wanted) {
  const Shape given = ops::without_ones(labels);
  const Shape needed = ops::without_ones(wanted);
  return labels.num_elements() == wanted.num_elements() &&
         ops::at_least_1d(labels)[0] == ops::at_least_1d(wanted)[0] &&
         (given.rank() != needed.rank() || given == needed);
}

Tensor reshape_labels(const Tensor& labels, const Tensor& like) {
  return call("_reshape_labels", {labels, like});
}

Tensor pick_label(const Tensor& scores, const Tensor& labels, int axis,
                  std::optional<std::int64_t> ignore_index) {
  return call("_pick_label", {scores, labels},
              {{"axis", axis}, {"keepdims", true}, {"ignore_index", ignore_index}});
}

}  // namespace parton
