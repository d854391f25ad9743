// A seeded model with the calls that are made of it, and what those calls leave behind.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <parton/parton.h>

namespace parton::differential {

struct Call {
  std::string description;
  Tensors inputs;
  bool training;
  std::vector<bool> used_outputs;  ///< By the backward pass.
};

/// Several outputs, detached branches, a second batch size, and awkward values.
struct Scenario {
  explicit Scenario(std::uint64_t seed);

  testing::Case model;
  std::vector<Call> calls;
};

/// One way to run a model.
struct Mode {
  std::string name;
  DType dtype = DType::float32;
  HybridizeFlags flags{.active = false};
  std::vector<std::string> backends{};
  Options options{};
  std::string device = "cpu";
};

/// An output, a gradient or a state. A call that failed leaves an empty one, named so.
struct Observation {
  std::string name;
  std::vector<double> values;
};

struct Run {
  std::vector<Observation> observations;
  std::string last_error;
  std::int64_t claimed_nodes = 0;
};

Run run(const Scenario& scenario, const Mode& mode);

}  // namespace parton::differential
