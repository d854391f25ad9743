// Files of tensors.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <parton/name_map.h>
#include <parton/tensor.h>

namespace parton {

/// One array of a file.
struct NamedTensor {
  std::string name;  ///< Empty if the file gives none.
  Tensor value;
};
using NamedTensors = std::vector<NamedTensor>;

/// Reads MXNet's array list (".params"), NumPy's ".npy" or ".npz", or ".safetensors", in the file's
/// order. The content decides the format, not the extension. Sparse arrays become dense.
PARTON_API NamedTensors load_tensors(const std::filesystem::path& file);

/// The same for a model's parameters: the names lose MXNet's "arg:" and "aux:", go through
/// `names`, and must then differ.
PARTON_API NamedTensors load_parameter_file(const std::filesystem::path& file,
                                            const NameMap& names = {});

/// Writes ".npy" (one tensor), ".npz" or ".safetensors" for those extensions, and MXNet's array
/// list for any other. A failure leaves an earlier file whole.
PARTON_API void save_tensors(const std::filesystem::path& file, const NamedTensors& tensors);

/// Writes a report or any other bytes, with the same care.
PARTON_API void save_text(const std::filesystem::path& file, std::string_view text);

}  // namespace parton
