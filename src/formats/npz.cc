#include <deque>
#include <map>
#include <memory>

#include <zip.h>

#include "base/error.h"
#include "formats/elements.h"
#include "formats/npy.h"

namespace parton {
namespace {

template <auto release>
struct Release {
  void operator()(auto* handle) const { release(handle); }
};
using Archive = std::unique_ptr<zip_t, Release<zip_discard>>;
using Member = std::unique_ptr<zip_file_t, Release<zip_fclose>>;
using Source = std::unique_ptr<zip_source_t, Release<zip_source_free>>;

void check(bool succeeded, zip_t* archive) {
  if (!succeeded) throw Error(zip_strerror(archive));
}

Archive open_archive(const std::filesystem::path& file) {
  int code = 0;
  Archive archive(zip_open(file.c_str(), ZIP_RDONLY, &code));
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("it starts as an npz archive, but is damaged or cut short ({})", reason);
}

// `unclaimed` is the part of the file that no member has yet claimed. Members that overlap could
// otherwise expand the same bytes any number of times.
Tensor read_member(zip_t* archive, const zip_stat_t& stat, std::uint64_t& unclaimed) {
  const std::uint64_t ratio = stat.comp_method == ZIP_CM_STORE ? 1 : best_deflate_ratio;
  require(stat.comp_size <= unclaimed && stat.size / ratio <= stat.comp_size,
          "it claims {} bytes, more than the archive can hold", stat.size);
  unclaimed -= stat.comp_size;
  const Member member(zip_fopen_index(archive, stat.index, 0));
  check(member != nullptr, archive);
  ByteReader in(
      [&](void* destination, std::size_t bytes) {
        return static_cast<std::size_t>(zip_fread(member.get(), destination, bytes));
      },
      stat.size);
  Tensor tensor = read_npy(in);
  char beyond = 0;  // Reading up to the end is what checks the CRC.
  const zip_int64_t extra = zip_fread(member.get(), &beyond, 1);
  require(extra >= 0, "it is damaged: {}", zip_file_strerror(member.get()));
  require(extra == 0, "it is damaged: it holds more than its shape {}", tensor.shape());
  return tensor;
}

// MXNet 2.0 stores a sparse array as a folder of its parts.
NamedTensors with_folders_joined(const NamedTensors& members, std::uint64_t file_size) {
  std::map<std::string, Tensor> unused;
  for (const NamedTensor& member : members) unused.emplace(member.name, member.value);
  const auto take = [&](const std::string& name) {
    const auto entry = unused.extract(name);
    require(!entry.empty(), "the sparse array's part '{}' is missing", name);
    return entry.mapped();
  };
  SparseExpander expander(file_size);
  NamedTensors tensors = members;
  for (NamedTensor& entry : tensors) {
    if (entry.value.defined()) continue;
    const std::string key = entry.name.substr(0, entry.name.rfind('/'));
    entry.value =
        with_context([&] { return "array '" + key + "'"; },
                     [&] {
                       SparseArray array{Shape(take(key + "/shape").to_vector<std::int64_t>()),
                                         take(key + "/data"), take(key + "/indices")};
                       if (unused.contains(key + "/indptr"))
                         array.row_starts = take(key + "/indptr");
                       return expander.to_dense(array);
                     });
    entry.name = key;
    unused.emplace(key, entry.value);
  }
  std::erase_if(tensors, [&](const NamedTensor& entry) { return !unused.contains(entry.name); });
  return tensors;
}

}  // namespace

NamedTensors read_npz(const std::filesystem::path& file) {
  const Archive archive = open_archive(file);
  const std::uint64_t file_size = std::filesystem::file_size(file);
  std::uint64_t unclaimed = file_size;
  NamedTensors members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t stat;
    check(zip_stat_index(archive.get(), index, 0, &stat) == 0, archive.get());
    std::string name = stat.name;
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;  // Left by archivers.
    require(!name.ends_with("/data.pkl"),
            "it is a PyTorch checkpoint, which is a Python program; save it as safetensors");
    // A sparse array's format is text, which its other parts imply. It is left undefined.
    const bool is_format =
        name.ends_with("/format.npy") &&
        zip_name_locate(archive.get(), (name.substr(0, name.rfind('/')) + "/indices.npy").c_str(),
                        0) >= 0;
    Tensor value = with_context(
        [&] { return "member '" + name + "'"; },
        [&] { return is_format ? Tensor() : read_member(archive.get(), stat, unclaimed); });
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    members.push_back({std::move(name), std::move(value)});
  }
  return with_folders_joined(members, file_size);
}

void write_npz(ByteSink out, const NamedTensors& tensors) {
  if (tensors.empty()) {  // libzip writes no archive without members: this is the end record alone.
    return out(std::string("PK\x05\x06") + std::string(18, '\0'));
  }
  const Source memory(zip_source_buffer_create(nullptr, 0, 0, nullptr));
  Archive archive(memory ? zip_open_from_source(memory.get(), ZIP_TRUNCATE, nullptr) : nullptr);
  require(archive != nullptr, "out of memory");
  zip_source_keep(memory.get());

  std::deque<std::string> members;  // libzip reads them when the archive is closed.
  for (const NamedTensor& entry : tensors) {
    const std::string name =
        entry.name.empty() ? fmt::format("arr_{}", members.size()) : entry.name;
    std::string& bytes = members.emplace_back();
    write_npy([&](std::string_view part) { bytes += part; }, entry.value);
    Source source(zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0));
    const zip_int64_t index =
        zip_file_add(archive.get(), (name + ".npy").c_str(), source.get(), ZIP_FL_ENC_UTF_8);
    require(index >= 0, "array '{}': {}", name, zip_strerror(archive.get()));
    static_cast<void>(source.release());  // The archive owns it now.
    constexpr zip_uint16_t first_dos_date =
        0x21;  // No clock, so the same arrays give the same bytes.
    check(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0 &&
              zip_file_set_dostime(archive.get(), index, 0, first_dos_date, 0) == 0,
          archive.get());
  }
  check(zip_close(archive.get()) == 0, archive.get());
  static_cast<void>(archive.release());  // Closing freed it.

  require(zip_source_open(memory.get()) == 0, "cannot read back the archive");
  std::string chunk(std::size_t{1} << 20, '\0');
  for (zip_int64_t bytes = 0;
       (bytes = zip_source_read(memory.get(), chunk.data(), chunk.size())) != 0;) {
    require(bytes > 0, "cannot read back the archive");
    out({chunk.data(), static_cast<std::size_t>(bytes)});
  }
}

}  // namespace parton
