// The recipe: a list of kernels over numbered buffers.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <parton/recipe.h>

#include "view.h"

namespace parton::hpu {

/// The addresses of one launch.
struct Frame {
  float* const* buffers;

  /// Null for an empty view.
  float* operator[](const View& view) const {
    return view ? buffers[view.buffer] + view.offset : nullptr;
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
  Program(const Isa& isa, int num_threads) : isa_(isa), num_threads_(num_threads) {}

  const Isa& isa() const { return isa_; }
  int num_threads() const { return num_threads_; }
  /// The threads worth using for about this many multiply-adds or moved elements.
  int threads_for(double work) const;

  View add_input(int index, const Shape& shape, bool is_weight);
  View add_output(int index, const Shape& shape);
  View add_temporary(const Shape& shape, const Layout& layout);
  View add_temporary(Index size) { return add_temporary({size}, row_major(1)); }
  View add_prepared(Preparation preparation);
  /// One element.
  View add_constant(float value);
  /// Makes a temporary buffer the output itself, if `view` is all of it in row-major order.
  bool try_make_output(const View& view, int index);
  /// The subgraph's nodes that the next kernels compute, unless they name their own.
  std::vector<int> current_nodes;
  void add_kernel(std::unique_ptr<Kernel> kernel) { add_kernel(std::move(kernel), current_nodes); }
  void add_kernel(std::unique_ptr<Kernel> kernel, std::vector<int> nodes);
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
  std::vector<std::unique_ptr<Kernel>> kernels_;
  std::vector<std::vector<int>> nodes_of_kernels_;
  std::size_t address_table_offset_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace parton::hpu
