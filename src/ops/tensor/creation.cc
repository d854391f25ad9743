// Operators that make constant tensors.
#include <cmath>

#include "ops/core/core.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

struct Creating : PiecewiseConstant {
  DType dtype = DType::float32;

  void fields(Fields& fields) override {
    fields.optional("dtype", dtype);
    fields.hints({"ctx"});
  }

  // MXNet 2.0 spells the default type None, and may write a number in three types, of which
  // `value_type` chooses one.
  void configure(const Options& given) override {
    Options attrs = given;
    if (attrs.get("dtype", "") == "None") attrs.erase("dtype");
    if (attrs.contains("value_type")) {
      const int chosen = attrs.get<int>("value_type");
      attrs.erase("value_type");
      int position = 0;
      for (const std::string type : {"int", "uint", "double"}) {
        const bool is_chosen = position++ == chosen;
        for (const std::string key : {"value", "start", "stop"}) {
          const std::string typed =
              key == "value" ? fmt::format("{}_value", type) : fmt::format("{}_{}", key, type);
          if (is_chosen && attrs.contains(typed)) attrs.set(key, attrs.get<std::string>(typed));
          attrs.erase(typed);
        }
      }
    }
    Operator::configure(attrs);
  }
};

struct Full final : Creating {
  explicit Full(std::optional<double> fixed) : value(fixed.value_or(0)), has_attribute(!fixed) {}

  double value;
  bool has_attribute;
  Shape shape;

  void fields(Fields& fields) override {
    Creating::fields(fields);
    fields.required("shape", shape);
    if (has_attribute) fields.required("value", value);
  }

  bool takes_16_bit_floats() const override { return true; }
  TensorSpecs infer(ShapeInputs& /*inputs*/) const override { return {{shape, dtype}}; }
  void compute(const KernelArgs& args) const override {
    fill_tensor(args.outputs[0], value, args.num_threads);
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core::full(args.outputs[0].shape, value, args.outputs[0].dtype)};
  }
};

struct FullLike final : PiecewiseConstant {
  explicit FullLike(std::optional<double> fixed)
      : value(fixed.value_or(0)), has_attributes(!fixed) {}

  double value;
  bool has_attributes;
  std::optional<DType> dtype;

  void fields(Fields& fields) override {
    if (!has_attributes) return;
    fields.required("fill_value", value);
    fields.optional("dtype", dtype);
    fields.hints({"ctx"});
  }

  // GluonCV gives zeros_like a type, but MXNet keeps the input's.
  void configure(const Options& given) override {
    Options attrs = given;
    if (!has_attributes) attrs.erase("dtype");
    Operator::configure(attrs);
  }

  bool takes_16_bit_floats() const override { return true; }
  bool reads_only_shapes() const override { return true; }
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return {{inputs[0].shape, dtype.value_or(inputs.dtype(0))}};
  }
  void compute(const KernelArgs& args) const override {
    fill_tensor(args.outputs[0], value, args.num_threads);
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {core::full(args.outputs[0].shape, value, args.outputs[0].dtype)};
  }
};

// As in MXNet, the start and the step are first brought to the result's type.
struct Progression {
  double start = 0;
  double step = 1;
  int repeat = 1;

  // Consecutive whole numbers are positions, which must not be rounded.
  TensorSpec result(const Shape& shape, DType dtype) const {
    const Index count = ceil_div(shape.num_elements(), repeat);
    if (count == 0 || std::abs(step) != 1 || start != std::floor(start)) return {shape, dtype};
    const double last = start + step * static_cast<double>(count - 1);
    const double lowest = std::min(start, last);
    const double size = lowest >= 0 ? 0 : dtype == DType::uint8 ? 256 - lowest : -lowest;
    return {shape, type_holding(std::max({start, last, size}), dtype)};
  }

  void write(const TensorView& y) const {
    dispatch_number(y.spec.dtype, [&]<class T>() {
      const Index count = y.size();
      for (Index i = 0; i < count; ++i) {
        const Index position = i / repeat;
        y.as<T>()[i] =
            static_cast<T>(convert<T>(start) + static_cast<T>(position) * convert<T>(step));
      }
    });
  }

  Tensor lowered(const TensorSpec& spec) const {
    Tensor y = core::range(spec.shape.num_elements());
    if (repeat != 1) y = core::apply("divide", y, repeat);
    y = core::cast(y, spec.dtype);
    if (step != 1) y = core::apply("multiply", y, step);
    if (start != 0) y = core::apply("add", y, start);
    return core::reshape(y, spec.shape);
  }
};

struct Arange final : Creating {
  Progression given;
  std::optional<double> stop;
  bool infer_range = false;

  void fields(Fields& fields) override {
    Creating::fields(fields);
    fields.required("start", given.start);
    fields.optional("stop", stop);
    fields.optional("step", given.step);
    fields.optional("repeat", given.repeat);
    fields.optional("infer_range", infer_range);
  }

  // A lone bound is the end, as in Python.
  double first() const { return stop ? given.start : 0; }
  Progression progression() const { return {first(), given.step, given.repeat}; }

