#include "graph/graph_key.h"

#include <algorithm>
#include <cstdint>

namespace parton {

void GraphKey::add(const Node& node) {
  add(node.kernel() ? &node.kernel()->schema() : nullptr);
  if (!node.kernel()) add(node.op());
  if (node.is_variable()) return;
  add(node.attrs());
  const auto& [written, training, backward] = node.invocation();
  add(written);
  add(static_cast<char>((training ? 1 : 0) + (training == true ? 2 : 0) + (backward ? 4 : 0)));
  add_all(node.nested_graphs());
  if (const Subgraph* const subgraph = node.subgraph()) {
    add(subgraph->backend);
    add(subgraph->stage);
    add(subgraph->options);
    add(subgraph->weights_change);
    add(subgraph->had_effects);
    add(subgraph->body);
  }
}

void GraphKey::add(const Symbol& graph) {
  add(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    add(node.is_variable());
    if (node.is_variable()) continue;
    add(node);
    add_all(node.inputs());
  }
  add_all(graph.outputs());
}

void GraphKey::add(const GraphInput& input) {
  add(input.spec.dtype);
  add(input.spec.shape.rank());
  for (const std::int64_t extent : input.spec.shape) add(extent);
  add(static_cast<char>((input.constant ? 1 : 0) + (input.value ? 2 : 0)));
  if (input.value) add_all(*input.value);
}

void GraphKey::add(const Options& options) {
  add(options.size());
  for (const auto& [key, value] : options) {
    add(key);
    add(value);
  }
}

void GraphKey::add(std::string_view text) {
  const std::size_t size = text.size();
  char* const place = extend(sizeof size + size);
  std::memcpy(place, &size, sizeof size);
  std::copy_n(text.data(), size, place + sizeof size);
}

void GraphKey::add(Value value) { add(std::int64_t{value.node} << 32 | value.output); }

void GraphKey::add(const OpSchema* op) {
  if (scope_ == Scope::this_process) return add(reinterpret_cast<std::uintptr_t>(op));
  add(op != nullptr ? std::string_view(op->name) : std::string_view());
}

}  // namespace parton
