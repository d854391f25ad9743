#include "formats/writing.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <memory>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

#include "base/error.h"

namespace parton {
namespace {

namespace fs = std::filesystem;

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

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

// A file that gets a name only when it is whole, so that even a killed process leaves no part of
// one. Where the system cannot do that, it has the name from the start.
class FreshFile {
 public:
  explicit FreshFile(fs::path name) : name_(std::move(name)) {
    constexpr mode_t anyone = 0666;
    int descriptor = open(folder_of(name_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, anyone);
    if (descriptor >= 0 && access("/proc/self/fd", X_OK) != 0) close(std::exchange(descriptor, -1));
    has_name_ = descriptor < 0;
    if (has_name_)
      descriptor = open(name_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, anyone);
    check_system_call(descriptor >= 0);
    stream_ = fdopen(descriptor, "wb");
    if (stream_ == nullptr) close(descriptor);
    check_system_call(stream_ != nullptr);
  }
  FreshFile(const FreshFile&) = delete;
  FreshFile& operator=(const FreshFile&) = delete;
  ~FreshFile() { std::fclose(stream_); }

  // DMLC-Core's file stream does not report a full disk, so this uses stdio.
  void write(std::string_view bytes) {
    check_system_call(bytes.empty() ||
                      std::fwrite(bytes.data(), 1, bytes.size(), stream_) == bytes.size());
  }

  void set_permissions(fs::perms permissions) {
    check_system_call(fchmod(fileno(stream_), static_cast<mode_t>(permissions)) == 0);
  }

  void flush() { check_system_call(std::fflush(stream_) == 0 && fsync(fileno(stream_)) == 0); }

  void publish() {
    const std::string self = fmt::format("/proc/self/fd/{}", fileno(stream_));
    check_system_call(has_name_ || linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name_.c_str(),
                                          AT_SYMLINK_FOLLOW) == 0);
  }

 private:
  fs::path name_;
  std::FILE* stream_;
  bool has_name_;
};

}  // namespace

void put_elements(ByteSink out, const Tensor& tensor) {
  out({static_cast<const char*>(tensor.data()), tensor.spec().num_bytes()});
}

struct FileTransaction::Entry {
  fs::path target;
  fs::path fresh;
  fs::path backup{};
  std::unique_ptr<FreshFile> file{};
};

FileTransaction::FileTransaction() = default;

FileTransaction::~FileTransaction() {
  std::error_code ignored;
  for (const Entry& entry : entries_) {
    fs::remove(entry.fresh, ignored);
    if (!entry.backup.empty()) fs::remove(entry.backup, ignored);
  }
}

void FileTransaction::write(const fs::path& target, FunctionRef<void(ByteSink)> produce) {
  with_context([&] { return "cannot write " + target.string(); },
               [&] {
                 const fs::path real =
                     fs::is_symlink(target) ? fs::weakly_canonical(target) : target;
                 const fs::file_status present = fs::status(real);
                 require(!fs::exists(present) || fs::is_regular_file(present),
                         "it exists and is not a plain file");
                 Entry& entry = entries_.emplace_back(Entry{real, unused_name_beside(real)});
                 entry.file = std::make_unique<FreshFile>(entry.fresh);
                 if (fs::exists(present)) entry.file->set_permissions(present.permissions());
                 produce([&](std::string_view bytes) { entry.file->write(bytes); });
                 entry.file->flush();
               });
}

void FileTransaction::commit() {
  for (const Entry& entry : entries_) {
    with_context([&] { return "cannot write " + entry.target.string(); },
                 [&] { entry.file->publish(); });
  }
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
