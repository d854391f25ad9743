// Rounding keeps the order of values, so it commutes with moving them and with their maximum.
#include <algorithm>
#include <utility>

#include "passes/passes.h"

namespace parton::hpu {
namespace {

const op::Layer* as_layer(const Op& op, op::Layer::Method method) {
  const auto* const layer = op.as<op::Layer>();
  return layer != nullptr && layer->method == method ? layer : nullptr;
}

bool rounds(const Op& op) {
  return op.as<op::Quantize>() != nullptr || op.applies(Function::round_to_bfloat16);
}

class NarrowKeeper {
 public:
  NarrowKeeper(Graph& graph, const std::vector<bool>& is_read_once)
      : graph_(graph), is_read_once_(is_read_once) {}

  Value add(Op op) {
    return rounds(op)        ? rounded(op, op.inputs[0])
           : suits_codes(op) ? pooled(std::move(op))
                             : graph_.add(std::move(op));
  }

 private:
  // Whether `op` is a float32 pooling whose windows all meet the image, and whose sums of codes
  // would fit in 32 bits.
  bool suits_codes(const Op& op) const {
    const op::Layer* const layer = as_layer(op, op::Layer::Method::pooling);
    if (layer == nullptr || layer->integers) return false;
    const Geometry g = geometry_of(layer->windows, graph_.shape(op.inputs[0]), op.shape());
    const auto meets = [](const Slide& slide, Index extent, Index outputs) {
      return slide.pad < slide.kernel && (outputs - 1) * slide.stride - slide.pad < extent;
    };
    return g.taps() <= 1 << 16 && meets(g.vertical, g.height, g.output_height) &&
           meets(g.horizontal, g.width, g.output_width);
  }

  static bool is_maximum(const Op& pooling) {
    return pooling.as<op::Layer>()->pooling == WindowRow::Mode::max;
  }

  // Whether `x` is computed from codes alone. A NaN would win a maximum of floats, but not of
  // codes.
  bool lacks_nan(Value x) const {
    const Op& op = graph_.producer(x);
    const auto* const layer = op.as<op::Layer>();
    if (layer != nullptr && layer->integers)
      return !layer->integers->has_row_scales && layer->integers->group_size == 0;
    const bool only_passes_nan = op.as<op::Concatenate>() != nullptr || op.applies(Function::add) ||
                                 op.applies(Function::maximum) || op.applies(Function::clamp) ||
                                 op.applies(Function::leaky_relu) ||
                                 as_layer(op, op::Layer::Method::pooling) != nullptr;
    return op.is_constant ||
           (only_passes_nan && is_read_once_[x.node] &&
            std::ranges::all_of(op.inputs, [&](Value input) { return lacks_nan(input); }));
  }

  // Adds `op` with codes for its inputs and its result.
  Value on_codes(Op op, std::vector<Value> inputs) {
    if (auto* const layer = op.as<op::Layer>()) layer->integers.emplace();
    op.inputs = std::move(inputs);
    op.outputs[0].dtype = DType::uint8;
    return graph_.add(std::move(op));
  }

  Value pooled(Op pooling) {
    Op source = graph_.producer(pooling.inputs[0]);
    const op::Layer* const widening = as_layer(source, op::Layer::Method::dequantization);
    if (widening == nullptr) return graph_.add(std::move(pooling));
    pooling.nodes.insert(pooling.nodes.end(), source.nodes.begin(), source.nodes.end());
    if (!is_maximum(pooling)) {
      pooling.as<op::Layer>()->integers = widening->integers;
      pooling.inputs = source.inputs;
      return graph_.add(std::move(pooling));
    }
    source.outputs = pooling.outputs;
    source.inputs = {on_codes(std::move(pooling), source.inputs)};
    return graph_.add(std::move(source));
  }

  Value rounded(const Op& rounding, Value x) {
    Op source = graph_.producer(x);
    const auto* const quantize = rounding.as<op::Quantize>();
    const op::Layer* const widening = as_layer(source, op::Layer::Method::dequantization);
    if (quantize != nullptr && widening != nullptr && widening->integers &&
        widening->integers->data == quantize->to) {
      return source.inputs[0];
    }
    // Rounding to bfloat16 stays after a pooling: there are fewer values there, and it saves no
    // bytes.
    const bool commutes =
        source.as<op::Concatenate>() != nullptr || source.as<op::Reshape>() != nullptr ||
        (quantize != nullptr && suits_codes(source) && is_maximum(source) && lacks_nan(x));
    if (commutes && is_read_once_[x.node]) {
      for (Value& part : source.inputs) part = rounded(rounding, part);
      return quantize != nullptr ? on_codes(source, source.inputs) : graph_.add(std::move(source));
    }
    Op moved = rounding;
    moved.inputs = {x};
    moved.outputs[0].shape = graph_.shape(x);
    moved.is_channels_last = source.is_channels_last;
    return graph_.add(std::move(moved));
  }

  Graph& graph_;
  const std::vector<bool>& is_read_once_;  // By operation.
};

}  // namespace

void keep_narrow(Graph& graph) {
  const auto is_narrow = [](const Op& op) {
    return rounds(op) || as_layer(op, op::Layer::Method::dequantization) != nullptr;
  };
  if (std::ranges::none_of(graph.ops, is_narrow)) return;
  const Readers readers(graph);
  std::vector<bool> is_read_once;
  graph.rewrite([&](Op op, int index, Graph& into) {
    const bool once = op.outputs.size() == 1 && readers.sole({index}).has_value();
    const std::size_t known = into.ops.size();
    const Value result = NarrowKeeper(into, is_read_once).add(std::move(op));
    is_read_once.resize(into.ops.size());
    if (std::cmp_greater_equal(result.node, known)) is_read_once[result.node] = once;
    return result;
  });
  graph.prune();
}

}  // namespace parton::hpu
