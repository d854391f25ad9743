#include "rewriting.h"

#include <algorithm>

#include "activations.h"

namespace parton::quantize {
namespace {

class Rewriter {
 public:
  Rewriter(PassContext& context, const Quantizer& quantizer, const std::vector<Layer>& layers,
           const std::vector<const QuantizedLayer*>& forms)
      : context_(context) {
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const Layer& layer = layers[i];
      layers_[layer.node.index()] = {&layer, forms[i]};
      for (const int node : layer.absorbed) absorbed_into_[node] = layer.node.index();
      if (forms[i]->data_coding) round(layer.data, *forms[i]->data_coding);
    }
    if (roundings_.empty()) return;
    for (const auto& [value, activation] : place_activations(context, layers)) {
      if (const auto coding = quantizer.coding_of(activation.key)) round(value, *coding);
      if (roundings_.contains(value))
        roundings_[value].replaces_floats = activation.replaces_floats;
    }
  }

  Replacement replace(const Node& node, SymbolBuilder& builder) {
    std::vector<Value> results;
    if (const auto layer = layers_.find(node.index()); layer != layers_.end()) {
      results = {layer->second.result = add_layer(node, layer->second, builder)};
    } else if (absorbed_into_.contains(node.index())) {
      results = {layers_.at(absorbed_into_[node.index()]).result};
    } else {
      results = builder.add_all(node);
    }
    for (int output = 0; output < std::ssize(results); ++output) {
      const auto rounding = roundings_.find({node.index(), output});
      if (rounding == roundings_.end()) continue;
      results[output] = add_rounding(node, results[output], rounding->second, builder);
    }
    return results;
  }

 private:
  struct Replaced {
    const Layer* layer;
    const QuantizedLayer* form;
    Value result{};  // In the new graph.
  };

  // Layers that read one value agree on its coding, unless they were calibrated on different ones.
  struct Rounding {
    std::vector<AffineCoding> codings;
    std::vector<Value> codes;  // In the new graph.
    bool replaces_floats = false;
  };

  void round(Value value, const AffineCoding& coding) {
    std::vector<AffineCoding>& codings = roundings_[value].codings;
    if (std::ranges::count(codings, coding) == 0) codings.push_back(coding);
  }

  static Value add_beside(const Node& old, const std::string& op, const std::string& suffix,
                          std::vector<Value> inputs, const Options& attrs, SymbolBuilder& builder) {
    return builder.add(Node::apply(op, old.name() + suffix, std::move(inputs), attrs)
                           .with_block(old.block())
                           .with_sequence(old.sequence()));
  }

  static Value add_rounding(const Node& node, Value floats, Rounding& rounding,
                            SymbolBuilder& builder) {
    for (const AffineCoding& coding : rounding.codings) {
      rounding.codes.push_back(
          add_beside(node, "_quantize", "_quantize", {floats}, coding.attrs(), builder));
    }
    return rounding.replaces_floats
               ? add_beside(node, "_dequantize", "_dequantize", {rounding.codes[0]},
                            rounding.codings[0].attrs(), builder)
               : floats;
  }

  Value add_layer(const Node& node, const Replaced& replaced, SymbolBuilder& builder) {
    const auto& [layer, form, _] = replaced;
    std::vector<Value> inputs{node.inputs()[0]};
    if (form->lookup) {
      const Value rows = add_beside(node, "core.range", "_rows", {}, form->row_numbers(), builder);
      inputs[0] = add_beside(node, form->lookup->op, "_indices", {rows, node.inputs()[1]},
                             form->lookup->attrs, builder);
    }
    if (form->data_coding) {
      const Rounding& rounding = roundings_.at(layer->data);
      inputs[0] = rounding.codes[std::ranges::find(rounding.codings, *form->data_coding) -
                                 rounding.codings.begin()];
    }
    for (const SharedArray& array : form->arrays) {
      if (!variables_.contains(array.get())) {
        const Node variable = context_.add_state(array->name, array->value);
        array->name = variable.name();  // It is numbered if the model has that name already.
        variables_[array.get()] = builder.add(variable);
      }
      inputs.push_back(variables_[array.get()]);
    }
    Value result = add_beside(node, form->op, "", std::move(inputs), form->attrs, builder);
    if (form->rectifies) result = add_beside(node, "relu", "_relu", {result}, {}, builder);
    if (layer->result_type == DType::float32) return result;
    return add_beside(node, "Cast", "_cast", {result}, {{"dtype", layer->result_type}}, builder);
  }

  PassContext& context_;
  // The keys are of the old graph.
  std::map<int, Replaced> layers_;
  std::map<int, int> absorbed_into_;
  std::map<Value, Rounding> roundings_;
  std::map<const StoredArray*, Value> variables_;
};

Symbol without_unread(const Symbol& graph, const std::set<std::string>& variables) {
  const Uses uses(graph);
  std::vector<Node> kept;
  std::vector<int> places(graph.nodes().size());
  const auto renumbered = [&](std::vector<Value> values) {
    for (Value& value : values) value.node = places[value.node];
    return values;
  };
  for (const Node& node : graph.nodes()) {
    if (node.is_variable() && variables.contains(node.name()) && uses.count({node.index()}) == 0) {
      continue;
    }
    places[node.index()] = static_cast<int>(kept.size());
    kept.push_back(node.with_inputs(renumbered(node.inputs())));
  }
  return {std::move(kept), renumbered(graph.outputs())};
}

}  // namespace

Symbol with_quantized_layers(PassContext& context, const Quantizer& quantizer,
                             const std::vector<Layer>& layers,
                             const std::vector<const QuantizedLayer*>& forms) {
  Rewriter rewriter(context, quantizer, layers, forms);
  std::set<std::string> replaced;
  for (const Layer& layer : layers) {
    for (const std::string& name : layer.parameter_names()) replaced.insert(name);
  }
  const auto rule = [&](const Node& node, SymbolBuilder& builder) {
    return rewriter.replace(node, builder);
  };
  return without_unread(rewrite(context.graph(), rule), replaced);
}

}  // namespace parton::quantize
