#pragma once

#include <string>
#include <string_view>

#include <parton/operator.h>

namespace parton {

/// An optimizer's settings, checked and with their defaults.
class Optimizer {
 public:
  Optimizer(std::string_view name, const Options& settings);

  const std::string& name() const { return name_; }
  int num_states() const { return update_->num_outputs() - 1; }
  double initial_rate() const { return settings_.get<double>("learning_rate"); }
  /// The limit of all gradients' joint norm, or 0 if there is none.
  double norm_limit() const { return settings_.get<double>("clip_global_norm"); }

  struct Factors {
    double learning_rate;
    double weight_decay;  ///< Of the setting.
    double gradient;
    std::int64_t update;  ///< This parameter's count, from 1.
    bool operator==(const Factors& other) const = default;
  };
  /// The operator that takes a weight, its gradient, rates() and the states, and gives the new
  /// weight and the new states.
  const Operator& update() const { return *update_; }
  const Options& attrs() const { return attrs_; }
  Tensor rates(const Factors& factors, DType dtype) const;
  /// What a gradient is multiplied by, before any clipping.
  double gradient_scale(const Factors& factors) const;
  /// `rates` for a step whose scaled gradients have that joint norm. If it is not finite, they
  /// make update() change nothing.
  Tensor clipped_rates(const Tensor& rates, const Tensor& norm) const;

 private:
  std::string name_;
  Options settings_;
  std::shared_ptr<const Operator> update_;
  Options attrs_;
};

}  // namespace parton
