// Files of tensors.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <parton/function_ref.h>
#include <parton/name_map.h>
#include <parton/tensor.h>

namespace parton {

/// One array of a file.
struct NamedTensor {
  std::string name;  ///< Empty if the file gives none.
  Tensor value;
};
using NamedTensors = std::vector<NamedTensor>;

/// Is asked once for each of a file's names.
using NameFilter = FunctionRef<bool(const std::string& name)>;

/// Reads MXNet's array list (".params"), NumPy's ".npy" or ".npz", ".safetensors" or the index of
/// sharded ones, in the file's order. The content decides the format, not the extension. Sparse
/// arrays become dense.
PARTON_API NamedTensors load_tensors(const std::filesystem::path& file);
/// Only some arrays. The others of an ".npz" or of safetensors may be of types that Parton lacks.
PARTON_API NamedTensors load_tensors(const std::filesystem::path& file, NameFilter is_wanted);

/// The same for a model's parameters: the names lose MXNet's "arg:" and "aux:", go through
/// `names`, and must then differ.
PARTON_API NamedTensors load_parameter_file(const std::filesystem::path& file,
                                            const NameMap& names = {});
/// The filter gets the names that result.
PARTON_API NamedTensors load_parameter_file(const std::filesystem::path& file, const NameMap& names,
                                            NameFilter is_wanted);

/// Writes ".npy" (one tensor), ".npz" or ".safetensors" for those extensions, in any letter case.
/// That of another format, such as ".csv", is an error, and any other gives MXNet's array list.
/// A failure leaves an earlier file whole.
PARTON_API void save_tensors(const std::filesystem::path& file, const NamedTensors& tensors);

/// Writes a report or any other bytes, with the same care.
PARTON_API void save_text(const std::filesystem::path& file, std::string_view text);

}  // namespace parton
