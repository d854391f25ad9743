// SymbolBlock::from_onnx.
#include "formats/onnx/import.h"
#include "gluon/block_impl.h"

namespace parton {
namespace {

SymbolBlock block_of_onnx(const InputFile& file, const std::vector<std::string>& outputs) {
  onnx::ImportedModel model = onnx::import_model(file, outputs);
  SymbolBlock block(model.graph, model.input_names, model.arrays);
  block.impl().imported->output_names = std::move(model.output_names);
  return block;
}

}  // namespace

SymbolBlock SymbolBlock::from_onnx(const std::filesystem::path& file,
                                   const std::vector<std::string>& outputs) {
  return block_of_onnx(file, outputs);
}

SymbolBlock SymbolBlock::from_onnx(const FileBytes& file, const std::vector<std::string>& outputs) {
  return block_of_onnx(file, outputs);
}

}  // namespace parton
