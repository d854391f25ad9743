// Testing a backend against the default kernels.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <set>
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
  /// For operator_cases(). A core operator gets as many in float32, and fewer in its other types.
  int operator_variants = 8;
  int graphs = 100;  ///< How many come from random_graph(), and how many of core operators.
  /// Where to export failures, each as the smallest part of its model that still fails. They are
  /// not written if this is empty.
  std::filesystem::path failure_folder{};
};

/// What check_backend() asks of a backend.
enum class Aspect {
  values,        ///< Prediction gives what the default kernels give.
  memory,        ///< A launch writes all of its outputs, and nothing else but its scratch memory.
  reuse,         ///< Results are right in place too: Recipe::reusable_inputs().
  overlap,       ///< Results are right while another thread launches the same executable.
  thread_count,  ///< The number of threads changes only rounding; for a CorePartitioner, nothing.
  weights,       ///< Results follow changed weights, and executables keep their own.
  shapes,        ///< A subgraph is right for other shapes than it was partitioned for.
  empty,         ///< A subgraph is right for empty tensors.
  checks,        ///< A `core.check` that fails throws InvalidValue.
  training,      ///< A hybridized block's outputs, gradients and states, in training mode.
  lazy,          ///< The same training on a lazy device.
  optimizers,    ///< The optimizers' updates on a lazy device.
};
/// The enumerator's name.
PARTON_API std::string to_string(Aspect aspect);

/// What check_backend() found. Printable.
struct CheckReport {
  /// Over all cases: how many nodes there were, and how many the backend took.
  struct Coverage {
    int nodes = 0;
    int claimed = 0;
    std::set<DType> types{};  ///< For a core operator: those in which it was claimed.
  };
  /// One for each case that failed, about the first aspect that did.
  struct Failure {
    std::string name;
    std::string problem;
    std::filesystem::path prefix{};  ///< Of the export. Its inputs are PREFIX-NAME.*.
    Aspect aspect = Aspect::values;
  };

  std::string backend{};
  int cases = 0;
  Coverage total{};  ///< Of `operators`.
  std::map<std::string, Coverage> operators{};
  std::vector<Failure> failures{};
  std::map<std::string, Coverage> core_operators{};  ///< Not in `total` or `operators`.
  /// How often each aspect was tried on something that the backend claimed, compiled or rewrote.
  std::map<Aspect, int> trials{};
  int rewritten = 0;  ///< How many cases the backend's passes changed.
  /// How many cases rounded differently with another number of threads, where that is allowed.
  int rounded_by_threads = 0;

  /// A backend that claims nothing and changes no graph has shown nothing, so it does not pass.
  bool passed() const { return failures.empty() && !trials.empty(); }
};

/// Runs generated cases on the backend and on the default kernels, and compares them: float32
/// within backend_tolerance, other floats within a tolerance for their type, and all else exactly.
/// To decline is no failure, but an exception from the backend is one; an unknown backend or option
/// throws. It changes the default device while it runs, so other threads should not compute
/// meanwhile.
PARTON_API CheckReport check_backend(const std::string& backend, const CheckOptions& options = {});

/// For people to read: the wording may change between versions.
PARTON_API std::ostream& operator<<(std::ostream& out, const CheckReport& report);

}  // namespace parton::testing
