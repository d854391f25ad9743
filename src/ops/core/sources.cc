// The core operators that make values, and the one that checks them.
#include <cstring>
#include <numeric>

#include "base/text.h"
#include "ops/core/restriction.h"
#include "ops/gradients.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::ops {
namespace {

struct CoreConstant final : PiecewiseConstant {
  TensorSpec spec;
  std::string values;
  std::vector<std::byte> elements;

  void fields(Fields& fields) override {
    fields.required("shape", spec.shape);
    fields.required("dtype", spec.dtype);
    fields.required("values", values);
  }

  template <class T>
  void read_values(std::optional<T> (*parse)(std::string_view)) {
    std::vector<T> numbers;
    for (const std::string_view item : tuple_items(values)) {
      const std::optional<T> number = parse(item);
      require(number.has_value(), "'values' has '{}', which is no {}", item, spec.dtype);
      numbers.push_back(number.value_or(0));
    }
    require(std::ssize(numbers) == spec.shape.num_elements(), "{} values do not fill shape {}",
            numbers.size(), spec.shape);
    elements.resize(spec.num_bytes());
    convert_elements(numbers.data(), dtype_of<T>(), elements.data(), spec.dtype,
                     std::ssize(numbers));
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require_extents("shape", spec.shape);
    is_floating(spec.dtype) ? read_values(parse_real) : read_values(parse_integer);
  }

  bool takes_16_bit_floats() const override { return true; }
  TensorSpecs infer(ShapeInputs& /*inputs*/) const override { return {spec}; }
  double flops(SpecSpan /*inputs*/, SpecSpan /*outputs*/) const override { return 0; }
  void compute(const KernelArgs& args) const override {
    std::ranges::copy(elements, args.outputs[0].as<std::byte>());
  }
};

struct CoreRange final : PiecewiseConstant {
  Index count = 0;

  void fields(Fields& fields) override { fields.required("count", count); }

  TensorSpecs infer(ShapeInputs& /*inputs*/) const override {
    require(count >= 0, "'count' is {}, but must not be negative", count);
    return {{{count}, DType::int64}};
  }

  void compute(const KernelArgs& args) const override {
    std::iota(args.outputs[0].as<Index>(), args.outputs[0].as<Index>() + count, Index{0});
  }
};

struct CoreRandomBits final : PiecewiseConstant {
  Shape shape;

  void fields(Fields& fields) override { fields.required("shape", shape); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_extents("shape", shape);
    inputs.expect(0, {{1}, DType::int64});
    return {{shape, DType::int64}};
  }

  void compute(const KernelArgs& args) const override {
    const std::uint64_t key = *args.inputs[0].as<std::uint64_t>();
    auto* const y = args.outputs[0].as<std::uint64_t>();
    for_ranges(args.outputs[0].size(), 2, args.num_threads, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) y[i] = random_bits(key, i) >> 11;
    });
  }
};

struct CoreCheck final : Operator {
  std::string message;

  void fields(Fields& fields) override { fields.required("message", message); }
  bool takes_16_bit_floats() const override { return true; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(1, {inputs[1].shape, DType::boolean});
    return {inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& valid = args.inputs[1];
    if (valid.size() > 0 && std::memchr(valid.data, 0, valid.size()) != nullptr) {
      throw InvalidValue(message);
    }
    convert_tensor(args.inputs[0], args.outputs[0], args.num_threads);
  }

  Tensors gradient(const GradientArgs& args) const override { return args.output_grads; }

  Tensors lower(const LoweringArgs& args) const override {
    return is_empty(args.inputs[1]) ? Tensors{args.inputs[0]} : Tensors();
  }
};

void register_core_sources() {
  register_operator<CoreConstant>({"core.constant"});
  register_operator<CoreRange>({"core.range"});
  register_operator<CoreRandomBits>({"core.random_bits", {"key"}});
  register_operator<CoreCheck>({"core.check", {"x", "valid"}});
}

const Family core_sources_family(register_core_sources);

}  // namespace
}  // namespace parton::ops
