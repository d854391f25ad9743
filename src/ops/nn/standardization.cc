#include "ops/nn/standardization.h"

namespace parton::ops {
namespace {

// The two parts of a Center, and 1 / sqrt(variance + eps). Spelled out in float32 operators, these
// would cancel for a large mean and overflow for a large spread.
struct Standardization final : RealOperator<Standardization> {
  int axis = -1;
  bool exclude = false;
  double eps = 0;

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("exclude", exclude);
    fields.optional("eps", eps);
  }

  int num_outputs() const override { return 3; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const auto& [shape, dtype] = require_real(inputs[0]);
    const TensorSpec kept{exclude ? along(shape, axis) : with_axis_replaced(shape, axis, {1}),
                          dtype};
    return {kept, kept, kept};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.inputs[0].shape(), axis);
    const T* const x = args.inputs[0].as<T>();
    const Index count = args.outputs[0].size();
    for_ranges(
        count, args.inputs[0].size() / count, args.num_threads, [&](Index first, Index last) {
          for (Index i = first; i < last; ++i) {
            const Moments m = exclude ? moments_of_channel(x, s, i)
                                      : moments_of<T>({x + s.line_start(i), s.inner}, s.extent);
            const Center<T> center(m.mean);
            args.outputs[0].as<T>()[i] = center.rounded;
            args.outputs[1].as<T>()[i] = center.residue;
            args.outputs[2].as<T>()[i] = static_cast<T>(1 / std::sqrt(m.variance + eps));
          }
        });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Standardized s(args.inputs[0], axis, exclude, eps);
    return {(args.output_grads[0] - args.output_grads[2] * s.scale * s.scale * s.value) * s.share};
  }
};

void register_standardization() { register_operator<Standardization>({"_moments", {"data"}}); }

const Family standardization_family(register_standardization);

}  // namespace

Standardized::Standardized(const Tensor& x, int axis, bool exclude, double epsilon) {
  const Tensors moments =
      invoke("_moments", {x}, {{"axis", axis}, {"exclude", exclude}, {"eps", epsilon}});
  scale = moments[2];
  value = (x - moments[0] - moments[1]) * scale;
  share = static_cast<double>(scale.shape().num_elements()) /
          static_cast<double>(x.shape().num_elements());
}

}  // namespace parton::ops
