// Operators that join tensors along an axis, or split one.
#include "base/text.h"
#include "ops/core/core.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

// Sees each input under the shape that part_shape() gives it, and joins those along an axis.
struct Joining : Moving {
  int num_args = 0;

  virtual Shape part_shape(const Shape& input) const { return input; }
  virtual int join_axis(const Shape& part) const = 0;

  void fields(Fields& fields) override { fields.required("num_args", num_args); }
  int num_inputs() const final { return num_args; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    Shape shape = part_shape(inputs[0].shape);
    const int axis = join_axis(shape);
    Index total = 0;
    for (int i = 0; i < inputs.size(); ++i) {
      const Shape part = part_shape(inputs[i].shape);
      shape[axis] = part[axis];
      require(part == shape,
              "'{}' has shape {}, but the other inputs and the attributes call for {}",
              inputs.name(i), part, shape);
      inputs.expect(i, {inputs[i].shape, inputs.dtype(0)});
      total += part[axis];
    }
    shape[axis] = total;
    return {{shape, inputs.dtype(0)}};
  }

  void compute(const KernelArgs& args) const final {
    Region target{args.outputs[0]};
    for (const TensorView& x : args.inputs) {
      const Shape part = part_shape(x.shape());
      const int axis = join_axis(part);
      copy_region(part, {x, row_major_strides(part)}, target, args.num_threads);
      target.offset += part[axis] * target.strides[axis];
    }
  }

  Tensors gradient(const GradientArgs& args) const final {
    Tensors grads;
    int begin = 0;
    for (const Tensor& input : args.inputs) {
      const Shape part = part_shape(input.shape());
      const int axis = join_axis(part);
      const int end = begin + static_cast<int>(part[axis]);
      grads.push_back(
          args.needed[grads.size()]
              ? as_shape(slice_axis(args.output_grads[0], axis, begin, end), input.shape())
              : Tensor());
      begin = end;
    }
    return grads;
  }

  Tensors lower(const LoweringArgs& args) const final {
    Tensors parts;
    for (const Tensor& x : args.inputs) parts.push_back(core::reshape(x, part_shape(x.shape())));
    return {core::concatenate(parts, join_axis(parts[0].shape()))};
  }
};

struct Concat final : Joining {
  int dim = 1;

  void fields(Fields& fields) override {
    Joining::fields(fields);
    fields.optional("dim", dim);
  }

  int join_axis(const Shape& /*part*/) const override { return dim; }
};

// Without an axis, the inputs are flattened.
struct NumpyConcatenate final : Joining {
  std::optional<int> axis = 0;

  void fields(Fields& fields) override {
    Joining::fields(fields);
    fields.optional("axis", axis);
  }

  Shape part_shape(const Shape& x) const override { return axis ? x : Shape{x.num_elements()}; }
  int join_axis(const Shape& /*part*/) const override { return axis.value_or(0); }
};

struct Stack final : Joining {
  int axis = 0;

  void fields(Fields& fields) override {
    Joining::fields(fields);
    fields.optional("axis", axis);
  }

  Shape part_shape(const Shape& x) const override { return with_axis_inserted(x, axis, 1); }
  int join_axis(const Shape& /*part*/) const override { return axis; }
};

// NumPy's vstack, hstack, dstack and column_stack, which first give small inputs more axes.
struct NumpyStack final : Joining {
  using Widen = Shape (*)(const Shape&);
  NumpyStack(int axis, Widen widen) : axis(axis), widen(widen) {}

  int axis;
  Widen widen;

  void fields(Fields& fields) override {
    Joining::fields(fields);
    fields.hints({"dim"});  // MXNet writes it, and takes no notice of it.
  }

  Shape part_shape(const Shape& x) const override { return widen(at_least_1d(x)); }
  int join_axis(const Shape& part) const override { return std::min(axis, part.rank() - 1); }
};

struct Splitting : Moving {
  int axis = 1;
  bool squeeze_axis = false;

  // Where each part begins, and then where the last ends.
  virtual std::vector<Index> bounds(Index extent) const = 0;
  virtual int split_axis(const Shape& /*x*/) const { return axis; }
  virtual Shape squeezed(const Shape& rest) const { return rest; }

  void fields(Fields& fields) override {
    fields.optional("axis", axis);
    fields.optional("squeeze_axis", squeeze_axis);
  }

