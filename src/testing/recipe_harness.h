// Launching a recipe outside any plan, in memory where its mistakes show.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include <parton/recipe.h>
#include <parton/threads.h>

#include "base/storage.h"

namespace parton {
class DeviceMemory;
}

namespace parton::testing {

/// Bytes that outputs and scratch memory start out as. As floats, the first gives NaN and the
/// second an ordinary number.
inline constexpr std::byte first_filling{0xFF};
inline constexpr std::byte second_filling{0x3C};

/// Memory with a margin on each side, where a stray write shows.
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

/// A subgraph's recipe, prepared for its own copies of the inputs, with memory for one launch at a
/// time. The node must outlive the harness.
class RecipeHarness {
 public:
  RecipeHarness(const Node& node, const Tensors& inputs, int threads = num_threads());
  /// Shares the executable and the weights of `other`, but has its own data and memory.
  RecipeHarness(const RecipeHarness& other, const Tensors& inputs);

  const Tensors& inputs() const { return inputs_; }
  /// Has later launches write that output in the memory of that input.
  void alias(Reuse reuse) { output_views_[reuse.output].data = input_views_[reuse.input].data; }

  /// Launches without filling or checking the host's memory.
  void launch(std::byte filling = first_filling) const;
  /// Valid until the next launch.
  Tensors outputs() const;
  /// Fills the memory, launches, and returns copies of the outputs. Throws for a write in a margin.
  Tensors run(std::byte filling = first_filling) const;

 private:
  void launch_on(DeviceMemory& device, std::byte filling) const;
  void allocate();

  const Node& node_;
  std::shared_ptr<const Recipe> recipe_;
  Tensors inputs_;
  std::shared_ptr<const Executable> executable_;
  std::vector<FencedMemory> memory_;  // The outputs, and then the scratch memory.
  std::vector<TensorView> input_views_;
  std::vector<TensorView> output_views_;
};

}  // namespace parton::testing
