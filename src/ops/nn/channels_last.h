// The layouts NWC, NHWC and NDHWC, for operators that are written for channels first.
#pragma once

#include <parton/ops.h>

#include "ops/shapes.h"
#include "ops/strided.h"

namespace parton::ops {

/// `Op` has a member `layout`. If that ends in C, its first `Images` inputs and its output are
/// transposed around it.
template <class Op, int Images>
struct AnyLayout final : Op {
  TensorSpecs infer(ShapeInputs& inputs) const override {
    if (!is_last()) return Op::infer(inputs);
    const int rank = static_cast<int>(this->layout.size());
    require(inputs[0].shape.rank() == rank, "the input must have {} axes for layout {}", rank,
            this->layout);
    TensorSpecs specs(inputs.size());
    for (int i = 0; i < inputs.size(); ++i) {
      specs[i] = i == 0 ? channels_first(inputs[0]) : TensorSpec{Shape::unknown(), inputs.dtype(0)};
    }
    ShapeInputs turned(this->schema(), specs);
    const TensorSpec y = Op::infer(turned)[0];
    for (int i = 1; i < inputs.size(); ++i) {
      inputs.expect(i, i < Images ? channels_last(specs[i]) : specs[i]);
    }
    return {channels_last(y)};
  }

  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan outputs, int threads) const override {
    if (!is_last()) return Op::scratch_bytes(inputs, outputs, threads);
    TensorSpecs specs(inputs.begin(), inputs.end());
    const TensorSpec y = channels_first(outputs[0]);
    std::size_t bytes = y.num_bytes();
    for (int i = 0; i < Images; ++i) bytes += (specs[i] = channels_first(specs[i])).num_bytes();
    return bytes + Op::scratch_bytes(specs, {&y, 1}, threads);
  }

  void compute(const KernelArgs& args) const override {
    if (!is_last()) return Op::compute(args);
    KernelArgs turned = args;
    const auto take = [&](const TensorView& like) {
      const TensorView view{turned.scratch, channels_first(like.spec)};
      turned.scratch += view.spec.num_bytes();
      return view;
    };
    const auto strides = [](const TensorView& view) {
      return moved(row_major_strides(view.shape()), true);
    };
    std::vector<TensorView> inputs(args.inputs.begin(), args.inputs.end());
    for (int i = 0; i < Images; ++i) {
      inputs[i] = take(args.inputs[i]);
      copy_region(inputs[i].shape(), {args.inputs[i], strides(args.inputs[i])}, {inputs[i]},
                  args.num_threads);
    }
    const TensorView y = take(args.outputs[0]);
    turned.inputs = inputs;
    turned.outputs = {&y, 1};
    Op::compute(turned);
    copy_region(y.shape(), {y}, {args.outputs[0], strides(args.outputs[0])}, args.num_threads);
  }

  Tensors gradient(const GradientArgs& args) const override {
    if (!is_last()) return Op::gradient(args);
    return turn(Op::gradient({turn(args.inputs, Images, true), turn(args.outputs, 1, true),
                              turn(args.output_grads, 1, true), args.needed, args.training,
                              args.random_key}),
                Images, false);
  }

  Tensors lower(const LoweringArgs& args) const override {
    if (!is_last()) return Op::lower(args);
    return turn(Op::lower({turn(args.inputs, Images, true),
                           {channels_first(args.outputs[0])},
                           args.training,
                           args.random_key}),
                1, false);
  }

 private:
  bool is_last() const { return this->layout.ends_with('C'); }

  static Tensors turn(Tensors tensors, int count, bool to_first) {
    for (Tensor& x : std::span(tensors).first(count)) {
      if (!x.defined()) continue;
      Shape axes;
      while (axes.rank() < x.shape().rank()) axes.push_back(axes.rank());
      x = transpose(x, moved(axes, to_first));
    }
    return tensors;
  }

  static Shape moved(const Shape& shape, bool to_first) {
    return to_first ? joined({shape[0], shape[-1]}, shape.slice(1, shape.rank() - 1))
                    : joined(with_axis_replaced(shape, 1, {}), {shape[1]});
  }
  static TensorSpec channels_first(const TensorSpec& x) { return {moved(x.shape, true), x.dtype}; }
  static TensorSpec channels_last(const TensorSpec& x) { return {moved(x.shape, false), x.dtype}; }
};

}  // namespace parton::ops
