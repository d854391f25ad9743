#include "layers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <variant>

namespace parton::quantize {
namespace {

using Kind = Layer::Kind;

constexpr Index most_exact_terms = 65536;

bool is_among(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op()) != ops.end();
}

bool is_product(const Node& node) { return is_among(node, {"dot", "_np_dot", "_npi_matmul"}); }

bool is_widening(const Node& node) {
  return is_among(node, {"Cast", "amp_cast"}) && node.attrs().get("dtype", "") == "float32" &&
         node.has_specs() && is_floating(node.input_specs()[0].dtype);
}

bool is_matrix_transpose(const Node& node) {
  if (node.op() != "transpose" || !node.has_specs()) return false;
  const Shape axes = node.attrs().get("axes", Shape());
  return node.input_specs()[0].shape.rank() == 2 && (axes.rank() == 0 || axes == Shape{1, 0});
}

// A node keeps its "onnx." name only where none of MXNet's operators fits its attributes.
bool lacks_quantized_form(const Node& node) {
  return is_among(node, {"Deconvolution", "RNN", "onnx.Conv", "onnx.ConvTranspose", "onnx.Gemm",
                         "onnx.RNN", "onnx.GRU", "onnx.LSTM"});
}

// What a user would call a layer with weights, whether or not it can be quantized.
bool has_weights(const Node& node) {
  if (is_product(node)) return node.is_constant_input(0) || node.is_constant_input(1);
  return is_among(node, {"FullyConnected", "Convolution", "Embedding"}) ||
         lacks_quantized_form(node);
}

bool holds_layers(const Node& node) {
  if (node.subgraph() != nullptr) {
    const Symbol body = inferred_body(node);
    return std::ranges::any_of(
        body.nodes(), [](const Node& inner) { return has_weights(inner) || holds_layers(inner); });
  }
  // The body of a loop or a branch does not tell which of its variables are parameters.
  return std::ranges::any_of(node.nested_graphs(), [](const Symbol& body) {
    return std::ranges::any_of(body.nodes(), [&](const Node& inner) {
      return has_weights(inner) || holds_layers(inner) ||
             (is_product(inner) && body.producer(inner.inputs()[1]).is_variable());
    });
  });
}

class LayerFinder {
 public:
  LayerFinder(const PassContext& context, const Settings& settings)
      : context_(context), graph_(context.graph()), settings_(settings) {}

  // Nothing unless the node gathers the rows of a constant matrix of floats.
  std::optional<Lookup> as_lookup(const Node& node) const {
    if (node.op() != "onnx.Gather" || node.inputs().size() != 2 || !node.is_constant_input(0))
      return std::nullopt;
    const auto axis = node.attrs().get<Index>("axis", 0);
    const auto [shape, dtype] = spec_of_constant(node.inputs()[0]);
    if (shape.rank() != 2 || !is_floating(dtype) || (axis != 0 && axis != -2)) return std::nullopt;
    Lookup lookup{node.op(), node.attrs()};
    lookup.attrs.set("axis", 0);
    return lookup;
  }

  // The layer, or why there is none.
  std::variant<Layer, std::string> read(const Node& node,
                                        const std::optional<Lookup>& lookup) const {
    if (const auto entry = context_.excluded_by(node)) return "excluded by '" + *entry + "'";
    if (std::string reason = lookup ? "" : obstacle_in(node); !reason.empty()) return reason;
    Layer layer = with_weights(node, lookup);
    if (std::string reason = obstacle_in(layer); !reason.empty()) return reason;
    if (layer.kind == Kind::embedding) {
      absorb_widening(layer);
    } else {
      if (node.inputs().size() == 3) layer.bias.emplace(graph_, node.inputs()[2]);
      if (layer.kind == Kind::dense && !layer.bias) absorb_bias(layer);
      absorb_normalization(layer);
    }
    return layer;
  }

