// Finding a model's files, and getting it ready to call.
#pragma once

#include <parton/io.h>

#include "arguments.h"

namespace parton::cli {

struct ModelFiles {
  std::filesystem::path symbol;
  std::filesystem::path params;  ///< Empty if there are none.
  bool random_params = false;    ///< Seeded random values stand in for them.
};
ModelFiles find_files(const Arguments& arguments);

/// From "1x3x224x224".
std::optional<Shape> parse_shape(std::string_view text);

/// The `--input` values. A shape stands for seeded random numbers from 0 to 1.
NamedTensors read_inputs(const Arguments& arguments);

struct Model {
  SymbolBlock block;
  std::vector<std::string> input_names;
  Tensors inputs;
  std::vector<PartitionReport> reports;  ///< One for each backend.
};
/// Imports the model, and applies the flags and the backends.
Model load_model(const Arguments& arguments, const HybridizeFlags& flags);

}  // namespace parton::cli
