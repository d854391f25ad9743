#include "layer.h"

#include <algorithm>

#include <parton/ops.h>

namespace parton::onednn {
namespace {

bool is_plain_float(const Node& node) {
  if (!node.has_specs() || node.is_constant() || node.output_specs().size() != 1 ||
      node.attrs().get("layout", "").ends_with('C')) {
    return false;
  }
  return std::ranges::all_of(node.input_specs(),
                             [](const TensorSpec& spec) { return spec.dtype == DType::float32; });
}

bool has_constant_weights(const Node& node) {
  for (int input = 1; input < std::ssize(node.inputs()); ++input) {
    if (!node.is_constant_input(input)) return false;
  }
  return is_plain_float(node);
}

// oneDNN has no window that is all padding, and its average counts padding that MXNet's does not.
bool is_supported_pooling(const Node& node) {
  const Options& attrs = node.attrs();
  const std::string type = attrs.get("pool_type", "");
  if (!is_plain_float(node) || (type != "max" && type != "avg")) return false;
  const bool is_global = attrs.get<bool>("global_pool");
  const Shape kernel =
      is_global ? node.input_specs()[0].shape.slice(2) : attrs.get<Shape>("kernel");
  constexpr std::int64_t longest_sum = 1024;  // oneDNN's are in float32, and drift.
  if (type == "avg" && kernel.num_elements() > longest_sum) return false;
  if (is_global) return true;
  for (int axis = -kernel.rank(); axis < 0; ++axis) {
    const std::int64_t pad = attrs.get<Shape>("pad")[axis];
    const std::int64_t last_start =
        (node.output_specs()[0].shape[axis] - 1) * attrs.get<Shape>("stride")[axis] - pad;
    const std::int64_t extent = node.input_specs()[0].shape[axis];
    const bool counts_padding = type == "avg" && attrs.get<bool>("count_include_pad");
    if (pad >= kernel[axis] || last_start >= extent ||
        (counts_padding && last_start + kernel[axis] > extent + pad)) {
      return false;
    }
  }
  return true;
}

bool is_channel_norm(const Node& node) {
  return has_constant_weights(node) &&
         node.input_specs()[0].shape.index_of(node.attrs().get("axis", 1)) == 1;
}

bool is_residual(const Node& node) {
  return is_plain_float(node) && node.input_specs()[0] == node.input_specs()[1];
}

bool is_fusable_activation(const Node& node) {
  const std::string type = node.attrs().get("act_type", "relu");
  if (node.op() == "clip") {
    return node.attrs().get<float>("a_min") <= node.attrs().get<float>("a_max");
  }
  return type == "relu" || type == "sigmoid" || type == "tanh" || type == "leaky" || type == "gelu";
}

}  // namespace

std::vector<Pattern> patterns() {
  const PatternLink residual{{"elemwise_add", "broadcast_add"}, true, is_residual};
  const PatternLink activation{
      {"Activation", "LeakyReLU", "relu", "sigmoid", "tanh", "clip"}, true, is_fusable_activation};
  return {{{{"Convolution"}, false, has_constant_weights},
           {{"BatchNorm", "_contrib_SyncBatchNorm"}, true, is_channel_norm},
           residual,
           activation},
          {{{"FullyConnected"}, false, has_constant_weights}, residual, activation},
          {{{"Pooling"}, false, is_supported_pooling}}};
}

std::optional<Layer> Layer::from(const Symbol& body) {
  const auto head = std::ranges::find(body.nodes(), false, &Node::is_variable);
  const Uses uses(body);
  std::vector<int> chain;
  for (const Pattern& pattern : patterns()) {
    if (chain.empty()) chain = match_chain(body, uses, head->index(), pattern);
  }
  if (chain.size() + body.inputs().size() != body.nodes().size()) return std::nullopt;

  Layer layer{body, *head};
  for (const int index : chain) {
    const Node& node = body.node(index);
    std::vector<int> inputs;
    for (const Value input : node.inputs()) {
      const auto position = std::ranges::find(body.inputs(), input.node);
      if (position != body.inputs().end()) {
        inputs.push_back(static_cast<int>(position - body.inputs().begin()));
      }
    }
    if (index == head->index()) {
      layer.head_inputs = inputs;
    } else if (node.op().ends_with("BatchNorm")) {
      layer.norm = node;
      layer.norm_inputs = inputs;
    } else if (node.op().ends_with("_add")) {
      layer.residual = inputs.at(0);
    } else {
      layer.activation = node;
    }
    layer.description +=
        (layer.description.empty() ? "" : " + ") + node.attrs().get("act_type", node.op());
  }
  return layer;
}

bool Layer::is_empty() const {
  return std::ranges::any_of(head.input_specs(),
                             [](const TensorSpec& spec) { return spec.shape.num_elements() == 0; });
}

bool Layer::ends_in_sigmoid() const {
  return activation && activation->attrs().get("act_type", activation->op()) == "sigmoid";
}

std::pair<Tensor, Tensor> Layer::folded_weights(const Tensors& weights) const {
  const Tensor& weight = weights[head_inputs[1]];
  const Tensor bias = head_inputs.size() > 2 ? weights[head_inputs[2]] : zeros({weight.shape()[0]});
  if (!norm) return {weight, bias};
  const auto statistic = [&](int index) { return weights[norm_inputs[index]]; };
  Tensor scale = rsqrt(statistic(3) + norm->attrs().get<double>("eps"));
  if (!norm->attrs().get<bool>("fix_gamma")) scale *= statistic(0);
  return {flatten(weight) * expand_dims(scale, 1), (bias - statistic(2)) * scale + statistic(1)};
}

}  // namespace parton::onednn
