// Showing a caller every value of a model, under the names that MXNet's monitors use.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <parton/tensor.h>

#include "predict/model.h"

namespace parton::predict {

class Monitor {
 public:
  using Callback = std::function<void(const std::string& name, const Tensor& value)>;

  Monitor(const Model& model, Callback see, bool sees_inputs);

  /// The model's graph, with the results of every operator as its outputs.
  Symbol graph() const;
  /// Calls the callback with the outputs of graph(), and returns the model's own outputs.
  Tensors show(const Tensors& results, const TensorMap& variables) const;

 private:
  Symbol graph_;
  std::vector<bool> has_value_;  // For each node. A label has none, nor has what follows from it.
  Callback see_;
  bool sees_inputs_;
};

}  // namespace parton::predict
