// Finding a model's files, and getting it ready to call.
#pragma once

#include <parton/io.h>

#include "arguments.h"

namespace parton::cli {

/// By its extension, in any letter case.
bool is_onnx_file(const std::filesystem::path& file);
/// Imports MODEL, an ONNX file, up to any --output-node and with any --params.
SymbolBlock import_onnx(const Arguments& arguments);

/// The files of a MODEL in MXNet's format.
struct ModelFiles {
  std::filesystem::path symbol;
  std::filesystem::path params;  ///< Empty if there are none.
  bool random_params = false;    ///< Seeded random values stand in for them.
};
ModelFiles find_files(const Arguments& arguments);

/// Nothing unless it is a whole number from 0 on.
std::optional<std::int64_t> parse_count(std::string_view text);

/// The file's graph, up to any --output-node.
Symbol load_graph(const Arguments& arguments, const std::filesystem::path& symbol_file);

struct Model {
  SymbolBlock block;
  Tensors inputs;
  std::vector<PartitionReport> reports;  ///< One for each backend.
};
/// Imports the model, and applies the flags and the backends.
Model load_model(const Arguments& arguments, const HybridizeFlags& flags);

}  // namespace parton::cli
