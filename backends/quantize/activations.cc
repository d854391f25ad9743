#include "activations.h"

#include <algorithm>
#include <set>

namespace parton::quantize {
namespace {

// A backend can compute these on codes.
bool reads_codes_well(const Node& node) {
  return is_add(node) || node.op() == "Pooling" || node.op() == "Concat";
}

// What lies between the layers of a convolutional network. A normalization ends such a stretch: it
// needs floats anyway, and what a transformer adds to its result is too delicate for 8 bits.
bool links_layers(const Node& node) {
  static const std::set<std::string, std::less<>> others{"Activation", "relu", "clip", "LeakyReLU",
                                                         "Dropout"};
  return reads_codes_well(node) || others.contains(node.op()) ||
         (node.kernel() && node.kernel()->schema().kind == OpKind::view);
}

bool is_average_pooling(const Node& node) {
  return node.op() == "Pooling" && node.attrs().get("pool_type", "") == "avg";
}

class Placer {
 public:
  Placer(const StageContext& context, const std::vector<Layer>& layers)
      : graph_(context.graph()), uses_(context.uses()) {
    for (const Layer& layer : layers) {
      if (layer.kind == Layer::Kind::embedding) continue;
      by_result_[layer.result] = &layer;
      layer_nodes_.insert(layer.node.index());
      activations_[layer.data];
      origins_[layer.result] = {&layer, ""};
      leads_to_layer_.insert(layer.data);
    }
    follow_links();
  }

  Activations place() && {
    for (const Node& node : graph_.nodes()) {
      if (!leads_to_layer_.contains({node.index()}) || by_result_.contains({node.index()}))
        continue;
      if (is_add(node)) round_shortcut(node);
      if (is_average_pooling(node)) round_between_layers(node.inputs()[0]);
    }
    for (auto& [value, activation] : activations_) activation.replaces_floats = can_replace(value);
    return std::move(activations_);
  }

 private:
  // The nearest layer before a value, and the operators since.
  struct Origin {
    const Layer* layer;
    std::string path;
  };

  void follow_links() {
    for (const Node& node : graph_.nodes()) {
      const Value result{node.index()};
      if (!links_layers(node) || by_result_.contains(result)) continue;
      const Origin* nearest = nullptr;
      for (const Value input : node.inputs()) {
        const auto origin = origins_.find(input);
        if (origin != origins_.end() &&
            (nearest == nullptr || origin->second.path.size() < nearest->path.size())) {
          nearest = &origin->second;
        }
      }
      if (nearest != nullptr) origins_[result] = {nearest->layer, nearest->path + ' ' + node.op()};
    }
    for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
      if (links_layers(*node) && leads_to_layer_.contains({node->index()})) {
        leads_to_layer_.insert(node->inputs().begin(), node->inputs().end());
      }
    }
  }

  bool can_replace(Value value) const {
    const auto needs_floats = [&](int reader) {
      return !layer_nodes_.contains(reader) && !reads_codes_well(graph_.node(reader));
    };
    return origins_.contains(value) && std::ranges::count(graph_.outputs(), value) == 0 &&
           std::ranges::none_of(uses_.consumers(value.node), needs_floats);
  }

  void round_between_layers(Value value) {
    if (!can_replace(value)) return;
    const Origin& origin = origins_.at(value);
    activations_.insert({value, {origin.layer->key + " result" + origin.path}});
  }

  // The layer that runs second adds as it stores, so only the first one's result is kept.
  void round_shortcut(const Node& add) {
    std::vector<const Layer*> layers;
    for (const Value input : add.inputs()) {
      if (!by_result_.contains(input) || activations_.contains(input)) return;
      layers.push_back(by_result_.at(input));
    }
    const auto place_of = [](const Layer* layer) { return layer->node.index(); };
    round_between_layers(std::ranges::min(layers, {}, place_of)->result);
  }

  const Symbol& graph_;
  const Uses& uses_;
  std::map<Value, const Layer*> by_result_;
  std::set<int> layer_nodes_;
  std::map<Value, Origin> origins_;
  std::set<Value> leads_to_layer_;
  Activations activations_;
};

}  // namespace

Activations place_activations(const StageContext& context, const std::vector<Layer>& layers) {
  return Placer(context, layers).place();
}

}  // namespace parton::quantize
