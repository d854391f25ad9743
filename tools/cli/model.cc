#include "model.h"

#include <algorithm>
#include <charconv>
#include <map>

#include <fmt/core.h>

#include <parton/parton.h>

namespace parton::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view symbol_suffix = "-symbol.json";

std::optional<std::int64_t> parse_count(std::string_view text) {
  std::int64_t value = 0;
  const char* const end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc() && result.ptr == end && value >= 0 ? std::optional(value)
                                                                     : std::nullopt;
}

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
    if (epoch) by_epoch.emplace(*epoch, prefix.parent_path() / name);
  }
  if (by_epoch.size() > 1) {
    warn(fmt::format("using {}, the latest of {} epochs; --params chooses another",
                     by_epoch.rbegin()->second.string(), by_epoch.size()));
  }
  if (!by_epoch.empty()) return by_epoch.rbegin()->second;
  const fs::path plain = prefix.string() + ".params";
  return fs::exists(plain, unreadable) ? plain : fs::path();
}

Tensor read_input(const std::string& name, const std::string& source) {
  if (const std::optional<Shape> shape = parse_shape(source)) return random::uniform(*shape);
  const NamedTensors arrays = load_tensors(source);
  if (arrays.size() == 1 && arrays[0].value.defined()) return arrays[0].value;
  const auto named = std::ranges::find(arrays, name, &NamedTensor::name);
  if (named == arrays.end() || !named->value.defined()) {
    throw Error(
        fmt::format("{}: it holds {} arrays, and none is named '{}'", source, arrays.size(), name));
  }
  return named->value;
}

// Whether a model whose weights are of this type is better run in it than in float32.
bool is_made_for(const Symbol& graph, DType dtype) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.is_variable() ? dtype == DType::float64 && node.declared_spec().dtype == dtype
                              : node.attrs().get("dtype", "") == to_string(dtype);
  });
}

// The type that the file declares for the input, or else that of the model's weights, or float32.
DType input_type(const Symbol& graph, const Block& block, const NamedTensor& input) {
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
Tensor converted_input(const NamedTensor& input, DType dtype, bool is_sample) {
  const Tensor& value = input.value;
  if (value.dtype() == dtype) return value;
  Tensor result = cast(value, dtype);
  const bool may_round = is_sample || (is_floating(value.dtype()) && is_floating(dtype));
  if (!may_round && result.to_vector<double>() != value.to_vector<double>()) {
    throw Error(
        fmt::format("input '{}' is {}, but the model takes {}, which cannot hold its values",
                    input.name, to_string(value.dtype()), to_string(dtype)));
  }
  return result;
}

SymbolBlock import(const ModelFiles& files, const std::vector<std::string>& input_names) try {
  SymbolBlock block = SymbolBlock::imports(files.symbol, input_names, files.params);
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

}  // namespace

std::optional<Shape> parse_shape(std::string_view text) {
  Shape shape;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find('x', start), text.size());
    const std::optional<std::int64_t> extent = parse_count(text.substr(start, end - start));
    if (!extent) return std::nullopt;
    shape.push_back(*extent);
    start = end + 1;
  }
  return shape;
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
  }
  if (arguments.params == "random") return {symbol, {}, true};
  return {symbol, arguments.params.empty() ? find_params(prefix) : fs::path(arguments.params)};
}

NamedTensors read_inputs(const Arguments& arguments) {
  random::seed(0);
  NamedTensors inputs;
  for (const std::string& text : arguments.inputs) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == text.size()) {
      throw UsageError(
          fmt::format("--input is '{}', but must be NAME=FILE.npy or NAME=1x3x224x224", text));
    }
    const std::string name = text.substr(0, equals);
    inputs.push_back({name, read_input(name, text.substr(equals + 1))});
  }
  return inputs;
}

Model load_model(const Arguments& arguments, const HybridizeFlags& flags) {
  const NamedTensors inputs = read_inputs(arguments);
  std::vector<std::string> names;
  for (const NamedTensor& input : inputs) names.push_back(input.name);
  const ModelFiles files = find_files(arguments);
  Model model{import(files, names), names, {}, {}};
  const Symbol graph = model.block.symbol();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_sample = parse_shape(arguments.inputs[i].substr(names[i].size() + 1)).has_value();
    model.inputs.push_back(
        converted_input(inputs[i], input_type(graph, model.block, inputs[i]), is_sample));
  }
  model.block.hybridize(flags);
  for (const BackendCall& backend : arguments.backends) {
    model.reports.push_back(
        model.block.optimize_for(model.inputs, {.backend = backend.name}, backend.options));
  }
  return model;
}

}  // namespace parton::cli