  std::vector<Selection> parts_of(const Shape& x) const {
    const int along = split_axis(x);
    const std::vector<Index> cuts = bounds(x[along]);
    std::vector<Selection> parts(num_outputs(), Selection(x));
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i].narrow(along, cuts[i], cuts[i + 1] - cuts[i]);
    }
    return parts;
  }

  TensorSpecs infer(ShapeInputs& inputs) const final {
    const int along = split_axis(inputs[0].shape);
    TensorSpecs outputs;
    for (const Selection& part : parts_of(inputs[0].shape)) {
      require(!squeeze_axis || part.shape[along] == 1,
              "squeeze_axis needs parts of extent 1, not {}", part.shape[along]);
      outputs.push_back(
          {squeeze_axis ? squeezed(with_axis_replaced(part.shape, along, {})) : part.shape,
           inputs.dtype(0)});
    }
    return outputs;
  }

  void compute(const KernelArgs& args) const final {
    const TensorView* y = args.outputs.data();
    for (const Selection& part : parts_of(args.inputs[0].shape())) {
      copy_region(part.shape, {args.inputs[0], part.strides, part.offset},
                  {*y++, row_major_strides(part.shape)}, args.num_threads);
    }
  }

  Tensors gradient(const GradientArgs& args) const final {
    const Shape x = args.inputs[0].shape();
    Tensors grads;
    for (const Selection& part : parts_of(x)) {
      grads.push_back(as_shape(args.output_grads[grads.size()], part.shape));
    }
    return {concat(grads, split_axis(x))};
  }

  Tensors lower(const LoweringArgs& args) const final {
    const Tensor& x = args.inputs[0];
    const int along = split_axis(x.shape());
    const std::vector<Index> cuts = bounds(x.shape()[along]);
    Tensors parts;
    for (std::size_t i = 0; i < args.outputs.size(); ++i) {
      parts.push_back(core::reshape(core::narrow(x, along, cuts[i], cuts[i + 1] - cuts[i]),
                                    args.outputs[i].shape));
    }
    return parts;
  }
};

struct SliceChannel final : Splitting {
  int parts = 1;

  void fields(Fields& fields) override {
    Splitting::fields(fields);
    fields.required("num_outputs", parts);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    require_output_count("num_outputs", parts);
  }

  int num_outputs() const override { return parts; }
  Shape squeezed(const Shape& rest) const override { return at_least_1d(rest); }

  std::vector<Index> bounds(Index extent) const override {
    require(extent % parts == 0, "axis {} has extent {}, which does not divide by {}", axis, extent,
            parts);
    std::vector<Index> cuts;
    for (int i = 0; i <= parts; ++i) cuts.push_back(extent / parts * i);
    return cuts;
  }
};

// Into nearly equal `sections`, the longer ones first, or else at `indices`, which start with 0.
struct SplitAt final : Splitting {
  explicit SplitAt(bool horizontal) : horizontal(horizontal) {}

  bool horizontal;
  std::string indices;  // There may be more than a Shape holds.
  int sections = 0;
  std::vector<Index> starts;

  void fields(Fields& fields) override {
    Splitting::fields(fields);
    fields.required("indices", indices);
    fields.optional("sections", sections);
  }

  void configure(const Options& attrs) override {
    Operator::configure(attrs);
    for (const std::string_view item : tuple_items(indices)) {
      starts.push_back(parse_integer(item).value_or(-1));
    }
    if (sections != 0) return require_output_count("sections", sections);
    require(!starts.empty() && starts[0] == 0 && std::ranges::is_sorted(starts),
            "'indices' is '{}', but must be a tuple of integers that rise from 0", indices);
    require_output_count("indices", std::ssize(starts));
  }

  int num_outputs() const override {
    return sections != 0 ? sections : static_cast<int>(starts.size());
  }
  int split_axis(const Shape& x) const override { return horizontal && x.rank() == 1 ? 0 : axis; }

  std::vector<Index> bounds(Index extent) const override {
    std::vector<Index> cuts;
    for (Index i = 0; i < num_outputs(); ++i) {
      cuts.push_back(sections != 0 ? extent / sections * i + std::min(i, extent % sections)
                                   : std::min(starts[i], extent));
    }
    cuts.push_back(extent);
    return cuts;
  }
};

void register_joining() {
  constexpr OpKind general = OpKind::general;
  register_operator<Concat>(
      {"Concat", {}, general, {"concat", "_rnn_param_concat", "_npi_rnn_param_concat"}});
  register_operator<NumpyConcatenate>({"_npi_concatenate"});
  register_operator<Stack>({"stack"});
  register_operator<Stack>({"_npi_stack"});
  const auto add_stack = [](const char* name, int axis, NumpyStack::Widen widen) {
    register_operator<NumpyStack>({name}, axis, widen);
  };
  add_stack("_npi_vstack", 0, [](const Shape& x) { return x.rank() == 1 ? Shape{1, x[0]} : x; });
  add_stack("_npi_hstack", 1, [](const Shape& x) { return x; });
  add_stack("_npi_column_stack", 1, [](const Shape& x) {
    return x.rank() == 1 ? Shape{x[0], 1} : x;
  });
  add_stack("_npi_dstack", 2, [](const Shape& x) {
    return x.rank() > 2 ? x : Shape{x.rank() == 1 ? 1 : x[0], x[-1], 1};
  });
  register_operator<SliceChannel>({"SliceChannel", {"data"}, general, {"split"}});
  register_operator<SplitAt>({"_split_v2", {"data"}, general, {"_npi_split", "_npi_array_split"}},
                             false);
  register_operator<SplitAt>({"_npi_hsplit", {"data"}}, true);
  register_operator<SplitAt>({"_npi_dsplit", {"data"}}, false);
}

const Family joining_family(register_joining);

}  // namespace
}  // namespace parton::ops
