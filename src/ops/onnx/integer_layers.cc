// Convolutions and products of quantized integers (codes), for any zero points, on the quantized
// core operators.
#include <parton/ops.h>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/onnx/quantization.h"
#include "ops/onnx/windows.h"
#include "ops/quantized/coding.h"
#include "ops/shapes.h"

namespace parton::onnx {
namespace {

// One side of a layer. The scale and the zero point broadcast to the codes.
struct CodedOperand {
  // A vector among the inputs NAME_scale and NAME_zero_point runs along `axis` of `given`.
  CodedOperand(const Call& call, const std::string& name, const Tensor& given, int axis)
      : codes(given) {
    require(is_8_bit(given.dtype()) || given.dtype() == DType::int32,
            "'{}' is {}, but must hold codes", name, given.dtype());
    const auto spread = [&](const std::string& part, const Tensor& fallback) {
      Tensor input = call.has(part) ? call.input(part) : fallback;
      if (input.shape().num_elements() == 1) return core::reshape(input, {});
      if (input.shape().rank() > 1) return input;
      const Shape shape = given.shape();
      require(shape.rank() > 1 && input.shape()[0] == shape[axis], "'{}' is {}, but '{}' is {}",
              part, input.shape(), name, shape);
      return core::reshape(input, ops::along(shape, shape.index_of(axis)));
    };
    scale = core::cast(spread(name + "_scale", core::scalar(1, DType::float32)), DType::float32);
    const DType dtype = given.dtype();
    const int lowest = dtype == DType::int8 ? -middle_code : 0;
    if (name == "x" && call.has(keys::zero_point)) {
      known_zero = call.integer(keys::zero_point);
      ops::require_zero_point(*known_zero);
    } else if (name == "w" && call.flag(keys::symmetric)) {
      known_zero = middle_code;
    } else if (!call.has(name + "_zero_point")) {
      known_zero = -lowest;
    }
    zero_point = spread(name + "_zero_point",
                        core::scalar(static_cast<double>(known_zero.value_or(0) + lowest), dtype));
    require(zero_point.dtype() == dtype, "'{}' is {}, but its zero point is {}", name, dtype,
            zero_point.dtype());
  }

  Tensor values(DType dtype) const { return dequantized(codes, scale, zero_point, dtype); }

  // Whether it has 8 bits, and a scale and a zero point that vary only along `axis`, or not at all.
  bool is_coded_along(int axis) const {
    const auto fits = [&](const Tensor& part) {
      return part.shape().rank() == 0 || part.shape() == ops::along(codes.shape(), axis);
    };
    return is_8_bit(codes.dtype()) && fits(scale) && fits(zero_point);
  }
  bool is_coded_alike() const {
    return is_8_bit(codes.dtype()) && scale.shape().rank() + zero_point.shape().rank() == 0;
  }

  // float32: how far the zero point is below the middle of its type.
  Tensor offset() const {
    return core::apply("negate", {core::cast(recoded(zero_point, DType::int8), DType::float32)});
  }

  Tensor codes;
  Tensor scale;
  Tensor zero_point;
  std::optional<Index> known_zero;  // As if the codes were uint8.
};

bool has_exact_sums(Index depth) { return depth > 0 && depth <= ops::most_exact_terms; }

Tensor transposed_if(bool is_wanted, const Tensor& matrix) {
  return is_wanted ? call("core.transpose", {matrix}, {{"axes", Shape{1, 0}}}) : matrix;
}

// A quantized core operator on the data: of weights, their scales, and the data's zero point.
using IntegerKernel = std::function<Tensor(const Tensor&, const Tensor&, Index)>;

// The kernels know one literal zero point. With both sides counted from the middle of their types,
// the others add terms: sum (x + a)(w + b) = sum x w + a sum w + b sum (x + a).
// The outputs lie along `axis` of the result, and along the first axis of `w` or its columns.
Tensor on_integers(const IntegerKernel& kernel, const CodedOperand& x, const CodedOperand& w,
                   bool by_columns, Index groups, int axis) {
  const Tensor stored = recoded(w.codes, DType::int8);
  const Tensor weights = transposed_if(by_columns, stored);
  const Index count = weights.shape()[0];
  const Index depth = weights.shape().slice(1).num_elements();
  const auto by_output = [&](const Tensor& part) {
    return core::broadcast(core::reshape(part, {part.shape().num_elements()}), {count});
  };
  const auto along_outputs = [&](const Tensor& vector, const Tensor& y) {
    return core::reshape(vector, ops::along(y.shape(), y.shape().index_of(axis)));
  };
  const auto product_with = [&](const Tensor& codes, const Tensor& scales, const Tensor& sums) {
    Tensor y = kernel(codes, scales, x.known_zero.value_or(middle_code));
    return x.known_zero ? y : y + along_outputs(sums * scales * x.offset(), y);
  };
  const Tensor scales = by_output(x.scale * w.scale);
  // Each output's weights are summed as they lie, and by a product, which is the fastest way.
  const Tensor floats = core::cast(stored, DType::float32);
  const Tensor sums = by_columns ? core::matmul(core::full({1, depth}, 1, DType::float32), floats)
                                 : core::matmul(core::reshape(floats, {count, depth}),
                                                core::full({depth, 1}, 1, DType::float32));
  Tensor y = product_with(weights, scales, core::reshape(sums, {count}));
  if (w.known_zero == middle_code) return y;

  Shape ones = weights.shape();
  ones[0] = groups;
  Tensor totals =
      product_with(core::full(ones, 1, DType::int8), core::full({groups}, 1, DType::float32),
                   core::scalar(static_cast<double>(depth), DType::float32));
  if (groups > 1 && groups < count) {
    const Index members = count / groups;
    totals = core::gather(
        totals, core::apply("divide", core::range(count), static_cast<double>(members)), axis);
  }
  return y + totals * along_outputs(by_output(w.offset()) * scales, y);
}

Tensor padded_image(const Tensor& x, const Tensor& value, const Options& attrs) {
  const auto side = [&](const char* key) { return ops::joined({0, 0}, attrs.get<Shape>(key)); };
  return core::pad(x, value, side("before"), side("after"), Shape::filled(x.shape().rank(), 0));
}

struct CodedConvolution {
  explicit CodedConvolution(const Call& call)
      : x(call, "x", call.x(), 1),
        w(call, "w", call.input("w"), 0),
        attrs(convolution_attrs(call, x.codes.shape(), w.codes.shape())) {}

