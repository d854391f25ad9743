// What a subgraph is divided into: steps, each of which becomes a kernel, and their buffers.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "generator/expression.h"

namespace parton::opencl {

class Source;

/// All that the generator knows of a device.
struct Target {
  int group_size;  ///< Of every kernel. It is a power of two.
  int compute_units;
  int fusion_budget;  ///< The cost_of() that a kernel may reach by fusion.

  /// How many work-groups keep the device busy.
  Index enough_groups() const { return Index{4} * compute_units; }
};

/// Kernels index with 32 bits, and a loop's counter may pass the end by a step.
inline constexpr Index most_elements = 2'000'000'000;

/// The most local memory that a kernel takes, for each of its work-items.
inline constexpr int local_bytes_per_item = 144;

/// A dense tensor. One that only its own step reads stays in registers.
struct Buffer {
  enum class Home { scratch, input, output };

  DType dtype;
  Index count;
  Home home = Home::scratch;
  int slot = 0;      ///< Among the inputs or the outputs of a launch.
  Index offset = 0;  ///< In the scratch memory, in elements.
};

struct Store {
  int buffer;
  Expr value;
  Expr place{};  ///< Where the value goes, if it fills only a part of the buffer.
};

struct Step {
  std::string algorithm;
  Index count;  ///< The elements of each result, and of each value of the epilogue.
  std::vector<Expr> operands;
  /// Writes the kernel's body, which evaluates the operands and calls Source::finish() once for
  /// each element. Returns the number of work-groups.
  std::function<Index(Source&)> write;

  std::vector<int> results{};
  /// Elementwise work, which gets the step's own buffers from registers.
  std::vector<Store> epilogue{};
  std::vector<int> nodes{};

  /// The buffers that it writes: the results, and then those of the epilogue.
  std::vector<int> written() const {
    std::vector<int> buffers = results;
    for (const Store& store : epilogue) buffers.push_back(store.buffer);
    return buffers;
  }
};

}  // namespace parton::opencl
