// The tensors of an ONNX file, and of the files of external data beside it.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include <parton/tensor.h>

#include "formats/elements.h"
#include "formats/mapped_file.h"
#include "formats/onnx/messages.h"

namespace parton::onnx {

/// A model's bytes. A file is mapped, and its large tensors are used where they lie.
class ModelFile {
 public:
  explicit ModelFile(const InputFile& file);

  std::string_view bytes() const { return bytes_; }

  struct Constant {
    Tensor value;
    std::int64_t element_type;  ///< As stored. Integers of 2 and 4 bits are widened to 8.
  };
  Constant read(const StoredTensor& stored);

 private:
  struct Description;
  struct Place;

  Constant read_dense(std::string_view message);
  Constant read_sparse(std::string_view message);
  Place external_place(const Description& tensor, std::size_t bytes);
  std::shared_ptr<const MappedFile> external_file(std::string_view location);

  std::filesystem::path path_;
  std::shared_ptr<const MappedFile> mapping_;  // Null for a model that was given in memory.
  std::string_view bytes_;
  std::map<std::string_view, std::shared_ptr<const MappedFile>> external_;
  SparseExpander expander_;
};

}  // namespace parton::onnx
