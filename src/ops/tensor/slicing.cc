// Operators that read or replace a strided part of a tensor.
#include "base/text.h"
#include "ops/core/core.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

// A tuple whose entries may be None, as may those that are left off its end.
class Bounds {
 public:
  std::string text = "()";

  void parse(std::string_view key) {
    std::vector<std::string> words;
    for (const std::string_view item : tuple_items(text)) {
      const std::optional<Index> entry = parse_integer(item);
      require(entry || item == "None", "'{}' is '{}', but must be a tuple of integers and None",
              key, text);
      entries_.push_back(entry);
      words.push_back(Options::Value(entry).text);
    }
    text = words.empty() ? "()" : "(" + join(words) + (words.size() == 1 ? ",)" : ")");
  }

  int size() const { return static_cast<int>(entries_.size()); }
  std::optional<Index> operator[](int axis) const {
    return axis < size() ? entries_[axis] : std::nullopt;
  }

 private:
  std::vector<std::optional<Index>> entries_;
};

// The attributes of a Python slice of the leading axes.
template <class Base>
struct WithRanges : Base {
  Bounds begin;
  Bounds end;
  Bounds step;

  void fields(Fields& fields) override {
    fields.required("begin", begin.text);
    fields.required("end", end.text);
    fields.optional("step", step.text);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    begin.parse("begin");
    end.parse("end");
    step.parse("step");
  }

  Options range_attrs() const {
    return {{"begin", begin.text}, {"end", end.text}, {"step", step.text}};
  }

  Selection part_of(const Shape& x) const {
    require(begin.size() == end.size() && begin.size() <= x.rank() && step.size() <= x.rank(),
            "begin {} and end {} must be equally long, and like step {} no longer than the shape",
            begin.text, end.text, step.text);
    Selection result(x);
    for (int axis = 0; axis < begin.size(); ++axis) {
      const Index extent = x[axis];
      const Index by = std::clamp(step[axis].value_or(1), -extent - 1, extent + 1);
      require(by != 0, "a step cannot be 0");
      // Going down, the positions run from the last element to just before the first.
      const Index low = by > 0 ? 0 : -1;
      const auto position = [&](std::optional<Index> bound, bool at_top) {
        if (!bound) return at_top ? low + extent : low;
        return std::clamp(*bound < 0 ? *bound + extent : *bound, low, low + extent);
      };
      const Index first = position(begin[axis], by < 0);
      const Index span = (position(end[axis], by > 0) - first) * (by > 0 ? 1 : -1);
      result.narrow(axis, first, ceil_div(std::max<Index>(span, 0), std::abs(by)), by);
    }
    return result;
  }
};

struct Slice final : WithRanges<Selecting> {
  Selection select(const Shape& x, const Shape& /*last*/) const override { return part_of(x); }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    return invoke("_slice_assign", {zeros(args.inputs[0].shape(), dy.dtype()), dy}, range_attrs());
  }
};

// The first input, with a slice replaced by the second or by a scalar.
struct SliceAssign final : WithRanges<Moving> {
  double scalar = 0;

  void fields(Fields& fields) override {
    WithRanges::fields(fields);
    if (num_inputs() == 1) fields.optional("scalar", scalar);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const Selection part = part_of(inputs[0].shape);
    if (inputs.size() == 2) inputs.expect(1, {part.shape, inputs.dtype(0)});
    return {inputs[0]};
  }

  void compute(const KernelArgs& args) const override {
    const TensorView& y = args.outputs[0];
    const Selection part = part_of(y.shape());
    const Region target{y, part.strides, part.offset};
    copy_region(y.shape(), {args.inputs[0]}, {y}, args.num_threads);
    if (args.inputs.size() == 1) return fill_region(part.shape, scalar, target, args.num_threads);
    copy_region(part.shape, {args.inputs[1]}, target, args.num_threads);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    Tensors grads(args.inputs.size());
    if (args.needed[0]) grads[0] = invoke("_slice_assign_scalar", {dy}, range_attrs())[0];
    if (grads.size() == 2) grads[1] = invoke("slice", {dy}, range_attrs())[0];
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Selection part = part_of(x.shape());
    if (part.shape.num_elements() == 0) return {x};
    const Tensor is_replaced =
        part.put_back(core::full(part.shape, 1, DType::boolean), core::scalar(0, DType::boolean));
    const Tensor number = core::scalar(scalar, x.dtype());
    return {core::select(
        is_replaced, args.inputs.size() == 1 ? number : part.put_back(args.inputs[1], number), x)};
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

struct SliceLike final : Selecting {
  Shape axes;

  void fields(Fields& fields) override { fields.optional("axes", axes); }

  Selection select(const Shape& x, const Shape& like) const override {
    require(axes.rank() > 0 || x.rank() == like.rank(),
            "without axes, the inputs must have one rank");
    const Shape listed = listed_axes(x, axes);
    Selection result(x);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (axes.rank() > 0 && listed[axis] == 0) continue;
      require(like[axis] <= x[axis], "axis {} has extent {}, so {} cannot be cut from it", axis,
              x[axis], like[axis]);
      result.narrow(axis, 0, like[axis]);
    }
    return result;
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Shape x = args.inputs[0].shape();
    Tensor grad = args.output_grads[0];
    for (int axis = 0; axis < x.rank(); ++axis) grad = pad_axis(grad, axis, 0, x[axis]);
    return {grad};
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

void register_slicing() {
  constexpr OpKind general = OpKind::general;
  register_operator<Slice>({"slice", {"data"}, general, {"crop", "_npi_slice", "_npx_slice"}});
  register_operator<SliceAssign>(
      {"_slice_assign", {"lhs", "rhs"}, general, {"_crop_assign", "_npi_slice_assign"}});
  register_operator<SliceAssign>({"_slice_assign_scalar",
                                  {"data"},
                                  general,
                                  {"_crop_assign_scalar", "_npi_slice_assign_scalar"}});
  register_operator<SliceAxis>({"slice_axis", {"data"}});
  register_operator<SliceLike>({"slice_like", {"data", "shape_like"}});
  register_operator<Crop>({"Crop", {"data", "crop_like"}});
}

const Family slicing_family(register_slicing);

}  // namespace
}  // namespace parton::ops
