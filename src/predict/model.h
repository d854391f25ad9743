// A model as its file has it, before any shape is known.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <parton/symbol.h>

namespace parton::predict {

struct Model {
  /// With `outputs`, both take only the part that computes those.
  static Model from_json(std::string_view json, std::string_view params,
                         const std::vector<std::string>& outputs);
  static Model from_onnx(std::string_view bytes, const std::vector<std::string>& outputs);

  Symbol file_graph;
  Symbol graph;  ///< For inference, so without the labels of loss heads.
  std::vector<std::string> output_names;
  /// Those of the whole file. A program may set one that `graph` does without.
  std::vector<std::string> variable_names;
  /// An array shares its memory with any equal one of another model.
  TensorMap weights;
  bool is_onnx = false;
};

}  // namespace parton::predict
