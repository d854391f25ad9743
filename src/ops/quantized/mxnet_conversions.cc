// MXNet's operators between floats, bytes and sums.
#include <parton/ops.h>

#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/quantized/ranges.h"

namespace parton::ops {
namespace {

// `function` is "min" or "max".
Tensor extreme_of(std::string_view function, const Tensor& x) {
  if (is_empty(x)) return core::scalar(0, DType::float32);
  return core::reshape(core::reduce(function, core::reshape(x, {x.shape().num_elements()}), {0}),
                       {});
}

// A range of int8 is made symmetric.
Tensors with_range_for_type(const Tensor& codes, const Tensor& min, const Tensor& max) {
  if (codes.dtype() == DType::uint8) return with_range(codes, min, max);
  const Tensor magnitude = magnitude_of(min, max);
  return with_range(codes, -magnitude, magnitude);
}

struct QuantizeInRange final : MxnetQuantized {
  std::string out_type = "uint8";

  void fields(Fields& fields) override { fields.choice("out_type", out_type, {"int8", "uint8"}); }
  int num_outputs() const override { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(0, {inputs[0].shape, DType::float32});
    expect_ranges(inputs, 1);
    return with_range({inputs[0].shape, CalibratedRange().type_for(out_type)});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensors& in = args.inputs;
    const DType dtype = args.outputs[0].dtype;
    const Tensor factor = codes_per_unit(last_code(dtype), magnitude_of(in[1], in[2]));
    return with_range_for_type(rounded_to(dtype, in[0] * factor), in[1], in[2]);
  }
};

struct CalibratedConversion : MxnetQuantized {
  std::string out_type = "int8";
  CalibratedRange range;

  void fields(Fields& fields) final {
    fields.choice("out_type", out_type, {"auto", "int8", "uint8"});
    range.declare(fields);
  }

  int num_outputs() const final { return 3; }
};

// Bytes pass as they are.
struct QuantizeV2 final : CalibratedConversion {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    return with_range({inputs[0].shape, inputs.dtype(0) == DType::float32
                                            ? range.type_for(out_type)
                                            : require_bytes(inputs, 0)});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const DType dtype = args.outputs[0].dtype;
    const float last = last_code_and_half(dtype);
    if (x.dtype() == dtype) {
      const CalibratedRange given =
          range.is_set() ? range : CalibratedRange{dtype == DType::int8 ? -last : 0, last};
      return with_range(x, given.lower_bound(), given.upper_bound());
    }
    if (range.is_set()) {
      return with_range_for_type(rounded_to(dtype, x, codes_per_unit(last, range.magnitude())),
                                 range.lower_bound(), range.upper_bound());
    }
    const Tensor min = extreme_of("min", x);
    const Tensor max = extreme_of("max", x);
    return with_range_for_type(rounded_to(dtype, x * codes_per_unit(last, magnitude_of(min, max))),
                               min, max);
  }
};

// MXNet writes a fused sum over its addend. So the codes saturate in the addend's type, and are
// then read as `out_type`.
struct QuantizeOverAddend final : CalibratedConversion {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(range.is_set(), "it must be calibrated");
    inputs.expect(0, {inputs[0].shape, DType::float32});
    require_bytes(inputs, 1);
    return with_range({inputs[0].shape, range.type_for(out_type)});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const DType dtype = args.outputs[0].dtype;
    const Tensor codes = rounded_to(args.inputs[1].dtype(), args.inputs[0],
                                    codes_per_unit(last_code_and_half(dtype), range.magnitude()));
    return with_range(core::cast(codes, dtype), range.lower_bound(), range.upper_bound());
  }
};

struct Requantize final : CalibratedConversion {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(0, {inputs[0].shape, DType::int32});
    expect_ranges(inputs, 1);
    return with_range({inputs[0].shape, range.type_for(out_type)});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const DType dtype = args.outputs[0].dtype;
    const Tensor sums = core::cast(args.inputs[0], DType::float32);
    const Tensor step = magnitude_of(args.inputs[1], args.inputs[2]) / last_code(DType::int32);
    const Tensor magnitude = range.is_set() ? core::scalar(range.magnitude(), DType::float32)
                                            : extreme_of("max", abs(sums)) * step;
    return with_range_for_type(
        rounded_to(dtype, sums * (step * codes_per_unit(last_code(dtype), magnitude))),
        core::scalar(0, DType::float32), magnitude);
  }
};

struct DequantizeInRange final : MxnetQuantized {
  std::string out_type = "float32";

  void fields(Fields& fields) override { fields.choice("out_type", out_type, {"float32"}); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_bytes(inputs, 0);
    expect_ranges(inputs, 1);
    return {{inputs[0].shape, DType::float32}};
  }

  Tensors lower(const LoweringArgs& args) const override {
    return {Ranged(args.inputs, 0, 1).floats()};
  }
};

// For a recurrent network. In place of a range it gives the codes' scale and shift.
struct QuantizeAsymmetric final : MxnetQuantized {
  CalibratedRange range;

  void fields(Fields& fields) override { range.declare(fields); }
  int num_outputs() const override { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    inputs.expect(0, {inputs[0].shape, DType::float32});
    return with_range({inputs[0].shape, DType::uint8});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor min = range.is_set() ? range.lower_bound() : extreme_of("min", x);
    const Tensor max = range.is_set() ? range.upper_bound() : extreme_of("max", x);
    const Tensor scale = codes_per_unit(UINT8_MAX, max - min);
    const Tensor shift = UINT8_MAX - max * scale;
    return with_range(rounded_to(DType::uint8, x * scale + shift), scale, shift);
  }
};

void register_mxnet_conversions() {
  const std::vector<std::string> ranged{"data", "min_range", "max_range"};
  register_operator<QuantizeInRange>({"_contrib_quantize", ranged});
  register_operator<QuantizeV2>({"_contrib_quantize_v2", {"data"}});
  register_operator<QuantizeOverAddend>({"_mkldnn_quantize_sum", {"data", "addend"}});
  register_operator<Requantize>({"_contrib_requantize", ranged});
  register_operator<DequantizeInRange>({"_contrib_dequantize", ranged});
  register_operator<QuantizeAsymmetric>({"_contrib_quantize_asym", {"data"}});
}

const Family mxnet_conversions_family(register_mxnet_conversions);

}  // namespace
}  // namespace parton::ops
