#include "shell.h"

#include <cstdlib>
#include <sys/wait.h>
#include <unistd.h>

#include <parton/error.h>

namespace parton::cli {

TemporaryFolder::TemporaryFolder() {
  std::string name = (std::filesystem::temp_directory_path() / "parton-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) throw Error("cannot make the folder " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

NamelessFile::NamelessFile() {
  std::string name = (std::filesystem::temp_directory_path() / "parton-XXXXXX").string();
  descriptor_ = mkstemp(name.data());
  if (descriptor_ < 0) throw Error("cannot make the file " + name);
  unlink(name.c_str());
}

NamelessFile::~NamelessFile() { close(descriptor_); }

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) {
    word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  }
  return word + "'";
}

int run_shell(const std::string& command) {
  const int status = std::system(command.c_str());
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace parton::cli
