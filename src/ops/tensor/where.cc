// Choosing and replacing elements by a condition.
#include <cmath>
#include <cstring>
#include <limits>

#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/strided.h"

namespace parton::ops {
namespace {

template <std::size_t Bytes>
void choose_row(const std::uint8_t* condition, const std::byte* a, const std::byte* b, std::byte* y,
                const Row& row) {
  for (Index i = 0; i < row.count; ++i) {
    const std::byte* const chosen = condition[row.offset[0] + i * row.step[0]] != 0
                                        ? a + (row.offset[1] + i * row.step[1]) * Bytes
                                        : b + (row.offset[2] + i * row.step[2]) * Bytes;
    std::memcpy(y + i * Bytes, chosen, Bytes);
  }
}

// In NumPy's forms all three broadcast, and either choice may be an attribute. In the classic one
// the choices have one shape, and the condition has that shape too, or an entry for each row.
struct Where final : Operator {
  Where(bool numpy, const char* first_key, const char* second_key)
      : numpy(numpy), keys{first_key, second_key} {}

  bool numpy;
  std::array<const char*, 2> keys;  // Null for a choice that is an input.
  std::array<double, 2> scalars{};

  void fields(Fields& fields) override {
    for (const int side : {0, 1}) {
      if (keys[side] != nullptr) fields.optional(keys[side], scalars[side]);
    }
  }

  bool takes_16_bit_floats() const override { return true; }
  int input_of(int side) const { return side == 0 ? 1 : num_inputs() - 1; }

  Shape condition_shape(Shape condition, const Shape& result) const {
    while (!numpy && condition.rank() < result.rank()) condition.push_back(1);
    return condition;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape& condition = inputs[0].shape;
    if (!numpy) {
      const TensorSpec& x = inputs[1];
      inputs.expect(2, x);
      require(condition == x.shape || (condition.rank() == 1 && condition == x.shape.slice(0, 1)),
              "the condition must have the shape of the other inputs, or one entry for each row");
      return {x};
    }
    TensorSpec result{condition, inputs.size() > 1 ? inputs.dtype(1) : DType::float32};
    for (int i = 1; i < inputs.size(); ++i) {
      inputs.expect(i, {inputs[i].shape, result.dtype});
      result.shape = broadcast_shapes(result.shape, inputs[i].shape);
    }
    return {result};
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan /*outputs*/, int /*threads*/) const override {
    return inputs[0].shape.num_elements();
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    const TensorView flags{args.scratch,
                           {condition_shape(args.inputs[0].shape(), y.shape()), DType::boolean}};
    convert_tensor(args.inputs[0], flags, args.num_threads);
    std::array<Element, 2> numbers{{{scalars[0], y.spec.dtype}, {scalars[1], y.spec.dtype}}};
    const auto choice = [&](int side) {
      return keys[side] == nullptr ? args.inputs[input_of(side)] : numbers[side].view();
    };
    const TensorView a = choice(0);
    const TensorView b = choice(1);
    const std::size_t width = size_of(y.spec.dtype);
    const auto choose = width == 8   ? choose_row<8>
                        : width == 4 ? choose_row<4>
                        : width == 2 ? choose_row<2>
                                     : choose_row<1>;
    const StridedLoop loop(y.shape(), {broadcast_strides(flags.shape(), y.shape()),
                                       broadcast_strides(a.shape(), y.shape()),
                                       broadcast_strides(b.shape(), y.shape())});
    for_ranges(y.size(), 1, args.num_threads, [&](Index first, Index last) {
      Index done = first;
      loop.walk(first, last, [&](const Row& row) {
        choose(flags.as<std::uint8_t>(), a.as<std::byte>(), b.as<std::byte>(),
               y.as<std::byte>() + done * width, row);
        done += row.count;
      });
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    const Tensor condition =
        as_shape(args.inputs[0], condition_shape(args.inputs[0].shape(), dy.shape()));
    Tensors grads(args.inputs.size());
    for (const int side : {0, 1}) {
      const int input = input_of(side);
      if (keys[side] != nullptr || !args.needed[input]) continue;
      const char* const masking = side == 0 ? "_npi_where_rscalar" : "_npi_where_lscalar";
      grads[input] = sum_to(invoke(masking, {condition, dy})[0], args.inputs[input].shape());
    }
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override {
    const TensorSpec& y = args.outputs[0];
    const auto choice = [&](int side) {
      return keys[side] == nullptr ? args.inputs[input_of(side)]
                                   : core::scalar(scalars[side], y.dtype);
    };
    const Tensor flags = core::cast(args.inputs[0], DType::boolean);
    return {core::select(core::reshape(flags, condition_shape(flags.shape(), y.shape)), choice(0),
                         choice(1))};
  }
};

struct NanToNum final : Operator {
  double nan = 0;
  std::optional<double> posinf;
  std::optional<double> neginf;

  void fields(Fields& fields) override {
    fields.optional("nan", nan);
    fields.optional("posinf", posinf);
    fields.optional("neginf", neginf);
    fields.hints({"copy"});
  }

  // The largest number depends on the type.
  bool takes_16_bit_floats() const override { return true; }
  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }

  static double largest_of(DType dtype) {
    return dtype == DType::float16    ? 65504
           : dtype == DType::bfloat16 ? 0x1.FEp127
           : dtype == DType::float32  ? std::numeric_limits<float>::max()
                                      : std::numeric_limits<double>::max();
  }

  void compute(const KernelArgs& given) const override {
    const double largest = largest_of(given.inputs[0].spec.dtype);
    run_as(DType::float64, given, [&](const KernelArgs& args) {
      const double* const x = args.inputs[0].as<double>();
      std::transform(x, x + args.inputs[0].size(), args.outputs[0].as<double>(), [&](double value) {
        if (std::isinf(value))
          return value > 0 ? posinf.value_or(largest) : neginf.value_or(-largest);
        return std::isnan(value) ? nan : value;
      });
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return invoke("_npi_where_rscalar",
                  {invoke("_npi_isfinite", {args.inputs[0]})[0], args.output_grads[0]});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const double largest = largest_of(x.dtype());
    const auto replace = [&](In condition, double value, In rest) {
      return core::select(condition, core::scalar(value, x.dtype()), rest);
    };
    Tensor y = replace(core::apply("not_equal", {x, x}), nan, x);
    y = replace(core::apply("equal", x, HUGE_VAL), posinf.value_or(largest), y);
    return {replace(core::apply("equal", x, -HUGE_VAL), neginf.value_or(-largest), y)};
  }
};

void register_where() {
  constexpr OpKind elementwise = OpKind::elementwise;
  const auto add_where = [](OpSchema schema, const char* first_key, const char* second_key) {
    const bool numpy = schema.name != "where";
    register_operator<Where>(std::move(schema), numpy, first_key, second_key);
  };
  add_where({"where", {"condition", "x", "y"}}, nullptr, nullptr);
  add_where({"_npi_where", {"condition", "x", "y"}, elementwise}, nullptr, nullptr);
  add_where({"_npi_where_lscalar", {"condition", "x"}, elementwise}, "scalar", nullptr);
  add_where({"_npi_where_rscalar", {"condition", "y"}, elementwise}, nullptr, "scalar");
  add_where({"_npi_where_scalar2", {"condition"}, elementwise}, "x", "y");
  register_operator<NanToNum>({"_npi_nan_to_num", {"data"}, elementwise});
}

const Family where_family(register_where);

}  // namespace
}  // namespace parton::ops
