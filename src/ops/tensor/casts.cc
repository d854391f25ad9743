// Changes of element type.
#include "ops/core/core.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

// Each output is the input at its position, in the type that the shape rule chose.
struct Casting : Operator {
  bool takes_16_bit_floats() const final { return true; }

  void compute(const KernelArgs& args) const final {
    for (std::size_t i = 0; i < args.outputs.size(); ++i) {
      convert_tensor(args.inputs[i], args.outputs[i], args.num_threads);
    }
  }

  Tensors gradient(const GradientArgs& args) const final {
    Tensors grads;
    for (const Tensor& x : args.inputs) {
      grads.push_back(as_dtype(args.output_grads[grads.size()], x.dtype()));
    }
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const final {
    Tensors results;
    for (const Tensor& x : args.inputs) {
      results.push_back(core::cast(x, args.outputs[results.size()].dtype));
    }
    return results;
  }
};

// AMP's form leaves integers as they are.
struct Cast final : Casting {
  explicit Cast(bool floats_only) : floats_only(floats_only) {}

  bool floats_only;
  DType dtype = DType::float32;

  void fields(Fields& fields) override { fields.required("dtype", dtype); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    return {{x.shape, floats_only && widened(x.dtype) != DType::float32 ? x.dtype : dtype}};
  }
};

// Brings all inputs to the widest of their types, or to the narrowest.
struct Multicast final : Casting {
  int count = 0;
  bool cast_narrow = false;

  void fields(Fields& fields) override {
    fields.required("num_outputs", count);
    fields.optional("cast_narrow", cast_narrow);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require_output_count("num_outputs", count);
  }

  int num_inputs() const override { return count; }
  int num_outputs() const override { return count; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    // As in MXNet: the type that is asked for if any input has it, and otherwise the first's.
    DType common = inputs.dtype(0);
    for (int i = 0; i < count; ++i) {
      const DType dtype = inputs.dtype(i);
      if (cast_narrow ? is_16_bit(dtype) : dtype == DType::float32) common = dtype;
    }
    TensorSpecs outputs;
    for (int i = 0; i < count; ++i) outputs.push_back({inputs[i].shape, common});
    return outputs;
  }
};

void register_casts() {
  constexpr OpKind elementwise = OpKind::elementwise;
  register_operator<Cast>({"Cast", {"data"}, elementwise, {"cast", "_npi_cast", "_npx_cast"}},
                          false);
  register_operator<Cast>({"amp_cast", {"data"}, elementwise, {"_npi_amp_cast"}}, true);
  register_operator<Multicast>({"amp_multicast", {}, OpKind::general, {"_npi_amp_multicast"}});
}

const Family casts_family(register_casts);

}  // namespace
}  // namespace parton::ops