 private:
  static std::string obstacle_in(const Node& node) {
    if (node.subgraph() != nullptr) return "its layers are in a subgraph from an earlier step";
    if (!node.nested_graphs().empty()) return "its layers are in a loop or a branch";
    if (lacks_quantized_form(node)) return "the operator has no quantized form";
    if (!node.is_constant_input(1)) {
      return is_product(node) ? "its weights are the left operand"
                              : "its weights depend on the inputs";
    }
    if (node.inputs().size() == 3 && !node.is_constant_input(2)) {
      return "its bias depends on the inputs";
    }
    if (node.attrs().get("transpose_a", false)) return "it transposes its data";
    if (node.attrs().get("layout", "").ends_with('C')) return "its channels are last";
    return "";
  }

  std::string obstacle_in(const Layer& layer) const {
    if (is_product(layer.node) && layer.shape.rank() != 2) return "its weights are no matrix";
    if (layer.shape.num_elements() == 0) return "it has no weights";
    const bool is_table = layer.kind == Kind::embedding;
    const DType dtype = layer.result_type;
    if (dtype != DType::float32 && !(is_table && is_floating(dtype) && size_of(dtype) == 2)) {
      return "it computes in " + to_string(dtype) + ", not in float32";
    }
    if (is_table && layer.depth() * size_of(dtype) <= layer.depth() + sizeof(float)) {
      return "its rows are too short to get smaller";
    }
    if (!is_table && settings_.group_size == 0 && layer.depth() > most_exact_terms) {
      return "its sums have " + std::to_string(layer.depth()) +
             " terms, and 32 bits hold 65536; w8 and w4 have no such limit";
    }
    return "";
  }

  TensorSpec spec_of_constant(Value value) const {
    return graph_.producer(value).has_specs() ? graph_.spec_of(value)
                                              : Constant(graph_, value).compute(context_).spec();
  }

  // The weights are taken from before any casts and transposes, so that a tied table is recognized,
  // and no wide copy of a narrow matrix is made.
  Layer with_weights(const Node& node, const std::optional<Lookup>& lookup) const {
    const Kind kind = node.op() == "Convolution"           ? Kind::convolution
                      : node.op() == "Embedding" || lookup ? Kind::embedding
                                                           : Kind::dense;
    const Value data = node.inputs()[lookup ? 1 : 0];
    Value weight = node.inputs()[lookup ? 0 : 1];
    auto [shape, dtype] = spec_of_constant(weight);
    if (node.has_specs()) {
      dtype = node.output_specs()[0].dtype;
      if (kind != Kind::embedding && dtype == DType::float32) dtype = node.input_specs()[0].dtype;
    }
    bool is_transposed = is_product(node) && !node.attrs().get("transpose_b", false);
    if (is_transposed && shape.rank() == 2) shape = {shape[1], shape[0]};
    for (;; weight = graph_.producer(weight).inputs()[0]) {
      const Node& producer = graph_.producer(weight);
      if (is_matrix_transpose(producer)) {
        is_transposed = !is_transposed;
      } else if (!is_widening(producer)) {
        break;
      }
    }
    return {kind,          node,  data,  {node.index()}, Constant(graph_, weight),
            is_transposed, shape, dtype, lookup};
  }

  const Node* sole_reader(const Layer& layer) const {
    const std::optional<int> reader = context_.uses().sole_consumer(layer.result);
    return reader && !context_.excluded_by(graph_.node(*reader)) ? &graph_.node(*reader) : nullptr;
  }

  static void absorb(Layer& layer, const Node& node) {
    layer.absorbed.push_back(node.index());
    layer.result = {node.index()};
  }

  void absorb_widening(Layer& layer) const {
    const Node* const cast = sole_reader(layer);
    if (cast == nullptr || !is_widening(*cast)) return;
    layer.result_type = DType::float32;
    absorb(layer, *cast);
  }

  void absorb_bias(Layer& layer) const {
    const Node* const add = sole_reader(layer);
    if (add == nullptr || !is_add(*add)) return;
    const int other = add->inputs()[0] == layer.result ? 1 : 0;
    if (!add->is_constant_input(other) ||
        spec_of_constant(add->inputs()[other]) != TensorSpec{{layer.rows()}}) {
      return;
    }
    layer.bias.emplace(graph_, add->inputs()[other]);
    absorb(layer, *add);
  }

  // The same graph may serve inputs of another rank, so the axis must be right for any.
  static bool is_axis_of_outputs(const Layer& layer, int axis) {
    if (layer.kind == Kind::convolution) return axis == 1 || axis == 1 - layer.shape.rank();
    return axis == -1 || (axis == 1 && layer.node.attrs().get("flatten", false));
  }

