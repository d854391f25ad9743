// Blocks: models and their parts.
#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <typeinfo>
#include <utility>
#include <vector>

#include <parton/file_bytes.h>
#include <parton/hook.h>
#include <parton/kv_cache.h>
#include <parton/name_map.h>
#include <parton/parameter.h>
#include <parton/report.h>
#include <parton/symbol.h>
#include <parton/tensor.h>

namespace parton {

/// Gluon's flags for hybridize() and optimize_for(). A flag left unset takes its default, which
/// starts its comment, under `clear`, and otherwise keeps its present value. No flag changes a
/// result.
template <bool ClearsByDefault>
struct BlockFlags {
  bool active = true;
  std::string backend{};
  /// Whether to start again from the source graph, or to add to the backends applied so far.
  bool clear = ClearsByDefault;
  std::optional<bool> partition_if_dynamic{};  ///< true
  std::optional<bool> static_alloc{};          ///< false. Keep one planned arena between calls.
  std::optional<bool> static_shape{};          ///< false. Bind addresses ahead too.
  std::optional<int> inline_limit{};           ///< 2
  std::optional<int> forward_bulk_size{};      ///< 15. The most operators in one segment.
  std::optional<int> backward_bulk_size{};     ///< 15
};
/// By default hybridize() starts again, and optimize_for() chains.
using HybridizeFlags = BlockFlags<true>;
using OptimizeFlags = BlockFlags<false>;

/// How Block::load_parameters() treats a file that is not an exact match.
struct LoadOptions {
  bool allow_missing = false;  ///< Leave the parameters that the file lacks as they are.
  bool ignore_extra = false;   ///< Skip the arrays that the block has no place for.
  bool cast_dtype = false;     ///< Convert arrays to their parameters' types, even with a loss.
  NameMap names{};             ///< For a file whose names are not the block's paths.
  /// Paths of parameters or children that stay as they are, whatever the file holds: a new head.
  std::vector<std::string> skip{};
  /// A float32 parameter takes the type of a 16-bit array. Dense layers, convolutions, LayerNorm
  /// and RMSNorm still compute in float32 for an input of that type.
  bool keep_16_bits = false;
  /// Leave the arrays in the file, and read them as they are needed. While the block lives, the
  /// file may be deleted or replaced, as Parton's writers do, but must not be written to.
  bool mapped = false;
};

/// What Block::load_parameters() did, by path.
struct LoadReport {
  std::vector<std::string> loaded{};
  std::vector<std::string> unchanged{};  ///< Parameters that were skipped, or that the file lacks.
  std::vector<std::string> unused{};     ///< Arrays that went into no parameter.
};

/// How HybridBlock::export_model() writes the graph.
struct ExportOptions {
  /// Puts each subgraph's operators in its place, for tools that know only plain MXNet graphs.
  bool flatten_subgraphs = false;
  /// A name for each argument, in place of "data" or "data0", "data1", ...
  std::vector<std::string> input_names{};
  /// A name for each output's node. MXNet lists the output with "_output" after that name.
  std::vector<std::string> output_names{};
  /// Also writes the subgraphs' compiled code for the present shapes, to PREFIX-recipes.npz, which
  /// load_recipes() reads. Throws if no backend of the model can store any.
  bool recipes = false;
};

/// How HybridBlock::export_onnx() writes the model.
struct OnnxOptions {
  /// A name for each argument and output, in place of the model's own or "data" and "output0", ...
  std::vector<std::string> input_names{};
  std::vector<std::string> output_names{};
  /// Fixes the inputs' shapes to those of the latest call. By default, batch and length may vary.
  bool fixed_shapes = false;
  /// Puts the weights in FILE.data, as is done anyway for a model above 2 GB.
  bool external_data = false;
};

class Block;
/// What a hook throws reaches the block's caller.
using ForwardPreHook = std::function<void(const Block& block, const Tensors& inputs)>;
using ForwardHook =
    std::function<void(const Block& block, const Tensors& inputs, const Tensors& outputs)>;

/// A computation with parameters and children, run eagerly. It is move-constructible only, and a
/// reference that add() or param() returned survives a move. Threads may call one block at once,
/// but not while its structure or hooks change.
class PARTON_API Block {
 public:
  Block();
  Block(Block&& other) noexcept;
  Block& operator=(Block&&) = delete;
  virtual ~Block();

