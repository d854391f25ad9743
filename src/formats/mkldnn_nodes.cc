// A quantized node becomes: the rounding of any float weights, an integer product with a float
// result, the float operators that follow it in the body, and the rounding of their result.
#include "formats/mkldnn_nodes.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "base/error.h"
#include "base/text.h"
#include "graph/shape_rule.h"
#include "graph/splice.h"

namespace parton {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_fused_function(const Node& node) {
  return node.inputs().size() == 1 &&
         is_among(node.op(), {"Activation", "LeakyReLU", "clip", "square", "sqrt", "exp", "abs"});
}

// Calibrated results of these are uint8.
bool is_never_negative(const Node& node) {
  const Options& attrs = node.attrs();
  if (node.op() == "clip") return attrs.get<double>("a_min") >= 0;
  if (node.op() == "Activation") {
    return is_among(attrs.get("act_type", ""), {"relu", "sigmoid", "softrelu"});
  }
  return is_among(node.op(), {"square", "sqrt", "exp", "abs"});
}

class QuantizedNodeReader {
 public:
  explicit QuantizedNodeReader(const RawNode& raw) : raw_(raw), body_(raw.graphs[0]) {
    for (const Node& node : body_.nodes()) {
      if (!node.is_variable()) chain_.push_back(&node);
    }
  }

  std::optional<Node> read() {
    if (!has_known_attributes() || !is_chain() || !has_flagged_parts()) return std::nullopt;
    const bool is_product = chain_[0]->op() == "Convolution" || chain_[0]->op() == "FullyConnected";
    const bool has_float_weights =
        chain_[0]->op() == "Convolution" || flag("channel_wise_quantize");
    const int ranged = is_product && has_float_weights ? 1 + flag("with_sum") : num_operands();
    if (std::ssize(raw_.inputs) != num_operands() + 2 * ranged) return std::nullopt;

    for (const std::string& name : body_.input_names()) builder_.add(Node::variable(name));
    for (int index = 0; index < ranged; ++index) {
      for (const char* bound : {"min", "max"}) {
        builder_.add(Node::variable(fmt::format("{}{}", bound, index)));
      }
    }
    Value y = is_product ? add_product(has_float_weights) : add_attention();
    for (std::size_t i = flag("with_bn") ? 2 : 1; i < chain_.size(); ++i) {
      std::vector<Value> inputs{y};
      if (chain_[i]->inputs().size() > 1) inputs.push_back(floats_of(coded(num_operands() - 1, 1)));
      y = builder_.add(chain_[i]->with_inputs(inputs));
    }
    return Node::call({builder_.build(add_outputs(y))}, raw_.name, raw_.inputs,
                      {{mkldnn_op_key, raw_.op}});
  }

 private:
  struct Coded {
    Value codes;
    Value min;
    Value max;
  };

  bool flag(std::string_view key) const {
    return raw_.attrs.get<std::optional<bool>>(key, {}).value_or(false);
  }
  std::optional<float> bound(std::string_view key) const {
    return raw_.attrs.get<std::optional<float>>(key, {});
  }
  bool is_calibrated() const { return bound("min_calib_range") && bound("max_calib_range"); }
  int num_operands() const { return static_cast<int>(body_.inputs().size()); }

  bool has_known_attributes() const {
    return std::ranges::all_of(raw_.attrs, [](const Options::Entry& entry) {
      return is_hidden_key(entry.first) ||
             is_among(entry.first, {"quantized", "min_calib_range", "max_calib_range", "with_bn",
                                    "with_sum", "with_act", "with_relu", "with_eltwise",
                                    "with_postsum_act", "with_postsum_relu", "enable_float_output",
                                    "channel_wise_quantize", "heads"});
    });
  }

  // Each operator reads the one before it, and then the next variables.
  bool is_chain() const {
    std::size_t variable = 0;
    std::optional<Value> latest;
    for (const Node* const node : chain_) {
      if (!node->kernel() || node->inputs().empty()) return false;
      if (latest && node->inputs()[0] != *latest) return false;
      for (std::size_t i = latest ? 1 : 0; i < node->inputs().size(); ++i) {
        if (variable == body_.inputs().size()) return false;
        if (node->inputs()[i].node != body_.inputs()[variable++]) return false;
      }
      latest = Value{node->index()};
    }
    return latest && body_.outputs() == std::vector{*latest};
  }

  // Whether the body is what the node's name and flags say.
  bool has_flagged_parts() const {
    std::size_t next = 1;
    const auto takes = [&](bool is_flagged, const auto& is_part) {
      return !is_flagged || (next < chain_.size() && is_part(*chain_[next++]));
    };
    const std::string& first = chain_[0]->op();
    if (raw_.op == "_sg_mkldnn_conv" && first == "Convolution") {
      const auto is_norm = [](const Node& node) {
        return node.op() == "BatchNorm" && node.attrs().get<int>("axis") == 1;
      };
      const auto is_sum = [](const Node& node) { return node.op() == "elemwise_add"; };
      return takes(flag("with_bn"), is_norm) &&
             takes(flag("with_act") || flag("with_relu"), is_fused_function) &&
             takes(flag("with_sum"), is_sum) &&
             takes(flag("with_postsum_act") || flag("with_postsum_relu"), is_fused_function) &&
             next == chain_.size();
    }
    if (flag("with_bn") || flag("with_sum")) return false;
    if (raw_.op == "_sg_mkldnn_fully_connected" && first == "FullyConnected") {
      return takes(flag("with_eltwise") || flag("with_relu"), is_fused_function) &&
             next == chain_.size();
    }
    return chain_.size() == 1 && raw_.op.starts_with("_sg_mkldnn_selfatt_") &&
           first == "_contrib_interleaved_matmul_" + raw_.op.substr(std::size("_sg_mkldnn"));
  }

