// The nodes that are one of MXNet's layers, which backends and the trainer know by name.
#include <algorithm>

#include "base/error.h"
#include "formats/onnx/conversion.h"

namespace parton::onnx {
namespace {

using ConvertedLayer = std::optional<Operands>;

// Of a constant. Otherwise it is unknown.
Shape stored_shape(const Operand& operand) {
  return operand && operand->is_constant() ? operand->constant.shape() : Shape::unknown();
}

// What follows a layer's data is trained, even if it has one element.
ConvertedLayer with_weights(Conversion& node) {
  for (std::size_t i = 1; i < node.inputs.size(); ++i) {
    if (node.inputs[i]) node.inputs[i] = node.builder.as_weight(node.inputs[i]);
  }
  return std::nullopt;
}

// MXNet's attributes for a window, which must be padded alike on both sides.
std::optional<Options> even_window(Conversion& node, const Shape& kernel) {
  const int rank = kernel.rank();
  if (rank < 1 || rank > 3 || node.get<std::string>("auto_pad", "NOTSET") != "NOTSET") {
    return std::nullopt;
  }
  const Shape pads = node.get("pads", Shape::filled(2 * rank, 0));
  if (pads.rank() != 2 * rank || pads.slice(0, rank) != pads.slice(rank) || !pads.is_known()) {
    return std::nullopt;
  }
  return Options{{"kernel", kernel},
                 {"stride", node.get("strides", Shape::filled(rank, 1))},
                 {"pad", pads.slice(rank)}};
}

ConvertedLayer convert_conv(Conversion& node) {
  with_weights(node);
  const Shape filters = stored_shape(node.input(1));
  if (filters.rank() < 3 || filters.num_elements() == 0) return std::nullopt;
  const Shape kernel = filters.slice(2);
  std::optional<Options> attrs = even_window(node, kernel);
  if (!attrs || node.get("kernel_shape", kernel) != kernel) return std::nullopt;
  attrs->set("dilate", node.get("dilations", Shape::filled(kernel.rank(), 1)));
  attrs->set("num_filter", filters[0]);
  attrs->set("num_group", node.get("group", 1));
  attrs->set("no_bias", node.inputs.size() < 3);
  return {{node.builder.apply("Convolution", node.inputs, *attrs)}};
}

ConvertedLayer convert_gemm(Conversion& node) {
  with_weights(node);
  const Shape weight = stored_shape(node.input(1));
  const bool is_by_rows = node.get("transB", 0) != 0;
  const Operand bias = node.optional_input(2);
  if (weight.rank() != 2 || weight.num_elements() == 0 || node.get("transA", 0) != 0 ||
      node.get("alpha", 1.0) != 1 || node.get("beta", 1.0) != 1 || node.inputs.size() > 3 ||
      (bias && stored_shape(bias) != Shape{weight[is_by_rows ? 0 : 1]}) ||
      !node.input(1)->is_float) {
    return std::nullopt;
  }
  if (is_by_rows) {
    return {{node.builder.apply(
        "FullyConnected", node.inputs,
        {{"num_hidden", weight[0]}, {"flatten", false}, {"no_bias", bias == nullptr}})}};
  }
  const Operand product = node.builder.apply("_npi_matmul", {node.input(0), node.input(1)});
  return {{bias ? node.builder.apply("broadcast_add", {product, bias}) : product}};
}

Converter windowed_pool(const char* type) {
  return [=](Conversion& node) -> ConvertedLayer {
    const bool is_max = std::string_view(type) == "max";
    const auto kernel = node.get<Shape>("kernel_shape");
    const Shape ones = Shape::filled(kernel.rank(), 1);
    std::optional<Options> attrs = even_window(node, kernel);
    if (!attrs || node.num_outputs > 1 || node.get("ceil_mode", 0) != 0 ||
        node.get("dilations", ones) != ones || (is_max && !node.input(0)->is_float)) {
      return std::nullopt;
    }
    attrs->set("pool_type", type);
    if (is_max) node.note("storage_order");  // It is that of the second output.
    if (!is_max) attrs->set("count_include_pad", node.get("count_include_pad", 0) != 0);
    return {{node.builder.apply("Pooling", node.inputs, *attrs)}};
  };
}

ConvertedLayer convert_global_average(Conversion& node) {
  return {{node.builder.apply("Pooling", node.inputs,
                              {{"pool_type", "avg"}, {"global_pool", true}, {"kernel", Shape()}})}};
}

// Like Gluon's layer, it uses and gathers the batch's statistics while the block is trained.
ConvertedLayer convert_batch_norm(Conversion& node) {
  const Shape channels = stored_shape(node.input(1));
  if (node.num_outputs > 1 || node.get("training_mode", 0) != 0 || node.get("spatial", 1) != 1 ||
      node.builder.is_body() || node.inputs.size() != 5 || channels.rank() != 1 ||
      std::ranges::count(node.inputs.begin() + 1, node.inputs.end(), channels, stored_shape) != 4) {
    return std::nullopt;
  }
  return {{node.builder.apply(
      "BatchNorm",
      {node.input(0), node.builder.as_weight(node.input(1)), node.builder.as_weight(node.input(2)),
       node.builder.add_state(node.input(3)), node.builder.add_state(node.input(4))},
      {{"eps", node.get("epsilon", 1e-5F)},
       {"momentum", node.get("momentum", 0.9F)},
       {"fix_gamma", false}})}};
}

ConvertedLayer convert_layer_norm(Conversion& node) {
  with_weights(node);
  const Shape features = stored_shape(node.input(1));
  if (node.num_outputs > 1 || node.get("axis", -1) != -1 || node.get("stash_type", 1) != 1 ||
      features.rank() != 1 || features[0] <= 1 ||
      stored_shape(node.optional_input(2)) != features) {
    return std::nullopt;
  }
  return {{node.builder.apply("LayerNorm", node.inputs, {{"eps", node.get("epsilon", 1e-5F)}})}};
}

// Unless the file turns it on, it drops only while the block is trained, as Gluon's layer does.
ConvertedLayer convert_dropout(Conversion& node) {
  const std::optional<double> rate =
      node.optional_input(1) ? literal_number(node.input(1)) : node.get("ratio", 0.5);
  const std::optional<double> is_on = node.optional_input(2) ? literal_number(node.input(2)) : 0;
  if (!rate || !is_on || node.num_outputs > 1) return std::nullopt;
  if (is_on == 0) node.note("seed");
  return {{node.builder.apply("Dropout", {node.input(0)},
                              {{"p", *rate}, {"mode", is_on == 0 ? "training" : "always"}})}};
}

}  // namespace

void add_layer_converters(Converters& table) {
  table.insert({{"Conv", convert_conv},
                {"ConvTranspose", with_weights},
                {"Gemm", convert_gemm},
                {"MaxPool", windowed_pool("max")},
                {"AveragePool", windowed_pool("avg")},
                {"GlobalAveragePool", convert_global_average},
                {"BatchNormalization", convert_batch_norm},
                {"LayerNormalization", convert_layer_norm},
                {"InstanceNormalization", with_weights},
                {"PRelu", with_weights},
                {"Dropout", convert_dropout}});
}

}  // namespace parton::onnx
