#include "partition/mxnet/compute.h"

#include <deque>

#include "base/error.h"
#include "base/storage.h"

namespace parton::mxnet {
namespace {

using Scratch = std::deque<Storage>;

void* allocate_scratch(void* scratch, int bytes) {
  require(bytes >= 0, "the extension asked for {} bytes of scratch memory", bytes);
  return static_cast<Scratch*>(scratch)->emplace_back(bytes).data();
}

void* refuse_gpu_memory(void* /*cookie*/, int /*bytes*/) {
  fail("the extension asked for GPU memory");
}

void refuse_sparse_memory(void* /*cookie*/, int /*output*/, int /*indices*/, int /*pointers*/,
                          void** /*data*/, std::int64_t** /*index_data*/,
                          std::int64_t** /*pointer_data*/) {
  fail("the extension asked for a sparse output, which is not supported");
}

// Both kinds of kernel end in the same arguments: tensors, allocators, sparse indices, generators.
template <class... Leading>
void call_kernel(const Library& library, Direction direction, const char* function,
                 std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                 Leading... leading) {
  TensorTable in(inputs);
  TensorTable out(outputs);
  Scratch scratch;
  void* const none = nullptr;
  std::vector<void*> no_indices(std::max(in.count, out.count));
  std::vector<std::int64_t> no_lengths(no_indices.size());
  library.check(direction == Direction::forward ? "forward" : "backward", function, leading...,
                in.shapes.data(), in.ranks.data(), in.data.data(), in.dtypes.data(),
                in.versions.data(), in.devices.data(), in.zeros.data(), in.count, out.shapes.data(),
                out.ranks.data(), out.data.data(), out.dtypes.data(), out.versions.data(),
                out.devices.data(), out.zeros.data(), out.count, &allocate_scratch,
                static_cast<void*>(&scratch), &refuse_gpu_memory, none, none, &refuse_sparse_memory,
                none, in.zeros.data(), out.zeros.data(), no_indices.data(), no_indices.data(),
                no_indices.data(), no_indices.data(), no_lengths.data(), no_lengths.data(),
                no_lengths.data(), no_lengths.data(), library.random_states(), none);
}

}  // namespace

void compute(const Library& library, Direction direction, Callback function, const Options& attrs,
             std::span<const TensorView> inputs, std::span<const TensorView> outputs) {
  const KeyValues pairs(attrs);
  call_kernel(library, direction, "_opCallFCompute", inputs, outputs, function, pairs.keys.data(),
              pairs.values.data(), pairs.count);
}

State::State(LibraryPtr library, Callback create, const Options& attrs,
             std::span<const TensorSpec> inputs)
    : library_(std::move(library)) {
  const KeyValues pairs(attrs);
  ShapeTable in(inputs);
  library_->check("createOpState", "_opCallCreateOpState", create, pairs.keys.data(),
                  pairs.values.data(), pairs.count, "cpu", 0, in.shapes.data(), in.ranks.data(),
                  in.count, in.dtypes.data(), &state_);
  require(state_ != nullptr, "the extension's createOpState made no state");
}

State::~State() {
  try {
    library_->call("_opCallDestroyOpState", state_);
  } catch (const Error& error) {
    warn(error.what());
  }
}

void State::compute(Direction direction, std::span<const TensorView> inputs,
                    std::span<const TensorView> outputs) const {
  call_kernel(*library_, direction, "_opCallFStatefulCompute", inputs, outputs,
              static_cast<int>(direction), state_);
}

}  // namespace parton::mxnet