  void absorb_normalization(Layer& layer) const {
    const Node* const norm = sole_reader(layer);
    if (norm == nullptr ||
        !is_among(*norm, {"BatchNorm", "_contrib_BatchNormWithReLU", "_contrib_SyncBatchNorm"}) ||
        norm->num_outputs() != 1 || !is_axis_of_outputs(layer, norm->attrs().get("axis", 1))) {
      return;
    }
    Normalization folded{{},
                         {},
                         to_string(norm->attrs()) + norm->op(),
                         norm->op() == "_contrib_BatchNormWithReLU",
                         norm->has_effects(true)};
    std::vector<std::vector<double>> vectors;  // Gamma, beta, mean and variance.
    std::vector<std::string> names;
    for (int input = 1; input <= 4; ++input) {
      if (!norm->is_constant_input(input)) return;
      const Constant constant(graph_, norm->inputs()[input]);
      vectors.push_back(constant.compute(context_).to_vector<double>());
      if (std::ssize(vectors.back()) != layer.rows()) return;
      folded.key += constant.key;
      std::ranges::copy(constant.program.input_names(), std::back_inserter(names));
    }
    const auto epsilon = norm->attrs().get<double>("eps");
    const auto fixes_gamma = norm->attrs().get<bool>("fix_gamma");
    for (Index row = 0; row < layer.rows(); ++row) {
      const double factor =
          (fixes_gamma ? 1 : vectors[0][row]) / std::sqrt(vectors[3][row] + epsilon);
      folded.factors.push_back(factor);
      folded.shifts.push_back(vectors[1][row] - vectors[2][row] * factor);
      if (!std::isfinite(folded.shifts.back())) return;
    }
    layer.normalization = std::move(folded);
    layer.normalization_parameters = std::move(names);
    absorb(layer, *norm);
  }

  const PassContext& context_;
  const Symbol& graph_;
  const Settings& settings_;
};

void assign_keys(std::vector<Layer>& layers) {
  std::map<std::string, int> readers;
  std::map<std::string, int> members;
  for (Layer& layer : layers) {
    layer.weight_key = layer.weight.key + (layer.is_transposed ? "transposed " : "") +
                       std::to_string(layer.groups()) + '\n';
    layer.family_key = layer.weight_key + layer.node.op() + ' ' + to_string(layer.node.attrs()) +
                       (layer.bias ? layer.bias->key : "") +
                       (layer.normalization ? layer.normalization->key : "");
    layer.key = layer.family_key + " use " + std::to_string(members[layer.family_key]++);
    ++readers[layer.weight_key];
  }
  for (Layer& layer : layers) {
    layer.key += " of " + std::to_string(members[layer.family_key]);
    layer.is_alone = readers[layer.weight_key] == 1;
  }
}

}  // namespace

std::vector<std::string> Layer::parameter_names() const {
  std::vector<std::string> names = weight.program.input_names();
  if (bias) std::ranges::copy(bias->program.input_names(), std::back_inserter(names));
  std::ranges::copy(normalization_parameters, std::back_inserter(names));
  return names;
}

LayerSearch find_layers(const PassContext& context, const Settings& settings) {
  const LayerFinder finder(context, settings);
  LayerSearch search;
  for (const Node& node : context.graph().nodes()) {
    // What depends on parameters alone is computed once, and may be part of a layer's weights.
    if (node.is_constant()) continue;
    const std::optional<Lookup> lookup = finder.as_lookup(node);
    if (!lookup && !has_weights(node) && !holds_layers(node)) continue;
    std::variant<Layer, std::string> found = finder.read(node, lookup);
    if (Layer* const layer = std::get_if<Layer>(&found)) {
      search.layers.push_back(std::move(*layer));
    } else {
      search.refusals.push_back({node, std::get<std::string>(found)});
    }
  }
  assign_keys(search.layers);
  return search;
}

bool is_add(const Node& node) {
  return node.inputs().size() == 2 &&
         is_among(node, {"elemwise_add", "broadcast_add", "_npi_add", "add_n"});
}

}  // namespace parton::quantize
