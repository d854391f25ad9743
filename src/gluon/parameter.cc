#include <algorithm>
#include <set>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "graph/shape_rule.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

void require_not_tracing(const char* call, const std::string& name) {
  require(Trace::current() == nullptr,
          "{} on parameter '{}' cannot be part of a hybridized forward, which is traced only once",
          call, name);
}

std::vector<std::string> with_parents(const std::vector<std::string>& paths) {
  std::set<std::string> all(paths.begin(), paths.end());
  for (const std::string& path : paths) {
    for (std::size_t i = 0; i < path.size(); ++i) {
      if (path[i] == '.') all.insert(path.substr(0, i));
    }
  }
  return {all.begin(), all.end()};
}

// MXNet joins the parts of a name with underscores.
bool is_below_mxnet_prefix(const ParameterDict::Entry& entry, std::string_view top) {
  const auto& [path, parameter] = entry;
  const std::shared_ptr<Block::Impl> owner = parameter->impl().owner.lock();
  return owner && owner->imported && parameter->name().find('.') == std::string::npos &&
         path.starts_with(std::string(top) + '_') &&
         path.find('.', top.size()) == std::string::npos;
}

}  // namespace

Parameter::Parameter(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Parameter::~Parameter() = default;

const std::string& Parameter::name() const { return impl_->name; }
Shape Parameter::shape() const { return impl_->cell->spec().shape; }
DType Parameter::dtype() const { return impl_->cell->spec().dtype; }
bool Parameter::has_data() const { return impl_->cell->has_value(); }
bool Parameter::is_differentiable() const { return impl_->differentiable; }
bool Parameter::is_tied_to(const Parameter& other) const {
  return impl_->cell == other.impl_->cell;
}

Tensor Parameter::data() const {
  const CallFrame* const frame = CallFrame::current();
  if (frame == nullptr) {
    impl_->cell->load();  // Throws if it is deferred: only a forward can settle it.
    return impl_->cell->handle();
  }
  const std::shared_ptr<Block::Impl> owner = impl_->owner.lock();
  if (!owner || !owner->is_within(&frame->root())) {
    fail(
        "parameter '{}' belongs to a block that was never added to {}, so it would not be "
        "initialized, saved or trained with it; add() that block, or share the parameter with "
        "tie_to()",
        name(), frame->root().type_name());
  }
  Trace* const trace = Trace::current();
  if (trace == nullptr) return impl_->cell->handle();
  return trace->add_parameter(
      impl_->cell, join_path(owner->path_from(&frame->root()).value_or(""), name()), impl_->attrs);
}

Tensor Parameter::data_for(const Tensor& x) const {
  return x.dtype() == DType::float32 && is_16_bit(dtype()) ? as_dtype(data(), x.dtype()) : data();
}

Tensor Parameter::grad() const {
  require(grad_req() != GradReq::null, "parameter '{}' has no gradient: {}", name(),
          is_frozen() ? "it is frozen" : "its grad_req is null");
  return impl_->cell->gradient()->read(impl_->cell->load().spec());
}

void Parameter::zero_grad() { impl_->cell->gradient()->clear(); }

GradReq Parameter::grad_req() const { return impl_->cell->gradient()->request(); }

void Parameter::set_grad_req(GradReq request) {
  require(request == GradReq::null || is_differentiable(), "parameter '{}' is not differentiable",
          name());
  if (is_frozen()) {
    impl_->freezing->suspended = request;
  } else {
    impl_->cell->gradient()->set_request(request);
  }
}

bool Parameter::is_frozen() const { return impl_->freezing->suspended.has_value(); }

void set_frozen(const Parameter& parameter, bool frozen) {
  if (frozen == parameter.is_frozen()) return;
  Freezing& freezing = *parameter.impl().freezing;
  const GradReq present = parameter.grad_req();
  parameter.impl().cell->gradient()->set_request(freezing.suspended.value_or(GradReq::null));
  freezing.suspended = frozen ? std::optional(present) : std::nullopt;
  if (parameter.is_differentiable()) return;  // A trace does not depend on who wants gradients.
  for (const std::weak_ptr<Block::Impl>& block : freezing.owners) {
    if (const std::shared_ptr<Block::Impl> alive = block.lock()) alive->note_structure_change();
  }
}

// They are kept where MXNet keeps them, so files carry them both ways.
double Parameter::lr_mult() const { return impl_->attrs.get("__lr_mult__", 1.0); }
double Parameter::wd_mult() const { return impl_->attrs.get("__wd_mult__", 1.0); }
void Parameter::set_lr_mult(double factor) { impl_->attrs.set("__lr_mult__", factor); }
void Parameter::set_wd_mult(double factor) { impl_->attrs.set("__wd_mult__", factor); }

void Parameter::set_data(const Tensor& value) {
  require_not_tracing("set_data", name());
  const TensorSpec spec = impl_->cell->spec();
  require(value.dtype() == spec.dtype && is_compatible(spec.shape, value.shape()),
          "set_data: parameter '{}' is {}, but the value is {}", name(), spec, value.spec());
  impl_->cell->store(value);
  const Device::Impl* const placement = value.impl().placement;
  if (placement != nullptr && placement->memory != nullptr) impl_->cell->place(*placement);
}

void Parameter::to(const Device& device) {
  require_not_tracing("to", name());
  if (has_data()) impl_->cell->load().to(device);  // Its storage keeps the copy.
  impl_->cell->place(device.impl());
}

void Parameter::set_shape(const Shape& shape) { impl_->cell->settle(shape); }

void Parameter::initialize(const Initializer& init, bool force) {
  if (impl_->cell->is_initialized() && !force) return;
  impl_->cell->initialize(impl_->init ? impl_->init : init ? init : init::Uniform());
}

Shape tied_shape(const Parameter& target, const Parameter& source) {
  const Shape mine = target.shape();
  Shape shape = source.shape().rank() < 0 ? mine : source.shape();
  for (int axis = 0; axis < std::min(shape.rank(), mine.rank()); ++axis) {
    if (shape[axis] < 0) shape[axis] = mine[axis];
  }
  require(target.dtype() == source.dtype() && is_compatible(mine, shape),
          "parameter '{}' is {} {}, so it cannot be tied to '{}', which is {} {}", target.name(),
          target.dtype(), mine, source.name(), source.dtype(), source.shape());
  return shape;
}

void Parameter::tie_to(Parameter& source) {
  require_not_tracing("tie_to", name());
  source.set_shape(tied_shape(*this, source));
  impl_->cell = source.impl_->cell;
  impl_->init = source.impl_->init;
  if (impl_->freezing != source.impl_->freezing) {
    impl_->freezing = source.impl_->freezing;
    std::erase_if(impl_->freezing->owners, [](const auto& block) { return block.expired(); });
    impl_->freezing->owners.push_back(impl_->owner);
  }
  if (const std::shared_ptr<Block::Impl> owner = impl_->owner.lock()) {
    owner->note_structure_change();
  }
}

Parameter& ParameterDict::at(std::string_view path) const {
  const auto found = std::ranges::find(entries_, path, &Entry::first);
  if (found != entries_.end()) return *found->second;
  fail("there is no parameter '{}' among the {} of this block{}", path, size(),
       suggest(path, paths()));
}

bool ParameterDict::contains(std::string_view path) const {
  return std::ranges::find(entries_, path, &Entry::first) != entries_.end();
}

std::vector<std::string> ParameterDict::paths() const {
  std::vector<std::string> paths;
  paths.reserve(size());
  for (const Entry& entry : entries_) paths.push_back(entry.first);
  return paths;
}

ParameterDict ParameterDict::under(std::string_view path) const {
  if (path.empty()) return *this;
  std::vector<Entry> found = entries_;
  std::erase_if(found, [&](const Entry& entry) {
    return !is_at_or_below(entry.first, path) && !is_below_mxnet_prefix(entry, path);
  });
  if (found.empty())
    fail("the block has no parameter at '{}'{}", path, suggest(path, with_parents(paths())));
  return ParameterDict(std::move(found));
}

HookHandle ParameterDict::register_gradient_hook(std::function<void(const Tensors&)> hook) const {
  require(hook != nullptr, "the hook is an empty function");
  SlotHook attached{{}, std::move(hook)};
  for (const Entry& entry : entries_)
    attached.slots.push_back(entry.second->impl().cell->gradient());
  return GradientSlot::attach(std::move(attached));
}

bool is_at_or_below(std::string_view path, std::string_view top) {
  return path.starts_with(top) && (path.size() == top.size() || path[top.size()] == '.');
}

std::vector<ParameterDict::Entry> without_ties(const ParameterDict& parameters) {
  std::set<const Cell*> seen;
  std::vector<ParameterDict::Entry> entries;
  for (const ParameterDict::Entry& entry : parameters) {
    if (seen.insert(entry.second->impl().cell.get()).second) entries.push_back(entry);
  }
  return entries;
}

}  // namespace parton
