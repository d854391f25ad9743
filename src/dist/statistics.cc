#include "dist/statistics.h"

#include "dist/job.h"

namespace parton::dist {

Statistics::Statistics(const ParameterDict& parameters, bool are_equal) {
  for (const auto& [path, parameter] : parameters) {
    if (parameter->has_data() && is_statistic(*parameter)) {
      entries_.push_back({parameter, are_equal ? parameter->data() : Tensor()});
    }
  }
}

std::size_t Statistics::average(double share) {
  if (entries_.empty()) return 0;
  std::vector<std::int32_t> moved;
  moved.reserve(entries_.size());
  for (const auto& [parameter, agreed] : entries_) {
    moved.push_back(!agreed.defined() || agreed.data() != parameter->data().data());
  }
  moved = reduce_values(moved, Reduction::max);

  std::vector<double> terms;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (moved[i] == 0) continue;
    for (const double value : entries_[i].parameter->data().to_vector<double>()) {
      terms.push_back(share > 0 ? share * value : 0);
    }
  }
  const std::vector<double> means = reduce_values(terms);
  auto next = means.begin();
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (moved[i] == 0) continue;
    Parameter& parameter = *entries_[i].parameter;
    const auto start = std::exchange(next, next + parameter.shape().num_elements());
    const Tensor mean = Tensor::from(std::vector(start, next), parameter.shape());
    parameter.set_data(as_dtype(mean.to(Device("cpu")), parameter.dtype()));
    entries_[i].agreed = parameter.data();
  }
  return terms.size() * sizeof(double);
}

}  // namespace parton::dist
