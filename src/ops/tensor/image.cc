// The steps of Gluon's image preprocessing that exported models carry inside them.
#include "ops/core/core.h"
#include "ops/real_tuple.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

const Shape& require_image_or_batch(const Shape& shape) {
  require(shape.rank() == 3 || shape.rank() == 4, "expected an image or a batch of images");
  return shape;
}

// From channels last and 0 to 255, to channels first and 0 to 1.
struct ToTensor final : PiecewiseConstant {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Shape& x = require_image_or_batch(inputs[0].shape);
    return {{joined(x.slice(0, x.rank() - 3), {x[-1], x[-3], x[-2]}), DType::float32}};
  }

  void compute(const KernelArgs& given) const override {
    run_as(DType::float32, given, [](const KernelArgs& args) {
      const AxisSplit s(args.outputs[0].shape(), -3);
      for_ranges(s.outer * s.extent, s.inner, args.num_threads, [&](Index first, Index last) {
        for (Index plane = first; plane < last; ++plane) {
          const Index channel = plane % s.extent;
          const float* const x = args.inputs[0].as<float>() + (plane - channel) * s.inner + channel;
          float* const y = args.outputs[0].as<float>() + plane * s.inner;
          for (Index i = 0; i < s.inner; ++i) y[i] = x[i * s.extent] / 255;
        }
      });
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor x = core::cast(args.inputs[0], DType::float32);
    return {core::transpose(x, x.shape().rank() == 3 ? Shape{2, 0, 1} : Shape{0, 3, 1, 2}) / 255};
  }
};

// Each tuple has a number for each channel, or one for all.
struct Normalize final : RealOperator<Normalize> {
  RealTuple mean{"(0,)"};
  RealTuple deviation{"(1,)"};

  void fields(Fields& fields) override {
    fields.optional("mean", mean.text);
    fields.optional("std", deviation.text);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    mean.parse("mean");
    deviation.parse("std");
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Index channels = require_image_or_batch(inputs[0].shape)[-3];
    const auto fits = [&](const RealTuple& x) { return x.size() == 1 || x.size() == channels; };
    require(fits(mean) && fits(deviation),
            "mean {} and std {} must have one number, or one for each of {} channels", mean.text,
            deviation.text, channels);
    return {require_real(inputs[0])};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.inputs[0].shape(), -3);
    for_ranges(s.outer * s.extent, s.inner, args.num_threads, [&](Index first, Index last) {
      for (Index plane = first; plane < last; ++plane) {
        const T shift = mean[plane % mean.size()];
        const T scale = deviation[plane % deviation.size()];
        const T* const x = args.inputs[0].as<T>() + plane * s.inner;
        T* const y = args.outputs[0].as<T>() + plane * s.inner;
        for (Index i = 0; i < s.inner; ++i) y[i] = (x[i] - shift) / scale;
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return invoke(schema().name, {args.output_grads[0]}, {{"std", deviation.text}});
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const auto by_channel = [&](const RealTuple& tuple) {
      return core::cast(core::constant(Tensor::from(tuple.values, {tuple.size(), 1, 1})),
                        x.dtype());
    };
    return {(x - by_channel(mean)) / by_channel(deviation)};
  }
};

// Of images with the channels last.
struct ImageCrop final : Selecting {
  Index x = 0;
  Index y = 0;
  Index width = 0;
  Index height = 0;

  void fields(Fields& fields) override {
    fields.required("x", x);
    fields.required("y", y);
    fields.required("width", width);
    fields.required("height", height);
  }

  Selection select(const Shape& image, const Shape& /*last*/) const override {
    Selection part(require_image_or_batch(image));
    require(x >= 0 && y >= 0 && width > 0 && height > 0 && width <= image[-2] - x &&
                height <= image[-3] - y,
            "{} x {} pixels from column {} and row {} are not inside the image", width, height, x,
            y);
    part.narrow(image.rank() - 3, y, height);
    part.narrow(image.rank() - 2, x, width);
    return part;
  }
};

void register_image() {
  constexpr OpKind general = OpKind::general;
  register_operator<ToTensor>({"_image_to_tensor", {"data"}, general, {"_npx__image_to_tensor"}});
  register_operator<Normalize>({"_image_normalize", {"data"}, general, {"_npx__image_normalize"}});
  register_operator<ImageCrop>({"_image_crop", {"data"}, general, {"_npx__image_crop"}});
}

const Family image_family(register_image);

}  // namespace
}  // namespace parton::ops
