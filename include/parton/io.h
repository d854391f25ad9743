// Files of tensors.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <parton/file_bytes.h>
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

/// Says whether to read the array of this name. It is called once for each array in the file.
using NameFilter = FunctionRef<bool(const std::string& name)>;

/// Reads MXNet's array list (".params"), NumPy's ".npy" or ".npz", ".safetensors" or the index of
/// sharded ones, in the file's order. The content decides the format, not the extension. Sparse
/// arrays become dense.
PARTON_API NamedTensors load_tensors(const std::filesystem::path& file);
/// Reads only the wanted arrays. In an ".npz" or safetensors file, the others may be of types that
/// Parton lacks.
PARTON_API NamedTensors load_tensors(const std::filesystem::path& file, NameFilter is_wanted);
/// Reads a file that is in memory, which cannot be an ".npz" or an index of shards.
PARTON_API NamedTensors load_tensors(const FileBytes& file);

/// load_tensors() for a model's parameters. Each name loses MXNet's "arg:" or "aux:" and is
/// translated by `names`. Throws if two arrays then have the same name.
PARTON_API NamedTensors load_parameter_file(const std::filesystem::path& file,
                                            const NameMap& names = {});
PARTON_API NamedTensors load_parameter_file(const FileBytes& file, const NameMap& names = {});
/// `is_wanted` gets the translated names.
PARTON_API NamedTensors load_parameter_file(const std::filesystem::path& file, const NameMap& names,
                                            NameFilter is_wanted);

/// Writes ".npy" (one tensor), ".npz" or ".safetensors" for those extensions, in any letter case.
/// The extension of a format that Parton does not write, such as ".csv", is an error. Any other
/// extension gives MXNet's array list. If writing fails, an existing file is left as it was.
PARTON_API void save_tensors(const std::filesystem::path& file, const NamedTensors& tensors);

/// Writes a report or any other bytes. If writing fails, an existing file is left as it was.
PARTON_API void save_text(const std::filesystem::path& file, std::string_view text);

}  // namespace parton
