// Choosing the format of a file of tensors.
#include "formats/tensor_files.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/array_list.h"
#include "formats/file_kinds.h"
#include "formats/npy.h"
#include "formats/safetensors.h"

namespace parton {
namespace {

// A file that is named so would be opened with a program that cannot read it.
constexpr auto foreign_extensions = std::to_array<std::string_view>(
    {".7z",     ".arrow",   ".bmp",  ".bz2",    ".csv", ".feather", ".gguf",  ".gif",   ".gz",
     ".h5",     ".hdf5",    ".html", ".jpeg",   ".jpg", ".json",    ".jsonl", ".keras", ".mat",
     ".onnx",   ".parquet", ".pb",   ".pickle", ".pkl", ".png",     ".pt",    ".pth",   ".tar",
     ".tflite", ".tgz",     ".tif",  ".tiff",   ".tsv", ".txt",     ".webp",  ".xls",   ".xlsx",
     ".xml",    ".xz",      ".yaml", ".yml",    ".zip", ".zst"});

NamedTensors read_any_format(const InputFile& file, NameFilter is_wanted, Access access) {
  const FileFormat format = format_of_file(file);
  if (format.kind == FileKind::zip) {
    require(!file.bytes, "it is a zip or npz archive, which is read only from a path");
    return read_npz(file.path, is_wanted);
  }
  ByteReader in = ByteReader::open(file, format.holds_arrays() ? access : Access::copied);
  if (format.kind == FileKind::safetensors) return read_safetensors(in, is_wanted);
  if (format.kind == FileKind::json) {
    std::optional<NamedTensors> tensors;
    if (!file.bytes) tensors = read_safetensors_shards(file.path, is_wanted, access);
    require(tensors.has_value(),
            "it holds JSON, where arrays were expected; are the symbol and parameter files "
            "swapped?");
    return *std::move(tensors);
  }
  if (!format.holds_arrays()) {
    format.refuse_if_known("a file of arrays");
    in.expect(16, "a header");
    fail("it is none of the formats of arrays: MXNet's .params, .npy, .npz or .safetensors");
  }
  NamedTensors tensors;
  if (format.kind == FileKind::npy) tensors.push_back({"", read_npy(in)});
  if (format.kind == FileKind::array_list) tensors = read_array_list(in);
  std::erase_if(tensors, [&](const NamedTensor& entry) { return !is_wanted(entry.name); });
  return tensors;
}

constexpr auto wants_all = [](const std::string& /*name*/) { return true; };

}  // namespace

NamedTensors load_tensors(const std::filesystem::path& file, NameFilter is_wanted) {
  return reading(file, [&] { return read_any_format(file, is_wanted, Access::copied); });
}

NamedTensors load_tensors(const std::filesystem::path& file) {
  return load_tensors(file, wants_all);
}

NamedTensors load_tensors(const FileBytes& file) {
  return reading(file.name, [&] { return read_any_format(file, wants_all, Access::copied); });
}

NamedTensors load_parameter_file(const InputFile& file, const NameMap& names, NameFilter is_wanted,
                                 Access access) {
  const auto path_of = [&](const std::string& name) {
    const bool has_prefix = name.starts_with("arg:") || name.starts_with("aux:");
    return names.to_block(name.substr(has_prefix ? 4 : 0));
  };
  std::set<std::string> seen;
  const auto is_read = [&](const std::string& name) {
    if (name.empty()) return true;
    const std::string path = path_of(name);
    require(path.empty() || seen.insert(path).second, "two arrays are named '{}'", path);
    return !path.empty() && is_wanted(path);
  };
  NamedTensors tensors = reading(file.path, [&] { return read_any_format(file, is_read, access); });
  std::erase_if(tensors, [](const NamedTensor& entry) { return !entry.value.defined(); });
  for (NamedTensor& entry : tensors) {
    require(!entry.name.empty(), "{}: its arrays have no names, so they are not parameters",
            file.path.string());
    entry.name = path_of(entry.name);
  }
  return tensors;
}

NamedTensors load_parameter_file(const std::filesystem::path& file, const NameMap& names,
                                 NameFilter is_wanted) {
  return load_parameter_file(file, names, is_wanted, Access::copied);
}

NamedTensors load_parameter_file(const std::filesystem::path& file, const NameMap& names) {
  return load_parameter_file(file, names, wants_all);
}

NamedTensors load_parameter_file(const FileBytes& file, const NameMap& names) {
  return load_parameter_file(file, names, wants_all, Access::copied);
}

void save_tensors(const std::filesystem::path& file, const NamedTensors& tensors) {
  const std::string extension = lower_case(file.extension().string());
  FileTransaction files;
  files.write(file, [&](const FreshFile& out) {
    require(std::ranges::count(foreign_extensions, extension) == 0,
            "Parton writes no {} files; use .npz, .npy, .safetensors or .params", extension);
    if (extension == ".npz") return write_npz(out, tensors);
    if (extension == ".safetensors") return write_safetensors(out, tensors);
    if (extension != ".npy") return write_array_list(out, tensors);
    require(tensors.size() == 1, "an .npy file holds one array, not {}; use .npz", tensors.size());
    write_npy(out, tensors[0].value);
  });
  files.commit();
}

void save_text(const std::filesystem::path& file, std::string_view text) {
  FileTransaction files;
  files.write(file, [&](ByteSink out) { out(text); });
  files.commit();
}

}  // namespace parton
