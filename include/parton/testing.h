// Testing a backend against the default kernels.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

#include <parton/symbol.h>
#include <parton/tensor.h>

namespace parton::testing {

/// A small model with values for all its variables.
struct Case {
  std::string name;
  Symbol graph;
  std::vector<std::string> input_names;
  Tensors inputs;  ///< In the order of `input_names`.
  TensorMap weights;
};

/// For each common operator, `variants` models of that one operator with random attributes and
/// shapes. A seed gives the same cases on every machine, though not in every version, and the
/// process's random sequence is not used.
PARTON_API std::vector<Case> operator_cases(std::uint64_t seed, int variants);

/// A model of about `operators` operators with branches, shared values and several outputs. Its
/// values stay in a range where rounding cannot explain a difference.
PARTON_API Case random_graph(std::uint64_t seed, int operators = 12);

/// The same settings give the same cases.
struct CheckOptions {
  Options backend_options{};
  std::uint64_t seed = 0;
  int operator_variants = 8;  ///< For operator_cases().
  int graphs = 100;           ///< How many come from random_graph().
  /// Where to export failures, each as the smallest part of its model that still fails. They are
  /// not written if this is empty.
  std::filesystem::path failure_folder{};
};

/// What check_backend() found. Printable.
struct CheckReport {
  /// Over all cases: how many nodes there were, and how many the backend took.
  struct Coverage {
    int nodes = 0;
    int claimed = 0;
  };
  /// One for each case that failed.
  struct Failure {
    std::string name;
    std::string problem;
    std::filesystem::path prefix{};  ///< Of the export, with inputs in PREFIX-NAME.npy.
  };

  std::string backend{};
  int cases = 0;
  Coverage total{};
  std::map<std::string, Coverage> operators{};
  std::vector<Failure> failures{};

  /// A backend that claims nothing has shown nothing, so it does not pass.
  bool passed() const { return failures.empty() && total.claimed > 0; }
};

/// Runs generated cases on the backend and on the default kernels, and compares them within
/// backend_tolerance. An exception from the backend is a failure too; an unknown backend or option
/// throws.
PARTON_API CheckReport check_backend(const std::string& backend, const CheckOptions& options = {});

/// For people to read: the wording may change between versions.
PARTON_API std::ostream& operator<<(std::ostream& out, const CheckReport& report);

}  // namespace parton::testing
