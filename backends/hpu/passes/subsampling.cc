// A strided 1x1 convolution reads only some pixels, so the operations before it need give no
// others. In a ResNet that spares three quarters of each stage's last two layers.
#include <algorithm>

#include "passes/passes.h"

namespace parton::hpu {
namespace {

using Method = op::Layer::Method;

const op::Windows* convolution_windows(const Op& op) {
  const auto* const layer = op.as<op::Layer>();
  const bool convolves = layer != nullptr && !layer->is_transposed &&
                         (layer->method == Method::convolution || layer->method == Method::direct ||
                          layer->method == Method::depthwise);
  return convolves ? &layer->windows : nullptr;
}

bool is_by_pixel(const Op& op) {
  const auto* const layer = op.as<op::Layer>();
  return op.as<op::Map>() != nullptr || op.as<op::Quantize>() != nullptr ||
         (layer != nullptr && layer->method == Method::dequantization);
}

Shape subsampled(Shape image, const Shape& steps) {
  for (int axis = -steps.rank(); axis < 0; ++axis) image[axis] = ceil_div(image[axis], steps[axis]);
  return image;
}

class Subsampling {
 public:
  explicit Subsampling(Graph& graph) : graph_(graph), steps_(graph.ops.size()) {}

  void run() {
    const Readers readers(graph_);
    for (auto index = static_cast<int>(graph_.ops.size()); index-- > 0;) {
      const Op& op = graph_.ops[index];
      if (is_by_pixel(op) ? !has_plain_operands(op) : convolution_windows(op) == nullptr) continue;
      const std::vector<int>& all = readers.of({index});
      const Shape steps = all.empty() ? Shape() : steps_read(all[0], {index});
      const auto agrees = [&](int reader) { return steps_read(reader, {index}) == steps; };
      if (steps.num_elements() > 1 && std::ranges::all_of(all, agrees)) steps_[index] = steps;
    }
    if (std::ranges::count(steps_, Shape()) < std::ssize(steps_)) rewrite();
  }

 private:
  // Whether each operand either has all the result's pixels, or is the same at every pixel.
  bool has_plain_operands(const Op& op) const {
    const int axes = op.shape().rank() - 2;
    return axes > 0 && std::ranges::all_of(op.inputs, [&](Value input) {
             const Shape& shape = graph_.shape(input);
             return shape == op.shape() ||
                    shape.slice(std::max(shape.rank() - axes, 0)).num_elements() == 1;
           });
  }

  // How far apart the pixels are that `reader` needs of an image. Empty if that is not known.
  Shape steps_read(int reader, Value image) const {
    if (reader == Readers::graph_output) return {};
    const Op& op = graph_.ops[reader];
    if (is_by_pixel(op)) return graph_.shape(image) == op.shape() ? steps_[reader] : Shape();
    const op::Windows* const windows = convolution_windows(op);
    if (windows == nullptr || windows->extents.num_elements() != 1 || op.inputs[0] != image ||
        op.inputs[1] == image || std::ranges::max(windows->before) > 0 ||
        std::ranges::max(windows->after) > 0) {
      return {};
    }
    return strides_of(reader, *windows);
  }

  Shape strides_of(int convolution, const op::Windows& windows) const {
    Shape strides = windows.strides;
    for (int axis = 0; axis < steps_[convolution].rank(); ++axis)
      strides[axis] *= steps_[convolution][axis];
    return strides;
  }

  void rewrite() {
    std::vector<bool> reads_subsampled;
    for (const Op& op : graph_.ops)
      reads_subsampled.push_back(!op.inputs.empty() && steps_[op.inputs[0].node].rank() > 0);
    graph_.rewrite([&](Op op, int index, Graph& into) {
      const Shape& steps = steps_[index];
      if (convolution_windows(op) != nullptr) {
        op::Windows& windows = op.as<op::Layer>()->windows;
        windows.strides = reads_subsampled[index] ? Shape::filled(windows.strides.rank(), 1)
                                                  : strides_of(index, windows);
      } else if (steps.rank() > 0) {
        for (Value& input : op.inputs) {
          if (into.shape(input) == op.shape()) input = sliced(into, op, input, steps);
        }
      }
      if (steps.rank() > 0) op.outputs[0].shape = subsampled(op.shape(), steps);
      return into.add(std::move(op));
    });
  }

  static Value sliced(Graph& graph, const Op& reader, Value image, const Shape& steps) {
    const auto [shape, dtype] = graph.spec(image);
    op::Slice slice{Shape::filled(shape.rank(), 0), Shape::filled(shape.rank(), 1)};
    for (int axis = -steps.rank(); axis < 0; ++axis) slice.step[axis] = steps[axis];
    const Value part = graph.add_part(reader, slice, {image}, subsampled(shape, steps));
    graph.ops[part.node].outputs[0].dtype = dtype;
    return part;
  }

  Graph& graph_;
  std::vector<Shape> steps_;  // By operation. Empty where all pixels are needed.
};

}  // namespace

void skip_unread_pixels(Graph& graph) { Subsampling(graph).run(); }

}  // namespace parton::hpu
