// Walking a file's graphs and functions, and gathering all that stands in the way.
#include "formats/onnx/import.h"

#include <algorithm>
#include <unordered_map>

#include <fmt/ranges.h>

#include "base/dtype.h"
#include "base/error.h"
#include "formats/onnx/conversion.h"
#include "formats/onnx/node_order.h"
#include "formats/onnx/stored_tensors.h"
#include "ops/onnx/operators.h"
#include "tensor/tracing/trace.h"

namespace parton::onnx {
namespace {

// Equal problems are listed once.
class Problems {
 public:
  void add(const std::string& problem, std::string_view where) {
    const auto [entry, is_new] = entries_.try_emplace(problem, Entry{std::string(where)});
    ++entry->second.count;
  }

  void throw_if_any() const {
    constexpr std::size_t most_listed = 256;
    constexpr std::size_t longest_line = 400;
    std::string lines;
    std::size_t listed = 0;
    for (const auto& [problem, entry] : entries_) {
      if (listed++ == most_listed) lines += "\n  ...";
      if (listed > most_listed) break;
      std::string line = problem;
      if (!entry.first.empty()) line += fmt::format(", at '{}'", entry.first);
      if (entry.count > 1) line += fmt::format(" and {} more", entry.count - 1);
      lines += (entries_.size() > 1 ? "\n  " : " ") + printable(line.substr(0, longest_line));
    }
    require(entries_.empty(), "it cannot be imported:{}", lines);
  }

 private:
  struct Entry {
    std::string first;
    std::int64_t count = 0;
  };
  std::map<std::string, Entry> entries_;
};

// The names of one graph or of one call of a function.
struct NameScope {
  NameScope* outer;
  const OperatorSets& operator_sets;
  const std::map<std::string_view, const AttributeMessage*>& arguments;  // Of the function.
  std::string prefix;                                                    // For its nodes' names.
  int depth;
  std::unordered_map<std::string_view, Operand> values{};
  std::unordered_map<std::string_view, const StoredTensor*> initializers{};
};

bool has_failed(const Operand& operand) {
  return operand && operand->kind == FileValue::Kind::failed;
}

Operand failed_operand() { return make_operand({.kind = FileValue::Kind::failed}); }

std::string full_op_type(const NodeMessage& node) {
  return fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type);
}

class Importer {
 public:
  explicit Importer(const InputFile& file) : file_(file), model_(parse_model(file_.bytes())) {}

  // Throws for a file that is damaged. What cannot be converted is left in problems().
  void run(const std::vector<std::string>& wanted) {
    const GraphMessage& graph = model_.graph;
    const std::map<std::string_view, const AttributeMessage*> no_arguments;
    NameScope scope{nullptr, model_.operator_sets, no_arguments, "", 0};
    note_initializers(graph, scope);
    for (const Port& port : graph.inputs) {
      if (!scope.initializers.contains(port.name)) add_input(port, scope);
    }
    for (const StoredTensor& initializer : graph.initializers) {
      builder_.reserve_name(std::string(initializer.name));
    }
    for (const Port& port : graph.outputs) {
      if (wanted.empty()) check_port("output", port);
    }
    const Names names =
        wanted.empty() ? names_of(graph.outputs) : Names(wanted.begin(), wanted.end());
    require(!names.empty(), "its graph has no outputs");
    outputs_ = convert_nodes(graph, names, scope, builder_);
    result_.output_names.assign(names.begin(), names.end());
  }

  ImportedModel finish(bool drops_unused_inputs) && {
    problems_.throw_if_any();
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      builder_.set_name(result_.output_names[i]);
      outputs_[i] = builder_.apply("_copy", {outputs_[i]});
    }
    result_.graph = builder_.finish(outputs_, drops_unused_inputs);
    const std::vector<std::string> variables = result_.graph.input_names();
    std::erase_if(result_.input_names, [&](const std::string& name) {
      return std::ranges::count(variables, name) == 0;
    });
    fuse_quantized_layers(result_);
    return std::move(result_);
  }

 private:
  static void note_initializers(const GraphMessage& graph, NameScope& scope) {
    for (const StoredTensor& initializer : graph.initializers) {
      require(scope.initializers.emplace(initializer.name, &initializer).second,
              "two initializers are named '{}'", initializer.name);
    }
  }

  // An output need not state its type.
  bool check_port(std::string_view role, const Port& port) {
    const bool is_typed = dtype_of_code(port.element_type).has_value();
    if (port.container.empty() && (is_typed || (port.element_type == 0 && role == "output"))) {
      return true;
    }
    problems_.add(fmt::format("an {} of type {} is not supported", role,
                              port.container.empty() ? name_of_type(port.element_type)
                                                     : std::string(port.container)),
                  port.name);
    return false;
  }

