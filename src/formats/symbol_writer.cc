// From a graph to symbol JSON that stock MXNet loads.
#include <algorithm>

#include <nlohmann/json.hpp>

#include <parton/io.h>
#include <parton/rewrite.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/guards.h"
#include "formats/spellings.h"
#include "formats/symbol_json.h"
#include "graph/analysis.h"
#include "graph/checks.h"
#include "graph/control.h"
#include "graph/overrides.h"

namespace parton {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::optional<Shape> declared_shape(const Node& node) {
  const char* const key = declared_shape_key(node.op());
  return key == nullptr ? std::nullopt : node.attrs().get<std::optional<Shape>>(key, {});
}

struct Dialect {
  bool numpy_mode = false;
  bool for_extension = false;
  const std::vector<std::string>* outer_states = nullptr;  // Set for a body under review.
};

void annotate_for_extension(const Node& node, const Dialect& dialect, Options& attrs) {
  if (node.has_specs()) extension_json::describe_specs(node.output_specs(), attrs);
  if (node.sequence() > 0) {
    attrs.set(extension_json::block_key, node.block());
    attrs.set(extension_json::sequence_key, node.sequence());
  }
  if (!node.is_variable() || dialect.outer_states == nullptr) return;
  const std::string source = node.attrs().get("__source__", "");
  attrs.set("isArg", !source.empty());
  attrs.set("isAux", std::ranges::count(*dialect.outer_states, source) > 0);
  if (!source.empty()) attrs.set("argName", source);
}

Options attrs_for_mxnet(const Check& check, const Options& attrs) {
  const Options known = Operator::create(check.mxnet_op)->attrs();
  Options written{{std::string(check_keys::op), check.op}};
  for (const auto& [key, value] : attrs) {
    const bool stays = known.contains(key) || is_hidden_key(key);
    written.set(stays ? key : fmt::format("{}{}__", check_keys::attr_prefix, key), value);
  }
  return written;
}

class GraphWriter {
 public:
  GraphWriter(Symbol graph, const Dialect& dialect, bool outermost)
      : graph_(std::move(graph)),
        dialect_(dialect),
        order_(depth_first_order(graph_)),
        position_(graph_.nodes().size(), -1) {
    for (int i = 0; i < std::ssize(order_); ++i) position_[order_[i]] = i;
    for (const int input : graph_.inputs()) {
      if (!outermost || position_[input] >= 0) continue;
      position_[input] = static_cast<int>(order_.size());
      order_.push_back(input);
    }
  }

  OrderedJson write() const {
    OrderedJson nodes = OrderedJson::array();
    std::vector<int> arg_nodes;
    std::vector<int> row_ptr{0};
    for (const int index : order_) {
      const Node& node = graph_.node(index);
      if (node.is_variable()) arg_nodes.push_back(position_[index]);
      row_ptr.push_back(row_ptr.back() + node.num_outputs());
      nodes.push_back(write_node(node));
    }
    OrderedJson graph;
    graph["nodes"] = std::move(nodes);
    graph["arg_nodes"] = arg_nodes;
    graph["node_row_ptr"] = row_ptr;
    graph["heads"] = write_entries(graph_.outputs());
    return graph;
  }

 private:
  OrderedJson write_entries(const std::vector<Value>& values) const {
    OrderedJson entries = OrderedJson::array();
    for (const Value value : values) {
      entries.push_back(OrderedJson::array({position_[value.node], value.output, 0}));
    }
    return entries;
  }

  Options subgraph_attrs(const Node& node) const {
    const Subgraph& subgraph = *node.subgraph();
    Options attrs;
    if (!subgraph.backend.empty()) {
      attrs.set(std::string(subgraph_keys::backend), subgraph.backend);
      attrs.set(std::string(subgraph_keys::stage), subgraph.stage);
    }
    for (const auto& [key, value] : subgraph.options) {
      attrs.set(fmt::format("{}{}__", subgraph_keys::option_prefix, key), value);
    }
    for (const auto& [key, value] : node.attrs()) {
      const bool stays = dialect_.for_extension || key == guard_key;
      attrs.set(stays ? key : fmt::format("{}{}__", subgraph_keys::attr_prefix, key), value);
    }
    return attrs;
  }

