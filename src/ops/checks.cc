#include "ops/checks.h"

#include <cmath>

#include "ops/call.h"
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

bool contains(const Domain& domain, double value) {
  // Mixing or smoothing labels can round them a little past their bounds.
  const double slack = domain.step > 0 ? 0 : 0x1p-7;
  const double steps = domain.step > 0 ? (value - domain.low) / domain.step : 0;
  return std::isfinite(value) && value >= domain.low - slack && value <= domain.high + slack &&
         steps == std::floor(steps);
}

Shape without_ones(const Shape& shape) {
  Shape rest;
  for (const Index extent : shape) {
    if (extent != 1) rest.push_back(extent);
  }
  return rest;
}

// Within a sample, either may be flattened.
void require_labels_fit(const Shape& labels, const Shape& wanted) {
  const Shape given = without_ones(labels);
  const Shape needed = without_ones(wanted);
  require(labels.num_elements() == wanted.num_elements() &&
              at_least_1d(labels)[0] == at_least_1d(wanted)[0] &&
              (given.rank() != needed.rank() || given == needed),
          "the labels have shape {}, but the predictions call for {}", labels, wanted);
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

  void compute(const KernelArgs& args) const override {
    const auto last_class = static_cast<double>(args.inputs[0].shape()[axis] - 1);
    require_within(args.inputs[1], {"a label", 0, last_class, 1, ignore_index});
    pick->compute(args);
  }

  Tensors gradient(const GradientArgs& args) const override { return pick->gradient(args); }
};

void register_checks() {
  register_operator<CheckValues>({"_check_values", {"data"}});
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

Tensor reshape_labels(const Tensor& labels, const Tensor& like) {
  return call("_reshape_labels", {labels, like});
}

Tensor pick_label(const Tensor& scores, const Tensor& labels, int axis,
                  std::optional<std::int64_t> ignore_index) {
  return call("_pick_label", {scores, labels},
              {{"axis", axis}, {"keepdims", true}, {"ignore_index", ignore_index}});
}

}  // namespace parton
