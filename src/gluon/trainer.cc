#include <algorithm>

#include "base/error.h"
#include "gluon/block_impl.h"
#include "gluon/trainer_impl.h"
#include "tensor/tracing/trace.h"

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
  std::vector<ParameterUpdate> updates;
  auto gradient = gradients.begin();
  for (const auto& [path, parameter] : distinct) {
    Impl::Progress& progress = impl_->progress[path];
    if (gradient->defined()) {
      updates.push_back({*parameter->impl().cell,
                         progress,
                         *gradient,
                         {rate * parameter->lr_mult(), parameter->wd_mult(),
                          1 / static_cast<double>(batch_size), progress.updates + 1}});
    }
    ++gradient;
  }
  impl_->gradient_norm = update_parameters(impl_->optimizer, updates);
  gradient = gradients.begin();
  for (const auto& [path, parameter] : distinct) {  // Nothing here can fail.
    Impl::Progress& progress = impl_->progress.at(path);
    progress.passes_seen = parameter->impl().cell->gradient()->passes();
    if ((gradient++)->defined()) ++progress.updates;
  }
  ++impl_->updates;
}

Tensor Trainer::gradient_norm() const {
  require(impl_->optimizer.norm_limit() > 0,
          "gradient_norm: it is measured only under the setting clip_global_norm, which may be "
          "infinite");
  require(impl_->gradient_norm.defined(), "gradient_norm: call step() first");
  return impl_->gradient_norm;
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
