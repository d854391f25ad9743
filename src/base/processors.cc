#include "base/processors.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <numeric>
#include <sched.h>
#include <set>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

#include <parton/threads.h>

#include "base/text.h"

namespace parton {
namespace {

constexpr std::int64_t unlimited = std::numeric_limits<int>::max();

// The numbers of the processors that this thread may run on.
std::vector<int> allowed_processors() {
  cpu_set_t allowed;
  std::vector<int> processors;
  if (sched_getaffinity(0, sizeof allowed, &allowed) !=
      0) {  // The machine may have more than 1,024.
    processors.resize(std::thread::hardware_concurrency());
    std::iota(processors.begin(), processors.end(), 0);
    return processors;
  }
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &allowed)) processors.push_back(processor);
  }
  return processors;
}

// The C library has no call for the topology. The hyperthreads of a core list the same siblings.
std::int64_t count_cores(const std::vector<int>& processors) {
  std::set<std::string> cores;
  for (const int processor : processors) {
    const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(processor);
    std::string siblings;
    std::getline(std::ifstream(folder + "/topology/thread_siblings_list"), siblings);
    cores.insert(siblings.empty() ? folder : siblings);
  }
  return std::ssize(cores);
}

// A stream would read numbers as the application's locale spells them.
std::vector<std::int64_t> numbers_in(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  std::vector<std::int64_t> numbers;
  for (const std::string_view word : split(line, ' '))
    numbers.push_back(parse_integer(word).value_or(0));
  return numbers;
}

// The quota of one cgroup folder, of either version. "max" and -1 mean that there is none.
std::int64_t quota_of(const std::filesystem::path& folder) {
  std::vector<std::int64_t> numbers = numbers_in(folder / "cpu.max");
  if (numbers.empty()) {
    numbers = numbers_in(folder / "cpu.cfs_quota_us");
    for (const std::int64_t period : numbers_in(folder / "cpu.cfs_period_us"))
      numbers.push_back(period);
  }
  return numbers.size() == 2 && numbers[0] > 0 && numbers[1] > 0 ? numbers[0] / numbers[1]
                                                                 : unlimited;
}

// Every ancestor's quota applies too.
std::int64_t cgroup_limit() {
  std::int64_t limit = unlimited;
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find("cpu,") == std::string::npos &&
        line.find("cpu:") == std::string::npos) {
      continue;
    }
    std::filesystem::path folder = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    limit = std::min(limit, quota_of(folder));
    for (const auto& part : std::filesystem::path(line.substr(line.find('/') + 1))) {
      limit = std::min(limit, quota_of(folder /= part));
    }
  }
  return limit;
}

int within_quota(std::int64_t count) {
  return static_cast<int>(std::max<std::int64_t>(1, std::min(count, cgroup_limit())));
}

}  // namespace

int available_processors() { return within_quota(std::ssize(allowed_processors())); }

int available_cores() { return within_quota(count_cores(allowed_processors())); }

CacheSizes cache_sizes() {
  // The C library may ask the processor each time, which a hypervisor makes slow.
  static const CacheSizes sizes = [] {
    CacheSizes found{.first_level = 32 << 10, .second_level = 512 << 10, .last_level = 8 << 20};
#ifdef _SC_LEVEL1_DCACHE_SIZE
    if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) found.first_level = bytes;
    if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) {
      found.second_level = found.last_level = bytes;
    }
    if (const long bytes = sysconf(_SC_LEVEL3_CACHE_SIZE); bytes > 0) found.last_level = bytes;
#endif
    return found;
  }();
  return sizes;
}

const std::string& processor_identity() {
  static const std::string identity = [] {
    std::string lines;
    std::ifstream listing("/proc/cpuinfo");
    // An empty line ends the first processor's entry.
    for (std::string line; std::getline(listing, line) && !line.empty();) {
      for (const char* field : {"vendor_id", "cpu family", "model", "flags", "Features", "CPU "}) {
        if (line.starts_with(field)) lines += line + '\n';
      }
    }
    return lines;
  }();
  return identity;
}

}  // namespace parton
