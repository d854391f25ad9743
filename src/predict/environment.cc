#include "predict/environment.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <sstream>

#include <parton/threads.h>

#include "base/error.h"

namespace parton::predict {
namespace {

enum MXNetDevice { cpu = 1, gpu = 2, cpu_pinned = 3, cpu_shared = 5 };

// "onednn,hpu" or "quantize mode=w8 hpu": a word with "=" is an option of the backend before it.
std::vector<BackendChoice> parse_backends(const std::string& text) {
  std::vector<BackendChoice> backends;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      require(!backends.empty(), "{} starts with the option '{}'; name its backend first",
              backends_variable, word);
      backends.back().options.set(word.substr(0, equals), word.substr(equals + 1));
      continue;
    }
    std::istringstream names(word);
    for (std::string name; std::getline(names, name, ',');) {
      if (!name.empty()) backends.push_back({name});
    }
  }
  return backends;
}

}  // namespace

std::vector<BackendChoice> backends_for_device(int dev_type, int dev_id) {
  require(dev_type == cpu || dev_type == gpu || dev_type == cpu_pinned || dev_type == cpu_shared,
          "dev_type is {}, but must be 1 for a CPU or 2 for a GPU", dev_type);
  const char* const text = std::getenv(backends_variable);
  std::vector<BackendChoice> backends = parse_backends(text == nullptr ? "" : text);
  if (backends.empty()) {
    static std::once_flag warned;
    if (dev_type == gpu) {
      std::call_once(warned, warn,
                     fmt::format("the program asks for GPU {0}, but runs on the CPU, in hpu; "
                                 "{1}=opencl:{0} chooses a GPU",
                                 dev_id, backends_variable));
    }
    return {{"hpu"}};
  }
  // The default kernels take whatever the backends leave.
  if (backends.back().name == "cpu" && backends.back().options.empty()) backends.pop_back();
  return backends;
}

void apply_thread_limit() {
  static std::once_flag applied;
  std::call_once(applied, [] {
    // OpenMP too reads a list for nested teams, and ignores what is no positive number.
    const char* const text = std::getenv("OMP_NUM_THREADS");
    const long count = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
    if (count > 0) set_num_threads(static_cast<int>(std::min<long>(count, max_num_threads)));
  });
}

}  // namespace parton::predict
