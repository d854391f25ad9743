// Parton's side of the protocol that turns.py describes.
#pragma once

#include <algorithm>
#include <chrono>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <parton/block.h>
#include <parton/error.h>
#include <parton/io.h>
#include <parton/threads.h>

namespace benchmark {

inline double milliseconds_for(parton::FunctionRef<void()> call, int calls = 1) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

inline double status_megabytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size())) * 1024 / 1e6;
  }
  throw parton::Error("/proc/self/status has no " + field);
}

inline parton::Tensor load_array(const std::filesystem::path& file) {
  return parton::load_tensors(file).at(0).value;
}

inline std::string json_list(const std::vector<double>& values) {
  std::ostringstream list;
  for (const double value : values) list << (list.tellp() > 0 ? ", " : "") << value;
  return '[' + list.str() + ']';
}

/// Answers each number of seconds on standard input with a turn of that length.
inline void take_turns(parton::FunctionRef<void()> call) {
  // A sample is long enough that the clock's own cost does not show.
  constexpr double least_sample_ms = 0.1;
  int calls = 1;
  for (double seconds = 0; std::cin >> seconds;) {
    std::vector<double> samples;
    for (double spent = 0; spent < seconds * 1000 || samples.empty();) {
      const double sample = milliseconds_for(call, calls);
      spent += sample;
      samples.push_back(sample / calls);
      if (sample < least_sample_ms) calls *= 2;
    }
    std::ranges::sort(samples);
    const double median = (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
    std::cout << R"({"median_ms": )" << median << "}\n" << std::flush;
  }
}

inline parton::HybridizeFlags on_hpu() {
  return {.backend = "hpu", .static_alloc = true, .static_shape = true};
}

/// Options that start with "quantize." are for that backend, which then comes before hpu.
inline void hybridize(parton::Block& net, const parton::Options& options) {
  constexpr std::string_view prefix = "quantize.";
  parton::Options for_quantize;
  parton::Options for_hpu;
  for (const auto& [key, value] : options) {
    if (key.starts_with(prefix)) {
      for_quantize.set(key.substr(prefix.size()), value);
    } else {
      for_hpu.set(key, value);
    }
  }
  if (!for_quantize.empty()) net.hybridize({.backend = "quantize"}, for_quantize);
  parton::HybridizeFlags flags = on_hpu();
  flags.clear = for_quantize.empty();
  net.hybridize(flags, for_hpu);
}

/// Reads a command line of `operands` words, a thread count and hpu's options, and runs `program`.
/// A count of 0 leaves the default.
inline int run(int argc, char** argv, int operands, const char* usage,
               void (*program)(const std::vector<std::string>&, const parton::Options&)) {
  if (argc < operands + 2) {
    std::cerr << "usage: " << argv[0] << ' ' << usage << " THREADS [KEY=VALUE ...]\n"
              << "It then reads the length of each turn, in seconds, from standard input.\n";
    return 2;
  }
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const parton::Options count{{"THREADS", words[operands]}};
    if (const int threads = count.get<int>("THREADS")) parton::set_num_threads(threads);
    parton::Options options;
    for (std::size_t i = operands + 1; i < words.size(); ++i) {
      const std::size_t equals = words[i].find('=');
      if (equals == std::string::npos) {
        throw parton::Error("an option is '" + words[i] + "', but must be KEY=VALUE");
      }
      options.set(words[i].substr(0, equals), words[i].substr(equals + 1));
    }
    program(words, options);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

}  // namespace benchmark
