#pragma once

#include <string>
#include <string_view>

#include <parton/tensor.h>

namespace parton {

/// An optimizer's settings, checked and with their defaults.
class Optimizer {
 public:
  Optimizer(std::string_view name, const Options& settings);

  const std::string& name() const { return name_; }
  int num_states() const { return num_states_; }
  double initial_rate() const { return settings_.get<double>("learning_rate"); }

  struct Factors {
    double learning_rate;
    double weight_decay;  ///< Of the setting.
    double gradient;
    std::int64_t update;  ///< This parameter's count, from 1.
  };
  /// The new weight, then the new states.
  Tensors update(const Tensor& weight, const Tensor& gradient, const Tensors& states,
                 const Factors& factors) const;

 private:
  std::string name_;
  Options settings_;
  Options attrs_;
  int num_states_;
};

}  // namespace parton
