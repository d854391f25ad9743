// Describing a model without running it. It works on files that cannot be run, too.
#include <algorithm>
#include <iostream>
#include <map>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <parton/error.h>
#include <parton/rewrite.h>

#include "commands.h"
#include "inputs.h"
#include "model.h"

namespace parton::cli {
namespace {

using Specs = std::map<std::string, TensorSpec>;

std::vector<Symbol> graphs_inside(const Node& node) {
  return node.subgraph() != nullptr ? std::vector{node.subgraph()->body} : node.nested_graphs();
}

void count_operators(const Symbol& graph, std::map<std::string, int>& counts) {
  for (const Node& node : graph.nodes()) {
    if (node.is_variable()) continue;
    if (node.subgraph() == nullptr) {
      const std::string custom = node.op() == "Custom" ? " " + node.attrs().get("op_type", "") : "";
      ++counts[node.op() + custom + (node.is_unknown() ? " (unknown)" : "")];
    }
    for (const Symbol& inner : graphs_inside(node)) count_operators(inner, counts);
  }
}

// A variable that is an operator's later input is a weight or a label, unless it is combined with
// the first as an equal.
std::set<int> likely_weights(const Symbol& graph) {
  std::set<int> weights;
  for (const Node& node : graph.nodes()) {
    const OpSchema* const schema = node.kernel() ? &node.kernel()->schema() : nullptr;
    const bool has_equal_inputs =
        schema != nullptr && (schema->inputs.empty() || schema->inputs[0] != "data");
    for (std::size_t i = 1; i < node.inputs().size() && !has_equal_inputs; ++i) {
      weights.insert(node.inputs()[i].node);
    }
  }
  return weights;
}

std::string spec_text(const Symbol& graph, Value value) {
  return graph.producer(value).has_specs() ? "  " + to_string(graph.spec_of(value)) : "";
}

// What an ONNX file says of an input: "int64 (batch, ?, 3)".
std::string declared_text(const Node& variable) {
  std::istringstream names(variable.attrs().get("__axis_names__", ""));
  const TensorSpec spec = variable.declared_spec();
  std::vector<std::string> axes;
  for (const std::int64_t extent : spec.shape) {
    std::string name;
    std::getline(names, name, '|');
    axes.push_back(extent >= 0 ? std::to_string(extent) : name.empty() ? "?" : name);
  }
  return fmt::format("  {}{}", to_string(spec.dtype),
                     spec.shape.rank() < 0 ? "" : fmt::format(" ({})", fmt::join(axes, ", ")));
}

void print_subgraphs(const Symbol& graph) {
  const char* heading = "subgraphs:\n";
  for (const Node& node : graph.nodes()) {
    for (const Symbol& inner : graphs_inside(node)) {
      std::map<std::string, int> counts;
      count_operators(inner, counts);
      const bool has_backend = node.subgraph() != nullptr && !node.subgraph()->backend.empty();
      std::cout << std::exchange(heading, "") << "  " << node.name() << " ("
                << (has_backend ? node.subgraph()->backend : node.op()) << "):";
      const char* separator = " ";
      for (const auto& [op, count] : counts) {
        std::cout << std::exchange(separator, ", ") << count << " x " << op;
      }
      std::cout << '\n';
    }
  }
}

struct Contents {
  ModelFiles files;
  Symbol graph;
  Specs stored{};
  std::vector<std::string> output_names{};
};

Contents read_contents(const Arguments& arguments) {
  if (is_onnx_file(arguments.model)) {
    const SymbolBlock block = import_onnx(arguments);
    Contents contents{
        {arguments.model, arguments.params.empty() ? arguments.model : arguments.params},
        block.symbol(),
        {},
        block.output_names()};
    for (const auto& [name, parameter] : block.collect_params()) {
      contents.stored.emplace(name, parameter->data().spec());
    }
    return contents;
  }
  const ModelFiles files = find_files(arguments);
  Contents contents{files, load_graph(arguments, files.symbol)};
  contents.output_names = contents.graph.output_names();
  if (files.params.empty()) return contents;
  for (const auto& [name, value] : load_parameter_file(files.params)) {
    contents.stored.emplace(name, value.spec());
  }
  return contents;
}

std::string describe_parameters(const std::filesystem::path& params, const Specs& specs) {
  if (params.empty()) return "no file found";
  std::size_t bytes = 0;
  std::int64_t values = 0;
  for (const auto& [name, spec] : specs) {
    bytes += spec.num_bytes();
    values += spec.shape.num_elements();
  }
  return fmt::format("{} ({} arrays, {} values, {:.1f} MB)", params.string(), specs.size(), values,
                     static_cast<double>(bytes) / 1e6);
}

// As a SymbolBlock does, this falls back on float32 for weights of another precision.
Symbol with_shapes(const Symbol& graph, const Specs& stored, const Specs& given) {
  std::vector<GraphInput> described;
  for (const int index : graph.inputs()) {
    const Node& variable = graph.node(index);
    const std::string& name = variable.name();
    const Shape shape = given.contains(name) ? given.at(name).shape : Shape::unknown();
    const bool is_stored = stored.contains(name) && !given.contains(name);
    described.push_back(
        {is_stored ? stored.at(name) : TensorSpec{shape, variable.declared_spec().dtype},
         is_stored});
  }
  try {
    return graph.infer(described);
  } catch (const Error&) {
    for (GraphInput& input : described) {
      if (is_floating(input.spec.dtype)) input.spec.dtype = DType::float32;
    }
    return graph.infer(described);
  }
}

// A loss head has no shape without its label, but what inference puts in its place has one.
Symbol as_it_runs(const Symbol& inferred, const Specs& stored, const Specs& given) {
  const auto has_specs = [&](Value output) { return inferred.producer(output).has_specs(); };
  if (given.empty() || std::ranges::all_of(inferred.outputs(), has_specs)) return inferred;
  std::vector<std::string> names;
  for (const auto& entry : given) names.push_back(entry.first);
  try {
    return with_shapes(SymbolBlock(inferred, names).symbol(), stored, given);
  } catch (const Error&) {
    return inferred;  // It cannot run.
  }
}

}  // namespace

int inspect(const Arguments& arguments) {
  if (arguments.pictures.empty() && (!arguments.backends.empty() || arguments.show_times)) {
    throw UsageError("--backend and --profile are for a picture; add --dot, --svg or --html");
  }
  if (std::ranges::count_if(arguments.pictures,
                            [](const auto& picture) { return picture.second.empty(); }) > 1) {
    throw UsageError("only one picture can go to standard output; give the others a file");
  }
  auto [files, graph, stored, output_names] = read_contents(arguments);

  Specs given;
  const std::vector<std::string> variables = graph.input_names();
  for (const Input& input : read_inputs(arguments, [&] { return variables; })) {
    if (std::ranges::count(variables, input.name) == 0) {
      throw Error(fmt::format("{}: the graph has no input '{}'{}", files.symbol.string(),
                              input.name, suggest(input.name, variables)));
    }
    given.emplace(input.name, input.value.spec());
  }
  const std::set<int> weights = files.params.empty() ? likely_weights(graph) : std::set<int>();
  std::vector<int> inputs;
  for (const int index : graph.inputs()) {
    const std::string& name = graph.node(index).name();
    if (given.contains(name) || (!stored.contains(name) && !weights.contains(index))) {
      inputs.push_back(index);
    }
  }
  if (!given.empty()) graph = with_shapes(graph, stored, given);

  if (!arguments.pictures.empty()) {
    std::set<std::string> names;
    for (const int input : inputs) names.insert(graph.node(input).name());
    return draw(arguments, graph, names);
  }

  std::cout << "graph: " << files.symbol.string() << '\n'
            << "parameters: " << describe_parameters(files.params, stored) << "\ninputs:\n";
  for (const int input : inputs) {
    const Node& variable = graph.node(input);
    const bool is_declared = is_onnx_file(arguments.model) && !variable.has_specs();
    std::cout << "  " << variable.name()
              << (is_declared ? declared_text(variable) : spec_text(graph, {input})) << '\n';
  }
  std::cout << "outputs:\n";
  const Symbol running = as_it_runs(graph, stored, given);
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    std::cout << "  " << output_names[i] << spec_text(running, running.outputs()[i]) << '\n';
  }
  std::map<std::string, int> counts;
  count_operators(graph, counts);
  std::cout << "operators:\n";
  for (const auto& [op, count] : counts) std::cout << fmt::format("  {:>5}  {}\n", count, op);
  print_subgraphs(graph);
  double flops = 0;
  for (const Node& node : graph.nodes()) flops += flops_of(node);
  if (flops > 0) std::cout << fmt::format("arithmetic: {:.3g} GFLOP\n", flops / 1e9);
  return 0;
}

}  // namespace parton::cli
