// From symbol JSON to the nodes of a file.
#include <algorithm>

#include "base/error.h"
#include "base/scoped_value.h"
#include "formats/file_kinds.h"
#include "formats/files.h"
#include "formats/guards.h"
#include "formats/json.h"
#include "formats/symbol_json.h"
#include "graph/shape_rule.h"

namespace parton {
namespace {

constexpr int max_graph_depth = 16;
constexpr std::size_t max_attributes = 1024;

std::vector<Value> read_entries(const Json& entries, std::size_t node_count) {
  std::vector<Value> values;
  for (const Json& entry : entries) {
    require(entry.is_array() && entry.size() >= 2,
            "an entry must be [node, output] or [node, output, version]");
    const std::int64_t node = integer_in(entry[0]);
    const std::int64_t output = integer_in(entry[1]);
    if (node < 0 || std::cmp_greater_equal(node, node_count) || output < 0 ||
        output >= max_outputs_of_node) {
      fail("the entry {} is out of range: there are {} nodes", entry.dump(), node_count);
    }
    values.push_back({static_cast<int>(node), static_cast<int>(output)});
  }
  return values;
}

Options read_attributes(const Json& node) {
  Options attrs;
  for (const char* key : {"param", "attr", "attrs"}) {  // Oldest first, so that the newest wins.
    if (!node.contains(key) || node[key].is_null()) continue;
    const Json& given = member(node, key, Json::value_t::object);
    require(given.size() <= max_attributes, "it has {} attributes, more than the limit of {}",
            given.size(), +max_attributes);
    for (const auto& item : given.items()) attrs.set(item.key(), text_of(item.value()));
  }
  return attrs;
}

FileDialect read_dialect(const Json& graph) {
  Options attrs;
  const auto found = graph.find("attrs");
  if (found != graph.end() && found->is_object()) {
    for (const auto& item : found->items()) {
      const Json& value = item.value();
      attrs.set(item.key(), text_of(value.is_array() && value.size() == 2 ? value[1] : value));
    }
  }
  return {attrs.get("mxnet_version", 800), attrs.get("is_np_shape", 0) != 0};
}

// Reads one file, whose graphs share its limits.
class GraphReader {
 public:
  Symbol read(std::string_view text, std::optional<FileDialect> dialect = {}) {
    const ScopedValue as_mxnet_does(ignores_stray_attributes, true);
    const Json graph = parser_.parse(text);
    dialect_ = dialect ? *dialect : read_dialect(graph);
    return read_graph(graph, 0).graph;
  }

 private:
  struct Stripped {
    Symbol graph;
    int anchors;  // How many inputs only its guards read.
  };

  RawNode read_node(const Json& node, std::size_t node_count, int depth) {
    const bool named_by_number = node.contains("name") && node["name"].is_number();
    RawNode raw{.op = text_of(member(node, "op", Json::value_t::string)),
                .name = text_of(named_by_number ? node["name"]
                                                : member(node, "name", Json::value_t::string)),
                .attrs = read_attributes(node),
                .inputs = read_entries(member(node, "inputs", Json::value_t::array), node_count)};
    if (raw.op == "_CachedOp" && raw.attrs.contains(subgraph_keys::body)) {
      const Json body = parser_.parse(raw.attrs.get<std::string>(subgraph_keys::body));
      raw.attrs.erase(subgraph_keys::body);
      const auto [graph, anchors] = read_graph(body, depth + 1);
      raw.graphs.push_back(graph);
      const std::ptrdiff_t kept = std::ssize(graph.inputs());
      if (std::ssize(raw.inputs) >= kept + anchors) {
        raw.inputs.erase(raw.inputs.begin() + kept, raw.inputs.begin() + kept + anchors);
      }
    } else if (node.contains("subgraphs") && !node["subgraphs"].is_null()) {
      for (const Json& graph : member(node, "subgraphs", Json::value_t::array)) {
        raw.graphs.push_back(read_graph(graph, depth + 1).graph);
      }
    }
    return raw;
  }

  Stripped read_graph(const Json& graph, int depth) {
    require(depth <= max_graph_depth, "graphs are nested more than {} deep", +max_graph_depth);
    require(graph.contains("nodes") && graph.contains("heads"),
            "it is JSON, but not a symbol, which has \"nodes\" and \"heads\"");
    const Json& list = member(graph, "nodes", Json::value_t::array);
    std::vector<RawNode> nodes;
    for (const Json& node : list) {
      nodes.push_back(with_context([&] { return fmt::format("node {}", nodes.size()); },
                                   [&] { return read_node(node, list.size(), depth); }));
    }
    const Json& entries = member(graph, "heads", Json::value_t::array);
    std::vector<Value> heads = with_context([] { return "\"heads\""; },
                                            [&] { return read_entries(entries, list.size()); });
    // As in MXNet, only the outer graph is taken to be as old as the file.
    upgrade_nodes(nodes, {depth == 0 ? dialect_.mxnet_version : current_mxnet_version,
                          dialect_.numpy_shapes});
    const int anchors = strip_guards(nodes, heads);
    return {assemble_graph(std::move(nodes), std::move(heads), depth == 0, outputs_), anchors};
  }

  JsonParser parser_;
  FileDialect dialect_;
  std::int64_t outputs_ = 0;
};

Symbol read_symbol_file(const InputFile& file) {
  return reading(file.path, [&] {
    const FileFormat format = format_of_file(file);
    require(!format.holds_arrays() || format.kind == FileKind::zip,
            "it holds arrays, where symbol JSON was expected; are the symbol and parameter files "
            "swapped?");
    if (format.kind != FileKind::json) format.refuse_if_known("symbol JSON");
    ByteReader in = ByteReader::open(file);
    require(in.remaining() <= max_json_bytes, "it has {} bytes, more than the limit of {} for JSON",
            in.remaining(), +max_json_bytes);
    const std::string text = as_utf8(in.read_text(in.remaining(), "the text"));
    require(format.kind == FileKind::json || text.find('\0') == std::string::npos,
            "it is a binary file, not symbol JSON");
    return GraphReader().read(text);
  });
}

}  // namespace

Symbol Symbol::from_json(std::string_view text) { return GraphReader().read(text); }

Symbol extension_json::read(std::string_view text, bool numpy_shapes) {
  return GraphReader().read(text, FileDialect{current_mxnet_version, numpy_shapes});
}

Symbol Symbol::load(const std::filesystem::path& file) { return read_symbol_file(file); }

Symbol Symbol::load(const FileBytes& file) { return read_symbol_file(file); }

}  // namespace parton
