#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <parton/tensor.h>

#include "tensor/autograd/gradient_slot.h"
#include "tensor/values/cell_snapshot.h"

namespace parton {

/// The mutable slot in which a parameter keeps its present value. Thread-safe.
class Cell : public std::enable_shared_from_this<Cell> {
 public:
  using Fill = std::function<Tensor(const Shape&)>;

  Cell(std::string name, const TensorSpec& spec) : name_(std::move(name)), spec_(spec) {}
  ~Cell();

  TensorSpec spec() const;
  const std::shared_ptr<GradientSlot>& gradient() const { return gradient_; }
  /// Rises whenever the value changes.
  std::uint64_t version() const { return version_; }
  bool has_value() const;
  /// Whether it has a value, or will get one once its shape is settled.
  bool is_initialized() const;

  /// The value, as this thread's CellSnapshot has it. Throws if there is none, with the reason.
  Tensor load() const;
  /// The value with a link to this cell, so that operators can update it as a state. While the
  /// shape is not known, a tensor without elements, through which an operator can settle the shape.
  Tensor handle();
  /// `value` must not be traced, and its spec becomes the cell's.
  void store(const Tensor& value) { CellSnapshot::store_together({{this, storable(value)}}); }
  /// `value` without its placement and its links to a cell or a tape, and marked as a weight.
  static Tensor storable(const Tensor& value);
  /// Makes the value momentum * present + (1 - momentum) * `observed`.
  void blend(const Tensor& observed, double momentum);
  /// The placement of this value and all later ones, or null for the default device.
  const Device::Impl* placement() const { return placement_; }
  void place(const Device::Impl& device);
  /// Whether place() was ever called on any cell. If not, calls need not look at their cells'
  /// placements.
  static bool has_any_been_placed();
  /// Only for a cell that has no value yet.
  void set_dtype(DType dtype);

  /// Takes the value from `fill`: now, or once the shape is settled. Its random numbers come from a
  /// stream that is seeded now, so deferring changes neither them nor later draws.
  void initialize(Fill fill);
  /// The seed of that stream, while initialization is deferred.
  std::optional<std::uint64_t> deferred_seed() const;
  void set_deferred_seed(std::uint64_t seed);
  /// Completes the shape. Throws if it contradicts what is known.
  void settle(const Shape& shape);

 private:
  friend class CellUpdate;
  class Lock;

  Tensor present_value() const;
  CellUpdate::Loan lend();
  void end_loan();
  void exchange(Tensor& value);
  Tensor filled(const TensorSpec& spec, const Fill& fill, std::uint64_t seed) const;

  const std::string name_;
  const std::shared_ptr<GradientSlot> gradient_ = std::make_shared<GradientSlot>();
  mutable std::mutex mutex_;
  std::atomic<bool> is_lent_{false};  // An update is overwriting the value in place.
  std::atomic<const Device::Impl*> placement_{nullptr};
  TensorSpec spec_;
  Tensor value_;
  std::atomic<std::uint64_t> version_{0};
  Fill pending_fill_;
  std::uint64_t pending_seed_ = 0;
};

}  // namespace parton