  /// Throws unless the block gives exactly one output.
  Tensor operator()(const Tensor& x);
  /// Runs the hooks and the forward. Errors name the path of the block that they arose in.
  Tensors operator()(const Tensors& inputs);
  Tensors operator()(std::initializer_list<Tensor> inputs) { return (*this)(Tensors(inputs)); }
  /// Runs the block on tokens that follow those in `cache`, and adds their keys and values to the
  /// cache. If it throws, the cache is as it was.
  Tensor operator()(const Tensor& x, KVCache& cache);
  Tensors operator()(const Tensors& inputs, KVCache& cache);
  Tensors operator()(std::initializer_list<Tensor> inputs, KVCache& cache) {
    return (*this)(Tensors(inputs), cache);
  }

  /// Initializes the parameters that have no value, or all of them under `force`. Shapes that
  /// depend on the input are settled at the first call.
  void initialize(const Initializer& init = {}, bool force = false);
  /// The parameters that this block and its descendants have now, by path.
  ParameterDict collect_params() const;
  /// Ties each parameter to the one under the same path in `shared`, all of which must exist here.
  void share_parameters(const ParameterDict& shared);
  /// Freezes the parameter or the child at `path`, by default the whole block. Frozen parameters
  /// get no gradient. A frozen BatchNorm uses its running statistics in training too, and does not
  /// update them. Dropout stays on. No other thread may call the block meanwhile.
  void freeze(std::string_view path = {});
  /// Undoes freeze(), so each parameter has the grad_req() that was last set for it.
  void unfreeze(std::string_view path = {});
  /// Converts every floating-point parameter. As in Gluon, BatchNorm's stay in float32 for 16 bits.
  void cast(DType dtype);
  /// parton::cast(), which the name above would hide inside a forward.
  static Tensor cast(const Tensor& x, DType dtype);
  /// Places every parameter on `device`, so that the block runs there, and is trained there.
  void to(const Device& device);

  /// Writes the parameters under their paths, in the format that save_tensors() chooses. If that
  /// fails, an existing file is left as it was.
  void save_parameters(const std::filesystem::path& file, const NameMap& names = {}) const;
  /// Reads what save_parameters() or export_model() wrote. A file that matches no name is an error
  /// under any options. If it throws, no parameter has changed.
  LoadReport load_parameters(const std::filesystem::path& file, const LoadOptions& options = {});

  /// Makes a HybridBlock run as a graph, which is traced and partitioned at the next call.
  /// `kwargs` are the backend's options. A plain Block passes all this on to its children.
  /// Bad flags, names and options are refused at once, and change nothing.
  void hybridize(const HybridizeFlags& flags = {}, const Options& kwargs = {});

  /// A table of the blocks that run for these inputs, with their output shapes and parameter
  /// counts. It runs the model once, eagerly and in prediction mode.
  std::string summary(const Tensors& inputs);

  /// Hooks run around every call, except those of a child inside a hybridized parent.
  HookHandle register_forward_pre_hook(ForwardPreHook hook);
  HookHandle register_forward_hook(ForwardHook hook);

  struct Impl;
  /// For the library's own use. Throws if the block was moved from.
  Impl& impl() const;

 protected:
  /// Override one of these three. forward_cached() serves calls with and without a cache, and hands
  /// `cache` on to the block's causal attention layers.
  virtual Tensor forward(const Tensor& x);
  virtual Tensors forward_many(const Tensors& inputs);
  virtual Tensors forward_cached(const Tensors& inputs, KVCache& cache);
  /// For forward() and forward_many(): the cache that forward_cached() would get.
  KVCache& cache_of_call() const;

