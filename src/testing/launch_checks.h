// Checking recipes against their contract, by launching them again in a RecipeHarness. A recipe is
// only compared with itself.
#pragma once

#include <optional>
#include <string>

#include <parton/function_ref.h>
#include <parton/testing.h>

#include "testing/comparison.h"

namespace parton::testing {

/// A subgraph that ran on a recipe, and copies of what it was given.
struct SeenLaunch {
  Node node;
  Tensors inputs;
};

/// Runs `work`, and returns the first launch of each recipe.
std::vector<SeenLaunch> watch_launches(FunctionRef<void()> work);

/// Each throws Error for a mistake, and returns false if there was nothing to try.
bool check_memory(const SeenLaunch& launch);
bool check_reuse(const SeenLaunch& launch);
bool check_own_weights(const SeenLaunch& launch);
bool check_overlap(const SeenLaunch& launch);

/// How the outputs on several threads differ from those on one. Empty if they do not, and nothing
/// if the subgraph is too small to get threads.
std::optional<std::string> difference_by_threads(const SeenLaunch& launch, Accuracy accuracy);

/// The launch's operators and the algorithms of its recipe.
std::vector<std::string> traits_of(const SeenLaunch& launch);

/// Inputs that fail a `core.check`: each boolean tensor that is all true gets a false last element.
Tensors failing_checks(Tensors inputs);

}  // namespace parton::testing
