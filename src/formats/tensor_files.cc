// Choosing the format of a file of tensors.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/array_list.h"
#include "formats/npy.h"
#include "formats/safetensors.h"

namespace parton {

NamedTensors load_tensors(const std::filesystem::path& file) {
  return reading(file, [&]() -> NamedTensors {
    const FileKind kind = kind_of_file(file);
    if (kind == FileKind::npz) return read_npz(file);
    ByteReader in = ByteReader::open(file);
    if (kind == FileKind::npy) return {{"", read_npy(in)}};
    if (kind == FileKind::array_list) return read_array_list(in);
    if (kind == FileKind::safetensors) return read_safetensors(in);
    require(kind != FileKind::json,
            "it holds JSON, where arrays were expected; are the symbol and parameter files "
            "swapped?");
    require(kind != FileKind::gzip, "it is compressed with gzip; unpack it first");
    in.expect(16, "a header");
    fail("it is none of the formats of arrays: MXNet's .params, .npy, .npz or .safetensors");
  });
}

NamedTensors load_parameter_file(const std::filesystem::path& file, const NameMap& names) {
  NamedTensors tensors = load_tensors(file);
  reading(file, [&] {
    std::set<std::string_view> seen;
    for (auto& [name, value] : tensors) {
      if (!value.defined()) continue;
      if (name.starts_with("arg:") || name.starts_with("aux:")) name.erase(0, 4);
      require(!name.empty(), "its arrays have no names, so they are not parameters");
      name = names.to_block(name);
      require(name.empty() || seen.insert(name).second, "two arrays are named '{}'", name);
    }
  });
  std::erase_if(tensors, [](const NamedTensor& entry) {
    return !entry.value.defined() || entry.name.empty();
  });
  return tensors;
}

void save_tensors(const std::filesystem::path& file, const NamedTensors& tensors) {
  FileTransaction files;
  files.write(file, [&](ByteSink out) {
    if (file.extension() == ".npz") return write_npz(out, tensors);
    if (file.extension() == ".safetensors") return write_safetensors(out, tensors);
    if (file.extension() != ".npy") return write_array_list(out, tensors);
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
