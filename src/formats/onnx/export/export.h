// A graph and its arrays as an ONNX file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <parton/symbol.h>

namespace parton::onnx {

struct ExportedModel {
  /// What stands behind one of the graph's variables.
  struct Source {
    int argument = -1;
    Tensor weight{};  ///< Unless it is an argument.
    /// Of an argument: -1 for each axis that may be left open, and the names of the first axes.
    Shape extents{};
    std::vector<std::string> axis_names{};
  };

  Symbol graph;  ///< With the specs of a sample.
  std::vector<Source> sources{};
  /// By argument and by output. No two are alike.
  std::vector<std::string> input_names{};
  std::vector<std::string> output_names{};
};

/// Replaces `file`, and FILE.data if the weights go there, both at once or not at all.
void export_model(const ExportedModel& model, const std::filesystem::path& file,
                  bool external_data);

}  // namespace parton::onnx