  Tensor in_floats(DType dtype) const {
    return call("core.convolution", {x.values(dtype), w.values(dtype)}, attrs);
  }

  Tensor in_integers() const {
    const Shape filters = w.codes.shape();
    if (!x.is_coded_alike() || !w.is_coded_along(0) || filters[0] == 0 ||
        !has_exact_sums(filters.slice(1).num_elements())) {
      return in_floats(DType::float32);
    }
    Tensor image = recoded(x.codes, DType::uint8);
    Options own = attrs;
    if (!x.known_zero) {
      image = padded_image(image, recoded(x.zero_point, DType::uint8), attrs);
      for (const char* side : {"before", "after"})
        own.set(side, Shape::filled(filters.rank() - 2, 0));
    }
    const auto kernel = [&](const Tensor& weights, const Tensor& scales, Index zero_point) {
      own.set("zero_point", zero_point);
      return call("core.quantized_convolution", {image, weights, scales}, own);
    };
    return on_integers(kernel, x, w, false, attrs.get<Index>("groups"), 1);
  }

  CodedOperand x;
  CodedOperand w;
  Options attrs;
};

struct CodedProduct {
  explicit CodedProduct(const Call& call)
      : x(call, "x", transposed_if(call.flag("transA"), call.x()), -2),
        is_transposed(call.flag("transB")),
        w(call, "w", call.input("w"), is_transposed ? 0 : -1) {}

  Tensor in_floats(DType dtype) const {
    return call("_npi_matmul", {x.values(dtype), transposed_if(is_transposed, w.values(dtype))});
  }

  Tensor in_integers() const {
    const Shape matrix = w.codes.shape();
    if (matrix.rank() != 2 || x.codes.shape().rank() < 2 || matrix.num_elements() == 0 ||
        !x.is_coded_alike() || !w.is_coded_along(is_transposed ? 0 : 1) ||
        !has_exact_sums(matrix[is_transposed ? 1 : 0])) {
      return in_floats(DType::float32);
    }
    const Tensor rows = recoded(x.codes, DType::uint8);
    const auto kernel = [&](const Tensor& weights, const Tensor& scales, Index zero_point) {
      return call("core.quantized_matmul", {rows, weights, scales},
                  {{"zero_point", zero_point}, {"group_size", 0}, {"bits", 8}});
    };
    return on_integers(kernel, x, w, !is_transposed, 1, -1);
  }

  CodedOperand x;
  bool is_transposed;
  CodedOperand w;
};

// float32, or undefined.
Tensor coded_bias(const Call& call, const CodedOperand& x, const CodedOperand& w) {
  if (!call.has("bias")) return {};
  Tensor bias = core::cast(call.input("bias"), DType::float32);
  if (is_floating(call.input("bias").dtype())) return bias;
  return bias * (x.scale * core::reshape(w.scale, {w.scale.shape().num_elements()}));
}

Tensors convolve_codes(const Call& call) {
  const CodedConvolution layer(call);
  return {with_channel_bias(layer.in_integers(), coded_bias(call, layer.x, layer.w))};
}

Tensors multiply_codes(const Call& call) {
  CodedProduct layer(call);
  if (call.has("alpha")) layer.x.scale = layer.x.scale * call.real("alpha");
  const Tensor y = layer.in_integers();
  const Tensor bias = coded_bias(call, layer.x, layer.w);
  if (!bias.defined()) return {y};
  const Tensor sum = y + bias;
  require(sum.shape() == y.shape(), "the bias is {}, but the product {}", bias.shape(), y.shape());
  return {sum};
}

// float32 holds the sums of only 258 terms, and a backend may transform its convolutions.
template <class Layer>
Tensors exact_integer_sums(const Call& call) {
  return {core::cast(Layer(call).in_floats(DType::float64), DType::int32)};
}

void define_integer_layers() {
  const std::string known = fmt::format("{} {} ", keys::zero_point, keys::symmetric);
  const char* const unscaled = "x w x_zero_point w_zero_point";
  define({{.op_type = quantized_conv,
           .inputs = layer_inputs,
           .attributes = known + convolution_attributes,
           .compute = convolve_codes,
           .keeps_16_bits = true},
          {.op_type = quantized_gemm,
           .inputs = layer_inputs,
           .attributes = known + "transA transB alpha",
           .compute = multiply_codes,
           .keeps_16_bits = true},
          {"ConvInteger", unscaled, convolution_attributes, exact_integer_sums<CodedConvolution>},
          {"MatMulInteger", unscaled, "", exact_integer_sums<CodedProduct>}});
}

const ops::Family integer_layers_family(define_integer_layers);

}  // namespace
}  // namespace parton::onnx
