// From the nodes of a file to a graph.
#include <algorithm>
#include <unordered_map>

#include <parton/rewrite.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/guards.h"
#include "formats/mkldnn_nodes.h"
#include "formats/spellings.h"
#include "formats/symbol_json.h"
#include "graph/checks.h"
#include "graph/overrides.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

constexpr std::int64_t max_outputs_in_file = 16'000'000;

// What the heads depend on, depth-first and each node after its inputs: MXNet's order, on which
// the inputs of a nested graph depend. The file's own order may be any.
std::vector<int> reachable_order(const std::vector<RawNode>& nodes,
                                 const std::vector<Value>& heads) {
  enum class Mark { unseen, open, done };
  std::vector<Mark> marks(nodes.size());
  std::vector<int> order;
  std::vector<std::pair<int, std::size_t>> stack;
  const auto enter = [&](int node) {
    require(marks[node] != Mark::open, "node '{}' depends on itself: the graph has a cycle",
            nodes[node].name);
    if (marks[node] == Mark::done) return;
    marks[node] = Mark::open;
    stack.emplace_back(node, 0);
  };
  for (const Value head : heads) {
    for (enter(head.node); !stack.empty();) {
      auto& [node, next] = stack.back();
      if (next < nodes[node].inputs.size()) {
        enter(nodes[node].inputs[next++].node);
        continue;
      }
      marks[node] = Mark::done;
      order.push_back(node);
      stack.pop_back();
    }
  }
  return order;
}

Node make_check(const RawNode& raw, const Check& check) {
  Options attrs = attrs_under(check_keys::attr_prefix, raw.attrs);
  for (const auto& [key, value] : raw.attrs) {
    if (key != check_keys::op && !key.starts_with(check_keys::attr_prefix)) attrs.set(key, value);
  }
  return Node::apply(check.op, raw.name, raw.inputs, attrs);
}

Node make_cached_op(const RawNode& raw) {
  require(raw.graphs.size() == 1, "it has no \"subgraph\" attribute");
  if (raw.attrs.contains(guard_key)) return unwrapped(raw.graphs[0], raw.inputs);
  Subgraph subgraph{raw.graphs[0], raw.attrs.get(subgraph_keys::backend, ""),
                    raw.attrs.get(subgraph_keys::stage, 0)};
  subgraph.options = attrs_under(subgraph_keys::option_prefix, raw.attrs);
  Options attrs = attrs_under(subgraph_keys::attr_prefix, raw.attrs);
  for (const auto& [key, value] : raw.attrs) {  // Those that came through an extension's pass.
    const bool is_annotation = key.starts_with("__ext_") || !is_hidden_key(key);
    if (is_annotation && !subgraph.backend.empty()) attrs.set(key, value);
  }
  return Node::call(std::move(subgraph), raw.name, raw.inputs, std::move(attrs));
}

// A node that one of MXNet's own partitioners made, and that computes what its body does.
std::optional<Node> make_foreign_subgraph(const RawNode& raw) {
  if (raw.graphs.size() != 1) return std::nullopt;
  const Symbol& body = raw.graphs[0];
  if (raw.op.starts_with("_sg_mkldnn_") || raw.op.starts_with("_sg_onednn_")) {
    if (raw.attrs.get("quantized", false)) return read_quantized_mkldnn_node(raw);
    if (raw.inputs.size() != body.inputs().size()) return std::nullopt;
    return Node::call({body}, raw.name, raw.inputs, {{mkldnn_op_key, raw.op}});
  }
  if (!raw.name.starts_with("_op")) {
    return std::nullopt;  // MXNet's name for an extension's subgraph.
  }
  Options attrs = raw.attrs;
  attrs.set(extension_json::op_key, raw.op);
  attrs.set(extension_json::inputs_key, join(body.input_names()));
  return Node::call({body, std::string(extension_backend_prefix) + raw.op}, raw.name, raw.inputs,
                    attrs);
}

