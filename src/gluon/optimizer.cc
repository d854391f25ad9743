#include "gluon/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <parton/ops.h>

#include "base/error.h"
#include "base/text.h"

namespace parton {
namespace {

Options defaults_of(const std::string& name) {
  const std::map<std::string, Options> all{
      {"sgd", {{"learning_rate", 0.01}, {"momentum", 0}}},
      {"nag", {{"learning_rate", 0.01}, {"momentum", 0}}},
      {"adam", {{"learning_rate", 0.001}, {"beta1", 0.9}, {"beta2", 0.999}, {"epsilon", 1e-8}}},
      {"adamw", {{"learning_rate", 0.001}, {"beta1", 0.9}, {"beta2", 0.999}, {"epsilon", 1e-6}}},
      {"rmsprop", {{"learning_rate", 0.001}, {"gamma1", 0.9}, {"epsilon", 1e-8}}},
      {"adagrad", {{"learning_rate", 0.01}, {"eps", 1e-7}}}};
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const auto& [known, defaults] : all) names.push_back(known);
  require(all.contains(name), "unknown optimizer '{}'; the optimizers are: {}{}", name, join(names),
          suggest(name, names));
  Options defaults = all.at(name);
  defaults.set("wd", 0);
  defaults.set("rescale_grad", 1);
  defaults.set("clip_gradient", INFINITY);
  defaults.set("clip_global_norm", 0);
  return defaults;
}

}  // namespace

Optimizer::Optimizer(std::string_view name, const Options& settings) : name_(lower_case(name)) {
  settings_ = defaults_of(name_);
  std::vector<std::string> keys;
  for (const auto& [key, value] : settings_) keys.push_back(key);
  for (const auto& [key, text] : settings) {
    require(settings_.contains(key), "optimizer '{}' has no setting '{}'; its settings are: {}{}",
            name_, key, join(keys), suggest(key, keys));
    const auto value = settings.get<double>(key);
    const bool is_decay = key == "momentum" || key.starts_with("beta") || key == "gamma1";
    if (key.starts_with("clip_") && value <= 0) continue;  // As in MXNet, that is "off".
    require(value >= 0 && (!is_decay || value < 1), "'{}' is {}, but must be 0 or more{}", key,
            value, is_decay ? ", and below 1" : "");
    settings_.set(key, text);
  }
  const auto either = [&](const char* key, const char* other) {
    return settings_.get(key, settings_.get(other, 0.0));
  };
  update_ = Operator::create("_optimizer_update", {{"rule", name_},
                                                   {"momentum", either("momentum", "beta1")},
                                                   {"decay", either("beta2", "gamma1")},
                                                   {"epsilon", either("epsilon", "eps")},
                                                   {"clip", settings_.get<double>("clip_gradient")},
                                                   {"may_skip", norm_limit() > 0}});
  attrs_ = update_->attrs();
}

Tensor Optimizer::rates(const Factors& factors, DType dtype) const {
  const auto remaining = [&](const char* key) {
    return 1 - std::pow(settings_.get(key, 0.0), factors.update);
  };
  const double root_correction = std::sqrt(remaining("beta2"));
  const std::array rates{factors.learning_rate, settings_.get<double>("wd") * factors.weight_decay,
                         gradient_scale(factors),
                         factors.learning_rate * root_correction / remaining("beta1"),
                         root_correction};
  return Tensor::create({{std::ssize(rates)}, dtype}, [&](void* elements) {
    convert_elements(rates.data(), DType::float64, elements, dtype, std::ssize(rates));
  });
}

double Optimizer::gradient_scale(const Factors& factors) const {
  return settings_.get<double>("rescale_grad") * factors.gradient;
}

// Operators compute it, so that the host need not wait for a device's norm.
Tensor Optimizer::clipped_rates(const Tensor& rates, const Tensor& norm) const {
  constexpr double guard = 1e-6;  // PyTorch's.
  const Tensor nan_unless_finite = norm * 0;
  const Tensor share = minimum(norm_limit() / (norm + guard), 1) + nan_unless_finite;
  const Tensor one = ones_like(share);
  return rates * concat({one, one, share, one, one}, 0);
}

}  // namespace parton
