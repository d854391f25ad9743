#include "formats/spellings.h"

#include <algorithm>

#include <parton/rewrite.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/symbol_json.h"
#include "graph/analysis.h"
#include "graph/shape_rule.h"
#include "graph/splice.h"

namespace parton {
namespace {

constexpr const char* spelled_op_key = "__spells__";
constexpr std::string_view spelled_attr_prefix = "__spells_attr_";

std::optional<Symbol> spelling_of(const Node& node) {
  return node.kernel() ? node.kernel()->mxnet_spelling() : std::nullopt;
}

std::vector<Value> add_spelling(SymbolBuilder& builder, const Node& node, const Symbol& spelling) {
  Options marks{{spelled_op_key, node.op()}};
  for (const auto& [key, value] : node.attrs()) {
    marks.set(is_hidden_key(key) ? key : fmt::format("{}{}__", spelled_attr_prefix, key), value);
  }
  return splice(spelling, node.inputs(), [&](const Node& piece) {
    const Node placed = piece.with_block(node.block()).with_sequence(node.sequence());
    return builder.add_all(piece.index() == spelling.outputs()[0].node
                               ? placed.with_attrs(marks).with_name(node.name())
                               : placed.with_name(node.name() + "_" + piece.name()));
  });
}

// The values that stand for the spelling's variables, if the graph up to `last` is that spelling.
std::optional<std::vector<Value>> operands_of(const Symbol& spelling, const Symbol& graph,
                                              const Node& last) {
  std::vector<std::optional<Value>> matches(spelling.nodes().size());
  matches[spelling.outputs()[0].node] = Value{last.index()};
  for (auto piece = spelling.nodes().rbegin(); piece != spelling.nodes().rend(); ++piece) {
    const std::optional<Value>& match = matches[piece->index()];
    if (!match || piece->is_variable()) continue;
    const Node& node = graph.producer(*match);
    if (!node.kernel() || node.op() != piece->op() ||
        node.kernel()->attrs() != piece->kernel()->attrs()) {
      return std::nullopt;
    }
    for (std::size_t i = 0; i < piece->inputs().size(); ++i) {
      const Value wanted = piece->inputs()[i];
      const Value found = node.inputs()[i];
      std::optional<Value>& known = matches[wanted.node];
      const bool is_operand = spelling.producer(wanted).is_variable();
      const Value stands_for = is_operand ? found : Value{found.node};
      if (known.value_or(stands_for) != stands_for ||
          (!is_operand && found.output != wanted.output))
        return std::nullopt;
      known = stands_for;
    }
  }
  std::vector<Value> operands;
  for (const int variable : spelling.inputs()) {
    if (!matches[variable]) return std::nullopt;
    operands.push_back(matches[variable].value_or(Value()));
  }
  return operands;
}

std::optional<Node> spelled_by(const Symbol& graph, const Node& last) {
  const std::string op = last.attrs().get(spelled_op_key, "");
  if (find_operator(op) == nullptr) return std::nullopt;
  Options attrs = attrs_under(spelled_attr_prefix, last.attrs());
  const std::optional<Symbol> spelling = Operator::create(op, attrs)->mxnet_spelling();
  const auto operands = spelling ? operands_of(*spelling, graph, last) : std::nullopt;
  if (!operands) return std::nullopt;
  for (const auto& [key, value] : last.attrs()) {
    if (is_hidden_key(key) && !key.starts_with("__spells_")) attrs.set(key, value);
  }
  return Node::apply(op, last.name(), *operands, attrs).with_sequence(last.sequence());
}

}  // namespace

Symbol with_spellings(const Symbol& graph) {
  bool has_any = false;
  visit_nested(graph, [&](const Node& node) { has_any = has_any || spelling_of(node); });
  if (!has_any) return graph;
  return rewrite(graph, [](const Node& node, SymbolBuilder& builder) -> Replacement {
    if (const std::optional<Symbol> spelling = spelling_of(node)) {
      return add_spelling(builder, node, *spelling);
    }
    if (node.subgraph() != nullptr) {
      return builder.add_all(
          with_body(node, with_spellings(node.subgraph()->body)).with_sequence(node.sequence()));
    }
    if (!node.kernel() || node.nested_graphs().empty()) return std::nullopt;
    std::vector<Symbol> bodies = node.nested_graphs();
    for (Symbol& body : bodies) body = with_spellings(body);
    return builder.add_all(node.with_nested_graphs(bodies));
  });
}

Symbol without_spellings(const Symbol& graph) {
  const auto is_marked = [](const Node& node) { return node.attrs().contains(spelled_op_key); };
  if (std::ranges::none_of(graph.nodes(), is_marked)) return graph;
  std::vector<Node> nodes = graph.nodes();
  for (Node& node : nodes) {
    if (is_marked(node)) node = spelled_by(graph, node).value_or(node);
  }
  // A spelling's own dropout must go too, although it has an effect.
  const Symbol restored(std::move(nodes), graph.outputs());
  std::vector<bool> kept = reaches_outputs(restored);
  for (const int variable : restored.inputs()) kept[variable] = true;
  return keep_nodes(restored, kept);
}

}  // namespace parton
