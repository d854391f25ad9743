// What it takes to run another program.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace parton::cli {

/// It is removed, with all that it holds, at the end.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string operator/(std::string_view name) const { return (path_ / name).string(); }

 private:
  std::filesystem::path path_;
};

/// A file without a name, so that nothing is left of it however the process ends.
class NamelessFile {
 public:
  NamelessFile();
  NamelessFile(const NamelessFile&) = delete;
  NamelessFile& operator=(const NamelessFile&) = delete;
  ~NamelessFile();

  /// A path by which this process and its children can open the file.
  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

/// Quoted, so that a shell takes it as one word and as nothing else.
std::string shell_word(const std::string& text);

/// Returns the exit status as a shell reports it.
int run_shell(const std::string& command);

}  // namespace parton::cli
