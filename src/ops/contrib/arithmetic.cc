// The contrib operators that work element by element.
#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

struct Quadratic final : RealOperator<Quadratic> {
  float a = 0;
  float b = 0;
  float c = 0;

  void fields(Fields& fields) override {
    fields.optional("a", a);
    fields.optional("b", b);
    fields.optional("c", c);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override { return {require_real(inputs[0])}; }

  template <class T>
  void run(const KernelArgs& args) const {
    const T* const x = args.inputs[0].as<T>();
    for_ranges(args.inputs[0].size(), 1, args.num_threads, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) args.outputs[0].as<T>()[i] = x[i] * (a * x[i] + b) + c;
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {args.inputs[0] * (args.inputs[0] * a + b) + c};
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {args.output_grads[0] * (args.inputs[0] * (2.0 * a) + b)};
  }
};

// 1 if each element of `a` is within atol + rtol * |b| of b's, and otherwise 0.
struct AllClose final : PiecewiseConstant {
  float rtol = 1e-5F;
  float atol = 1e-8F;
  bool equal_nan = true;

  void fields(Fields& fields) override {
    fields.optional("rtol", rtol);
    fields.optional("atol", atol);
    fields.optional("equal_nan", equal_nan);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(1, require_number(inputs[0]));
    return {{Shape{}, DType::uint8}};
  }

  void compute(const KernelArgs& given) const override {
    run_as(DType::float64, given, [&](const KernelArgs& args) {
      const auto is_close = [&](double a, double b) {
        if (std::isnan(a) || std::isnan(b)) return equal_nan && std::isnan(a) && std::isnan(b);
        return a == b || (std::isfinite(b) && std::abs(a - b) <= atol + rtol * std::abs(b));
      };
      const double* const a = args.inputs[0].as<double>();
      *args.outputs[0].as<double>() =
          std::equal(a, a + args.inputs[0].size(), args.inputs[1].as<double>(), is_close) ? 1 : 0;
    });
  }
};

void register_contrib_arithmetic() {
  register_operator<Quadratic>({"_contrib_quadratic", {"data"}, OpKind::elementwise});
  register_operator<AllClose>({"_contrib_allclose", {"a", "b"}});
}

const Family contrib_arithmetic_family(register_contrib_arithmetic);

}  // namespace
}  // namespace parton::ops
