#include "dist/cores.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sched.h>
#include <unistd.h>

#include <fmt/format.h>

#include <parton/threads.h>

namespace parton::dist {
namespace {

cpu_set_t affinity_of(pid_t process) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(process, sizeof allowed, &allowed);
  return allowed;
}

// The words of a file in /proc, which end with zero bytes.
std::vector<std::string> words_of(pid_t process, const char* file) {
  std::ifstream in(fmt::format("/proc/{}/{}", process, file));
  std::vector<std::string> words;
  for (std::string word; std::getline(in, word, '\0');) words.push_back(word);
  return words;
}

struct Launcher {
  pid_t process;
  bool is_mpirun = false;  // Otherwise it is a daemon on another host than mpirun's, or unknown.
};

// Walks up the parent processes, since a script may stand between mpirun and this one.
Launcher find_launcher() {
  for (pid_t process = getppid(); process > 1;) {
    std::string status;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
    const auto is = [&](std::string_view name) { return status.find(name) != std::string::npos; };
    if (is("(mpirun") || is("(mpiexec") || is("(prterun)") || is("(orterun)"))
      return {process, true};
    if (is("(prted)") || is("(orted)")) return {process};
    if (!is(")")) break;
    // The name is followed by the state, and then by the parent.
    process = std::atoi(status.substr(status.rfind(')')).c_str() + std::strlen(") S"));
  }
  return {getppid()};
}

bool asks_for_placement(const std::string& word) {
  constexpr std::array options{"-bind-to",   "-map-by",   "-cpu-list",   "-cpu-set",
                               "-cpus-per-", "-rankfile", "-npersocket", "-npernode"};
  constexpr std::array settings{"binding_policy", "mapping_policy", "cpu_set", "cpu_list",
                                "_rankfile"};
  const auto has = [&](const char* part) { return word.find(part) != std::string::npos; };
  return (word.starts_with('-') && std::ranges::any_of(options, has)) ||
         ((has("hwloc_") || has("rmaps_") || has("orte_")) && std::ranges::any_of(settings, has));
}

// Open MPI gives each of one or two ranks a single core, however many the host has. Collective.
bool is_bound_unasked(Transport& transport, const Launcher& launcher) {
  // Open MPI 4 puts mpirun's options into the environment. With version 5, only the ranks on
  // mpirun's host can read them, from its command line.
  std::vector<std::string> words = words_of(getpid(), "environ");
  if (launcher.is_mpirun) {
    std::ranges::copy(words_of(launcher.process, "cmdline"), std::back_inserter(words));
  }
  const std::array<std::int32_t, 2> own{std::ranges::any_of(words, asks_for_placement),
                                        launcher.is_mpirun};
  std::array<std::int32_t, 2> any{};
  transport.allreduce(own.data(), any.data(), own.size(), DType::int32, Reduction::max);
  const auto [was_asked, is_known] = any;
  if (was_asked != 0) return false;
  return std::getenv("OMPI_MCA_orte_bound_at_launch") != nullptr ||
         (std::getenv("PRTE_LAUNCHED") != nullptr &&
          (is_known != 0 || transport.in_job().size <= 2));
}

}  // namespace

int claim_cores(Transport& transport) {
  const auto [rank, ranks] = transport.on_host();
  const auto gather_affinities = [&, ranks = ranks] {
    const cpu_set_t own = affinity_of(0);
    std::vector<cpu_set_t> all(ranks);
    transport.allgather_on_host(&own, all.data(), sizeof own);
    return all;
  };

  cpu_set_t used;
  CPU_ZERO(&used);
  for (const cpu_set_t& set : gather_affinities()) CPU_OR(&used, &used, &set);
  const Launcher launcher = find_launcher();
  const cpu_set_t launchers = affinity_of(launcher.process);
  if (is_bound_unasked(transport, launcher) && CPU_COUNT(&launchers) > CPU_COUNT(&used)) {
    sched_setaffinity(0, sizeof launchers, &launchers);
  }

  const std::vector<cpu_set_t> all = gather_affinities();
  int sharers = 0;
  int earlier_sharers = 0;
  for (int other = 0; other < ranks; ++other) {
    cpu_set_t common;
    CPU_AND(&common, &all[rank], &all[other]);
    if (CPU_COUNT(&common) == 0 && other != rank) continue;
    ++sharers;
    if (other < rank) ++earlier_sharers;
  }
  return std::max(1, (available_cores() + sharers - 1 - earlier_sharers) / sharers);
}

}  // namespace parton::dist
