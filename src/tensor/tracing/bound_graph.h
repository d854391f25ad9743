#pragma once

#include <memory>
#include <vector>

#include <parton/symbol.h>
#include <parton/tensor.h>

#include "graph/shape_values.h"
#include "tensor/lazy/placement.h"
#include "tensor/values/cell.h"

namespace parton {

/// Where one input of a graph gets its value: an argument of the call, a parameter or a constant.
struct Binding {
  int argument = -1;
  std::shared_ptr<Cell> cell{};
  Tensor constant{};
  bool holds_weight = false;  ///< For an argument: it seldom changes, so backends may pack it.

  bool is_argument() const { return argument >= 0; }
  bool is_weight() const { return !is_argument() || holds_weight; }
  /// The present value of a parameter or constant.
  Tensor weight() const { return cell ? cell->load() : constant; }
};

/// A graph with one binding for each of its inputs.
struct BoundGraph {
  Symbol graph;
  std::vector<Binding> bindings;

  /// A tensor for each input, through which an operator can reach a parameter's state and gradient.
  Tensors handles(const Tensors& arguments) const {
    Tensors inputs;
    inputs.reserve(bindings.size());
    for (const Binding& binding : bindings) {
      inputs.push_back(binding.is_argument() ? arguments[binding.argument]
                       : binding.cell        ? binding.cell->handle()
                                             : binding.constant);
    }
    return inputs;
  }

  /// The device that to() chose for the arguments or the parameters, or null if it chose none.
  const Device::Impl* placement(const Tensors& arguments) const {
    const Device::Impl* chosen = placement_of(arguments);
    if (!Cell::has_any_been_placed()) return chosen;
    for (const Binding& binding : bindings) {
      if (binding.cell) chosen = prevailing(chosen, binding.cell->placement());
    }
    return chosen;
  }

  /// What inference needs to know about the inputs, for a call with these arguments.
  std::vector<GraphInput> describe_inputs(const TensorSpecs& arguments) const {
    std::vector<GraphInput> inputs;
    inputs.reserve(bindings.size());
    for (const Binding& binding : bindings) {
      if (binding.is_argument()) {
        inputs.push_back({arguments.at(binding.argument), binding.holds_weight});
      } else if (binding.cell) {
        inputs.push_back({binding.cell->spec(), true});
      } else {
        GraphInput& input = inputs.emplace_back(GraphInput{binding.constant.spec(), true});
        if (suits_shape_value(input.spec)) input.value = binding.constant.to_vector<std::int64_t>();
      }
    }
    return inputs;
  }
};

}  // namespace parton
