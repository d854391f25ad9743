// MXNet finds these extents by running its shape rules backwards. Ours only run forwards, so this
// tries the extents of the values that such a constant meets, and keeps one that the rules accept.
#include "graph/open_extents.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "graph/analysis.h"

namespace parton {
namespace {

// Each trial is a pass over the graph. Real networks need two or three.
constexpr int max_trials = 64;

bool is_open(const Node& node) {
  if (!node.inputs().empty() || !node.kernel()) return false;
  const Shape shape = node.attrs().get("shape", Shape());
  return std::ranges::find(shape, -1) != shape.end();
}

class ExtentSearch {
 public:
  ExtentSearch(const Symbol& graph, std::span<const GraphInput> given) {
    // As variables, the open constants block only what depends on them.
    std::vector<Node> nodes = graph.nodes();
    auto next = given.begin();
    for (int index = 0; index < std::ssize(nodes); ++index) {
      Node& node = nodes[index];
      if (node.is_variable()) {
        inputs_.push_back(*next++);
      } else if (is_open(node)) {
        open_[index] = inputs_.size();
        inputs_.push_back(
            {{node.attrs().get<Shape>("shape"), node.attrs().get("dtype", DType::float32)}});
        node = Node::variable(fmt::format("open constant {}", index));
      }
    }
    graph_ = Symbol(std::move(nodes), graph.outputs());
  }

  // The shapes that were found, by node.
  std::map<int, Shape> run() {
    graph_ = graph_.infer(inputs_);
    while (advance()) {
    }
    std::map<int, Shape> shapes;
    for (const auto& [node, position] : open_) {
      if (graph_.node(node).has_specs()) shapes[node] = graph_.spec_of({node}).shape;
    }
    return shapes;
  }

 private:
  bool is_unsettled(int node) const {
    return open_.contains(node) && !graph_.node(node).has_specs();
  }

  // Settles the constants behind the first node at which any meet a value that depends on data.
  bool advance() {
    std::vector<bool> waits(graph_.nodes().size());
    for (int index = 0; index < std::ssize(waits) && trials_ < max_trials; ++index) {
      const Node& node = graph_.node(index);
      waits[index] = is_unsettled(index);
      std::vector<std::int64_t> extents;
      for (const Value input : node.inputs()) {
        if (waits[input.node]) waits[index] = true;
        const Node& source = graph_.producer(input);
        if (!source.has_specs() || source.is_constant()) continue;
        for (const std::int64_t extent : graph_.spec_of(input).shape) {
          if (std::ranges::count(extents, extent) == 0) extents.push_back(extent);
        }
      }
      if (waits[index] && settle_behind(index, extents)) return true;
    }
    return false;
  }

  bool settle_behind(int meeting, const std::vector<std::int64_t>& extents) {
    if (extents.empty()) return false;
    std::vector<bool> chosen(graph_.nodes().size(), true);  // Mostly, all want the batch size.
    const auto fits = [&](std::int64_t extent) { return try_extent(chosen, extent, meeting); };
    if (std::ranges::any_of(extents, fits)) return true;
    chosen.assign(chosen.size(), false);
    chosen[meeting] = true;
    mark_ancestors(graph_, chosen);
    return std::ranges::any_of(extents, fits);
  }

  bool try_extent(const std::vector<bool>& chosen, std::int64_t extent, int meeting) {
    if (++trials_ > max_trials) return false;
    std::vector<GraphInput> inputs = inputs_;
    for (const auto& [node, position] : open_) {
      if (!chosen[node] || !is_unsettled(node)) continue;
      Shape& shape = inputs[position].spec.shape;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] == -1) shape[axis] = extent;
      }
    }
    try {
      Symbol inferred = graph_.infer(inputs);
      if (!inferred.node(meeting).has_specs()) return false;
      graph_ = std::move(inferred);
    } catch (const Error&) {
      if (is_out_of_memory()) throw;
      return false;
    }
    inputs_ = std::move(inputs);
    return true;
  }

  Symbol graph_;
  std::vector<GraphInput> inputs_;
  std::map<int, std::size_t> open_;  // From a node to its position among the inputs.
  int trials_ = 0;
};

}  // namespace

bool has_open_extents(const Symbol& graph) { return std::ranges::any_of(graph.nodes(), is_open); }

Symbol settle_open_extents(const Symbol& graph, std::span<const GraphInput> inputs) {
  if (inputs.size() != graph.inputs().size() || !has_open_extents(graph)) return graph;
  std::vector<Node> nodes = graph.nodes();
  for (const auto& [index, shape] : ExtentSearch(graph, inputs).run()) {
    nodes[index] = nodes[index].with_attrs({{"shape", shape}});
  }
  return {std::move(nodes), graph.outputs()};
}

}  // namespace parton
