// No system call renames two files at once. So for a moment each target is a symbolic link through
// one more link, `current`, which leads to the old files and then to the new ones.
#include "formats/replacing.h"

#include <atomic>
#include <fcntl.h>
#include <set>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"

namespace parton {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view temporary_prefix = ".parton-";

// Not every file system can sync or lock a folder, and the files are whole without either.
class OpenFolder {
 public:
  explicit OpenFolder(const fs::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}
  OpenFolder(const OpenFolder&) = delete;
  OpenFolder& operator=(const OpenFolder&) = delete;
  ~OpenFolder() {
    if (descriptor_ < 0) return;
    flock(descriptor_, LOCK_UN);  // A forked child may hold the descriptor too.
    close(descriptor_);
  }

  void sync() const { fsync(descriptor_); }
  void lock() const { flock(descriptor_, LOCK_EX); }

 private:
  int descriptor_;
};

void sync_folders(const std::vector<FileReplacement>& files) {
  std::set<fs::path> folders;
  for (const FileReplacement& file : files) folders.insert(folder_of(file.target));
  for (const fs::path& folder : folders) OpenFolder(folder).sync();
}

// Relative, so that the folder may be moved or mounted elsewhere.
fs::path way_to(const fs::path& file, const fs::path& from_folder) {
  return fs::absolute(file).lexically_relative(fs::canonical(from_folder));
}

class Switch {
 public:
  explicit Switch(const std::vector<FileReplacement>& files) {
    for (const FileReplacement& file : files) {
      const fs::path folder = fs::canonical(folder_of(file.target));
      files_.push_back({folder / file.target.filename(), folder / file.fresh.filename()});
      backups_.push_back(unused_name_beside(files_.back().target));
    }
    folder_ = unused_name_beside(files_[0].target);
  }
  Switch(const Switch&) = delete;
  Switch& operator=(const Switch&) = delete;
  ~Switch() {
    if (holds_only_copy_) return;
    std::error_code ignored;
    for (const fs::path& backup : backups_) fs::remove(backup, ignored);
    fs::remove_all(folder_, ignored);
  }

  void run() {
    keep_old_files();
    try {
      if (lay_links()) {
        switch_through_links();
      } else {  // Without the first file nothing loads, which is better than a mixture.
        fs::remove(files_[0].target);
        has_switched_ = true;
      }
      for (std::size_t i = files_.size(); i-- > 0;) fs::rename(files_[i].fresh, files_[i].target);
      sync_folders(files_);
    } catch (...) {
      put_old_files_back();
      throw;
    }
  }

 private:
  void keep_old_files() {
    for (std::size_t i = 0; i < files_.size(); ++i) {
      if (!fs::exists(files_[i].target)) continue;
      const fs::path old = fs::canonical(files_[i].target);
      std::error_code no_hard_links;
      fs::create_hard_link(old, backups_[i], no_hard_links);
      if (no_hard_links) fs::copy_file(old, backups_[i]);
    }
  }

  // False if the file system has no symbolic links.
  bool lay_links() {
    fs::create_directory(folder_);
    std::error_code no_links;
    fs::create_directory_symlink("old", folder_ / "current", no_links);
    if (no_links) return false;
    for (const std::string_view side : {"old", "new"}) {
      fs::create_directory(folder_ / side);
      for (std::size_t i = 0; i < files_.size(); ++i) {
        fs::create_symlink(way_to(side == "old" ? backups_[i] : files_[i].fresh, folder_ / side),
                           folder_ / side / std::to_string(i));
      }
      OpenFolder(folder_ / side).sync();
    }
    OpenFolder(folder_).sync();
    return true;
  }

  static void replace_by_link(const fs::path& file, const fs::path& destination) {
    const fs::path link = unused_name_beside(file);
    fs::create_symlink(destination, link);
    std::error_code error;
    fs::rename(link, file, error);
    if (!error) return;
    fs::remove(link);
    throw fs::filesystem_error("rename", file, error);
  }

  void switch_through_links() {
    sync_folders(files_);
    for (std::size_t i = 0; i < files_.size(); ++i) {
      const fs::path& target = files_[i].target;
      replace_by_link(target, way_to(folder_ / "current" / std::to_string(i), folder_of(target)));
    }
    sync_folders(files_);
    replace_by_link(folder_ / "current", "new");
    has_switched_ = true;
    OpenFolder(folder_).sync();
  }

  // The first file goes first and comes back last, so that stopping halfway leaves no mixture.
  void put_old_files_back() try {
    if (has_switched_) fs::remove(files_[0].target);
    for (std::size_t i = files_.size(); i-- > 0;) {
      if (fs::exists(backups_[i])) {
        fs::rename(backups_[i], files_[i].target);
      } else {
        fs::remove(files_[i].target);
      }
    }
  } catch (const fs::filesystem_error& error) {
    holds_only_copy_ = true;
    std::string kept;
    for (std::size_t i = 0; i < files_.size(); ++i) {
      std::error_code unreadable;
      if (!fs::exists(backups_[i], unreadable)) continue;
      kept += fmt::format("; the old {} is {}", files_[i].target.string(), backups_[i].string());
    }
    fail("cannot write {}, or put the old files back: {}{}", files_[0].target.string(),
         error.code().message(), kept);
  }

  std::vector<FileReplacement> files_;
  std::vector<fs::path> backups_;
  fs::path folder_;
  bool has_switched_ = false;
  bool holds_only_copy_ = false;  // Of an old file that could not be put back.
};

}  // namespace

void replace_files(const std::vector<FileReplacement>& files) try {
  if (files.size() == 1) {
    fs::rename(files[0].fresh, files[0].target);
    return sync_folders(files);
  }
  const OpenFolder folder(folder_of(files[0].target));
  folder.lock();  // Two writers would leave one file each.
  Switch(files).run();
} catch (const fs::filesystem_error& error) {
  fail("cannot write {}: {}", files[0].target.string(), error.code().message());
}

fs::path file_behind_links(fs::path file) {
  constexpr int most_links = 40;
  for (int links = 0; fs::is_symlink(file); ++links) {
    require(links < most_links, "its symbolic links form a loop");
    const fs::path destination = fs::read_symlink(file);
    const bool was_left_by_a_kill =
        destination.parent_path().parent_path().filename().string().starts_with(temporary_prefix);
    if (was_left_by_a_kill) break;
    file = folder_of(file) / destination;
  }
  return file;
}

fs::path unused_name_beside(const fs::path& file) {
  static std::atomic<int> counter;
  for (;;) {
    fs::path name =
        file.parent_path() / fmt::format("{}{}-{}.tmp", temporary_prefix, getpid(), ++counter);
    std::error_code unreadable;
    if (!fs::exists(fs::symlink_status(name, unreadable))) return name;
  }
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

}  // namespace parton
