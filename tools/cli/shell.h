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

/// Quoted, so that a shell takes it as one word and as nothing else.
std::string shell_word(const std::string& text);

/// Returns the exit status as a shell reports it.
int run_shell(const std::string& command);

}  // namespace parton::cli