  OrderedJson write_node(const Node& node) const {
    std::string op = node.op();
    Options attrs = node.attrs();
    OrderedJson nested_graphs;
    if (node.subgraph() != nullptr) {
      const GraphWriter body(dialect_.for_extension ? inferred_body(node) : node.subgraph()->body,
                             dialect_, false);
      attrs = subgraph_attrs(node);
      if (dialect_.for_extension) {
        op = node.attrs().get(extension_json::op_key, op);
        nested_graphs.push_back(body.write());
      } else {
        attrs.set(std::string(subgraph_keys::body), body.write().dump());
      }
    } else if (const Check* const check = find_check(op); check && !dialect_.for_extension) {
      attrs = attrs_for_mxnet(*check, attrs);
      op = check->mxnet_op;
    } else if (op.starts_with(override_prefix)) {
      op.erase(0, override_prefix.size());
    } else if (op.starts_with(custom_prefix)) {
      attrs.set("op_type", op.substr(custom_prefix.size()));
      op = "Custom";
    } else if (std::optional<Shape> shape = declared_shape(node); shape && !dialect_.numpy_mode) {
      for (int axis = 0; axis < shape->rank(); ++axis) {
        (*shape)[axis] = std::max<std::int64_t>((*shape)[axis], 0);
      }
      if (shape->rank() == 0) attrs.set(scalar_key, 1);
      attrs.set(declared_shape_key(op), shape->rank() == 0 ? Shape{1} : *shape);
    }
    if (dialect_.for_extension) annotate_for_extension(node, dialect_, attrs);
    for (const Symbol& nested : node.nested_graphs()) {
      nested_graphs.push_back(GraphWriter(as_exported(nested), dialect_, false).write());
    }
    OrderedJson json{{"op", op}, {"name", node.name()}};
    for (const auto& [key, value] : attrs) json["attrs"][key] = value;
    json["inputs"] = write_entries(inputs_in_file_order(node));
    if (!nested_graphs.empty()) json["subgraphs"] = std::move(nested_graphs);
    return json;
  }

  Symbol graph_;
  Dialect dialect_;
  std::vector<int> order_;
  std::vector<int> position_;
};

// One node to a line: short enough to read, and good for diffs.
std::string print(const OrderedJson& graph) {
  std::string text = "{\n  \"nodes\": [";
  const char* separator = "\n    ";
  for (const OrderedJson& node : graph["nodes"])
    text += std::exchange(separator, ",\n    ") + node.dump();
  text += "\n  ]";
  for (const auto& item : graph.items()) {
    if (item.key() != "nodes") {
      text += fmt::format(",\n  \"{}\": {}", item.key(), item.value().dump());
    }
  }
  return text + "\n}\n";
}

bool declares_scalar(const Node& node) { return declared_shape(node) == Shape{}; }

// Whether the results are the same if each declared scalar is an array of one element.
bool scalars_only_broadcast(const Symbol& partitioned) {
  const Symbol graph = flatten_subgraphs(partitioned);
  std::vector<bool> may_be_scalar;
  for (const Node& node : graph.nodes()) {
    const auto scalars =
        std::ranges::count_if(node.inputs(), [&](Value v) { return may_be_scalar[v.node]; });
    const bool broadcasts = node.kernel() && node.kernel()->schema().kind == OpKind::elementwise;
    if (scalars > 0 && !broadcasts) return false;
    may_be_scalar.push_back(declares_scalar(node) ||
                            (scalars > 0 && scalars == std::ssize(node.inputs())));
    for (const Symbol& nested : node.nested_graphs()) {
      if (!scalars_only_broadcast(nested)) return false;
    }
  }
  return true;
}

}  // namespace

bool needs_numpy_mode(const Symbol& graph) {
  bool needed = false;
  bool has_scalars = false;
  visit_nested(graph, [&](const Node& node) {
    const std::optional<Shape> shape = declared_shape(node);
    has_scalars |= declares_scalar(node);
    needed |=
        node.op().starts_with("_np") || (shape && std::count(shape->begin(), shape->end(), 0) > 0);
  });
  return needed || (has_scalars && !scalars_only_broadcast(graph));
}

std::string symbol_json(const Symbol& source, const std::vector<std::string>& data_names) {
  const bool numpy_mode = needs_numpy_mode(source);
  try {
    const Symbol guarded = with_guards(with_spellings(as_exported(source)), data_names);
    OrderedJson graph = GraphWriter(guarded, {numpy_mode}, true).write();
    if (numpy_mode) graph["attrs"]["is_np_shape"] = OrderedJson::array({"int", 1});
    graph["attrs"]["mxnet_version"] = OrderedJson::array({"int", current_mxnet_version});
    return print(graph);
  } catch (const OrderedJson::exception&) {
    fail("a name or an attribute in the graph is not valid UTF-8, so JSON cannot hold it");
  }
}

std::string Symbol::to_json() const { return symbol_json(*this, inputs_named_data(*this)); }

void extension_json::describe_specs(const TensorSpecs& specs, Options& attrs) {
  OrderedJson shapes = OrderedJson::array();
  OrderedJson dtypes = OrderedJson::array();
  for (const TensorSpec& spec : specs) {
    shapes.push_back(std::vector(spec.shape.begin(), spec.shape.end()));
    dtypes.push_back(mxnet_flag(spec.dtype));
  }
  attrs.set("__ext_shape__", shapes.dump());
  attrs.set("__ext_dtype__", dtypes.dump());
}

std::string extension_json::write(const Symbol& graph, const std::vector<std::string>* states) {
  const Dialect dialect{needs_numpy_mode(graph), true, states};
  return GraphWriter(graph, dialect, states == nullptr).write().dump();
}

void Symbol::save(const std::filesystem::path& file) const { save_text(file, to_json()); }

}  // namespace parton