  // An exporter may have built a fixed extent into the graph, so any other is refused.
  void add_input(const Port& port, NameScope& scope) {
    const std::string name(port.name);
    Operand& operand = scope.values[port.name];
    require(!name.empty() && !operand, "the name of the input '{}' is empty or not its own", name);
    operand = failed_operand();
    if (!check_port("input", port)) return;
    const DType dtype = dtype_of_code(port.element_type).value_or(DType::float32);
    Options attrs{{"__dtype__", mxnet_flag(dtype)}};
    if (port.shape.rank() >= 0) {
      attrs.set("__shape__", port.shape);
      attrs.set(axis_names_key, fmt::format("{}", fmt::join(port.axis_names, "|")));
    }
    builder_.reserve_name(name);
    operand = builder_.add_input(Node::variable(name, attrs), is_floating(dtype));
    result_.input_names.push_back(name);
    if (port.shape.rank() < 0) return;
    builder_.set_name(name + ".shape");
    operand =
        builder_.apply("_check_shape", {operand},
                       {{"what", fmt::format("the input '{}'", name)}, {"extents", port.shape}});
  }

  Operand read_constant(const StoredTensor& stored, const std::string& name) {
    const ModelFile::Constant constant = file_.read(stored);
    return constant_operand(constant.value, name, !dtype_of_code(constant.element_type));
  }

