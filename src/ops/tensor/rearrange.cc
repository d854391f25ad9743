// Operators that move elements without changing them: transposes, slices, joins.
#include "ops/gradients.h"
#include "ops/strided.h"

namespace parton::ops {
namespace {

// The elements of an input that make up an output.
struct Selection {
  explicit Selection(const Shape& whole) : shape(whole), strides(row_major_strides(whole)) {}

  void narrow(int axis, Index begin, Index count) {
    offset += begin * strides[axis];
    shape[axis] = count;
  }

  Shape shape;
  Shape strides;
  Index offset = 0;
};

// An operator whose one output is a strided selection from its first input.
struct Selecting : Operator {
  virtual Selection select(const Shape& first, const Shape& last) const = 0;

  TensorSpecs infer(ShapeInputs& inputs) const final {
    return {{select(inputs[0].shape, inputs[inputs.size() - 1].shape).shape, inputs[0].dtype}};
  }

  void compute(const KernelArgs& args) const final {
    const Selection part = select(args.inputs.front().shape(), args.inputs.back().shape());
    copy_region(part.shape, {args.inputs[0], part.strides, part.offset}, {args.outputs[0]},
                args.num_threads);
  }
};

struct Transpose final : Selecting {
  Shape axes;

  void fields(Fields& fields) override { fields.optional("axes", axes); }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    const Selection whole(x);
    Selection result(x);
    Shape used = Shape::filled(x.rank(), 0);
    require(axes.rank() <= 0 || axes.rank() == x.rank(), "axes {} must list every axis", axes);
    for (int i = 0; i < x.rank(); ++i) {
      const Index entry = axes.rank() <= 0 ? x.rank() - 1 - i : axes[i];
      const auto source = static_cast<int>(entry);
      require(entry >= -x.rank() && entry < x.rank() && used[source]++ == 0,
              "axes {} must list every axis once", axes);
      result.shape[i] = x[source];
      result.strides[i] = whole.strides[source];
    }
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    Shape inverse = axes.rank() <= 0 ? Shape() : axes;
    for (int i = 0; i < inverse.rank(); ++i) inverse[static_cast<int>(axes[i])] = i;
    return {transpose(args.output_grads[0], inverse)};
  }
};

struct SwapAxis final : Selecting {
  int dim1 = 0;
  int dim2 = 0;

  void fields(Fields& fields) override {
    fields.optional("dim1", dim1);
    fields.optional("dim2", dim2);
  }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    Selection result(x);
    std::swap(result.shape[dim1], result.shape[dim2]);
    std::swap(result.strides[dim1], result.strides[dim2]);
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {swapaxes(args.output_grads[0], dim1, dim2)};
  }
};

struct SliceAxis final : Selecting {
  int axis = 0;
  int begin = 0;
  std::optional<int> end;

  void fields(Fields& fields) override {
    fields.required("axis", axis);
    fields.required("begin", begin);
    fields.required("end", end);
  }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    const Index extent = x[axis];
    const Index first = begin < 0 ? begin + extent : begin;
    const Index stop = !end ? extent : *end < 0 ? *end + extent : *end;
    require(first >= 0 && first <= stop && stop <= extent,
            "the range {} to {} is not within axis {}, of extent {}", first, stop, axis, extent);
    Selection result(x);
    result.narrow(axis, first, stop - first);
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Index extent = args.inputs[0].shape()[axis];
    return {pad_axis(args.output_grads[0], axis, begin < 0 ? begin + extent : begin, extent)};
  }
};

struct Crop final : Selecting {
  int num_args = 1;
  Shape offset{0, 0};
  Shape h_w{0, 0};
  bool center_crop = false;

  void fields(Fields& fields) override {
    fields.required("num_args", num_args);
    fields.optional("offset", offset);
    fields.optional("h_w", h_w);
    fields.optional("center_crop", center_crop);
  }

  int num_inputs() const override { return num_args; }

  Selection select(const Shape& x, const Shape& like) const override {
    require(num_args <= 2 && x.rank() == 4 && like.rank() == 4, "expected one or two NCHW inputs");
    Selection result(x);
    for (int axis = 2; axis < 4; ++axis) {
      const Index size = num_args == 2 ? like[axis] : h_w[axis - 2];
      require(size > 0 && size <= x[axis], "cannot crop {} from an extent of {}", size, x[axis]);
      const Index start = center_crop ? (x[axis] - size) / 2 : offset[axis - 2];
      require(start >= 0 && start <= x[axis] - size, "a crop of {} at offset {} leaves the input",
              size, start);
      result.narrow(axis, start, size);
    }
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    const Index start = select(x, args.inputs.back().shape()).offset;
    return {pad_axis(pad_axis(args.output_grads[0], 2, start / x[3], x[2]), 3, start % x[3], x[3])};
  }
};

