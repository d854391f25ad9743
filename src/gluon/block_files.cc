// Saving and loading a block's parameters.
#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/tensor_files.h"
#include "gluon/block_impl.h"
#include "gluon/stored_arrays.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// `options` with each skipped parameter's own path. A tied one would change through its other path.
LoadOptions with_skips_resolved(LoadOptions options, const ParameterDict& parameters) {
  std::set<std::string> skipped;
  for (const std::string& top : options.skip) {
    const ParameterDict below =
        with_context([] { return "skip"; }, [&] { return parameters.under(top); });
    for (const auto& entry : below) skipped.insert(entry.first);
  }
  for (const std::string& path : skipped) {
    const Parameter& parameter = parameters.at(path);
    for (const auto& [other_path, other] : parameters) {
      require(!parameter.is_tied_to(*other) || skipped.contains(other_path),
              "skip: '{}' is tied to '{}', which is not skipped", path, other_path);
    }
  }
  options.skip.insert(options.skip.end(), skipped.begin(), skipped.end());
  return options;
}

bool is_skipped(std::string_view path, const LoadOptions& options) {
  return std::ranges::any_of(options.skip,
                             [&](const std::string& top) { return is_at_or_below(path, top); });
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
    TensorSpec spec = found->second->spec();
    if (options.keep_16_bits && spec.dtype == DType::float32 && is_16_bit(array.dtype()) &&
        !parameters.at(name).impl().keeps_float32) {
      spec.dtype = array.dtype();
    }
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
    if (!values.contains(parameter->impl().cell.get()) && !is_skipped(path, options))
      missing.push_back(path);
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

LoadReport Block::load_parameters(const std::filesystem::path& file, const LoadOptions& options) {
  const ParameterDict parameters = collect_params();
  const LoadOptions resolved = with_skips_resolved(options, parameters);
  std::set<std::string_view> paths;
  for (const auto& entry : parameters) paths.insert(entry.first);
  LoadReport report;
  std::vector<std::string> extra;
  const auto is_wanted = [&](const std::string& name) {
    if (paths.contains(name) && !is_skipped(name, resolved)) return true;
    if (!is_skipped(name, resolved)) extra.push_back(name);
    report.unused.push_back(name);
    return false;
  };
  const NamedTensors arrays = load_parameter_file(file, options.names, is_wanted,
                                                  options.mapped ? Access::mapped : Access::copied);
  std::map<Cell*, Tensor> values =
      with_context([&] { return file.string(); },
                   [&] { return match_arrays(parameters, arrays, extra, resolved); });
  std::vector<std::shared_ptr<Impl>> retyped;
  for (const auto& [path, parameter] : parameters) {
    const auto found = values.find(parameter->impl().cell.get());
    (found != values.end() ? report.loaded : report.unchanged).push_back(path);
    if (found == values.end() || found->second.dtype() == parameter->dtype()) continue;
    retyped.push_back(parameter->impl().owner.lock());
  }
  for (auto& [cell, value] : values) value = Cell::storable(value);
  CellSnapshot::store_together({values.begin(), values.end()});
  for (const std::shared_ptr<Impl>& owner : retyped) owner->note_structure_change();
  return report;
}

}  // namespace parton
