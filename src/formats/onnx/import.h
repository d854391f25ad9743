// An ONNX file as a graph and its arrays.
#pragma once

#include <string>
#include <vector>

#include <parton/symbol.h>

#include "formats/files.h"

namespace parton::onnx {

/// On an input's variable: the names of its axes, parted by "|", of which some may be empty.
inline constexpr const char* axis_names_key = "__axis_names__";

struct ImportedModel {
  Symbol graph;
  TensorMap arrays;  ///< For every variable that is not an input.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
};

/// With `outputs`, it converts only what the values of those names need.
ImportedModel import_model(const InputFile& file, const std::vector<std::string>& outputs = {});

/// Puts integer layers in the place of the patterns that spell them, and keeps `arrays` in step.
void fuse_quantized_layers(ImportedModel& model);

}  // namespace parton::onnx