struct BroadcastTo final : Selecting {
  Shape shape;

  void fields(Fields& fields) override { fields.required("shape", shape); }

  Selection select(const Shape& x, const Shape& /*last*/) const override {
    require(shape.rank() == x.rank(), "shape {} must have the input's rank", shape);
    Selection result(x);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (shape[axis] == 0 || shape[axis] == x[axis]) continue;
      require(x[axis] == 1, "axis {} has extent {}, so it cannot become {}", axis, x[axis],
              shape[axis]);
      result.shape[axis] = shape[axis];
      result.strides[axis] = 0;
    }
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    return {sum_to(args.output_grads[0], args.inputs[0].shape())};
  }
};

struct Concat final : Operator {
  int num_args = 0;
  int dim = 1;

  void fields(Fields& fields) override {
    fields.required("num_args", num_args);
    fields.optional("dim", dim);
  }

  int num_inputs() const override { return num_args; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec result = inputs[0];
    Index total = 0;
    for (int i = 0; i < inputs.size(); ++i) {
      result.shape[dim] = inputs[i].shape[dim];
      inputs.expect(i, result);
      total += result.shape[dim];
    }
    result.shape[dim] = total;
    return {result};
  }

  void compute(const KernelArgs& args) const override {
    Region target{args.outputs[0]};
    for (const TensorView& x : args.inputs) {
      copy_region(x.shape(), {x}, target, args.num_threads);
      target.offset += x.shape()[dim] * target.strides[dim];
    }
  }

  Tensors gradient(const GradientArgs& args) const override {
    Tensors grads;
    int begin = 0;
    for (const Tensor& input : args.inputs) {
      const int end = begin + static_cast<int>(input.shape()[dim]);
      grads.push_back(args.needed[grads.size()] ? slice_axis(args.output_grads[0], dim, begin, end)
                                                : Tensor());
      begin = end;
    }
    return grads;
  }
};

struct Split final : Operator {
  int parts = 1;
  int axis = 1;
  bool squeeze_axis = false;

  void fields(Fields& fields) override {
    fields.required("num_outputs", parts);
    fields.optional("axis", axis);
    fields.optional("squeeze_axis", squeeze_axis);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    constexpr int most = 1 << 16;
    require(parts >= 1 && parts <= most, "'num_outputs' is {}, but must be from 1 to {}", parts,
            +most);
  }

  int num_outputs() const override { return parts; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec part = inputs[0];
    require(part.shape[axis] % parts == 0, "axis {} has extent {}, which does not divide by {}",
            axis, part.shape[axis], parts);
    part.shape[axis] /= parts;
    if (squeeze_axis) {
      require(part.shape[axis] == 1, "squeeze_axis needs parts of extent 1, not {}",
              part.shape[axis]);
      const int position = part.shape.index_of(axis);
      Shape rest = part.shape.slice(0, position);
      for (const Index extent : part.shape.slice(position + 1)) rest.push_back(extent);
      if (rest.rank() > 0) part.shape = rest;
    }
    TensorSpecs outputs(parts, part);
    return outputs;
  }

  void compute(const KernelArgs& args) const override {
    Region source{args.inputs[0]};
    Shape shape = args.inputs[0].shape();
    shape[axis] /= parts;
    for (const TensorView& y : args.outputs) {
      copy_region(shape, source, {y, row_major_strides(shape)}, args.num_threads);
      source.offset += shape[axis] * source.strides[axis];
    }
  }

  Tensors gradient(const GradientArgs& args) const override {
    Shape part = args.inputs[0].shape();
    part[axis] /= parts;
    Tensors grads;
    for (const Tensor& dy : args.output_grads) grads.push_back(as_shape(dy, part));
    return {concat(grads, axis)};
  }
};

void register_all() {
  constexpr OpKind general = OpKind::general;
  register_operator<Transpose>({"transpose", {"data"}});
  register_operator<SwapAxis>({"SwapAxis", {"data"}, general, {"swapaxes"}});
  register_operator<SliceAxis>({"slice_axis", {"data"}});
  register_operator<Crop>({"Crop", {"data", "crop_like"}});
  register_operator<BroadcastTo>({"broadcast_to", {"data"}});
  register_operator<Concat>(
      {"Concat", {}, general, {"concat", "_rnn_param_concat", "_npi_rnn_param_concat"}});
  register_operator<Split>({"SliceChannel", {"data"}, general, {"split"}});
}

const Family family(register_all);

}  // namespace
}  // namespace parton::ops
