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
/// The graph is read only if a file must be matched with its variables.
std::vector<Input> read_inputs(const Arguments& arguments,
                               const std::filesystem::path& symbol_file);

}  // namespace parton::cli