  /// Takes over a child. Names are not empty, hold no dot, and differ among a block's children and
  /// parameters. Using the parameters of a child that was never added is an error.
  template <std::derived_from<Block> B>
  B& add(const std::string& name, B&& child) {
    check_not_sliced(typeid(child), typeid(B));
    check_new_name(name);
    return add(name, std::make_unique<B>(std::forward<B>(child)));
  }
  template <std::derived_from<Block> B>
  B& add(const std::string& name, std::unique_ptr<B> child) {
    B* const added = child.get();
    adopt(name, std::move(child));
    return *added;
  }
  /// Makes a parameter. Extents of -1 are settled at the first call.
  Parameter& param(std::string name, Shape shape, const ParameterOptions& options = {});

  /// The children, in the order in which they were added.
  std::size_t num_children() const;
  Block& child(std::size_t index) const;

 private:
  static void check_not_sliced(const std::type_info& actual, const std::type_info& declared);
  void check_new_name(const std::string& name) const;
  void adopt(std::string name, std::unique_ptr<Block> child);

  std::shared_ptr<Impl> impl_;
};

/// A block whose forward can also be traced into a graph, and then be partitioned and exported.
/// A traced forward may read shapes, the training mode and other tensors, and is traced again when
/// those differ. Any other C++ state that it reads is fixed at that moment.
class PARTON_API HybridBlock : public Block {
 public:
  HybridBlock();

  /// Hybridizes, and partitions for `flags.backend` at once, without running the model. The inputs
  /// are samples. If it throws, the block is as it was.
  PartitionReport optimize_for(const Tensor& x, const OptimizeFlags& flags,
                               const Options& kwargs = {});
  PartitionReport optimize_for(const Tensors& inputs, const OptimizeFlags& flags,
                               const Options& kwargs = {});

  /// The graph for inference, as partitioned, with the shapes of the latest call or sample.
  /// Throws if there has been none.
  Symbol symbol() const;
  /// That graph for the shapes and types of these samples, without running the model.
  Symbol symbol(const Tensors& samples) const;
  /// Writes symbol() to PREFIX-symbol.json and its parameters to PREFIX-0000.params, where the
  /// digits are the epoch. A failure or a kill leaves both earlier files, or both new ones.
  void export_model(const std::filesystem::path& prefix, int epoch = 0,
                    const ExportOptions& options = {}) const;
  /// Writes symbol() and its parameters as an ONNX model. A failure leaves an existing file as it
  /// was. One error names all the operators that ONNX cannot express.
  void export_onnx(const std::filesystem::path& file, const OnnxOptions& options = {}) const;

  /// What the latest call ran. Throws if the block has not yet run as a graph.
  PlanReport plan() const;
};

/// A block made from a graph. It is hybridized from the start.
class PARTON_API SymbolBlock : public HybridBlock {
 public:
  /// Every variable that is not in `input_names` becomes a parameter under its own name, except
  /// the labels of loss heads, which inference does without. `arrays` must hold them all, unless
  /// it is absent, which leaves them to initialize().
  SymbolBlock(const Symbol& graph, const std::vector<std::string>& input_names,
              const std::optional<TensorMap>& arrays = {});

  /// Reads what export_model() or MXNet wrote. `param_file` may be empty. With `output_nodes`
  /// it takes only up_to_nodes() of the graph, so the operators after them may be unknown.
  static SymbolBlock imports(const std::filesystem::path& symbol_file,
                             const std::vector<std::string>& input_names,
                             const std::filesystem::path& param_file = {},
                             const std::vector<std::string>& output_nodes = {});
  /// Reads an ONNX model. With `outputs`, which are names of its values, it takes only what those
  /// need. One error lists all that is not supported. The weights are mapped: while the block
  /// lives, its files may be deleted or replaced, but must not be written to.
  static SymbolBlock from_onnx(const std::filesystem::path& file,
                               const std::vector<std::string>& outputs = {});
  /// Reads an ONNX model that is in memory, and has no external data. The weights are copied.
  static SymbolBlock from_onnx(const FileBytes& file, const std::vector<std::string>& outputs = {});

  /// In the order of a call's arguments, and of its results.
  const std::vector<std::string>& input_names() const;
  const std::vector<std::string>& output_names() const;

 protected:
  /// Takes a cache only if the model was exported after a call with a cache that held tokens.
  Tensors forward_cached(const Tensors& inputs, KVCache& cache) override;
};

}  // namespace parton
