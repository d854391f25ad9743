// How a backend runs a subgraph: Partitioner::compile() gives a recipe (compiled code without
// weights), prepare() adds one subgraph's weights, and launch() computes.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <parton/symbol.h>
#include <parton/tensor.h>

namespace parton {

class DeviceDriver;

/// All that a recipe may depend on. Subgraphs that differ only in names and weights share a recipe.
/// The references are valid during the call.
struct CompileRequest {
  /// The body, with specs on every node. Its variables that are weights are is_constant().
  /// For a CorePartitioner it is lowered, to nodes that the backend takes().
  const Symbol& subgraph;
  /// The node's inputs: the body's, then any that a pass added.
  std::span<const GraphInput> inputs;
  /// For each input, the index of the first input that is fed by the same value. Under the option
  /// dedup_subgraph, that is always its own index.
  std::span<const int> first_equal_input;
  const Options& node_attrs;  ///< What review() set.
  const Options& options;     ///< The backend's options for this subgraph.
  int num_threads;            ///< The most threads for a launch: pass it to parallel_for.
  bool weights_change;        ///< As in training: prepare() will run before every launch.
  const Symbol& written;      ///< The body in the operators that the user wrote.
  /// For each node of `subgraph`, the node of `written` that it is a part of.
  std::span<const int> origins;
  /// Where it will run, if the backend has devices. Parton then evaluates each `core.check` itself:
  /// `subgraph` has none, but has their conditions as further outputs.
  DeviceDriver* device = nullptr;
};

/// One of a recipe's kernels, for reports and profiles.
struct KernelInfo {
  std::string algorithm;  ///< Free text, such as "dense + relu".
  /// The subgraph's nodes that it computes, by index. A recipe's only kernel covers them all.
  std::vector<int> nodes{};
  double bytes = 0;  ///< What it reads and writes; if it is 0, the nodes' tensors are counted.
};

/// How a profiler sees the kernels of a launch. It may run `work` more than once.
using KernelWatcher = FunctionRef<void(int kernel, FunctionRef<void()> work)>;

/// The memory of one launch, valid during it. Outputs overlap neither each other nor the inputs,
/// unless the recipe lists them in reusable_inputs(). On a device, each address is a buffer.
struct Bindings {
  std::span<const TensorView> inputs;      ///< All of them, weights included.
  std::span<const TensorView> outputs;     ///< Uninitialized.
  std::byte* scratch;                      ///< As much as the recipe asked for, uninitialized.
  const KernelWatcher* watcher = nullptr;  ///< Set by Parton, for run_kernel() alone.

  /// Calls `work`, as entry `kernel` of Recipe::kernels(). A recipe with several kernels runs each
  /// through this, on the launching thread, so that each gets its row in a profile.
  template <class Work>
  void run_kernel(int kernel, const Work& work) const {
    watcher == nullptr ? work() : (*watcher)(kernel, work);
  }
};

/// A recipe together with one subgraph's weights.
class PARTON_API Executable {
 public:
  virtual ~Executable();
  /// Writes every output. Threads may call it at once, each with its own bindings. What it throws
  /// reaches the caller as a DeviceError, unless it is InvalidValue, OutOfMemory or
  /// std::bad_alloc. On a device it only queues the work, and threads take turns.
  virtual void launch(const Bindings& bindings) const = 0;
  /// For a device: tensors that Parton keeps in its memory, and binds in place of the inputs at the
  /// same positions. An undefined entry keeps the original input. Entries past the last input are
  /// bound as further inputs.
  virtual Tensors packed_weights() const { return {}; }
  /// For the host: whether launch() reads this input, which is a weight, or only what prepare()
  /// made of it. A weight that launch() does not read may stay in its mapped file, and its address
  /// may be null.
  virtual bool reads_weight(int /*input*/) const { return true; }
};

/// Compiled code for one structure and one set of shapes. It outlives its executables. Threads
/// share it, so its functions may be called at once.
class PARTON_API Recipe {
 public:
  virtual ~Recipe();
  /// What each launch gets as Bindings::scratch, aligned to memory_alignment.
  virtual std::size_t scratch_bytes() const { return 0; }
  /// Folds and packs weights. `weights` has an entry for each input, undefined for data. It is
  /// called again when one of them changes. Use derive_once() to share work between recipes.
  virtual std::unique_ptr<Executable> prepare(const Tensors& weights) const = 0;
  /// The outputs that a launch can write in place, at an input's address. The executor passes that
  /// address where nobody else holds the input. A launch must not throw once it has written such an
  /// output.
  virtual std::vector<Reuse> reusable_inputs() const { return {}; }
  /// In the order in which they run. With more than one, launch() must use Bindings::run_kernel().
  virtual std::vector<KernelInfo> kernels() const { return {{"one compiled kernel"}}; }
  /// What Partitioner::deserialize() needs to restore the recipe in another process. Empty if it
  /// cannot be stored.
  virtual std::string serialize() const { return {}; }
};

/// Tensor::create() for packed weights, which each launch reads from end to end. They share huge
/// pages with their neighbours, so that reading them is not held up by the TLB.
PARTON_API Tensor create_packed(const TensorSpec& spec, FunctionRef<void(void* elements)> fill);

/// Offers the recipes that ExportOptions::recipes wrote to every later compilation in this process.
/// A recipe that does not fit the backend, the device or the shapes is compiled again. A recipe may
/// hold machine code, so load only files that you trust.
PARTON_API void load_recipes(const std::filesystem::path& file);

/// The result of `find`, or what an earlier process found for the same `key` and left in the folder
/// PARTON_RECIPE_CACHE. It is for what is costly to find again, such as a measured choice. The key
/// must say all that the result depends on, besides Parton's version and the processor.
PARTON_API std::string remember(std::string_view key, FunctionRef<std::string()> find);

}  // namespace parton
