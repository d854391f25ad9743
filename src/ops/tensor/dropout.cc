// Dropout.
#include "ops/core/core.h"
#include "ops/gradients.h"
#include "ops/strided.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::ops {
namespace {

// The keyed form takes its key as a second input, so that a gradient can repeat a mask.
struct Dropout final : RealOperator<Dropout> {
  explicit Dropout(bool keyed) : keyed(keyed) {}

  bool keyed;
  float p = 0.5F;
  std::string mode = "training";
  Shape axes;  // Along these, one decision serves the whole axis.

  void fields(Fields& fields) override {
    fields.optional("p", p);
    fields.choice("mode", mode, {"training", "always"});
    fields.optional("axes", axes);
    fields.hints({"cudnn_off"});
  }

  Behavior behavior(bool training) const override {
    if (keyed) return {};
    const bool active = p > 0 && (training || mode == "always");
    return {.random = active, .passes_input = !active};
  }

  std::optional<Options> attrs_for_fixed_mode(bool training) const override {
    return training ? Options{{"mode", "always"}} : Options{{"p", 0}};
  }

  Shape mask_shape(Shape shape) const {
    for (const Index axis : axes) shape[axis_in(shape, axis)] = 1;
    return shape;
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require(p >= 0 && p <= 1, "'p' is {}, but must be from 0 to 1", p);
    mask_shape(inputs[0].shape);
    if (keyed) inputs.expect(1, {{1}, DType::int64});
    return {require_real(inputs[0])};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& shape = args.inputs[0].shape();
    const T scale = 1 / (1 - T{p});
    const std::uint64_t key = keyed ? *args.inputs[1].as<std::int64_t>() : args.random_key;
    const StridedLoop loop(shape,
                           {row_major_strides(shape), broadcast_strides(mask_shape(shape), shape)});
    loop.run(args.num_threads, [&](const Row& row) {
      const T* const x = args.inputs[0].as<T>() + row.offset[0];
      T* const y = args.outputs[0].as<T>() + row.offset[0];
      for (Index i = 0; i < row.count; ++i) {
        const bool kept = random_fraction(key, row.offset[1] + i * row.step[1]) >= p;
        y[i] = x[i] * (kept ? scale : 0);
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    if (behavior(args.training).passes_input) return {dy};
    return {invoke("_dropout_with_key", {dy, keyed ? args.inputs[1] : args.random_key},
                   {{"p", p}, {"axes", axes}})[0]};
  }

  // Comparing the bits as integers gives the kernel's mask in any type.
  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Tensor bits =
        core::random_bits(keyed ? args.inputs[1] : args.random_key, mask_shape(x.shape()));
    const Tensor kept = core::apply("less_equal", std::ceil(p * 0x1p53), bits);
    const double scale = x.dtype() == DType::float32 ? 1 / (1 - p) : 1 / (1 - double{p});
    const Tensor factors =
        core::select(kept, core::scalar(scale, x.dtype()), core::scalar(0, x.dtype()));
    return {core::apply("multiply", {x, factors})};
  }
};

void register_dropout() {
  register_operator<Dropout>({"Dropout", {"data"}, OpKind::general, {"_npx_dropout"}}, false);
  register_operator<Dropout>({"_dropout_with_key", {"data", "key"}}, true);
}

const Family dropout_family(register_dropout);

}  // namespace
}  // namespace parton::ops
