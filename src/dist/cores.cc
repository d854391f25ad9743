#include "dist/cores.h"

#include <algorithm>
#include <cstdlib>
#include <sched.h>
#include <unistd.h>

#include <parton/threads.h>

namespace parton::dist {
namespace {

cpu_set_t affinity_of(pid_t process) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(process, sizeof allowed, &allowed);
  return allowed;
}

// Open MPI gives each of one or two ranks a single core, however many the host has.
bool is_bound_unasked() {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  return is_set("OMPI_MCA_orte_bound_at_launch") &&
         std::ranges::none_of(
             std::array{"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                        "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_hwloc_base_cpu_list",
                        "OMPI_MCA_orte_rankfile"},
             is_set);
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
  const cpu_set_t launchers = affinity_of(getppid());
  if (is_bound_unasked() && CPU_COUNT(&launchers) > CPU_COUNT(&used)) {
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
  return std::max(1, (available_processors() + sharers - 1 - earlier_sharers) / sharers);
}

}  // namespace parton::dist
