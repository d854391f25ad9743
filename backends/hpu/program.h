// The recipe: a list of kernels over numbered buffers.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <parton/recipe.h>

#include "view.h"

namespace parton::hpu {

/// The addresses of one launch.
struct Frame {
  struct Move {
    int buffer = -1;
    float* address = nullptr;
  };

  float* const* buffers;
  std::array<Move, 2> moved{};  ///< Buffers that are elsewhere for this thread.

  /// Null for an empty view.
  float* operator[](const View& view) const {
    if (!view) return nullptr;
    for (const Move& move : moved) {
      if (move.buffer == view.buffer) return move.address + view.offset;
    }
    return buffers[view.buffer] + view.offset;
  }
};

/// One step of a program. Threads share it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Every view that it reads or writes, so that their buffers are kept alive.
  virtual std::vector<View> views() const = 0;
  virtual void run(const Frame& frame) const = 0;
  virtual std::string describe() const = 0;
};

/// A buffer in the form that a kernel wants, such as packed filters. It is computed ahead of the
/// launches if its sources are weights, and otherwise in each.
struct Preparation {
  std::string key;            ///< Everything that the result depends on, besides the sources.
  std::vector<View> sources;  ///< What `fill` reads. Each is dense and row-major.
  Index size;
  std::function<void(const Frame& frame, float* out)> fill;
};

class Program final : public Recipe {
 public:
  struct Step {
    std::unique_ptr<Kernel> kernel;
    std::vector<int> nodes;
  };

  Program(const Isa& isa, int num_threads) : isa_(isa), num_threads_(num_threads) {}

  const Isa& isa() const { return isa_; }
  int num_threads() const { return num_threads_; }
  /// The threads worth using for about this many multiply-adds or moved elements.
  int threads_for(double work) const;

  View add_input(int index, const Shape& shape, bool is_weight);
  View add_output(int index, const Shape& shape);
  View add_temporary(const Shape& shape, const Layout& layout);
  View add_temporary(Index size) { return add_temporary({size}, row_major(1)); }
  /// Whether a Preparation from this source could be made ahead of the launches.
  bool is_prepared_ahead(const View& source) const;
  int threads_to_pack(const View& source) const;
  View add_prepared(Preparation preparation);
  /// One element.
  View add_constant(float value);
  /// Makes the view's buffer the output itself, if it is_whole_temporary().
  bool try_make_output(const View& view, int index);
  /// The subgraph's nodes that the next kernels compute, unless they name their own.
  std::vector<int> current_nodes;
  void add_kernel(std::unique_ptr<Kernel> kernel) { add_kernel(std::move(kernel), current_nodes); }
  void add_kernel(std::unique_ptr<Kernel> kernel, std::vector<int> nodes);
  std::vector<Step>& steps() { return steps_; }
  const std::vector<Step>& steps() const { return steps_; }
  /// Whether `view` is all of a temporary buffer, in row-major order.
  bool is_whole_temporary(const View& view) const;
  /// Lays out the scratch memory. Call it once, last.
  void finish();

  std::size_t scratch_bytes() const override { return scratch_bytes_; }
  std::unique_ptr<Executable> prepare(const Tensors& weights) const override;
  std::vector<KernelInfo> kernels() const override;

 private:
  class Prepared;
  struct Buffer {
    enum class Kind { input, weight, output, prepared, temporary };
    Kind kind;
    int index;  ///< Among the inputs, the outputs or the preparations.
    Index size;
    std::size_t offset = 0;
  };

  View add_buffer(Buffer::Kind kind, int index, const Shape& shape, const Layout& layout);

  const Isa& isa_;
  int num_threads_;
  std::vector<Buffer> buffers_;
  std::vector<Preparation> preparations_;
  std::vector<Step> steps_;
  std::size_t address_table_offset_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace parton::hpu
