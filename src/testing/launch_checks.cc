#include "testing/launch_checks.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <set>
#include <thread>

#include <parton/rewrite.h>
#include <parton/threads.h>

#include "base/error.h"
#include "partition/recipes.h"
#include "tensor/dispatch/observer.h"
#include "tensor/values/tensor_impl.h"
#include "testing/recipe_harness.h"

namespace parton::testing {
namespace {

class LaunchWatcher final : public Observer {
 public:
  void kernel(const KernelCall& /*call*/, FunctionRef<void()> work) override { work(); }
  void preparation(Preparation /*kind*/, FunctionRef<void()> work) override { work(); }

  void computed(const Node& node, std::span<const TensorView> inputs,
                std::span<const TensorView> /*outputs*/) override {
    if (node.subgraph() == nullptr || !node.has_specs()) return;
    const std::shared_ptr<const Recipe> recipe = recipe_for(node, num_threads());
    if (!recipe || !seen_.insert(recipe).second) return;
    SeenLaunch& launch = launches.emplace_back(SeenLaunch{node, {}});
    for (const TensorView& input : inputs) launch.inputs.push_back(copy_of(borrowed(input)));
  }

  std::vector<SeenLaunch> launches;

 private:
  std::set<std::shared_ptr<const Recipe>> seen_;
};

void require_same(const Tensors& actual, const Tensors& expected, std::string_view what) {
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const std::string mismatch = first_mismatch(actual[i], expected[i], Accuracy::exact);
    require(mismatch.empty(), "{} {}: {}", what, i, mismatch);
  }
}

// The launch's inputs, with either the weights or the data varied.
Tensors with_varied(const SeenLaunch& launch, bool weights) {
  Tensors inputs = launch.inputs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (launch.node.is_constant_input(i) == weights) inputs[i] = varied(inputs[i]);
  }
  return inputs;
}

// Each pair alone, and then as many as can hold at once.
std::vector<std::vector<Reuse>> ways_to_reuse(const Node& node, const std::vector<Reuse>& offered) {
  std::vector<std::vector<Reuse>> ways;
  std::vector<Reuse> together;
  for (const Reuse reuse : offered) {
    require(reuse.output >= 0 && reuse.output < node.num_outputs() && reuse.input >= 0 &&
                reuse.input < std::ssize(node.inputs()) &&
                node.output_specs()[reuse.output].num_bytes() ==
                    node.input_specs()[reuse.input].num_bytes(),
            "it offers output {} in input {}, but there is no such pair of one size", reuse.output,
            reuse.input);
    ways.push_back({reuse});
    const auto collides = [&](Reuse other) {
      return other.output == reuse.output || other.input == reuse.input;
    };
    if (std::ranges::none_of(together, collides)) together.push_back(reuse);
  }
  if (together.size() > 1) ways.push_back(together);
  return ways;
}

}  // namespace

std::vector<SeenLaunch> watch_launches(FunctionRef<void()> work) {
  LaunchWatcher watcher;
  const ScopedValue<Observer*> watched(current_observer, &watcher);
  work();
  return std::move(watcher.launches);
}

bool check_memory(const SeenLaunch& launch) {
  const RecipeHarness harness(launch.node, launch.inputs);
  const Tensors first = harness.run(first_filling);
  require_same(harness.inputs(), launch.inputs, "it overwrites input");
  require_same(harness.run(second_filling), first,
               "two launches differ, as when memory is left or read unwritten, in output");
  return true;
}

bool check_reuse(const SeenLaunch& launch) {
  const Node& node = launch.node;
  const std::vector<Reuse> offered = recipe_for(node, num_threads())->reusable_inputs();
  if (offered.empty()) return false;
  const Tensors expected = RecipeHarness(node, launch.inputs).run();
  const Tensors invalid = failing_checks(launch.inputs);
  for (const std::vector<Reuse>& way : ways_to_reuse(node, offered)) {
    RecipeHarness harness(node, launch.inputs);
    RecipeHarness failing(node, invalid);
    for (const Reuse reuse : way) {
      harness.alias(reuse);
      failing.alias(reuse);
    }
    require_same(harness.run(), expected,
                 way.size() > 1 ? "with all reusable inputs reused, it changes output"
                                : fmt::format("with output {} in input {}, it changes output",
                                              way[0].output, way[0].input));
    try {
      failing.launch();
    } catch (const Error&) {
      require_same(failing.inputs(), invalid, "it throws after it has reused input");
    }
  }
  return true;
}

