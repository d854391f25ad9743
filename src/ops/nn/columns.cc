// `im2col` makes a column of each window, and its transpose `col2im` sums columns into an image.
#include "ops/core/core.h"
#include "ops/nn/unfold.h"
#include "ops/shapes.h"

namespace parton::ops {
namespace {

struct Columns final : RealOperator<Columns> {
  explicit Columns(bool to_image) : to_image(to_image) {}

  bool to_image;
  Shape output_size;
  Shape kernel;
  Shape stride;
  Shape dilate;
  Shape pad;
  Sliding sliding;

  void fields(Fields& fields) override {
    if (to_image) fields.required("output_size", output_size);
    fields.required("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("dilate", dilate);
    fields.optional("pad", pad);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    sliding = complete_window(kernel, stride, dilate, pad);
    if (to_image) complete_tuple("output_size", output_size, kernel.rank(), 1);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    auto [image, dtype] = require_real(inputs[0]);
    if (to_image) {
      require(image.rank() == 3, "the input must have 3 axes: batch, taps and positions");
      image = joined({image[0], image[1] / kernel.num_elements()}, output_size);
    }
    require_spatial_input(image, kernel.rank());
    const Shape columns{image[0], Shape{image[1], kernel.num_elements()}.num_elements(),
                        sliding.positions(image).num_elements()};
    if (to_image) inputs.expect(0, {columns, dtype});
    return {{to_image ? image : columns, dtype}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const TensorView& image = to_image ? args.outputs[0] : args.inputs[0];
    const TensorView& columns = to_image ? args.inputs[0] : args.outputs[0];
    const Window w(image.shape(), sliding.positions(image.shape()), sliding);
    const Index size = w.taps() * w.output_size();
    for_ranges(columns.size() / size, size, args.num_threads, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) {
        T* const plane = image.as<T>() + i * w.input_size();
        T* const rows = columns.as<T>() + i * size;
        if (to_image) std::fill_n(plane, w.input_size(), 0);
        to_image ? fold(w, rows, 0, w.output_size(), plane)
                 : unfold(w, plane, 1, 0, w.output_size(), rows);
      }
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Shape image = to_image ? args.outputs[0].shape : x.shape();
    const Shape margins = joined({0, 0}, pad);
    const Shape none = Shape::filled(kernel.rank(), 0);
    const Sliding inside{kernel, stride, none, none, dilate};
    if (!to_image) {
      const Tensor padded =
          core::pad(x, core::scalar(0, x.dtype()), margins, margins, joined({0, 0}, none));
      return {core::reshape(gather_windows(padded, inside), args.outputs[0].shape)};
    }
    Shape padded = image;
    for (int axis = 2; axis < image.rank(); ++axis) padded[axis] += 2 * margins[axis];
    const Tensor windows =
        core::reshape(x, {image[0], image[1], kernel.num_elements(), x.shape()[2]});
    return {core::slice(scatter_windows(windows, inside, padded), margins,
                        Shape::filled(image.rank(), 1), image)};
  }

  Tensors gradient(const GradientArgs& args) const override {
    Options opposite = attrs();
    opposite.erase("output_size");
    if (!to_image) opposite.set("output_size", args.inputs[0].shape().slice(2));
    return invoke(to_image ? "im2col" : "col2im", args.output_grads, opposite);
  }
};

void register_columns() {
  register_operator<Columns>({"im2col", {"data"}}, false);
  register_operator<Columns>({"col2im", {"data"}}, true);
}

const Family columns_family(register_columns);

}  // namespace
}  // namespace parton::ops
