// Running an extension's kernels.
#pragma once

#include "partition/mxnet/library.h"

namespace parton::mxnet {

enum class Direction { backward, forward };

/// Calls a function that has no state.
void compute(const Library& library, Direction direction, Callback function, const Options& attrs,
             std::span<const TensorView> inputs, std::span<const TensorView> outputs);

/// An instance of a stateful operator.
class State {
 public:
  State(LibraryPtr library, Callback create, const Options& attrs,
        std::span<const TensorSpec> inputs);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  void compute(Direction direction, std::span<const TensorView> inputs,
               std::span<const TensorView> outputs) const;

 private:
  LibraryPtr library_;
  void* state_ = nullptr;
};

}  // namespace parton::mxnet
