// The recipe: a list of kernels over numbered buffers.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <parton/recipe.h>

#include "processor.h"
#include "simd/narrow.h"
#include "view.h"

namespace parton::hpu {

/// The addresses of one launch.
struct Frame {
  struct Move {
    int buffer = -1;
    void* address = nullptr;
  };

  float* const* buffers;
  std::array<Move, 2> moved{};  ///< Buffers that a pipeline has redirected for this thread.

  /// The first element of a float32 view, or null for an empty view.
  float* operator[](const View& view) const {
    return view ? start_of(view.buffer) + view.offset : nullptr;
  }

  /// The first element of a view of any type.
  std::byte* bytes(const View& view) const {
    const auto size = static_cast<Index>(view.dtype == DType::uint8 ? 1 : size_of(view.dtype));
    return reinterpret_cast<std::byte*>(start_of(view.buffer)) + view.offset * size;
  }

  float* start_of(int buffer) const {
    for (const Move& move : moved) {
      if (move.buffer == buffer) return static_cast<float*>(move.address);
    }
    return buffers[buffer];
  }
};

/// One pass over some buffers. Several launches may run it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Every view that it reads or writes, so that their buffers are kept alive.
  virtual std::vector<View> views() const = 0;
  virtual void run(const Frame& frame) const = 0;
  virtual std::string describe() const = 0;
  /// Whether run() neither allocates nor throws.
  virtual bool never_fails() const { return false; }
  /// The operands whose memory `output` may overwrite, the best candidate first.
  virtual std::vector<View> overwritable_by(const View& /*output*/) const { return {}; }
};

/// A tensor that follows from weights alone, and is computed ahead of the launches.
struct Fold {
  std::string key;          ///< All that the result depends on, besides the weights.
  std::vector<int> inputs;  ///< The weights, as positions among the recipe's inputs.
  std::function<Tensor(const Tensors& weights)> compute;
};

/// A buffer in the form that a kernel wants, such as filters in panels. It is computed ahead of the
/// launches if its sources are known then, and otherwise in each.
struct Packing {
  std::string key;            ///< Everything that the result depends on, besides the sources.
  std::vector<View> sources;  ///< What `fill` reads.
  Index size;
  std::function<void(const Frame& frame, float* out)> fill;
};

/// What it costs to hand work to some threads and to wait for them, in multiply-adds.
inline double handover_work(int threads) { return threads > 1 ? 1e4 * (threads + 3) : 0; }

class Program final : public Recipe {
 public:
  struct Call {
    std::unique_ptr<Kernel> kernel;
    std::vector<int> nodes;
  };

  Program(const Isa& isa, const NarrowIsa& narrow, int num_threads)
      : isa_(isa), narrow_(narrow), processor_(Processor::with(isa)), num_threads_(num_threads) {}

  /// Whether the launches take subnormal floats for zero.
  bool flushes_subnormals = true;

  const Isa& isa() const { return isa_; }
  const NarrowIsa& narrow() const { return narrow_; }
  const Processor& processor() const { return processor_; }
  int num_threads() const { return num_threads_; }
  /// The threads worth using for about this many multiply-adds or moved elements.
  int threads_for(double work) const;

  View add_input(int index, const TensorSpec& spec, bool is_weight);
  View add_output(int index, const TensorSpec& spec);
  View add_temporary(const TensorSpec& spec, const Layout& layout);
  View add_temporary(Index floats) { return add_temporary({{floats}}, row_major(1)); }
  View add_literal(const TensorSpec& spec, const void* elements);
  View add_folded(const TensorSpec& spec, Fold fold);
  /// Equal packings are made once.
  View add_packed(Packing packing);
  /// Whether the view's elements are known ahead of the launches.
  bool is_known_ahead(const View& view) const;
  /// Whether some kernel writes the view's buffer.
  bool is_written(const View& view) const;
  int threads_to_pack(const View& source) const;
  /// Makes the view's buffer the output itself, if it is_whole_temporary().
  bool try_make_output(const View& view, int index);
  /// The subgraph's nodes that the next kernels compute, unless they name their own.
  std::vector<int> current_nodes;
  void add_kernel(std::unique_ptr<Kernel> kernel) { add_kernel(std::move(kernel), current_nodes); }
  void add_kernel(std::unique_ptr<Kernel> kernel, std::vector<int> nodes);
  std::vector<Call>& calls() { return calls_; }
  const std::vector<Call>& calls() const { return calls_; }
  /// Whether `view` is all of a temporary buffer, in row-major order.
  bool is_whole_temporary(const View& view) const;
  /// Lays out the scratch memory. Call it once, last.
  void finish();

  std::size_t scratch_bytes() const override { return scratch_bytes_; }
  std::unique_ptr<Executable> prepare(const Tensors& weights) const override;
  std::vector<Reuse> reusable_inputs() const override;
  std::vector<KernelInfo> kernels() const override;

 private:
  friend class Prepared;
  struct Buffer {
    enum class Kind { input, weight, output, literal, folded, packed, temporary };
    Kind kind;
    int index;  ///< Among the inputs, the outputs, or the others of its kind.
    std::size_t bytes;
    std::size_t offset = 0;
    int first_call = -1;  ///< The first call that uses the buffer. finish() sets both.
    int last_call = -1;
  };

  View add_buffer(Buffer::Kind kind, std::size_t index, const TensorSpec& spec,
                  const Layout& layout);
  bool is_whole(const View& view, Buffer::Kind kind) const;

  const Isa& isa_;
  const NarrowIsa& narrow_;
  Processor processor_;
  int num_threads_;
  std::vector<Buffer> buffers_;
  std::vector<int> bound_buffers_;  // The buffers whose addresses differ by launch.
  std::vector<std::vector<std::int64_t>> literals_;  // Bytes, aligned for any type.
  std::vector<Fold> folds_;
  std::vector<Packing> packings_;
  std::map<std::string, View> packed_views_;
  std::vector<Call> calls_;
  std::size_t address_table_offset_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace parton::hpu