Node make_node(RawNode raw, int outputs_used) {
  if (raw.op == "null") {  // Other keys are leftovers from the operator that it was made for.
    require(raw.inputs.empty(), "a variable cannot have inputs");
    Options hidden;
    for (const auto& [key, value] : raw.attrs) {
      if (is_hidden_key(key)) hidden.set(key, value);
    }
    if (raw.attrs.contains("argName")) hidden.set("__source__", raw.attrs.get("argName", ""));
    return Node::variable(raw.name, hidden);
  }
  if (raw.op == "_CachedOp" ||
      (raw.graphs.size() == 1 && raw.attrs.contains(subgraph_keys::backend))) {
    return make_cached_op(raw);
  }
  if (const Check* const check = find_check(raw.attrs.get(check_keys::op, ""))) {
    return make_check(raw, *check);
  }
  if (raw.op == "Custom") {
    const std::string replacement = std::string(custom_prefix) + raw.attrs.get("op_type", "");
    if (find_operator(replacement) != nullptr) {
      raw.op = replacement;
      raw.attrs.erase("op_type");
    }
  }
  raw.op = std::string(overridden(raw.op));
  if (find_operator(raw.op) != nullptr) {
    if (raw.graphs.empty()) return Node::apply(raw.op, raw.name, raw.inputs, raw.attrs);
    const std::shared_ptr<const Operator> op = Operator::create(raw.op, raw.attrs);
    // An extension's subgraph operator is registered too, and its graph is no part of it.
    if (dynamic_cast<const DynamicOperator*>(op.get()) == nullptr) {
      return Node::apply(raw.op, raw.name, raw.inputs, raw.attrs);
    }
    return Node::apply(create_with_graphs(raw.op, raw.attrs, raw.graphs), raw.name, raw.inputs);
  }
  if (std::optional<Node> subgraph = make_foreign_subgraph(raw)) return *subgraph;
  return Node::unknown(raw.op, raw.name, raw.inputs, raw.attrs, outputs_used, raw.graphs);
}

// Takes off what was written for an extension: shapes, which go stale, and the node's origin.
Node make_plain_node(RawNode raw, int outputs_used) {
  const std::string block = raw.attrs.get(extension_json::block_key, "");
  const int sequence = raw.attrs.get(extension_json::sequence_key, 0);
  for (const char* key : {"__ext_shape__", "__ext_dtype__", extension_json::block_key,
                          extension_json::sequence_key}) {
    raw.attrs.erase(key);
  }
  return make_node(std::move(raw), outputs_used).with_block(block).with_sequence(sequence);
}

// A few bytes can claim any number of outputs, and each takes memory in every pass.
void check_outputs(const Node& node, int used, std::int64_t& outputs_in_file) {
  require(used <= node.num_outputs(), "its output {} is used, but it has only {}", used - 1,
          node.num_outputs());
  require(node.num_outputs() <= max_outputs_of_node, "it has {} outputs, more than the limit of {}",
          node.num_outputs(), +max_outputs_of_node);
  outputs_in_file += node.num_outputs();
  require(outputs_in_file <= max_outputs_in_file,
          "the nodes have more than the limit of {} outputs in all", +max_outputs_in_file);
}

}  // namespace

Options attrs_under(std::string_view prefix, const Options& attrs) {
  Options found;
  for (const auto& [key, value] : attrs) {
    if (key.size() >= prefix.size() + 2 && key.starts_with(prefix) && key.ends_with("__")) {
      found.set(key.substr(prefix.size(), key.size() - prefix.size() - 2), value);
    }
  }
  return found;
}

Symbol assemble_graph(std::vector<RawNode> nodes, std::vector<Value> heads, bool outermost,
                      std::int64_t& outputs_in_file) {
  std::vector<int> order = reachable_order(nodes, heads);
  std::vector<int> outputs_used(nodes.size(), 1);
  const auto note_use = [&](Value v) {
    outputs_used[v.node] = std::max(outputs_used[v.node], v.output + 1);
  };
  std::ranges::for_each(heads, note_use);
  for (const int index : order) std::ranges::for_each(nodes[index].inputs, note_use);

  SymbolBuilder builder;
  // Outer variables are bound by name, so two of one name are one, and none may be renamed.
  std::unordered_map<std::string, int> variables;
  for (int index = 0; outermost && index < std::ssize(nodes); ++index) {
    if (nodes[index].op != "null") continue;
    builder.reserve_name(nodes[index].name);
    order.push_back(index);  // An input that nothing reads is still part of the signature.
  }
  std::vector<int> new_index(nodes.size(), -1);
  for (const int index : order) {
    if (new_index[index] >= 0) continue;
    RawNode& raw = nodes[index];
    if (outermost && raw.op == "null") {
      new_index[index] = variables.try_emplace(raw.name, builder.size()).first->second;
      if (new_index[index] < builder.size()) continue;
    }
    for (Value& input : raw.inputs) input.node = new_index[input.node];
    const std::string name = raw.name;
    const auto add = [&] {
      Node node = make_plain_node(std::move(raw), outputs_used[index]);
      check_outputs(node, outputs_used[index], outputs_in_file);
      return builder.add(std::move(node)).node;
    };
    new_index[index] = with_context([&] { return fmt::format("node '{}'", name); }, add);
  }
  for (Value& head : heads) head.node = new_index[head.node];
  return without_spellings(builder.build(std::move(heads)));
}

}  // namespace parton
