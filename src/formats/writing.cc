#include "formats/writing.h"

#include <cerrno>
#include <fcntl.h>
#include <memory>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

#include "base/error.h"
#include "formats/replacing.h"

namespace parton {
namespace {

namespace fs = std::filesystem;

void check_system_call(bool succeeded) {
  if (!succeeded) throw Error(std::generic_category().message(errno));
}

}  // namespace

void put_elements(ByteSink out, const Tensor& tensor) {
  out({static_cast<const char*>(tensor.data()), tensor.spec().num_bytes()});
}

FreshFile::FreshFile(fs::path name) : name_(std::move(name)) {
  constexpr mode_t anyone = 0666;
  int descriptor = open(folder_of(name_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, anyone);
  if (descriptor >= 0 && access("/proc/self/fd", X_OK) != 0) close(std::exchange(descriptor, -1));
  has_name_ = descriptor < 0;
  if (has_name_) descriptor = open(name_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, anyone);
  check_system_call(descriptor >= 0);
  stream_ = fdopen(descriptor, "wb");
  if (stream_ == nullptr) close(descriptor);
  check_system_call(stream_ != nullptr);
}

FreshFile::~FreshFile() { std::fclose(stream_); }

// DMLC-Core's file stream does not report a full disk, so this uses stdio.
void FreshFile::operator()(std::string_view bytes) const {
  check_system_call(bytes.empty() ||
                    std::fwrite(bytes.data(), 1, bytes.size(), stream_) == bytes.size());
}

void FreshFile::seek(std::int64_t offset, int whence) const {
  check_system_call(fseeko(stream_, offset, whence) == 0);
}

std::int64_t FreshFile::tell() const { return ftello(stream_); }

void FreshFile::publish() const {
  const std::string self = fmt::format("/proc/self/fd/{}", fileno(stream_));
  check_system_call(
      has_name_ || linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) == 0);
}

struct FileTransaction::Entry {
  FileReplacement names;
  std::unique_ptr<FreshFile> file{};
};

FileTransaction::FileTransaction() = default;

FileTransaction::~FileTransaction() {
  std::error_code ignored;
  for (const Entry& entry : entries_) fs::remove(entry.names.fresh, ignored);
}

void FileTransaction::write(const fs::path& target, FunctionRef<void(const FreshFile&)> produce) {
  const auto write_beside = [&] {
    const fs::path real = file_behind_links(target);
    const fs::file_status present = fs::status(real);
    require(!fs::exists(present) || fs::is_regular_file(present),
            "it exists and is not a plain file");
    Entry& entry = entries_.emplace_back(Entry{{real, unused_name_beside(real)}});
    entry.file = std::make_unique<FreshFile>(entry.names.fresh);
    std::FILE* const stream = entry.file->stream_;
    if (fs::exists(present)) {
      check_system_call(fchmod(fileno(stream), static_cast<mode_t>(present.permissions())) == 0);
    }
    produce(*entry.file);
    check_system_call(std::fflush(stream) == 0 && fsync(fileno(stream)) == 0);
  };
  with_context([&] { return "cannot write " + target.string(); }, write_beside);
}

void FileTransaction::commit() {
  std::vector<FileReplacement> files;
  for (const Entry& entry : entries_) {
    with_context([&] { return "cannot write " + entry.names.target.string(); },
                 [&] { entry.file->publish(); });
    files.push_back(entry.names);
  }
  replace_files(files);
}

}  // namespace parton
