// Operators that make constant tensors.
#include <cmath>

#include "ops/gradients.h"
#include "ops/strided.h"

namespace parton::ops {
namespace {

void fill(const KernelArgs& args, double value) {
  const TensorView& y = args.outputs[0];
  alignas(double) std::array<std::byte, sizeof(double)> element{};
  convert_elements(&value, DType::float64, element.data(), y.spec.dtype, 1);
  const TensorView source{element.data(), {{1}, y.spec.dtype}};
  copy_region({y.size()}, {source, {0}}, {y, {1}}, args.num_threads);
}

struct Full final : Operator {
  explicit Full(std::optional<double> fixed) : value(fixed.value_or(0)), has_attribute(!fixed) {}

  double value;
  bool has_attribute;
  Shape shape;
  DType dtype = DType::float32;

  void fields(Fields& fields) override {
    fields.required("shape", shape);
    fields.optional("dtype", dtype);
    if (has_attribute) fields.required("value", value);
    fields.hints({"ctx"});
  }

  TensorSpecs infer(ShapeInputs& /*inputs*/) const override { return {{shape, dtype}}; }
  void compute(const KernelArgs& args) const override { fill(args, value); }
};

struct FullLike final : PiecewiseConstant {
  explicit FullLike(double value) : value(value) {}

  double value;

  TensorSpecs infer(ShapeInputs& inputs) const override { return {inputs[0]}; }
  void compute(const KernelArgs& args) const override { fill(args, value); }
};

struct Arange final : Operator {
  double start = 0;
  std::optional<double> stop;
  double step = 1;
  int repeat = 1;
  bool infer_range = false;
  DType dtype = DType::float32;

  void fields(Fields& fields) override {
    fields.required("start", start);
    fields.optional("stop", stop);
    fields.optional("step", step);
    fields.optional("repeat", repeat);
    fields.optional("infer_range", infer_range);
    fields.optional("dtype", dtype);
    fields.hints({"ctx"});
  }

  // A lone bound is the end, as in Python.
  double first() const { return stop ? start : 0; }

  TensorSpecs infer(ShapeInputs& /*inputs*/) const override {
    require(!infer_range, "infer_range is not supported; give 'stop'");
    require_count("repeat", repeat, 1);
    const double count = std::ceil((stop.value_or(start) - first()) / step);
    require(count >= 0 && count < 0x1p31, "there is no range from {} to {} in steps of {}", first(),
            stop.value_or(start), step);
    return {require_number({{static_cast<Index>(count) * repeat}, dtype})};
  }

  void compute(const KernelArgs& args) const override {
    dispatch_number(dtype, [&]<class T>() {
      const Index count = args.outputs[0].size();
      for (Index i = 0; i < count; ++i) {
        const Index position = i / repeat;
        args.outputs[0].as<T>()[i] =
            static_cast<T>(convert<T>(first()) + static_cast<T>(position) * convert<T>(step));
      }
    });
  }
};

void register_all() {
  register_operator<Full>({"_zeros"}, std::optional(0.0));
  register_operator<Full>({"_ones"}, std::optional(1.0));
  register_operator<Full>({"_full"}, std::optional<double>());
  register_operator<FullLike>({"zeros_like", {"data"}}, 0.0);
  register_operator<FullLike>({"ones_like", {"data"}}, 1.0);
  register_operator<Arange>({"_arange"});
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
