#include <map>

#include "base/error.h"
#include "formats/elements.h"
#include "formats/npy.h"
#include "formats/zip.h"

namespace parton {
namespace {

zip::Archive open_archive(const std::filesystem::path& file) {
  int code = 0;
  zip::Archive archive(zip_open(file.c_str(), ZIP_RDONLY, &code));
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
  const zip::Member member(zip_fopen_index(archive, stat.index, 0));
  zip::check(member != nullptr, archive);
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

class NpzReader {
 public:
  explicit NpzReader(const std::filesystem::path& file)
      : archive_(open_archive(file)),
        unclaimed_(std::filesystem::file_size(file)),
        expander_(unclaimed_) {
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
      zip_stat_t stat;
      zip::check(zip_stat_index(archive_.get(), index, 0, &stat) == 0, archive_.get());
      const std::string_view name = stat.name;
      if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;  // Left by archivers.
      require(!name.ends_with("/data.pkl"),
              "it is a PyTorch checkpoint, which is a Python program; save it as safetensors");
      members_.push_back(stat);
      by_name_.emplace(name, stat);
    }
  }

  NamedTensors read(NameFilter is_wanted) {
    NamedTensors tensors;
    for (const zip_stat_t& stat : members_) {
      std::string name = stat.name;
      if (const std::size_t slash = name.rfind('/');
          slash != std::string::npos && is_sparse(name.substr(0, slash))) {
        const std::string folder = name.substr(0, slash);
        if (name.ends_with("/format.npy") && is_wanted(folder)) {
          tensors.push_back({folder, with_context([&] { return "array '" + folder + "'"; },
                                                  [&] { return read_sparse(folder); })});
        }
        continue;
      }
      if (name.ends_with(".npy")) name.resize(name.size() - 4);
      if (is_wanted(name)) tensors.push_back({std::move(name), read_array(stat)});
    }
    return tensors;
  }

 private:
  Tensor read_array(const zip_stat_t& stat) {
    return with_context([&] { return fmt::format("member '{}'", stat.name); },
                        [&] { return read_member(archive_.get(), stat, unclaimed_); });
  }

  // MXNet 2.0 stores a sparse array as a folder of its parts. They imply its format, which is text.
  bool is_sparse(const std::string& folder) const {
    return by_name_.contains(folder + "/format.npy") && by_name_.contains(folder + "/indices.npy");
  }

  Tensor read_sparse(const std::string& folder) {
    const auto part = [&](const char* name) {
      const auto found = by_name_.find(fmt::format("{}/{}.npy", folder, name));
      require(found != by_name_.end(), "the sparse array's part '{}/{}' is missing", folder, name);
      return read_array(found->second);
    };
    SparseArray array{Shape(part("shape").to_vector<std::int64_t>()), part("data"),
                      part("indices")};
    if (by_name_.contains(folder + "/indptr.npy")) array.row_starts = part("indptr");
    return expander_.to_dense(array);
  }

  zip::Archive archive_;
  std::vector<zip_stat_t> members_;
  std::map<std::string, zip_stat_t, std::less<>> by_name_;
  std::uint64_t unclaimed_;
  SparseExpander expander_;
};

}  // namespace

NamedTensors read_npz(const std::filesystem::path& file, NameFilter is_wanted) {
  return NpzReader(file).read(is_wanted);
}

}  // namespace parton
