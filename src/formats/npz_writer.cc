// libzip pulls each array from its tensor, and pushes the archive into the file.
#include <cerrno>
#include <deque>

#include "base/error.h"
#include "formats/npy.h"
#include "formats/zip.h"

namespace parton {
namespace {

zip_int64_t read_array(void* state, void* data, zip_uint64_t size, zip_source_cmd_t command) {
  NpyStream& array = *static_cast<NpyStream*>(state);
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
    case ZIP_SOURCE_STAT:
      static_cast<zip_stat_t*>(data)->size = array.size();
      static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    case ZIP_SOURCE_READ:
      return static_cast<zip_int64_t>(array.read({static_cast<char*>(data), size}));
    default: return 0;
  }
}

struct Destination {
  const FreshFile& file;
  std::exception_ptr failure{};
};

zip_int64_t write_archive(void* state, void* data, zip_uint64_t size,
                          zip_source_cmd_t command) try {
  const FreshFile& file = static_cast<Destination*>(state)->file;
  switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
    case ZIP_SOURCE_STAT:  // There is no archive yet.
      return -1;
    case ZIP_SOURCE_ERROR: {
      zip_error_t missing;
      zip_error_init(&missing);
      zip_error_set(&missing, ZIP_ER_READ, ENOENT);
      return zip_error_to_data(&missing, data, size);
    }
    case ZIP_SOURCE_WRITE:
      file({static_cast<const char*>(data), size});
      return static_cast<zip_int64_t>(size);
    case ZIP_SOURCE_SEEK_WRITE:
      file.seek(static_cast<zip_source_args_seek_t*>(data)->offset,
                static_cast<zip_source_args_seek_t*>(data)->whence);
      return 0;
    case ZIP_SOURCE_TELL_WRITE: return file.tell();
    default: return 0;
  }
} catch (...) {
  static_cast<Destination*>(state)->failure = std::current_exception();
  return -1;
}

void add_array(zip_t* archive, const std::string& name, NpyStream& array) {
  zip::Source source(zip_source_function(archive, read_array, &array));
  const zip_int64_t index =
      zip_file_add(archive, (name + ".npy").c_str(), source.get(), ZIP_FL_ENC_UTF_8);
  require(index >= 0, "array '{}': {}", name, zip_strerror(archive));
  static_cast<void>(source.release());  // The archive owns it now.
  // No clock, so the same arrays give the same bytes.
  constexpr zip_uint16_t first_dos_date = 0x21;
  zip::check(zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
                 zip_file_set_dostime(archive, index, 0, first_dos_date, 0) == 0,
             archive);
}

}  // namespace

void write_npz(const FreshFile& out, const NamedTensors& tensors) {
  if (tensors.empty()) {  // libzip writes no archive without members: this is the end record alone.
    return out(std::string("PK\x05\x06") + std::string(18, '\0'));
  }
  Destination destination{out};
  std::deque<NpyStream> arrays;  // libzip reads them when the archive is closed.
  zip::Source source(zip_source_function_create(write_archive, &destination, nullptr));
  zip::Archive archive(source ? zip_open_from_source(source.get(), ZIP_CREATE, nullptr) : nullptr);
  if (!archive) throw std::bad_alloc();
  static_cast<void>(source.release());  // The archive owns it now.
  for (const NamedTensor& entry : tensors) {
    const std::string name = entry.name.empty() ? fmt::format("arr_{}", arrays.size()) : entry.name;
    add_array(archive.get(), name, arrays.emplace_back(entry.value));
  }
  const bool is_closed = zip_close(archive.get()) == 0;
  if (is_closed) static_cast<void>(archive.release());  // Closing freed it.
  if (destination.failure) std::rethrow_exception(destination.failure);
  zip::check(is_closed, archive.get());
}

}  // namespace parton