bool check_own_weights(const SeenLaunch& launch) {
  bool has_weights = false;
  for (int i = 0; i < std::ssize(launch.inputs); ++i)
    has_weights |= launch.node.is_constant_input(i);
  if (!has_weights) return false;
  const RecipeHarness harness(launch.node, launch.inputs);
  const Tensors expected = harness.run();
  const RecipeHarness later(launch.node, with_varied(launch, true));
  require_same(harness.run(), expected, "a later prepare() changes an earlier executable's output");
  return true;
}

std::optional<std::string> difference_by_threads(const SeenLaunch& launch, Accuracy accuracy) {
  if (flops_of(launch.node) <= most_flops_of_a_small_task) return std::nullopt;
  const Tensors expected = RecipeHarness(launch.node, launch.inputs, 1).run();
  for (const int threads : {2, 5}) {
    const Tensors actual = RecipeHarness(launch.node, launch.inputs, threads).run();
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const std::string mismatch = first_mismatch(actual[i], expected[i], accuracy);
      if (mismatch.empty()) continue;
      return fmt::format("{} threads and 1 differ in output {}: {}", threads, i, mismatch);
    }
  }
  return "";
}

// Two threads launch until enough launches have overlapped, however long the scheduler makes that
// take. One thread sleeps briefly each time, so that it preempts the other even on one processor.
bool check_overlap(const SeenLaunch& launch) {
  constexpr int enough_overlaps = 24;
  const RecipeHarness first(launch.node, launch.inputs);
  const RecipeHarness second(first, with_varied(launch, false));
  const Tensors first_expected = first.run();
  Tensors second_expected;
  try {
    second_expected = second.run();
  } catch (const InvalidValue&) {
    return false;
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  std::atomic<std::int64_t> started = 0;
  std::atomic<int> overlaps = 0;
  const auto keep_launching = [&](const RecipeHarness& harness, const Tensors& expected,
                                  bool naps) {
    try {
      const Tensors outputs = harness.outputs();
      while (overlaps < enough_overlaps) {
        require(std::chrono::steady_clock::now() < deadline, "no two threads ran at once");
        if (naps) std::this_thread::sleep_for(std::chrono::microseconds(10));
        const std::int64_t number = ++started;
        harness.launch();
        if (started != number) ++overlaps;
        require_same(outputs, expected, "a launch on another thread changes output");
      }
    } catch (...) {
      overlaps = enough_overlaps;  // That stops the other thread.
      throw;
    }
  };
  std::future<void> other =
      std::async(std::launch::async, [&] { keep_launching(second, second_expected, true); });
  keep_launching(first, first_expected, false);
  other.get();
  return true;
}

std::vector<std::string> traits_of(const SeenLaunch& launch) {
  std::vector<std::string> traits;
  for (const Node& node : launch.node.subgraph()->body.nodes()) traits.push_back(node.op());
  for (KernelInfo& kernel : recipe_for(launch.node, num_threads())->kernels()) {
    traits.push_back(std::move(kernel.algorithm));
  }
  return traits;
}

Tensors failing_checks(Tensors inputs) {
  for (Tensor& input : inputs) {
    if (input.dtype() != DType::boolean) continue;
    std::vector<bool> valid = input.to_vector<bool>();
    if (valid.empty() || std::count(valid.begin(), valid.end(), false) > 0) continue;
    valid.back() = false;
    input = Tensor::from(valid, input.shape());
  }
  return inputs;
}

}  // namespace parton::testing
