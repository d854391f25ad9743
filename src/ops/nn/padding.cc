// Padding with a constant, the edge or a reflection.
#include "ops/core/core.h"
#include "ops/nn/backward_kernel.h"
#include "ops/shapes.h"
#include "tensor/lowering/composite.h"

namespace parton::ops {
namespace {

struct Pad final : KernelPair<Pad> {
  std::string mode;
  Shape pad_width;  // Before and after each axis.
  double constant_value = 0;

  void fields(Fields& fields) override {
    fields.choice("mode", mode, {"constant", "edge", "reflect"});
    fields.required("pad_width", pad_width);
    fields.optional("constant_value", constant_value);
  }

  TensorSpecs infer(ShapeInputs& inputs) const override {
    TensorSpec y = require_real(inputs[0]);
    for (const Index width : pad_width) require_count("pad_width", width, 0);
    require(y.shape.rank() > 0 && pad_width.rank() == 2 * y.shape.rank(),
            "'pad_width' is {}, but must have two entries for each axis", pad_width);
    for (int axis = 0; axis < y.shape.rank(); ++axis) {
      const Index widest = std::max(pad_width[2 * axis], pad_width[2 * axis + 1]);
      const Index needed = mode == "constant" || widest == 0 ? 0 : mode == "edge" ? 1 : widest + 1;
      require(y.shape[axis] >= needed, "to {}-pad by {}, axis {} needs at least {} elements", mode,
              widest, axis, needed);
      y.shape[axis] += pad_width[2 * axis] + pad_width[2 * axis + 1];
    }
    return {y};
  }

  Tensors lower(const LoweringArgs& args) const override {
    Tensor x = args.inputs[0];
    Shape before;
    Shape after;
    for (int i = 0; i < pad_width.rank(); ++i)
      (i % 2 == 0 ? before : after).push_back(pad_width[i]);
    if (mode == "constant") {
      return {core::pad(x, core::scalar(constant_value, x.dtype()), before, after,
                        Shape::filled(before.rank(), 0))};
    }
    for (int axis = 0; axis < before.rank(); ++axis) {
      const auto margin = [&](Index width, Index edge, Index mirrored) {
        if (mode == "reflect") return core::narrow(x, axis, mirrored, width, -1);
        return core::broadcast(core::narrow(x, axis, edge, 1),
                               with_axis_replaced(x.shape(), axis, {width}));
      };
      const Index last = x.shape()[axis] - 1;
      Tensors parts;
      if (before[axis] > 0) parts.push_back(margin(before[axis], 0, before[axis]));
      parts.push_back(x);
      if (after[axis] > 0) parts.push_back(margin(after[axis], last, last - 1));
      x = core::concatenate(parts, axis);
    }
    return {x};
  }

  // For each position along an axis of the output, where it reads, or -1 for the constant.
  std::vector<Index> sources(int axis, Index extent) const {
    std::vector<Index> result;
    for (Index i = -pad_width[2 * axis]; i < extent + pad_width[2 * axis + 1]; ++i) {
      const Index edge = i < 0 ? 0 : std::min(i, extent - 1);
      result.push_back(i >= 0 && i < extent ? i
                       : mode == "constant" ? -1
                       : mode == "edge"     ? edge
                                            : 2 * edge - i);
    }
    return result;
  }

  // Calls `visit(row, source, columns)` for each row of the output. `source` is the input's row,
  // or -1, and `columns` are the sources within it.
  void for_rows(const Shape& x, const Shape& y, int threads,
                FunctionRef<void(Index, Index, std::span<const Index>)> visit) const {
    std::vector<std::vector<Index>> maps(x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) maps[axis] = sources(axis, x[axis]);
    for_ranges(y.num_elements() / y[-1], y[-1], threads, [&](Index first, Index last) {
      for (Index row = first; row < last; ++row) {
        Index source = 0, step = 1, rest = row;
        for (int axis = x.rank() - 2; axis >= 0 && source >= 0; --axis) {
          const Index from = maps[axis][rest % y[axis]];
          source = from < 0 ? -1 : source + from * step;
          step *= x[axis];
          rest /= y[axis];
        }
        visit(row, source, maps.back());
      }
    });
  }

  template <class T>
  void run(const KernelArgs& args) const {
    const Shape& shape = args.inputs[0].shape();
    const Index before = pad_width[-2];
    const auto constant = static_cast<T>(constant_value);
    for_rows(shape, args.outputs[0].shape(), args.num_threads,
             [&](Index row, Index source, std::span<const Index> columns) {
               T* const y = args.outputs[0].as<T>() + row * columns.size();
               if (source < 0) return std::fill(y, y + columns.size(), constant);
               const T* const x = args.inputs[0].as<T>() + source * shape[-1];
               const auto margin = [&](Index i) {
                 y[i] = columns[i] < 0 ? constant : x[columns[i]];
               };
               for (Index i = 0; i < before; ++i) margin(i);
               std::copy_n(x, shape[-1], y + before);
               for (Index i = before + shape[-1]; i < std::ssize(columns); ++i) margin(i);
             });
  }

  // The lowering's gradient is one slice for a constant, but many sums for the other modes.
  Tensors gradient(const GradientArgs& args) const override {
    if (mode != "constant") return KernelPair::gradient(args);
    return gradient_of_lowering(*this, args).value_or(Tensors());
  }

  // On one thread, since several rows may add to one.
  template <class T>
  void run_backward(const BackwardArgs& args) const {
    const Shape& shape = args.inputs[0].shape();
    for_rows(shape, args.output_grads[0].shape(), 1,
             [&](Index row, Index source, std::span<const Index> columns) {
               const T* const dy = args.output_grads[0].as<T>() + row * columns.size();
               for (Index i = 0; source >= 0 && i < std::ssize(columns); ++i) {
                 if (columns[i] < 0) continue;
                 args.input_grads[0].as<T>()[source * shape[-1] + columns[i]] += dy[i];
               }
             });
  }
};

void register_padding() {
  register_operator<Pad>({"Pad", {"data"}, OpKind::general, {"pad", "_npx_pad"}});
}

const Family padding_family(register_padding);

}  // namespace
}  // namespace parton::ops
