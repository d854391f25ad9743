#include <parton/ops.h>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "gluon/trainer_impl.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {

Trainer::Trainer(ParameterDict params, std::string_view optimizer, const Options& settings) {
  const Optimizer checked(optimizer, settings);
  impl_ = std::make_unique<Impl>(Impl{std::move(params), checked, checked.initial_rate()});
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

ParameterDict Trainer::parameters() const { return ParameterDict(without_ties(impl_->parameters)); }

Tensors Trainer::new_gradients() const {
  Tensors gradients;
  for (const auto& [path, parameter] : parameters()) {
    const bool is_new =
        parameter->grad_req() != GradReq::null &&
        parameter->impl().cell->gradient()->passes() != impl_->progress[path].passes_seen;
    gradients.push_back(is_new ? parameter->grad() : Tensor());
  }
  return gradients;
}

void Trainer::step(std::int64_t batch_size) { update(new_gradients(), batch_size); }

void Trainer::update(const Tensors& gradients, std::int64_t batch_size) {
  require(batch_size >= 1, "step: the batch size is {}, but must be at least 1", batch_size);
  require(Trace::current() == nullptr, "a hybridized forward cannot call step()");
  const ParameterDict distinct = parameters();
  require(gradients.size() == distinct.size(), "step: got {} gradients for {} parameters",
          gradients.size(), distinct.size());
  require(std::ranges::any_of(gradients, &Tensor::defined),
          "step: no parameter has a new gradient; call backward() on a recorded loss first");
  const RecordingSwitch unrecorded(false);
  const double rate = learning_rate();
  struct Change {
    Cell& cell;
    Impl::Progress& progress;
    bool is_updated = false;
    Tensor master{};
    Tensors states{};
  };
  std::vector<Change> changes;
  CellValues weights;
  for (const auto& [path, parameter] : distinct) {
    const Tensor& gradient = gradients[changes.size()];
    Change& change = changes.emplace_back(Change{*parameter->impl().cell, impl_->progress[path]});
    if (!gradient.defined()) continue;
    const DType dtype = parameter->dtype();
    const DType working = widened(dtype);
    Tensor weight = change.progress.master_of(change.cell);
    if (!weight.defined()) weight = as_dtype(change.cell.load(), working);
    Tensors states = change.progress.states;
    for (Tensor& state : states) state = as_dtype(state, working);  // After a cast.
    if (std::ssize(states) < impl_->optimizer.num_states()) {
      states.resize(impl_->optimizer.num_states(), zeros_like(weight));
    }
    const Tensors values =
        impl_->optimizer.update(weight, as_dtype(gradient, working), states,
                                {rate * parameter->lr_mult(), parameter->wd_mult(),
                                 1 / static_cast<double>(batch_size), change.progress.updates + 1});
    weights.emplace_back(&change.cell, Cell::storable(as_dtype(values[0], dtype)));
    change.is_updated = true;
    if (working != dtype) change.master = values[0];
    change.states.assign(values.begin() + 1, values.end());
  }
  CellSnapshot::store_together(std::move(weights));
  for (Change& change : changes) {  // Nothing here can fail.
    change.progress.passes_seen = change.cell.gradient()->passes();
    if (!change.is_updated) continue;
    change.progress.master = std::move(change.master);
    change.progress.master_version = change.cell.version();
    change.progress.states = std::move(change.states);
    ++change.progress.updates;
  }
  ++impl_->updates;
}

double Trainer::learning_rate() const {
  return impl_->rate * (impl_->schedule ? impl_->schedule(impl_->updates + 1) : 1);
}

void Trainer::set_learning_rate(double rate) {
  require(rate >= 0, "set_learning_rate: got {}, expected 0 or more", rate);
  impl_->rate = rate;
}

void Trainer::set_schedule(Schedule schedule) { impl_->schedule = std::move(schedule); }

std::int64_t Trainer::num_updates() const { return impl_->updates; }

}  // namespace parton