  // Initializers are read when they are first needed.
  Operand look_up(std::string_view name, NameScope& innermost) {
    for (NameScope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) {
        return found->second;
      }
      const auto stored = scope->initializers.find(name);
      if (stored == scope->initializers.end()) continue;
      Operand& operand = scope->values[name] = failed_operand();
      noting_problems("an initializer", name,
                      [&] { operand = read_constant(*stored->second, std::string(name)); });
      return operand;
    }
    problems_.add(fmt::format("there is no value '{}'", name), "");
    return failed_operand();
  }

  void noting_problems(std::string_view subject, std::string_view where, FunctionRef<void()> work) {
    try {
      work();
    } catch (const Error& error) {
      if (is_out_of_memory() || nodes_ > max_model_nodes) throw;
      if (dynamic_cast<const FollowsFromAProblem*>(&error) != nullptr) return;
      constexpr std::string_view mark = "not supported: ";
      const std::string_view text = error.what();
      const std::size_t start = text.find(mark);
      problems_.add(start == std::string_view::npos
                        ? fmt::format("{}: {}", subject, text)
                        : fmt::format("{} with {} is not supported", subject,
                                      text.substr(start + mark.size())),
                    where);
    }
  }

  Operands convert_nodes(const GraphMessage& graph, const Names& outputs, NameScope& scope,
                         GraphBuilder& builder) {
    require(scope.depth <= max_nesting, "graphs and functions are nested more than {} deep",
            +max_nesting);
    count_nodes(1 + graph.nodes.size() + graph.inputs.size() + graph.initializers.size());
    for (const NodeMessage* const node : needed_nodes(graph, outputs)) {
      const std::string name =
          scope.prefix + std::string(node->name.empty() ? node->op_type : node->name);
      Operands results;
      noting_problems(full_op_type(*node), node->name.empty() ? node->outputs[0] : node->name,
                      [&] { results = convert_node(*node, name, scope, builder); });
      for (std::size_t i = 0; i < node->outputs.size(); ++i) {
        if (node->outputs[i].empty()) continue;
        scope.values[node->outputs[i]] = i < results.size() ? results[i] : failed_operand();
      }
    }
    Operands results;
    for (const std::string_view name : outputs) results.push_back(look_up(name, scope));
    return results;
  }

  // Functions that call each other can make a small file into a huge graph.
  void count_nodes(std::size_t count) {
    nodes_ += static_cast<std::int64_t>(count);
    require(nodes_ <= max_model_nodes, "with its functions it has more than the limit of {} nodes",
            +max_model_nodes);
  }

  // With references to a function's arguments resolved. One to an absent argument is absent too.
  static std::map<std::string_view, const AttributeMessage*> attributes_of(const NodeMessage& node,
                                                                           const NameScope& scope) {
    std::map<std::string_view, const AttributeMessage*> found;
    for (const AttributeMessage& attribute : node.attributes) {
      const AttributeMessage* given = &attribute;
      if (!attribute.reference.empty()) {
        const auto argument = scope.arguments.find(attribute.reference);
        if (argument == scope.arguments.end()) continue;
        given = argument->second;
        require(!given->graph, "not supported: a graph as the argument of a function");
      }
      require(found.emplace(attribute.name, given).second, "it has two attributes named '{}'",
              attribute.name);
    }
    return found;
  }

  Operands convert_node(const NodeMessage& node, const std::string& name, NameScope& scope,
                        GraphBuilder& builder) {
    count_nodes(node.inputs.size() / 16 + node.outputs.size() / 16);
    Operands inputs;
    for (const std::string_view input : node.inputs) {
      inputs.push_back(input.empty() ? nullptr : look_up(input, scope));
    }
    while (!inputs.empty() && !inputs.back()) inputs.pop_back();
    const auto function = model_.functions.find({node.domain, node.op_type, node.overload});
    if (function != model_.functions.end()) {
      return call_function(function->second, node, inputs, name, scope, builder);
    }
    const std::string op_type = full_op_type(node);
    const auto version = scope.operator_sets.find(node.domain);
    if (!is_supported(op_type)) {
      problems_.add(fmt::format("the operator {} is not supported", op_type),
                    node.name.empty() ? node.outputs[0] : node.name);
      return {};
    }
    require(version != scope.operator_sets.end(), "the file names no operator set for it");
    if (version->second < 1 || version->second > newest_operator_set) {
      problems_.add(fmt::format("operator set {} is not supported; the newest is {}",
                                version->second, +newest_operator_set),
                    "");
      return {};
    }

    // Stand-ins for what has failed let this node's own problems show.
    const bool follows_failure = std::ranges::any_of(inputs, has_failed);
    if (follows_failure && op_type.find("Sequence") != std::string::npos) return {};
    for (Operand& input : inputs) {
      if (has_failed(input)) input = builder.add_input(Node::variable("failed"), false);
    }
    const auto convert_body = [&](const GraphMessage& graph, GraphBuilder& inner,
                                  const Operands& arguments) {
      NameScope body{&scope, scope.operator_sets, scope.arguments, scope.prefix, scope.depth + 1};
      require(graph.inputs.size() == arguments.size(), "its graph has {} inputs, expected {}",
              graph.inputs.size(), arguments.size());
      Operands outputs = convert_graph(graph, arguments, body, inner);
      if (std::ranges::any_of(outputs, has_failed)) throw FollowsFromAProblem();
      return outputs;
    };
    const auto last_output = std::find_if_not(node.outputs.rbegin(), node.outputs.rend(),
                                              [](std::string_view text) { return text.empty(); });
    Conversion conversion{.builder = builder,
                          .op_type = op_type,
                          .opset = static_cast<int>(version->second),
                          .inputs = std::move(inputs),
                          .num_outputs = static_cast<int>(node.outputs.rend() - last_output),
                          .output_name = node.outputs[0],
                          .convert_body = convert_body};
    for (const auto& [key, attribute] : attributes_of(node, scope)) {
      add_attribute(conversion, std::string(key), *attribute);
    }
    builder.set_name(name);
    const Operands outputs = convert(conversion);
    return follows_failure ? Operands() : outputs;
  }

  void add_attribute(Conversion& conversion, const std::string& key,
                     const AttributeMessage& attribute) {
    conversion.unread.insert(key);
    if (attribute.type == field::AttributeType::tensor) {
      conversion.tensors[key] = read_constant(attribute.tensor, "");
    } else if (attribute.graph) {
      conversion.graphs[key] = attribute.graph.get();
    } else {
      conversion.attrs.set(key, attribute.text);
    }
  }

  Operands convert_graph(const GraphMessage& graph, const Operands& inputs, NameScope& scope,
                         GraphBuilder& builder) {
    note_initializers(graph, scope);
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      scope.values[graph.inputs[i].name] = i < inputs.size() ? inputs[i] : nullptr;
    }
    return convert_nodes(graph, names_of(graph.outputs), scope, builder);
  }

  Operands call_function(const FunctionMessage& function, const NodeMessage& node,
                         const Operands& inputs, const std::string& name, const NameScope& caller,
                         GraphBuilder& builder) {
    require(inputs.size() <= function.body.inputs.size() &&
                node.outputs.size() <= function.body.outputs.size(),
            "it has more inputs or outputs than its function");
    std::map<std::string_view, const AttributeMessage*> arguments = attributes_of(node, caller);
    for (const AttributeMessage& usual : function.defaults) arguments.emplace(usual.name, &usual);
    NameScope scope{nullptr, function.operator_sets, arguments, name + "/", caller.depth + 1};
    return convert_graph(function.body, inputs, scope, builder);
  }

  struct FollowsFromAProblem : Error {
    FollowsFromAProblem() : Error("") {}
  };

  ModelFile file_;
  ModelMessage model_;
  ImportedModel result_;
  GraphBuilder builder_{result_.arrays};
  Operands outputs_;
  Problems problems_;
  std::int64_t nodes_ = 0;
};

}  // namespace

ImportedModel import_model(const InputFile& file, const std::vector<std::string>& outputs) {
  const TracePause eager;
  std::optional<Importer> importer;
  reading(file.path, [&] { importer.emplace(file).run(outputs); });
  // Unlike reading(), this shortens nothing: the error lists all the problems.
  return with_context([&] { return file.path.string(); },
                      [&] { return std::move(*importer).finish(!outputs.empty()); });
}

}  // namespace parton::onnx
