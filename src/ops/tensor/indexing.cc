// Looking up rows by index.
#include <cstring>

#include "ops/common.h"
#include "ops/gradients.h"

namespace parton::ops {
namespace {

// MXNet clips an index that is out of range.
template <class T>
Index clipped(T index, Index count) {
  return std::clamp<Index>(convert<Index>(index), 0, count - 1);
}

struct Embedding final : Operator {
  Index input_dim = 0;
  Index output_dim = 0;
  DType dtype = DType::float32;

  void fields(Fields& fields) override {
    fields.required("input_dim", input_dim);
    fields.required("output_dim", output_dim);
    fields.optional("dtype", dtype);
    fields.hints({"sparse_grad"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("input_dim", input_dim, 1);
    require_count("output_dim", output_dim, 1);
    Shape shape = require_number(inputs[0]).shape;
    shape.push_back(output_dim);
    // As in MXNet, a weight that exists has the last word on the type.
    inputs.expect(1, {{input_dim, output_dim}, inputs.dtype(1)});
    return {{shape, inputs[1].dtype}};
  }

  double flops(SpecSpan /*inputs*/, SpecSpan outputs) const override {
    return static_cast<double>(outputs[0].shape.num_elements());
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& weight = args.inputs[1];
    const std::size_t row_bytes = output_dim * size_of(weight.spec.dtype);
    dispatch_number(args.inputs[0].spec.dtype, [&]<class T>() {
      for_ranges(args.inputs[0].size(), output_dim, args.num_threads, [&](Index first, Index last) {
        for (Index i = first; i < last; ++i) {
          const Index row = clipped(args.inputs[0].as<T>()[i], input_dim);
          std::memcpy(args.outputs[0].as<std::byte>() + i * row_bytes,
                      weight.as<std::byte>() + row * row_bytes, row_bytes);
        }
      });
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {{},
            invoke("_sum_rows", {args.inputs[0], args.output_grads[0]}, {{"rows", input_dim}})[0]};
  }
};

// Embedding's adjoint: adds each row of `data` to the row of the result that its index names.
struct SumRows final : RealOperator<SumRows> {
  Index rows = 0;

  void fields(Fields& fields) override { fields.required("rows", rows); }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    require_count("rows", rows, 1);
    Shape shape = require_number(inputs[0]).shape;
    shape.push_back(inputs[1].shape[-1]);
    inputs.expect(1, require_real({shape, inputs.dtype(1)}));
    return {{{rows, shape[-1]}, inputs.dtype(1)}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Index width = args.outputs[0].shape()[1];
    T* const y = args.outputs[0].as<T>();
    std::fill_n(y, rows * width, 0);
    dispatch_number(args.inputs[0].spec.dtype, [&]<class Id>() {
      for (Index i = 0; i < args.inputs[0].size(); ++i) {
        T* const row = y + clipped(args.inputs[0].as<Id>()[i], rows) * width;
        std::transform(row, row + width, args.inputs[1].as<T>() + i * width, row, std::plus());
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {{}, embedding(args.inputs[0], args.output_grads[0])};
  }
};

struct Pick final : RealOperator<Pick> {
  int axis = -1;
  bool keepdims = false;
  std::string mode = "clip";

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("keepdims", keepdims);
    fields.choice("mode", mode, {"clip"});
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = require_real(inputs[0]);
    require(x.shape[axis] > 0, "the axis is empty");
    Shape kept = x.shape;
    kept[axis] = 1;
    Shape dropped;
    for (int i = 0; i < kept.rank(); ++i) {
      if (i != kept.index_of(axis) || kept.rank() == 1) dropped.push_back(kept[i]);
    }
    const Shape& indices = require_number(inputs[1]).shape;
    require(indices == kept || indices == dropped, "the indices must have shape {} or {}", dropped,
            kept);
    return {{keepdims ? kept : dropped, x.dtype}};
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const AxisSplit s(args.inputs[0].shape(), axis);
    dispatch_number(args.inputs[1].spec.dtype, [&]<class Id>() {
      for (Index i = 0; i < s.outer * s.inner; ++i) {
        const Index chosen = clipped(args.inputs[1].as<Id>()[i], s.extent);
        args.outputs[0].as<T>()[i] =
            args.inputs[0].as<T>()[(i / s.inner * s.extent + chosen) * s.inner + i % s.inner];
      }
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Shape shape = args.inputs[0].shape();
    const DType dtype = args.inputs[0].dtype();
    const auto extent = static_cast<double>(shape[axis]);
    Shape kept = shape;
    kept[axis] = 1;
    const Tensor chosen = floor(clip(as_shape(cast(args.inputs[1], dtype), kept), 0, extent - 1));
    return {equal(chosen, as_shape(arange(0, extent, 1, dtype), along(shape, axis))) *
            as_shape(args.output_grads[0], kept)};
  }
};

void register_all() {
  register_operator<Pick>({"pick", {"data", "index"}});
  register_operator<Embedding>({"Embedding", {"data", "weight"}});
  register_operator<SumRows>({"_sum_rows", {"indices", "data"}});
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
