// What --input gives.
#pragma once

#include <parton/tensor.h>

#include "arguments.h"

namespace parton::cli {

/// One --input: NAME=FILE, NAME=SHAPE, or a FILE whose arrays have the inputs' names.
struct InputSource {
  explicit InputSource(const std::string& text);

  std::string name;  ///< Empty for the last form.
  std::string file;  ///< Empty for a shape.
  Shape shape;
};

struct Input {
  std::string name;
  Tensor value;
  bool is_sample = false;  ///< A shape stands for seeded random numbers from 0 to 1.
};
/// `variables` is called only if a file must be matched with the graph's.
std::vector<Input> read_inputs(const Arguments& arguments,
                               FunctionRef<std::vector<std::string>()> variables);

}  // namespace parton::cli
