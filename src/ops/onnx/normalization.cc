// ONNX's normalizations.
#include <parton/ops.h>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"
#include "ops/shapes.h"

namespace parton::onnx {
namespace {

Shape axes_between(int first, int rank) {
  Shape axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

double epsilon_of(const Call& call) { return call.real("epsilon", 1e-5F); }

struct Statistics {
  Statistics(const Tensor& x, const Shape& axes)
      : mean(core::reduce("mean", x, axes)),
        centered(x - mean),
        variance(core::reduce("mean", centered * centered, axes)) {}

  Tensor mean;
  Tensor centered;
  Tensor variance;
};

// Reshapes `values` so that its first axis broadcasts against the channels of `x`.
Tensor by_channel(const Tensor& values, const Tensor& x) {
  Shape shape = values.shape();
  while (shape.rank() < x.shape().rank() - 1) shape.push_back(1);
  return core::reshape(core::cast(values, x.dtype()), shape);
}

// The statistics are at least as precise as stash_type asks for.
Tensor in_stash_type(const Call& call) {
  const bool is_double = call.dtype("stash_type", DType::float32) == DType::float64;
  return core::cast(call.x(), is_double ? DType::float64 : widened(call.x().dtype()));
}

// Backends find the composite in this spelling, where it has one axis.
Tensor standardized_from(const Tensor& x, int first, double epsilon, bool centers) {
  const Shape shape = x.shape();
  Shape lines = shape.slice(0, first);
  lines.push_back(shape.slice(first).num_elements());
  Tensor y = core::reshape(x, lines);
  if (centers) y = y - core::reduce("mean", y, {first});
  return core::reshape(y / sqrt(core::reduce("mean", y * y, {first}) + epsilon), shape);
}

Tensors batch_normalized(const Call& call) {
  const Tensor& x = call.x();
  const auto channels = [&](std::string_view name) { return by_channel(call.input(name), x); };
  const auto normalized = [&](const Tensor& centered, const Tensor& variance) {
    return centered * (channels("scale") / sqrt(variance + epsilon_of(call))) + channels("B");
  };
  if (!call.flag("training_mode")) return {normalized(x - channels("mean"), channels("var"))};
  const Statistics batch(x, ops::joined({0}, axes_between(2, x.shape().rank())));
  const double momentum = call.real("momentum", 0.9F);
  const auto moved = [&](const Tensor& old, const Tensor& seen) {
    return old * momentum +
           core::cast(core::reshape(seen, old.shape()), old.dtype()) * (1 - momentum);
  };
  return {normalized(batch.centered, batch.variance), moved(call.input("mean"), batch.mean),
          moved(call.input("var"), batch.variance)};
}

// It widens 16-bit floats itself, since its statistics have a type of their own.
Tensors layer_normalized(const Call& call) {
  const DType dtype = call.x().dtype();
  const Tensor x = in_stash_type(call);
  const int axis = call.axis("axis", -1, x.shape().rank());
  Tensor y = standardized_from(x, axis, epsilon_of(call), true) *
             core::cast(call.input("Scale"), x.dtype());
  if (call.has("B")) y = y + core::cast(call.input("B"), x.dtype());
  if (call.num_outputs() == 1) return {core::cast(y, dtype)};
  const Statistics lines(x, axes_between(axis, x.shape().rank()));
  const DType stash = call.dtype("stash_type", DType::float32);
  return {core::cast(y, dtype), core::cast(lines.mean, stash),
          core::cast(1 / sqrt(lines.variance + epsilon_of(call)), stash)};
}

Tensors rms_normalized(const Call& call) {
  const Tensor x = in_stash_type(call);
  const Tensor& scale = call.input("scale");
  const Tensor y =
      standardized_from(x, call.axis("axis", -1, x.shape().rank()), epsilon_of(call), false);
  return {core::cast(y * core::cast(scale, y.dtype()), scale.dtype())};
}

// Before set 21, a group has one scale and one bias.
Tensor normalized_by_group(const Call& call, Index groups, std::string_view bias) {
  const Tensor x = in_stash_type(call);
  const Shape shape = x.shape();
  require(groups > 0 && shape[1] % groups == 0, "{} channels do not form {} groups", shape[1],
          groups);
  const Shape grouped{shape[0], groups, shape.slice(1).num_elements() / groups};
  Tensor y = standardized_from(core::reshape(x, grouped), 2, epsilon_of(call), true);
  if (call.opset() >= 21) y = core::reshape(y, shape);
  y = y * by_channel(call.input("scale"), y) + by_channel(call.input(bias), y);
  return core::cast(core::reshape(y, shape), call.x().dtype());
}

Tensors mean_variance_normalized(const Call& call) {
  const int rank = call.x().shape().rank();
  Integers listed = call.integers("axes", {0, 2, 3});
  for (Index& axis : listed) axis = axis_from_start(axis, rank);
  std::ranges::sort(listed);
  const Statistics all(call.x(), listed.empty() ? axes_between(0, rank) : Shape(listed));
  return {all.centered / (sqrt(all.variance) + call.real("epsilon", 1e-9F))};
}

// A line of zeros stays as it is.
Tensors lp_normalized(const Call& call) {
  const Tensor& x = call.x();
  const Shape axes{call.axis("axis", -1, x.shape().rank())};
  const Tensor norm = call.text("p") == "1" ? core::reduce("sum", abs(x), axes)
                                            : sqrt(core::reduce("sum", x * x, axes));
  return {x / core::select(core::apply("equal", norm, 0), core::scalar(1, x.dtype()), norm)};
}

void define_normalization() {
  define({
      // Under spatial=0 the statistics have more axes, which their shapes show.
      {"BatchNormalization", "X scale B mean var", "epsilon momentum spatial training_mode",
       batch_normalized, 3},
      with_own_types(
          {"LayerNormalization", "X Scale B", "axis epsilon stash_type:type", layer_normalized, 3}),
      with_own_types(
          {"RMSNormalization", "X scale", "axis epsilon stash_type:type", rms_normalized}),
      {"InstanceNormalization", "input scale B", "epsilon",
       [](const Call& call) {
         return Tensors{normalized_by_group(call, call.x().shape()[1], "B")};
       }},
      {"GroupNormalization", "X scale bias", "epsilon num_groups stash_type:type",
       [](const Call& call) {
         return Tensors{normalized_by_group(call, call.integer("num_groups"), "bias")};
       }},
      {"MeanVarianceNormalization", "X", "axes epsilon", mean_variance_normalized},
      {"LpNormalization", "input", "axis p=2|1", lp_normalized},
  });
}

const ops::Family onnx_normalization_family(define_normalization);

}  // namespace
}  // namespace parton::onnx
