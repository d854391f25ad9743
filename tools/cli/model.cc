#include "model.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <parton/parton.h>

#include "inputs.h"

namespace parton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view symbol_suffix = "-symbol.json";

// PREFIX-0000.params under any epoch, or else PREFIX.params.
fs::path find_params(const fs::path& prefix) {
  constexpr std::string_view extension = ".params";
  const std::string start = prefix.filename().string() + "-";
  std::map<std::int64_t, fs::path> by_epoch;
  std::error_code unreadable;
  for (const auto& entry :
       fs::directory_iterator(prefix.has_parent_path() ? prefix.parent_path() : ".", unreadable)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(start) || !name.ends_with(extension)) continue;
    const auto epoch =
        parse_count(name.substr(start.size(), name.size() - start.size() - extension.size()));
    // A killed export may leave a link that leads nowhere.
    if (epoch && entry.exists(unreadable)) by_epoch.emplace(*epoch, prefix.parent_path() / name);
  }
  if (by_epoch.size() > 1) {
    warn(fmt::format("using {}, the latest of {} epochs; --params chooses another",
                     by_epoch.rbegin()->second.string(), by_epoch.size()));
  }
  if (!by_epoch.empty()) return by_epoch.rbegin()->second;
  const fs::path plain = prefix.string() + ".params";
  return fs::exists(plain, unreadable) ? plain : fs::path();
}

// Whether a model whose weights are of this type is better run in it than in float32.
bool is_made_for(const Symbol& graph, DType dtype) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.is_variable() ? dtype == DType::float64 && node.declared_spec().dtype == dtype
                              : node.attrs().get("dtype", "") == to_string(dtype);
  });
}

// The type that the file declares for the input, or else that of the model's weights, or float32.
DType input_type(const Symbol& graph, const Block& block, const Input& input) {
  for (const int index : graph.inputs()) {
    const Node& variable = graph.node(index);
    if (variable.name() == input.name && variable.attrs().contains("__dtype__")) {
      return variable.declared_spec().dtype;
    }
  }
  for (const auto& [path, parameter] : block.collect_params()) {
    const DType dtype = parameter->dtype();
    if (!is_floating(dtype)) continue;
    return dtype == input.value.dtype() || is_made_for(graph, dtype) ? dtype : DType::float32;
  }
  return DType::float32;
}

// NumPy's default types are float64 and int64. Floats may round, but a whole number must survive.
Tensor converted_input(const Input& input, DType dtype) {
  const Tensor& value = input.value;
  if (value.dtype() == dtype) return value;
  Tensor result = cast(value, dtype);
  const bool may_round = input.is_sample || (is_floating(value.dtype()) && is_floating(dtype));
  if (!may_round && result.to_vector<double>() != value.to_vector<double>()) {
    throw Error(
        fmt::format("input '{}' is {}, but the model takes {}, which cannot hold its values",
                    input.name, to_string(value.dtype()), to_string(dtype)));
  }
  return result;
}

SymbolBlock import(const ModelFiles& files, const std::vector<std::string>& input_names,
                   const std::vector<std::string>& output_nodes) try {
  SymbolBlock block = SymbolBlock::imports(files.symbol, input_names, files.params, output_nodes);
  const ParameterDict parameters = block.collect_params();
  if (files.random_params) {
    block.initialize(init::Xavier());
  } else if (files.params.empty() && parameters.size() > 0) {
    throw Error(
        fmt::format("{}: no parameter file is beside it, and {} of its variables have no value, "
                    "first '{}'; give --params FILE, --params random or --input",
                    files.symbol.string(), parameters.size(), parameters.begin()->first));
  }
  return block;
} catch (const Error& error) {
  if (!input_names.empty()) throw;
  throw Error(fmt::format("{} (no --input was given)", error.what()));
}

// Puts the given inputs in the order of the model's, and throws for a missing or unknown one.
std::vector<Input> in_order_of(const SymbolBlock& block, const std::vector<Input>& given,
                               const std::string& file) {
  const std::vector<std::string>& names = block.input_names();
  for (const Input& input : given) {
    if (std::ranges::count(names, input.name) == 0) {
      throw Error(fmt::format("{}: it has no input '{}'; its inputs are: {}", file, input.name,
                              fmt::join(names, ", ")));
    }
    if (std::ranges::count(given, input.name, &Input::name) > 1) {
      throw Error(fmt::format("the input '{}' is given twice", input.name));
    }
  }
  std::vector<Input> ordered;
  std::vector<std::string> missing;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(given, name, &Input::name);
    found != given.end() ? ordered.push_back(*found) : missing.push_back(name);
  }
  if (missing.empty()) return ordered;
  throw Error(fmt::format("{}: it needs --input for {}", file, fmt::join(missing, ", ")));
}

