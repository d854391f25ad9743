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
#include "gluon/stored_arrays.h"
#include "partition/devices.h"
#include "partition/launch.h"
#include "partition/recipes.h"
#include "tensor/devices/device_memory.h"
#include "tensor/dispatch/observer.h"
#include "tensor/values/tensor_impl.h"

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

// As floats, the one is NaN and the other is an ordinary number.
constexpr std::byte first_filling{0xFF};
constexpr std::byte second_filling{0x3C};

// Memory with a margin on each side, where a stray write shows.
class FencedMemory {
 public:
  explicit FencedMemory(std::size_t bytes)
      : storage_(std::make_unique<Storage>(bytes + 2 * margin)), bytes_(bytes) {}

  static constexpr std::ptrdiff_t margin = 256;

  std::byte* data() const { return storage_->data() + margin; }
  void fill(std::byte filling) const {
    std::fill_n(storage_->data(), bytes_ + 2 * margin, filling);
  }
  bool has_margins_of(std::byte filling) const {
    return std::count(data() - margin, data(), filling) == margin &&
           std::count(data() + bytes_, data() + bytes_ + margin, filling) == margin;
  }

 private:
  std::unique_ptr<Storage> storage_;
  std::size_t bytes_;
};

// What the device's copy of an input holds by now: a launch of nothing takes that buffer over.
Tensor as_left_on(DeviceMemory& device, const Tensor& input) {
  const Tensors outputs{device.blank(input.spec())};
  const Reuse in_place{0, 0};
  device.launch({"reading an input back", {input}, outputs, 0, {&in_place, 1}},
                [](const Bindings& /*nothing_to_do*/) {});
  return outputs[0];
}

void mirror(const Tensor& tensor, const TensorView& place) {
  const std::shared_ptr<Storage> storage = storage_of(tensor);
  std::copy_n(storage->data(), storage->size(), place.as<std::byte>());
}

// A recipe, prepared for its own copies of some inputs, and the memory for one launch at a time.
class Rig {
 public:
  Rig(const Node& node, const Tensors& inputs, int threads = num_threads())
      : node_(node), recipe_(recipe_for(node, threads)) {
    require(recipe_ != nullptr, "compile() gave a recipe at first, but none for {} threads",
            threads);
    Tensors weights(inputs.size());
    for (int i = 0; i < std::ssize(inputs); ++i) {
      inputs_.push_back(copy_of(inputs[i]));
      if (node.is_constant_input(i)) weights[i] = inputs_[i];
    }
    executable_ = prepare_recipe(*recipe_, node, weights);
    allocate();
  }

  // The same executable, with other data and other memory.
  Rig(const Rig& other, const Tensors& inputs)
      : node_(other.node_), recipe_(other.recipe_), executable_(other.executable_) {
    for (int i = 0; i < std::ssize(inputs); ++i) {
      inputs_.push_back(node_.is_constant_input(i) ? other.inputs_[i] : copy_of(inputs[i]));
    }
    allocate();
  }

  const Tensors& inputs() const { return inputs_; }
  void alias(Reuse reuse) { output_views_[reuse.output].data = input_views_[reuse.input].data; }

  void launch(std::byte filling = first_filling) const {
    if (DeviceMemory* const device = device_of(node_)) return launch_on(*device, filling);
    launch_recipe(*recipe_, *executable_, node_,
                  Bindings{input_views_, output_views_, memory_.back().data()});
  }

  // Valid until the next launch.
  Tensors outputs() const {
    Tensors tensors;
    for (const TensorView& view : output_views_) tensors.push_back(borrowed(view));
    return tensors;
  }

  Tensors run(std::byte filling = first_filling) const {
    for (const FencedMemory& memory : memory_) memory.fill(filling);
    launch(filling);
    for (std::size_t i = 0; i < memory_.size(); ++i) {
      require(memory_[i].has_margins_of(filling), "it writes outside {}",
              i < output_views_.size() ? fmt::format("output {}", i) : "its scratch memory");
    }
    Tensors results = outputs();
    std::ranges::transform(results, results.begin(), copy_of);
    return results;
  }

