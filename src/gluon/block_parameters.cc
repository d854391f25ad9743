// What a block does to all its parameters.
#include <map>
#include <set>

#include <parton/io.h>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "gluon/hybrid.h"
#include "gluon/stored_arrays.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

void collect(const Block::Impl& block, const std::string& path,
             std::vector<ParameterDict::Entry>& entries) {
  const auto add_all = [&](const std::vector<std::shared_ptr<Parameter>>& parameters) {
    for (const auto& parameter : parameters) {
      entries.emplace_back(join_path(path, parameter->name()), parameter);
    }
  };
  add_all(block.parameters);
  for (const std::unique_ptr<Block>& child : block.children) {
    collect(child->impl(), join_path(path, child->impl().name), entries);
  }
  if (block.hybrid) add_all(block.hybrid->made_parameters());
}

// What a file holds for each cell. Throws one error for all that is wrong with it.
std::map<Cell*, Tensor> match_arrays(const ParameterDict& parameters, const NamedTensors& arrays,
                                     const std::vector<std::string>& extra,
                                     const LoadOptions& options) {
  std::map<std::string, Cell*, std::less<>> cells;
  for (const auto& [path, parameter] : parameters) {
    cells.emplace(path, parameter->impl().cell.get());
  }
  std::map<Cell*, Tensor> values;
  std::string problems;
  const auto complain = [&](const std::string& problem) {
    problems += (problems.empty() ? "" : "; ") + problem;
  };
  for (const auto& [name, array] : arrays) {
    const auto found = cells.find(name);
    const TensorSpec spec = found->second->spec();
    const Tensor typed =
        options.cast_dtype ? converted(array, spec.dtype) : converted_if_exact(array, spec.dtype);
    const Tensor value = as_declared(typed, spec.shape);
    const bool fits = is_compatible(spec.shape, value.shape());
    if (!fits || value.dtype() != spec.dtype) {
      complain(fmt::format("'{}' is {} in the file, but {} in the block{}", name, array.spec(),
                           spec, fits ? " (cast_dtype converts it)" : ""));
    }
    const auto [earlier, is_first] = values.emplace(found->second, value);
    if (!is_first && !same_values(earlier->second, value)) {
      complain(fmt::format("'{}' is tied to another parameter, for which the file has other values",
                           name));
    }
  }
  std::vector<std::string> missing;
  for (const auto& [path, parameter] : parameters) {
    if (!values.contains(parameter->impl().cell.get())) missing.push_back(path);
  }
  if (!missing.empty() && !options.allow_missing) {
    complain("it lacks the parameters " + join(missing));
  }
  if (!extra.empty() && !options.ignore_extra) {
    complain("the block has no parameters named " + join(extra));
  }
  if (problems.empty() && values.empty() && !missing.empty()) {
    complain(fmt::format("none of its names is a parameter's: it has {}, and the block has '{}'",
                         extra.empty() ? "none" : "'" + extra[0] + "'", missing[0]));
  }
  if (!problems.empty()) throw Error(problems);
  return values;
}

}  // namespace

ParameterDict Block::collect_params() const {
  std::vector<ParameterDict::Entry> entries;
  collect(impl(), "", entries);
  return ParameterDict(std::move(entries));
}

void Block::initialize(const Initializer& init, bool force) {
  for (const auto& entry : collect_params()) {
    with_context([&] { return entry.first; }, [&] { entry.second->initialize(init, force); });
  }
}

void Block::share_parameters(const ParameterDict& shared) {
  const ParameterDict own = collect_params();
  for (const auto& entry : shared) {
    with_context([&] { return "share_parameters: " + entry.first; },
                 [&] { tied_shape(own.at(entry.first), *entry.second); });
  }
  for (const auto& [path, parameter] : shared) own.at(path).tie_to(*parameter);
}

void Block::cast(DType dtype) {
  require(is_floating(dtype),
          "cast: got {}, but parameters can be cast only to a floating-point type", dtype);
  const ParameterDict parameters = collect_params();
  std::map<Cell*, DType> types;
  for (const auto& [path, parameter] : parameters) {
    if (!is_floating(parameter->dtype())) continue;
    DType& type = types.try_emplace(parameter->impl().cell.get(), dtype).first->second;
    if (parameter->impl().keeps_float32) type = widened(dtype);
  }
  CellValues values;
  for (const auto& [cell, type] : types) {
    if (cell->has_value()) values.emplace_back(cell, Cell::storable(converted(cell->load(), type)));
  }
  CellSnapshot::store_together(std::move(values));
  for (const auto& [cell, type] : types) {
    if (!cell->has_value()) cell->set_dtype(type);
  }
  for (const auto& [path, parameter] : parameters) {
    if (const auto owner = parameter->impl().owner.lock()) owner->note_structure_change();
  }
}

void Block::to(const Device& device) {
  const ParameterDict parameters = collect_params();
  for (const auto& [path, parameter] : parameters) {  // Only the copies can fail.
    if (parameter->has_data()) parameter->impl().cell->load().to(device);
  }
  for (const auto& [path, parameter] : parameters) parameter->to(device);
}

void Block::save_parameters(const std::filesystem::path& file, const NameMap& names) const {
  const CellSnapshot one_version;
  NamedTensors arrays;
  std::set<std::string> taken;
  for (const auto& entry : collect_params()) {
    const std::string name = names.to_file(entry.first);
    if (name.empty()) continue;
    with_context([&] { return "save_parameters: " + entry.first; },
                 [&] {
                   require(taken.insert(name).second, "another parameter is also saved as '{}'",
                           name);
                   arrays.push_back({name, entry.second->impl().cell->load()});
                 });
  }
  save_tensors(file, arrays);
}

void Block::load_parameters(const std::filesystem::path& file, const LoadOptions& options) {
  const ParameterDict parameters = collect_params();
  std::set<std::string_view> paths;
  for (const auto& entry : parameters) paths.insert(entry.first);
  std::vector<std::string> extra;
  const NamedTensors arrays =
      load_parameter_file(file, options.names, [&](const std::string& name) {
        if (!paths.contains(name)) extra.push_back(name);
        return paths.contains(name);
      });
  std::map<Cell*, Tensor> values =
      with_context([&] { return file.string(); },
                   [&] { return match_arrays(parameters, arrays, extra, options); });
  for (auto& [cell, value] : values) value = Cell::storable(value);
  CellSnapshot::store_together({values.begin(), values.end()});
}

}  // namespace parton