  static std::vector<Value> variables(int first, int last) {
    std::vector<Value> values;
    while (first < last) values.push_back({first++});
    return values;
  }

  Coded coded(int operand, int range) const {
    const int min = num_operands() + 2 * range;
    return {{operand}, {min}, {min + 1}};
  }

  Value floats_of(const Coded& x) {
    return builder_.add(Node::apply("_contrib_dequantize", "dequantize", {x.codes, x.min, x.max}));
  }

  Value add_attention() {
    std::vector<Value> inputs;
    inputs.reserve(num_operands());
    for (int i = 0; i < num_operands(); ++i) inputs.push_back(floats_of(coded(i, i)));
    factors_ = {coded(0, 0), coded(num_operands() - 1, num_operands() - 1)};
    return builder_.add(chain_[0]->with_inputs(inputs));
  }

  // The codes, their magnitudes and any bias.
  std::vector<Value> add_rounded_weights() {
    Options attrs{{"no_bias", chain_[0]->attrs().get<bool>("no_bias")},
                  {"per_channel", is_calibrated() || flag("enable_float_output")},
                  {"with_bn", flag("with_bn")}};
    for (const char* key : {"eps", "fix_gamma"}) {
      if (flag("with_bn")) attrs.set(key, chain_[1]->attrs().get(key, ""));
    }
    const std::vector<Value> inputs = variables(1, num_operands() - flag("with_sum"));
    return builder_.add_all(Node::apply("_mkldnn_weights", "weights", inputs, attrs));
  }

  Value add_product(bool has_float_weights) {
    const Node& product = *chain_[0];
    const std::string op = product.op() == "Convolution" ? "_mkldnn_convolution" : "_mkldnn_dense";
    auto& [data, weight] = factors_ = {coded(0, 0), coded(1, 1)};
    std::optional<Value> bias;
    if (has_float_weights) {
      data.codes = builder_.add(Node::apply(op + "_input", "input",
                                            variables(0, static_cast<int>(product.inputs().size())),
                                            product.attrs()));
      const std::vector<Value> rounded = add_rounded_weights();
      weight = {rounded[0], rounded[1], rounded[1]};
      if (rounded.size() > 2) bias = rounded[2];
    } else if (product.inputs().size() > 2) {
      bias = floats_of(coded(2, 2));
    }
    std::vector<Value> inputs{data.codes, weight.codes, data.min, data.max, weight.min, weight.max};
    if (bias) inputs.insert(inputs.begin() + 2, *bias);
    Options attrs = product.attrs();
    attrs.set("no_bias", !bias);
    return builder_.add(Node::apply(op, product.name(), inputs, attrs));
  }

  std::vector<Value> add_outputs(Value y) {
    if (flag("enable_float_output")) return {y};
    if (!is_calibrated()) {
      const auto& [a, b] = factors_;
      return builder_.add_all(
          Node::apply("_mkldnn_sums", "sums", {y, a.codes, b.codes, a.min, a.max, b.min, b.max}));
    }
    Options attrs{{"out_type", is_never_negative(*chain_.back()) ? "uint8" : "int8"}};
    std::vector<Value> outputs(1);
    // As nodes of their own they are constants, and so are the scales that follow from them.
    for (const char* key : {"min_calib_range", "max_calib_range"}) {
      attrs.set(key, bound(key));
      outputs.push_back(builder_.add(
          Node::apply("_full", key, {}, {{"shape", Shape{1}}, {"value", bound(key)}})));
    }
    outputs[0] = builder_.add(
        flag("with_sum")
            ? Node::apply("_mkldnn_quantize_sum", "quantize", {y, {num_operands() - 1}}, attrs)
            : Node::apply("_contrib_quantize_v2", "quantize", {y}, attrs));
    return outputs;
  }

  const RawNode& raw_;
  const Symbol& body_;
  std::vector<const Node*> chain_;   // The body's operators.
  SymbolBuilder builder_;            // Its first nodes stand for the node's inputs.
  std::pair<Coded, Coded> factors_;  // Of the product.
};

}  // namespace

Symbol with_mkldnn_nodes_opened(const Symbol& graph) {
  return rewrite(graph, [](const Node& node, SymbolBuilder& builder) -> Replacement {
    if (node.subgraph() == nullptr || !node.attrs().contains(mkldnn_op_key)) return std::nullopt;
    return splice(node.subgraph()->body, node.inputs(), [&](const Node& part) {
      return builder.add_all(part.with_name(join_path(node.name(), part.name())));
    });
  });
}

std::optional<Node> read_quantized_mkldnn_node(const RawNode& raw) {
  return QuantizedNodeReader(raw).read();
}

}  // namespace parton