 private:
  // The host's memory then mirrors the device's. A buffer has a margin only at its end.
  void launch_on(DeviceMemory& device, std::byte filling) const {
    DeviceCall call{.device = device, .filling = filling};
    for (const Tensor& input : inputs_) call.inputs.push_back(copy_of(input));
    for (int output = 0; output < std::ssize(output_views_); ++output) {
      const auto& [address, spec] = output_views_[output];
      const auto alias = std::ranges::find(input_views_, address, &TensorView::data);
      const bool has_margin = alias == input_views_.end() && spec.num_bytes() > 0;
      if (alias != input_views_.end()) {
        call.in_place.push_back({output, static_cast<int>(alias - input_views_.begin())});
      }
      const std::size_t bytes = spec.num_bytes() + (has_margin ? FencedMemory::margin : 0);
      call.outputs.push_back(make_tensor({.spec = spec, .storage = device.blank_storage(bytes)}));
    }
    launch_recipe(*recipe_, *executable_, node_, call);
    for (int input = 0; input < std::ssize(inputs_); ++input) {
      if (std::ranges::count(call.in_place, input, &Reuse::input) > 0) continue;
      // Only where it differs, since another thread may share a weight.
      const Tensor left = as_left_on(device, call.inputs[input]);
      if (!same_values(left, inputs_[input])) mirror(left, input_views_[input]);
    }
    for (std::size_t i = 0; i < output_views_.size(); ++i)
      mirror(call.outputs[i], output_views_[i]);
  }

  void allocate() {
    for (const Tensor& input : inputs_) {
      input_views_.push_back({const_cast<void*>(input.data()), input.spec()});
    }
    for (const TensorSpec& spec : node_.output_specs()) {
      output_views_.push_back({memory_.emplace_back(spec.num_bytes()).data(), spec});
    }
    memory_.emplace_back(recipe_->scratch_bytes());
  }

  const Node& node_;
  std::shared_ptr<const Recipe> recipe_;
  Tensors inputs_;
  std::shared_ptr<const Executable> executable_;
  std::vector<FencedMemory> memory_;  // The outputs, and then the scratch memory.
  std::vector<TensorView> input_views_;
  std::vector<TensorView> output_views_;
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
  const Rig rig(launch.node, launch.inputs);
  const Tensors first = rig.run(first_filling);
  require_same(rig.inputs(), launch.inputs, "it overwrites input");
  require_same(rig.run(second_filling), first,
               "two launches differ, as when memory is left or read unwritten, in output");
  return true;
}

bool check_reuse(const SeenLaunch& launch) {
  const Node& node = launch.node;
  const std::vector<Reuse> offered = recipe_for(node, num_threads())->reusable_inputs();
  if (offered.empty()) return false;
  const Tensors expected = Rig(node, launch.inputs).run();
  const Tensors invalid = failing_checks(launch.inputs);
  for (const std::vector<Reuse>& way : ways_to_reuse(node, offered)) {
    Rig rig(node, launch.inputs);
    Rig failing(node, invalid);
    for (const Reuse reuse : way) {
      rig.alias(reuse);
      failing.alias(reuse);
    }
    require_same(rig.run(), expected,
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
  const Rig rig(launch.node, launch.inputs);
  const Tensors expected = rig.run();
  const Rig later(launch.node, with_varied(launch, true));
  require_same(rig.run(), expected, "a later prepare() changes an earlier executable's output");
  return true;
}

std::optional<std::string> difference_by_threads(const SeenLaunch& launch, Accuracy accuracy) {
  if (flops_of(launch.node) <= most_flops_of_a_small_task) return std::nullopt;
  const Tensors expected = Rig(launch.node, launch.inputs, 1).run();
  for (const int threads : {2, 5}) {
    const Tensors actual = Rig(launch.node, launch.inputs, threads).run();
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const std::string mismatch = first_mismatch(actual[i], expected[i], accuracy);
      if (mismatch.empty()) continue;
      return fmt::format("{} threads and 1 differ in output {}: {}", threads, i, mismatch);
    }
  }
  return "";
}

// Two threads launch until enough launches have had another start in their midst, however long the
// scheduler makes that take. One naps, so that it interrupts the other even on a single processor.
bool check_overlap(const SeenLaunch& launch) {
  constexpr int enough_overlaps = 24;
  const Rig first(launch.node, launch.inputs);
  const Rig second(first, with_varied(launch, false));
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
  const auto keep_launching = [&](const Rig& rig, const Tensors& expected, bool naps) {
    try {
      const Tensors outputs = rig.outputs();
      while (overlaps < enough_overlaps) {
        require(std::chrono::steady_clock::now() < deadline, "no two threads ran at once");
        if (naps) std::this_thread::sleep_for(std::chrono::microseconds(10));
        const std::int64_t number = ++started;
        rig.launch();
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
