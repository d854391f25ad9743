// What a block does to all its parameters.
#include <map>

#include <parton/ops.h>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "gluon/hybrid.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/tracing/trace.h"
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

void set_all_frozen(const Block& block, std::string_view path, bool frozen) {
  const char* const call = frozen ? "freeze" : "unfreeze";
  require(Trace::current() == nullptr, "a hybridized forward cannot call {}()", call);
  const ParameterDict parameters = with_context([&] { return std::string(call); },
                                                [&] { return block.collect_params().under(path); });
  for (const auto& entry : parameters) set_frozen(*entry.second, frozen);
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

void Block::freeze(std::string_view path) { set_all_frozen(*this, path, true); }

void Block::unfreeze(std::string_view path) { set_all_frozen(*this, path, false); }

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

Tensor Block::cast(const Tensor& x, DType dtype) { return parton::cast(x, dtype); }

void Block::to(const Device& device) {
  const ParameterDict parameters = collect_params();
  for (const auto& [path, parameter] : parameters) {  // Only the copies can fail.
    if (parameter->has_data()) parameter->impl().cell->load().to(device);
  }
  for (const auto& [path, parameter] : parameters) parameter->to(device);
}

}  // namespace parton
