// Holds every mode and backend to eager float64, element by element.
// Usage: differential COUNT [FIRST_SEED [BACKEND]]. A backend takes the place of the usual modes.
#include <algorithm>
#include <iostream>
#include <map>
#include <sstream>

#include "mock_backend.h"
#include "rounding.h"

namespace parton::differential {
namespace {

// It leaves a third of the nodes to the host, so that values cross in both directions.
struct Choosy : mock::GraphPartitioner {
  Verdict supports(const Node& node) override {
    return node.index() % 3 == 1 ? false : GraphPartitioner::supports(node);
  }
};

std::vector<Mode> available_modes() {
  register_backend("mock").set_devices(mock::find_devices).add_partitioner<Choosy>();
  std::vector<Mode> modes{
      {.name = "eager"},
      {.name = "hybridized", .flags = {}},
      {.name = "static",
       .flags = {.static_alloc = true, .static_shape = true, .backward_bulk_size = 1}},
      {.name = "inlined", .flags = {.inline_limit = 1000}},
      {.name = "hpu", .flags = {}, .backends = {"hpu"}},
      {.name = "hpu with 128 bits",
       .flags = {},
       .backends = {"hpu"},
       .options = {{"max_vector_bits", 128}}},
      {.name = "lazy hpu", .device = "hpu"},
      {.name = "a device, then hpu", .flags = {.static_alloc = true}, .backends = {"mock", "hpu"}},
      {.name = "a lazy device", .device = "mock"}};
  if (std::ranges::count(backend_names(), "onednn") > 0) {
    modes.push_back({.name = "onednn", .flags = {}, .backends = {"onednn"}});
    modes.push_back({.name = "onednn, then hpu", .flags = {}, .backends = {"onednn", "hpu"}});
  } else {
    std::cout << "skipped: the modes with onednn, which is not built\n";
  }
  return modes;
}

// Empty if there is none.
std::string first_mismatch(const Run& actual, const Run& expected, RoundingBounds& bounds) {
  std::ostringstream text;
  text.precision(9);
  for (std::size_t i = 0; i < expected.observations.size(); ++i) {
    const auto& [name, values] = expected.observations[i];
    if (i >= actual.observations.size() || actual.observations[i].name != name ||
        actual.observations[i].values.size() != values.size()) {
      return name + " has no counterpart: " + actual.last_error + expected.last_error;
    }
    for (std::size_t k = 0; k < values.size(); ++k) {
      const double value = actual.observations[i].values[k];
      if (bounds.allow(i, k, value, values[k])) continue;
      text << name << ", element " << k << " is " << value << ", expected " << values[k]
           << " within " << bounds.bound(i, k);
      return text.str();
    }
  }
  return "";
}

std::vector<Mode> modes_of(const std::string& backend) {
  return {{.name = backend, .flags = {}, .backends = {backend}},
          {.name = "lazy " + backend, .device = backend}};
}

int check(std::uint64_t first, std::uint64_t count, const std::vector<Mode>& modes) {
  register_noisy_backend();
  std::map<std::string, std::int64_t> claimed;
  int mismatches = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const Scenario scenario(seed);
    const Run expected = run(scenario, {.name = "reference", .dtype = DType::float64});
    RoundingBounds bounds(scenario);
    for (const Mode& mode : modes) {
      const Run actual = run(scenario, mode);
      if (!mode.backends.empty() || mode.device != "cpu")
        claimed[mode.name] += actual.claimed_nodes;
      const std::string mismatch = first_mismatch(actual, expected, bounds);
      if (mismatch.empty()) continue;
      ++mismatches;
      std::cout << "seed " << seed << ", " << mode.name << ": " << mismatch << std::endl;
      if (count == 1) std::cout << scenario.model.graph.to_json();
      break;
    }
  }
  for (const auto& [name, nodes] : claimed) std::cout << name << " claimed " << nodes << " nodes\n";
  std::cout << count << " graphs in " << modes.size() << " modes, " << mismatches
            << " mismatches\n";
  const bool is_one_idle =
      std::ranges::any_of(claimed, [](const auto& entry) { return entry.second == 0; });
  return mismatches > 0 || is_one_idle ? 1 : 0;
}

}  // namespace
}  // namespace parton::differential

int main(int argc, char** argv) {
  using namespace parton::differential;
  try {
    if (argc < 2 || argc > 4)
      throw parton::Error("usage: differential COUNT [FIRST_SEED [BACKEND]]");
    parton::set_num_threads(1);  // Long runs are several processes, with other first seeds.
    return check(argc > 2 ? std::stoull(argv[2]) : 0, std::stoull(argv[1]),
                 argc > 3 ? modes_of(argv[3]) : available_modes());
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
