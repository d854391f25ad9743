#include "inputs.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <parton/parton.h>

#include "model.h"

namespace parton::cli {
namespace {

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

// Reads the arrays of these names, and lists the names of all.
NamedTensors read_named(const std::string& file, const std::vector<std::string>& wanted,
                        std::vector<std::string>& present) {
  NamedTensors arrays = load_tensors(file, [&](const std::string& name) {
    present.push_back(name);
    return std::ranges::count(wanted, name) > 0;
  });
  std::erase_if(arrays, [](const NamedTensor& array) { return !array.value.defined(); });
  return arrays;
}

std::string describe_arrays(std::vector<std::string> names) {
  constexpr std::size_t shown = 8;
  const std::string count = fmt::format("{} array{}", names.size(), names.size() == 1 ? "" : "s");
  std::erase(names, "");
  if (names.size() > shown) {
    names.resize(shown);
    names.emplace_back("...");
  }
  return names.empty() ? count : fmt::format("{} ({})", count, fmt::join(names, ", "));
}

Tensor read_one(const InputSource& source) {
  std::vector<std::string> present;
  // NumPy calls an array that was saved without a name "arr_0".
  NamedTensors arrays = read_named(source.file, {source.name, ""}, present);
  if (present == std::vector<std::string>{"arr_0"}) arrays = load_tensors(source.file);
  if (arrays.empty() || (arrays[0].name != source.name && present.size() > 1)) {
    throw Error(fmt::format("{}: it holds {}, and none is named '{}'", source.file,
                            describe_arrays(present), source.name));
  }
  return arrays[0].value;
}

// In the graph's order. What the graph has no use for, such as expected outputs, is not read.
void add_all(const std::string& file, const std::vector<std::string>& variables,
             std::vector<Input>& inputs) {
  std::vector<std::string> present;
  const NamedTensors arrays = read_named(file, variables, present);
  if (arrays.empty()) {
    throw Error(fmt::format(
        "{0}: it holds {1}, and none has the name of an input; say which with --input NAME={0}",
        file, describe_arrays(present)));
  }
  for (const std::string& name : variables) {
    const auto array = std::ranges::find(arrays, name, &NamedTensor::name);
    if (array != arrays.end()) inputs.push_back({name, array->value});
  }
}

}  // namespace

InputSource::InputSource(const std::string& text) {
  std::error_code unreadable;
  if (std::filesystem::is_regular_file(text, unreadable)) {
    file = text;
    return;
  }
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0 || equals + 1 == text.size()) {
    throw UsageError(fmt::format(
        "--input is '{}', but must be NAME=FILE.npy, NAME=1x3x224x224 or an .npz file that exists",
        text));
  }
  name = text.substr(0, equals);
  if (const std::optional<Shape> extents = parse_shape(text.substr(equals + 1))) {
    shape = *extents;
  } else {
    file = text.substr(equals + 1);
  }
}

std::vector<Input> read_inputs(const Arguments& arguments,
                               FunctionRef<std::vector<std::string>()> variables) {
  random::seed(0);
  const std::vector<InputSource> sources(arguments.inputs.begin(), arguments.inputs.end());
  std::vector<Input> inputs;
  for (const InputSource& source : sources) {
    if (source.file.empty()) {
      inputs.push_back({source.name, random::uniform(source.shape), true});
    } else if (!source.name.empty()) {
      inputs.push_back({source.name, read_one(source)});
    } else {
      std::vector<std::string> unnamed = variables();
      for (const InputSource& named : sources) std::erase(unnamed, named.name);
      add_all(source.file, unnamed, inputs);
    }
  }
  return inputs;
}

}  // namespace parton::cli
