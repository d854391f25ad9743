// Operators on batches of padded sequences.
#include "ops/core/core.h"
#include "ops/tensor/moving.h"

namespace parton::ops {
namespace {

// The first two axes are time and the batch, in either order. A row is one step of one item.
struct Sequences : Moving {
  bool use_sequence_length = false;
  int axis = 0;

  void fields(Fields& fields) override {
    fields.optional("use_sequence_length", use_sequence_length);
    fields.optional("axis", axis);
  }

  int num_inputs() const final { return use_sequence_length ? 2 : 1; }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec& x = inputs[0];
    require(axis == 0 || axis == 1, "'axis' is {}, but must be 0 or 1", axis);
    require(x.shape.rank() >= 2, "the input needs axes for time and the batch");
    if (use_sequence_length) inputs.expect(1, {{x.shape[1 - axis]}, inputs.dtype(1)});
    return {x};
  }

  struct Batch {
    Index row(Index step, Index item) const { return step * strides[0] + item * strides[1]; }
    Index step_of(Index row) const { return row / strides[0] % steps; }
    Index item_of(Index row) const { return row / strides[1] % std::ssize(lengths); }

    Index steps;
    Index width;
    std::array<Index, 2> strides;
    std::vector<Index> lengths;  // Clipped to the steps that there are.
  };

  Batch batch_of(const KernelArgs& args) const {
    const Shape& x = args.inputs[0].shape();
    return {x[axis],
            x.slice(2).num_elements(),
            {axis == 0 ? x[1] : 1, axis == 0 ? 1 : x[1]},
            use_sequence_length ? read_lengths(args.inputs[1], x[axis])
                                : std::vector<Index>(x[1 - axis], x[axis])};
  }

  // For lowerings: int64 tensors that broadcast against the first two axes.
  struct TracedBatch {
    Tensor row(const Tensor& step) const {
      const auto width = static_cast<double>(shape[1]);
      const Tensor item = core::coordinates(shape, 1 - time_axis);
      return time_axis == 0 ? step * width + item : item * width + step;
    }
    Tensor rows_of(const Tensor& x) const {
      return core::reshape(x, joined({shape.num_elements()}, x.shape().slice(2)));
    }
    static Tensor against(const Tensor& flags, const Shape& x) {
      return core::reshape(
          flags, joined(flags.shape(), Shape::filled(x.rank() - flags.shape().rank(), 1)));
    }

    Shape shape;
    int time_axis;
    Tensor steps;
    Tensor lengths;
  };

  TracedBatch batch_of(const LoweringArgs& args) const {
    const Shape shape = args.inputs[0].shape().slice(0, 2);
    const Tensor lengths =
        core::clamp(core::cast(args.inputs[1], DType::int64), 0, static_cast<double>(shape[axis]));
    return {shape, axis, core::coordinates(shape, axis),
            core::reshape(lengths, along(shape, 1 - axis))};
  }
};

struct SequenceMask final : Sequences {
  double value = 0;

  void fields(Fields& fields) override {
    Sequences::fields(fields);
    fields.optional("value", value);
  }

  void compute(const KernelArgs& args) const override {
    const Batch batch = batch_of(args);
    const auto source_of = [&](Index row) {
      return batch.step_of(row) < batch.lengths[batch.item_of(row)] ? row : -1;
    };
    gather_rows(args, batch.width, source_of, value);
  }

  Tensors gradient(const GradientArgs& args) const override {
    const Tensor& dy = args.output_grads[0];
    return {use_sequence_length ? sequence_mask(dy, args.inputs[1], 0, axis) : dy};
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    if (!use_sequence_length) return {x};
    const TracedBatch batch = batch_of(args);
    const Tensor is_inside = core::apply("less", {batch.steps, batch.lengths});
    return {core::select(TracedBatch::against(is_inside, x.shape()), x,
                         core::scalar(value, x.dtype()))};
  }
};

// An empty sequence gives zeros, where MXNet reads outside the input.
struct SequenceLast final : Sequences {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    const TensorSpec x = Sequences::infer(inputs)[0];
    return {{with_axis_replaced(x.shape, axis, {}), x.dtype}};
  }

  void compute(const KernelArgs& args) const override {
    const Batch batch = batch_of(args);
    gather_rows(args, batch.width, [&](Index item) {
      return batch.lengths[item] > 0 ? batch.row(batch.lengths[item] - 1, item) : -1;
    });
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const TensorSpec& y = args.outputs[0];
    if (is_empty(x)) return {core::full(y.shape, 0, y.dtype)};
    if (!use_sequence_length) {
      return {core::reshape(core::narrow(x, axis, x.shape()[axis] - 1, 1), y.shape)};
    }
    const TracedBatch batch = batch_of(args);
    const Tensor last = core::gather(batch.rows_of(x), batch.row(batch.lengths - 1), 0);
    const Tensor has_steps = TracedBatch::against(core::apply("less", 0, batch.lengths), x.shape());
    return {core::reshape(core::select(has_steps, last, core::scalar(0, y.dtype)), y.shape)};
  }
};

struct SequenceReverse final : Sequences {
  void compute(const KernelArgs& args) const override {
    const Batch batch = batch_of(args);
    gather_rows(args, batch.width, [&](Index row) {
      const Index item = batch.item_of(row);
      const Index mirrored = batch.lengths[item] - 1 - batch.step_of(row);
      return mirrored >= 0 ? batch.row(mirrored, item) : row;
    });
  }

  Tensors gradient(const GradientArgs& args) const override {
    Tensors inputs = args.inputs;
    inputs[0] = args.output_grads[0];
    return invoke(schema().name, inputs, attrs());
  }

  Tensors lower(const LoweringArgs& args) const override {
    const Tensor& x = args.inputs[0];
    const Index steps = x.shape()[axis];
    if (!use_sequence_length) return {core::narrow(x, axis, steps - 1, steps, -1)};
    const TracedBatch batch = batch_of(args);
    const Tensor mirrored = batch.lengths - 1 - batch.steps;
    const Tensor sources = core::select(core::apply("less", mirrored, 0), batch.steps, mirrored);
    return {core::gather(batch.rows_of(x), batch.row(sources), 0)};
  }
};

void register_sequence() {
  constexpr OpKind general = OpKind::general;
  const std::vector<std::string> inputs{"data", "sequence_length"};
  register_operator<SequenceMask>({"SequenceMask", inputs, general, {"_npx_sequence_mask"}});
  register_operator<SequenceLast>({"SequenceLast", inputs, general, {"_npx_sequence_last"}});
  register_operator<SequenceReverse>(
      {"SequenceReverse", inputs, general, {"_npx_sequence_reverse"}});
}

const Family sequence_family(register_sequence);

}  // namespace
}  // namespace parton::ops
