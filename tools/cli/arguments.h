// What the command line says, once parsed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <parton/block.h>
#include <parton/generation.h>
#include <parton/profiler.h>

namespace parton::cli {

/// The command was misused: exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct BackendCall {
  std::string name;
  Options options{};
};

struct Arguments {
  std::string model;
  std::string params;
  std::vector<std::string> inputs;  ///< Each is the text of an InputSource.
  std::vector<std::string> output_nodes;
  std::vector<BackendCall> backends;
  std::vector<std::string> libraries;
  std::string recipes;
  std::optional<int> threads;
  HybridizeFlags flags;
  std::string output;
  int epoch = 0;
  ExportOptions export_options;
  OnnxOptions onnx_options;                     ///< Its names are those of `export_options`.
  std::map<std::string, std::string> pictures;  ///< By format, a file, or "" for standard output.
  bool show_times = false;
  bool json = false;
  bool csv = false;
  double seconds = 1;
  std::optional<int> repeat;
  profiler::TimingOptions timing{.number = 1, .min_repeat_ms = 0.5};
  profiler::ProfileOptions profile;
  bool each_alone = false;
  std::string compare;
  std::string trace;
  std::string dump;
  bool find_nan = false;
  std::string via;
  std::string remote_parton = "parton";
  std::uint64_t seed = 0;
  int graphs = 100;
  int variants = 8;
  std::string prompt;
  std::optional<std::string> system_message;
  bool raw = false;
  bool ignore_eos = false;
  GenerateOptions generation;
};

}  // namespace parton::cli
