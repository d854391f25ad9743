#include "gluon/parameter_update.h"

#include <algorithm>
#include <deque>

#include <parton/ops.h>

#include "graph/shape_rule.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/dispatch/eager.h"
#include "tensor/dispatch/observer.h"
#include "tensor/lazy/placement.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

// Most parameters have the same rates, which a device then gets in one upload.
class SharedRates {
 public:
  // `norm` is undefined unless the optimizer clips by it.
  SharedRates(const Optimizer& optimizer, Tensor norm)
      : optimizer_(optimizer), norm_(std::move(norm)) {}

  Tensor get(const Optimizer::Factors& factors, DType dtype) {
    for (const auto& [known, rates] : known_) {
      if (known == factors && rates.dtype() == dtype) return rates;
    }
    Tensor rates = optimizer_.rates(factors, dtype);
    if (norm_.defined()) rates = optimizer_.clipped_rates(rates, as_dtype(norm_, dtype));
    return known_.emplace_back(factors, std::move(rates)).second;
  }

 private:
  const Optimizer& optimizer_;
  Tensor norm_;
  std::vector<std::pair<Optimizer::Factors, Tensor>> known_;
};

// One parameter's operands and results, in the type in which its arithmetic is done.
class Change {
 public:
  Change(const Optimizer& optimizer, const ParameterUpdate& update)
      : op_(optimizer.update()),
        cell_(update.cell),
        state_(update.state),
        dtype_(cell_.spec().dtype),
        gradient_(as_dtype(placed(update.gradient, cell_.placement()), widened(dtype_))),
        factors_(update.factors) {
    if (is_16_bit(dtype_) && !state_.master_of(cell_).defined()) {
      new_master_ = as_dtype(cell_.load(), widened(dtype_));
    }
    if (state_.states.empty()) {
      for (int i = 0; i < optimizer.num_states(); ++i) new_states_.push_back(zeros_like(gradient_));
    } else if (state_.states[0].dtype() != widened(dtype_)) {  // The parameter has been cast.
      for (const Tensor& old : state_.states) new_states_.push_back(as_dtype(old, widened(dtype_)));
    }
  }

  Cell& cell() const { return cell_; }
  const Tensor& gradient() const { return gradient_; }
  bool is_on_device() const { return accelerator_for(placement_of({gradient_})) != nullptr; }

  // Clipped rates are placed on the norm's device. They lose that placement here, so that the
  // update runs where the parameter is.
  void take_rates(SharedRates& rates) {
    Tensor::Impl unplaced = value_alone(rates.get(factors_, widened(dtype_)));
    unplaced.placement = nullptr;
    rates_ = make_tensor(std::move(unplaced));
  }

  // Returns the new weight.
  Tensor invoke_now(const Options& attrs) {
    results_ =
        invoke(op_.schema().name, operands(is_16_bit(dtype_) ? master() : cell_.load()), attrs);
    return as_dtype(results_[0], dtype_);
  }

  // Computes whatever a lazy device has left pending, and fetches what a device has.
  void settle() {
    for (const Tensor& operand : operands(is_16_bit(dtype_) ? master() : cell_.load()))
      operand.data();
  }

  // Returns the new weight, which has its values once `calls` have run.
  Tensor allocate(std::deque<EagerCall>& calls) {
    const bool owns_master = is_16_bit(dtype_) && is_sole_holder(master());
    const CellUpdate::Loan weight =
        is_16_bit(dtype_) ? CellUpdate::Loan{master(), owns_master} : CellUpdate::borrow(cell_);
    std::vector<bool> donated{weight.may_overwrite, false, false};
    for (Tensor& state : states()) donated.push_back(is_sole_holder(state));
    inputs_ = operands(weight.value);
    TensorSpecs specs = specs_of(inputs_);
    results_ =
        calls.emplace_back(op_, inputs_, infer_outputs(op_, specs), false, 0, donated).results;
    if (!is_16_bit(dtype_)) return results_[0];
    rounding_ = Operator::create("Cast", {{"dtype", dtype_}});
    return calls
        .emplace_back(*rounding_, Tensors{results_[0]}, TensorSpecs{{specs[0].shape, dtype_}},
                      false, 0)
        .results[0];
  }

  // Stores the new optimizer state, once the cell has its new weight. It cannot fail.
  void commit() {
    state_.master = is_16_bit(dtype_) ? results_[0] : Tensor();
    state_.master_version = cell_.version();
    results_.erase(results_.begin());
    state_.states = std::move(results_);
  }

 private:
  Tensor& master() { return new_master_.defined() ? new_master_ : state_.master; }
  Tensors& states() { return new_states_.empty() ? state_.states : new_states_; }

  Tensors operands(const Tensor& weight) {
    Tensors all{weight, gradient_, rates_};
    all.insert(all.end(), states().begin(), states().end());
    return all;
  }

  const Operator& op_;
  Cell& cell_;
  OptimizerState& state_;
  DType dtype_;
  Tensor gradient_;
  Optimizer::Factors factors_;
  Tensor rates_;
  Tensor new_master_;
  Tensors new_states_;
  std::shared_ptr<const Operator> rounding_;
  Tensors inputs_;
  Tensors results_;
};

// In float64 only if every gradient is, since devices decline that type.
Tensor joint_norm(const std::deque<Change>& changes) {
  const bool is_double = std::ranges::all_of(
      changes, [](const Change& change) { return change.gradient().dtype() == DType::float64; });
  Tensors norms;
  for (const Change& change : changes) {
    norms.push_back(as_dtype(norm(change.gradient()), is_double ? DType::float64 : DType::float32));
  }
  return norm(concat(norms, 0));
}

// All that can fail comes before the first kernel, which may already overwrite its inputs.
void update_in_place(std::deque<Change>& changes) {
  std::vector<Cell*> cells;
  for (Change& change : changes) {
    change.settle();
    cells.push_back(&change.cell());
  }
  CellValues weights;
  std::deque<EagerCall> calls;
  const CellUpdate update(std::move(cells));
  for (Change& change : changes)
    weights.emplace_back(&change.cell(), Cell::storable(change.allocate(calls)));
  for (EagerCall& call : calls) call.run();
  CellUpdate::store(weights);
}

void update_by_invoking(std::deque<Change>& changes, const Options& attrs) {
  CellValues weights;
  for (Change& change : changes)
    weights.emplace_back(&change.cell(), Cell::storable(change.invoke_now(attrs)));
  CellSnapshot::store_together(std::move(weights));
}

}  // namespace

Tensor update_parameters(const Optimizer& optimizer, const std::vector<ParameterUpdate>& updates) {
  std::deque<Change> changes;
  for (const ParameterUpdate& update : updates) changes.emplace_back(optimizer, update);
  Tensor norm;
  if (optimizer.norm_limit() > 0) {
    norm = joint_norm(changes) * optimizer.gradient_scale(updates.front().factors);
  }
  SharedRates rates(optimizer, norm);
  for (Change& change : changes) change.take_rates(rates);
  // A profiler may run a kernel more than once, and a device decides for itself what it can reuse.
  const bool is_plain =
      current_observer == nullptr && std::ranges::none_of(changes, &Change::is_on_device);
  is_plain ? update_in_place(changes) : update_by_invoking(changes, optimizer.attrs());
  for (Change& change : changes) change.commit();
  return norm;
}

}  // namespace parton