std::pair<SymbolBlock, std::vector<Input>> import_with_inputs(const Arguments& arguments) {
  if (is_onnx_file(arguments.model)) {
    SymbolBlock block = import_onnx(arguments);
    std::vector<Input> inputs = in_order_of(
        block, read_inputs(arguments, [&] { return block.input_names(); }), arguments.model);
    return {std::move(block), std::move(inputs)};
  }
  const ModelFiles files = find_files(arguments);
  std::vector<Input> inputs =
      read_inputs(arguments, [&] { return load_graph(arguments, files.symbol).input_names(); });
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const Input& input : inputs) names.push_back(input.name);
  return {import(files, names, arguments.output_nodes), std::move(inputs)};
}

// A user who times this backend would otherwise time the one that the file was exported for.
void warn_of_other_subgraphs(const Symbol& graph, const std::string& backend) {
  std::set<std::string> in_file;
  for (const Node& node : graph.nodes()) {
    const Subgraph* const subgraph = node.subgraph();
    if (subgraph != nullptr && !subgraph->backend.empty()) in_file.insert(subgraph->backend);
  }
  if (in_file.empty() || in_file.contains(backend)) return;
  warn(
      fmt::format("the file's subgraphs stay on '{}', and do not move to '{}'; parton optimize "
                  "--flatten writes a file without them",
                  fmt::join(in_file, "' and '"), backend));
}

}  // namespace

bool is_onnx_file(const fs::path& file) {
  return std::ranges::equal(file.extension().string(), std::string_view(".onnx"), {},
                            [](unsigned char letter) { return std::tolower(letter); });
}

SymbolBlock import_onnx(const Arguments& arguments) {
  if (arguments.params == "random") throw UsageError("an ONNX model has its own parameters");
  SymbolBlock block = SymbolBlock::from_onnx(arguments.model, arguments.output_nodes);
  if (!arguments.params.empty()) block.load_parameters(arguments.params);
  return block;
}

std::optional<std::int64_t> parse_count(std::string_view text) {
  std::int64_t value = 0;
  const char* const end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc() && result.ptr == end && value >= 0 ? std::optional(value)
                                                                     : std::nullopt;
}

ModelFiles find_files(const Arguments& arguments) {
  std::string prefix = arguments.model;
  fs::path symbol = prefix;
  std::error_code unreadable;
  if (prefix.ends_with(symbol_suffix)) {
    prefix.resize(prefix.size() - symbol_suffix.size());
  } else if (!fs::exists(prefix + std::string(symbol_suffix), unreadable) &&
             (fs::is_regular_file(symbol, unreadable) || symbol.extension() == ".json")) {
    prefix = fs::path(symbol).replace_extension().string();
  } else {
    symbol += symbol_suffix;
    if (fs::is_directory(prefix, unreadable) && !fs::exists(symbol, unreadable)) {
      throw Error(
          fmt::format("{}: it is a folder; name the .onnx or -symbol.json file in it", prefix));
    }
  }
  if (arguments.params == "random") return {symbol, {}, true};
  return {symbol, arguments.params.empty() ? find_params(prefix) : fs::path(arguments.params)};
}

Symbol load_graph(const Arguments& arguments, const fs::path& symbol_file) {
  const Symbol graph = Symbol::load(symbol_file);
  try {
    return arguments.output_nodes.empty() ? graph : up_to_nodes(graph, arguments.output_nodes);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", symbol_file.string(), error.what()));
  }
}

Model load_model(const Arguments& arguments, const HybridizeFlags& flags) {
  auto [block, inputs] = import_with_inputs(arguments);
  Model model{std::move(block), {}, {}};
  const Symbol graph = model.block.symbol();
  for (const Input& input : inputs) {
    model.inputs.push_back(converted_input(input, input_type(graph, model.block, input)));
  }
  model.block.hybridize(flags);
  for (const BackendCall& backend : arguments.backends) {
    if (backend.name == "cpu" && backend.options.empty()) {
      warn_of_other_subgraphs(graph, backend.name);
      continue;
    }
    const PartitionReport& report = model.reports.emplace_back(
        model.block.optimize_for(model.inputs, {.backend = backend.name}, backend.options));
    if (report.subgraphs.empty() && report.rewritten.empty() && report.added_parameters.empty()) {
      warn_of_other_subgraphs(graph, report.backend);
    }
  }
  return model;
}

}  // namespace parton::cli
