// `im2col` makes a column of each window, and its transpose `col2im` sums columns into an image.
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

  void fields(Fields& fields) override {
    if (to_image) fields.required("output_size", output_size);
    fields.required("kernel", kernel);
    fields.optional("stride", stride);
    fields.optional("dilate", dilate);
    fields.optional("pad", pad);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    complete_window(kernel, stride, dilate, pad);
    if (to_image) complete_tuple("output_size", output_size, kernel.rank(), 1);
  }

  Window window(const Shape& image) const {
    return {image, window_positions(image, kernel, stride, dilate, pad), kernel, stride, dilate,
            pad};
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    auto [image, dtype] = require_real(inputs[0]);
    if (to_image) {
      require(image.rank() == 3, "the input must have 3 axes: batch, taps and positions");
      image = joined({image[0], image[1] / kernel.num_elements()}, output_size);
    }
    require_spatial_input(image, kernel.rank());
    const Shape columns{image[0], Shape{image[1], kernel.num_elements()}.num_elements(),
                        window_positions(image, kernel, stride, dilate, pad).num_elements()};
    if (to_image) inputs.expect(0, {columns, dtype});
    return {{to_image ? image : columns, dtype}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const TensorView& image = to_image ? args.outputs[0] : args.inputs[0];
    const TensorView& columns = to_image ? args.inputs[0] : args.outputs[0];
    const Window w = window(image.shape());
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
