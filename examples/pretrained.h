// The command line of the examples that take weights or data.
#pragma once

#include <iostream>
#include <set>
#include <string>
#include <vector>

#include <parton/parton.h>

namespace examples {

struct WrongUsage : std::exception {};

struct CommandLine {
  std::vector<std::string> words;
  parton::Options options;  ///< From each `--key value`.

  void save_if_asked(const parton::NamedTensors& tensors) const {
    if (options.contains("output")) parton::save_tensors(options.get("output", ""), tensors);
  }
};

/// Returns the exit status.
inline int run(int argc, char** argv, const char* usage, const std::set<std::string>& keys,
               void (*work)(const CommandLine&)) {
  try {
    CommandLine given;
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      if (!word.starts_with("--")) {
        given.words.push_back(word);
      } else if (keys.contains(word.substr(2)) && ++i < argc) {
        given.options.set(word.substr(2), argv[i]);
      } else {
        throw WrongUsage();
      }
    }
    work(given);
    return 0;
  } catch (const WrongUsage&) {
    std::cerr << "usage: " << usage << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace examples