  TensorSpecs infer(ShapeInputs& /*inputs*/) const override {
    require(!infer_range, "infer_range is not supported; give 'stop'");
    require_count("repeat", given.repeat, 1);
    const double last = stop.value_or(given.start);
    double count = std::ceil((last - first()) / given.step);
    if (schema().name == "_npi_arange" && std::isfinite(count)) count = std::max(count, 0.0);
    require(count >= 0 && count < 0x1p31, "there is no range from {} to {} in steps of {}", first(),
            last, given.step);
    const Shape shape{static_cast<Index>(count) * given.repeat};
    return {progression().result(shape, require_number({shape, dtype}).dtype)};
  }

  void compute(const KernelArgs& args) const override { progression().write(args.outputs[0]); }

  Tensors lower(const LoweringArgs& args) const override {
    return {progression().lowered(args.outputs[0])};
  }
};

// As long as an axis of the input, or else in its whole shape.
struct ArangeLike final : PiecewiseConstant {
  Progression progression;
  std::optional<int> axis;

  void fields(Fields& fields) override {
    fields.optional("start", progression.start);
    fields.optional("step", progression.step);
    fields.optional("repeat", progression.repeat);
    fields.optional("axis", axis);
    fields.hints({"ctx"});
  }

  bool reads_only_shapes() const override { return true; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("repeat", progression.repeat, 1);
    const TensorSpec& x = require_number(inputs[0]);
    return {progression.result(axis ? Shape{x.shape[*axis]} : x.shape, x.dtype)};
  }

  void compute(const KernelArgs& args) const override { progression.write(args.outputs[0]); }

  Tensors lower(const LoweringArgs& args) const override {
    return {progression.lowered(args.outputs[0])};
  }
};

struct Linspace final : Creating {
  double start = 0;
  double stop = 0;
  Index num = 0;
  bool endpoint = true;

  void fields(Fields& fields) override {
    Creating::fields(fields);
    fields.required("start", start);
    fields.required("stop", stop);
    fields.required("num", num);
    fields.optional("endpoint", endpoint);
  }

  TensorSpecs infer(ShapeInputs& /*inputs*/) const override {
    require_count("num", num, 0);
    return {{{num}, dtype}};
  }

  Progression progression() const {
    const Index steps = std::max<Index>(endpoint ? num - 1 : num, 1);
    return {start, (stop - start) / static_cast<double>(steps)};
  }

  void compute(const KernelArgs& args) const override {
    run_as(DType::float64, args,
           [&](const KernelArgs& wide) { progression().write(wide.outputs[0]); });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const TensorSpec& y = args.outputs[0];
    const DType working = is_floating(y.dtype) ? y.dtype : DType::float64;
    return {core::cast(progression().lowered({y.shape, working}), y.dtype)};
  }
};

// Ones on the `k`th diagonal. Without `M` the matrix is square; the classic form spells that 0.
struct Eye final : Creating {
  explicit Eye(std::optional<Index> square) : square(square), columns(square) {}

  std::optional<Index> square;
  Index rows = 0;
  std::optional<Index> columns;
  int k = 0;

  void fields(Fields& fields) override {
    Creating::fields(fields);
    fields.required("N", rows);
    fields.optional("M", columns);
    fields.optional("k", k);
  }

  TensorSpecs infer(ShapeInputs& /*inputs*/) const override {
    return {{{rows, columns == square ? rows : columns.value_or(rows)}, dtype}};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    const Index width = y.shape()[1];
    const Index row = std::max<Index>(-Index{k}, 0);
    const Index column = std::max(k, 0);
    const Index count = std::max<Index>(std::min(rows - row, width - column), 0);
    fill_tensor(y, 0, args.num_threads);
    fill_region({count}, 1, {y, {width + 1}, row * width + column}, args.num_threads);
  }

  Tensors lower(const LoweringArgs& args) const override {
    const TensorSpec& y = args.outputs[0];
    return {core::cast(core::apply("equal", diagonal_numbers(y.shape), k), y.dtype)};
  }
};

void register_creation() {
  constexpr OpKind general = OpKind::general;
  using Value = std::optional<double>;
  register_operator<Full>({"_zeros"}, Value(0));
  register_operator<Full>({"_npi_zeros"}, Value(0));
  register_operator<Full>({"_ones"}, Value(1));
  register_operator<Full>({"_npi_ones"}, Value(1));
  register_operator<Full>({"_full", {}, general, {"_npi_full"}}, Value());
  register_operator<FullLike>({"zeros_like", {"data"}}, Value(0));
  register_operator<FullLike>({"ones_like", {"data"}}, Value(1));
  register_operator<FullLike>({"_npi_full_like", {"a"}}, Value());
  register_operator<Arange>({"_arange"});
  register_operator<Arange>({"_npi_arange"});
  register_operator<ArangeLike>({"_contrib_arange_like", {"data"}, general, {"_npx_arange_like"}});
  register_operator<Linspace>({"_linspace", {}, general, {"_npi_linspace"}});
  register_operator<Eye>({"_eye"}, std::optional<Index>(0));
  register_operator<Eye>({"_npi_eye"}, std::optional<Index>());
}

const Family creation_family(register_creation);

}  // namespace
}  // namespace parton::ops
