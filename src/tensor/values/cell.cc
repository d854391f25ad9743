#include "tensor/values/cell.h"

#include "base/error.h"
#include "graph/shape_rule.h"
#include "tensor/devices/reclaim.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/lazy/pending.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {

namespace {

std::atomic<bool> any_cell_placed;

}  // namespace

// A trace binds to the cell, so it must not also watch the handle inside.
class Cell::Lock : Captures::Pause, public std::unique_lock<std::mutex> {
 public:
  explicit Lock(const Cell& cell) : unique_lock(cell.mutex_) {
    while (cell.is_lent_) {
      unlock();
      cell.is_lent_.wait(true);
      lock();
    }
  }
};

// Without a link to any cell, which could otherwise end up owning itself.
Tensor Cell::storable(const Tensor& value) {
  if (value.impl().trace != 0) storage_of(value);  // Throws.
  Tensor::Impl impl = value_alone(value);
  impl.placement = nullptr;
  impl.is_weight = true;
  if (impl.pending) mark_as_weight(*impl.pending);
  return make_tensor(std::move(impl));
}

Cell::~Cell() {
  if (value_.defined()) release_after_parameter();
}

void Cell::place(const Device::Impl& device) {
  any_cell_placed = true;
  placement_ = &device;
}

bool Cell::has_any_been_placed() { return any_cell_placed.load(std::memory_order_relaxed); }

TensorSpec Cell::spec() const {
  const std::lock_guard lock(mutex_);
  return spec_;
}

bool Cell::has_value() const {
  const Lock lock(*this);
  return value_.defined();
}

bool Cell::is_initialized() const {
  const Lock lock(*this);
  return value_.defined() || pending_fill_;
}

Tensor Cell::present_value() const {
  const Lock lock(*this);
  return value_;
}

Tensor Cell::load() const {
  // In this order, since a writer tells the snapshots before it stores.
  Tensor present = present_value();
  if (Tensor replaced = CellSnapshot::replaced_value(*this); replaced.defined()) {
    present = std::move(replaced);
  }
  if (present.defined()) return placed(std::move(present), placement_);
  const Lock lock(*this);
  require(pending_fill_ != nullptr,
          "parameter '{}' has no value; call initialize() or load_parameters() first", name_);
  fail("parameter '{}' has no value yet: its shape {} is settled by the block's first call", name_,
       spec_.shape);
}

Tensor Cell::handle() {
  if (!has_value() && is_initialized()) {
    return make_tensor({.spec = spec(),
                        .placement = placement_,
                        .cell = shared_from_this(),
                        .origin = {gradient_}});
  }
  Tensor::Impl linked = load().impl();
  linked.cell = shared_from_this();
  linked.origin = {gradient_};
  return make_tensor(std::move(linked));
}

CellUpdate::Loan Cell::lend() {
  const Lock lock(*this);
  is_lent_ = is_sole_holder(value_);
  return {value_, is_lent_};
}

void Cell::end_loan() {
  if (is_lent_.exchange(false)) is_lent_.notify_all();
}

void Cell::exchange(Tensor& value) {
  const std::lock_guard lock(mutex_);
  spec_ = value.impl().spec;
  std::swap(value_, value);
  ++version_;
  pending_fill_ = nullptr;
}

void Cell::blend(const Tensor& observed, double momentum) {
  if (momentum == 0) return store(observed);
  const Lock lock(*this);
  const auto scaled = [](const Tensor& x, double factor) {
    return invoke("_mul_scalar", {x}, {{"scalar", factor}})[0];
  };
  const Tensor present = placed(value_, observed.impl().placement);
  value_ = storable(
      invoke("elemwise_add", {scaled(present, momentum), scaled(observed, 1 - momentum)})[0]);
  ++version_;
}

void Cell::set_dtype(DType dtype) {
  const Lock lock(*this);
  spec_.dtype = dtype;
  ++version_;
}

Tensor Cell::filled(const TensorSpec& spec, const Fill& fill, std::uint64_t seed) const {
  const TracePause eager;
  const PrivateRandomStream stream(seed);
  const auto describe = [&] { return fmt::format("initializing parameter '{}'", name_); };
  return with_context(describe, [&] {
    const Tensor value = fill(spec.shape);
    require(value.shape() == spec.shape, "the initializer gave shape {}, expected {}",
            value.shape(), spec.shape);
    return storable(converted(value, spec.dtype));
  });
}

void Cell::initialize(Fill fill) {
  const std::uint64_t seed = draw_random_key();
  const TensorSpec present = spec();
  if (present.shape.is_known()) return store(filled(present, fill, seed));
  const Lock lock(*this);
  pending_fill_ = std::move(fill);
  pending_seed_ = seed;
}

std::optional<std::uint64_t> Cell::deferred_seed() const {
  const Lock lock(*this);
  return pending_fill_ && !value_.defined() ? std::optional(pending_seed_) : std::nullopt;
}

void Cell::set_deferred_seed(std::uint64_t seed) {
  const Lock lock(*this);
  pending_seed_ = seed;
}

void Cell::settle(const Shape& shape) {
  Lock lock(*this);
  const auto check = [&] {
    require(is_compatible(spec_.shape, shape),
            "parameter '{}' has shape {}, which cannot become {}", name_, spec_.shape, shape);
  };
  check();
  if (!pending_fill_ || !shape.is_known()) {
    spec_.shape = shape;
    return;
  }
  const TensorSpec spec{shape, spec_.dtype};
  const Fill fill = pending_fill_;
  const std::uint64_t seed = pending_seed_;
  lock.unlock();  // The initializer is the user's code.
  const Tensor value = filled(spec, fill, seed);
  lock.lock();
  check();
  if (value_.defined()) return;  // Another thread got here first.
  spec_ = spec;
  value_ = value;
  ++version_;
  pending_fill_ = nullptr;
}

}  // namespace parton
