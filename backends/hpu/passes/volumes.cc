// A maximum, a sum and a mean over a box are each the same over its planes and then over its depth.
#include "passes/passes.h"

namespace parton::hpu {
namespace {

// Pools the volumes' planes as a batch of images, and then the depth, in images that have a pooled
// plane for each line.
class VolumePooling {
 public:
  VolumePooling(Graph& graph, const Op& op, const op::Windows& windows, WindowRow::Mode mode,
                const Shape& pooled)
      : graph_(graph), op_(op), mode_(mode), x_(graph.shape(op.inputs[0])), y_(pooled) {
    for (Shape op::Windows::*const tuple :
         {&op::Windows::extents, &op::Windows::strides, &op::Windows::before, &op::Windows::after,
          &op::Windows::dilations}) {
      const bool is_padding = tuple == &op::Windows::before || tuple == &op::Windows::after;
      across_.*tuple = (windows.*tuple).slice(1);
      deep_.*tuple = {(windows.*tuple)[0], is_padding ? 0 : 1};
    }
    across_.groups = deep_.groups = windows.groups;
    planes_ = reshape(swap_axes(op.inputs[0]), {x_[0] * x_[2], x_[1], x_[3], x_[4]});
    const Value pooled_planes = pool(across_, planes_, {x_[0] * x_[2], x_[1], y_[3], y_[4]});
    lines_ = swap_axes(reshape(pooled_planes, {x_[0], x_[2], x_[1], y_[3] * y_[4]}));
  }

  Value result() { return reshape(pool(deep_, lines_, pooled_lines()), y_); }

  Value gradient() {
    const Value of_lines = gradient_of(deep_, lines_, reshape(op_.inputs[1], pooled_lines()));
    const Value of_planes = gradient_of(
        across_, planes_, reshape(swap_axes(of_lines), {x_[0] * x_[2], x_[1], y_[3], y_[4]}));
    return swap_axes(reshape(of_planes, {x_[0], x_[2], x_[1], x_[3], x_[4]}));
  }

 private:
  Shape pooled_lines() const { return {y_[0], y_[1], y_[2], y_[3] * y_[4]}; }

  Value reshape(Value x, const Shape& shape) {
    return graph_.add_part(op_, op::Reshape{}, {x}, shape);
  }

  Value swap_axes(Value x) {
    Shape shape = graph_.shape(x);
    Shape axes = row_major(shape.rank());
    std::swap(shape[1], shape[2]);
    std::swap(axes[1], axes[2]);
    return graph_.add_part(op_, op::Transpose{axes}, {x}, shape);
  }

  Value pool(const op::Windows& windows, Value x, const Shape& shape) {
    return graph_.add_part(
        op_, op::Layer{.method = op::Layer::Method::pooling, .windows = windows, .pooling = mode_},
        {x}, shape);
  }

  Value gradient_of(const op::Windows& windows, Value x, Value output_gradient) {
    return graph_.add_part(op_, op::PoolingGradient{windows, mode_}, {x, output_gradient},
                           Shape(graph_.shape(x)));
  }

  Graph& graph_;
  const Op& op_;
  WindowRow::Mode mode_;
  Shape x_;
  Shape y_;
  op::Windows across_;
  op::Windows deep_;
  Value planes_;
  Value lines_;
};

}  // namespace

void split_volume_poolings(Graph& graph) {
  graph.rewrite([](Op op, int /*index*/, Graph& into) {
    const auto* const layer = op.as<op::Layer>();
    if (layer != nullptr && layer->method == op::Layer::Method::pooling && op.shape().rank() == 5) {
      return VolumePooling(into, op, layer->windows, layer->pooling, op.shape()).result();
    }
    if (const auto* const gradient = op.as<op::PoolingGradient>();
        gradient != nullptr && op.shape().rank() == 5) {
      return VolumePooling(into, op, gradient->windows, gradient->mode,
                           Shape(into.shape(op.inputs[1])))
          .gradient();
    }
    return into.add(std::move(op));
  });
}

}  // namespace parton::hpu
