#include "formats/files.h"

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <unistd.h>

#include "base/dmlc_bridge.h"
#include "base/error.h"

namespace parton {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "the formats are read as raw memory");

void check_system_call(bool succeeded) {
  if (!succeeded) throw Error(std::generic_category().message(errno));
}

fs::path unused_name_beside(const fs::path& target) {
  static std::atomic<int> counter;
  for (;;) {
    fs::path name = target.parent_path() / fmt::format(".parton-{}-{}.tmp", getpid(), ++counter);
    std::error_code unreadable;
    if (!fs::exists(name, unreadable)) return name;
  }
}

}  // namespace

ByteReader ByteReader::open(const fs::path& file) {
  std::error_code error;
  const std::uint64_t size = fs::file_size(file, error);
  require(!error, "cannot open it: {}", error.message());
  auto stream = std::make_shared<dmlc_bridge::FileStream>(fs::absolute(file).string());
  return {
      [stream](void* destination, std::size_t bytes) { return stream->read(destination, bytes); },
      size};
}

void ByteReader::expect(std::uint64_t bytes, std::string_view what) const {
  require(bytes <= remaining(), "it is cut short: {} needs {} bytes at offset {}, but {} are left",
          what, bytes, position_, remaining());
}

void ByteReader::read(void* destination, std::size_t bytes, std::string_view what) {
  expect(bytes, what);
  require(bytes == 0 || source_(destination, bytes) == bytes,
          "it is damaged or cut short: {} at offset {} cannot be read", what, position_);
  position_ += bytes;
}

std::string ByteReader::read_text(std::uint64_t bytes, std::string_view what) {
  expect(bytes, what);
  std::string text(bytes, '\0');
  read(text.data(), bytes, what);
  return text;
}

void put_elements(ByteSink out, const Tensor& tensor) {
  out({static_cast<const char*>(tensor.data()), tensor.spec().num_bytes()});
}

FileTransaction::~FileTransaction() {
  std::error_code ignored;
  for (const Entry& entry : entries_) {
    fs::remove(entry.fresh, ignored);
    if (!entry.backup.empty()) fs::remove(entry.backup, ignored);
  }
}

// DMLC-Core's file stream does not report a full disk, so this uses stdio.
void FileTransaction::write(const fs::path& target, FunctionRef<void(ByteSink)> produce) {
  with_context(
      [&] { return "cannot write " + target.string(); },
      [&] {
        const fs::path real = fs::is_symlink(target) ? fs::weakly_canonical(target) : target;
        const fs::file_status present = fs::status(real);
        require(!fs::exists(present) || fs::is_regular_file(present),
                "it exists and is not a plain file");
        const fs::path fresh = unused_name_beside(real);
        const auto close = [](std::FILE* file) { std::fclose(file); };
        const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(fresh.c_str(), "wbx"));
        check_system_call(file != nullptr);
        entries_.push_back({real, fresh});
        if (fs::exists(present)) fs::permissions(fresh, present.permissions());
        produce([&](std::string_view bytes) {
          check_system_call(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
        });
        check_system_call(std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0);
      });
}

void FileTransaction::commit() {
  std::error_code error;
  for (std::size_t i = 0; i + 1 < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    if (!fs::exists(entry.target, error)) continue;
    entry.backup = unused_name_beside(entry.target);
    fs::create_hard_link(entry.target, entry.backup, error);
    if (error) fs::copy_file(entry.target, entry.backup, error);
    require(!error, "cannot write {}: {}", entry.target.string(), error.message());
  }
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    fs::rename(entries_[i].fresh, entries_[i].target, error);
    if (!error) continue;
    std::error_code ignored;
    for (std::size_t done = 0; done < i; ++done) {
      if (entries_[done].backup.empty()) {
        fs::remove(entries_[done].target, ignored);
      } else {
        fs::rename(entries_[done].backup, entries_[done].target, ignored);
      }
    }
    fail("cannot write {}: {}", entries_[i].target.string(), error.message());
  }
}

}  // namespace parton
