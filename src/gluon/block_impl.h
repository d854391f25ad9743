// The state behind blocks and parameters. It stays in place when a block is moved.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include <parton/block.h>

#include "tensor/values/cell.h"

namespace parton {

class Hybrid;

/// Whether a parameter is frozen. Tied parameters share one.
struct Freezing {
  std::optional<GradReq> suspended{};  ///< Set while it is frozen: what unfreezing restores.
  std::vector<std::weak_ptr<Block::Impl>> owners{};
};

struct Parameter::Impl {
  std::string name;
  std::shared_ptr<Cell> cell;
  Initializer init{};
  bool differentiable = true;
  bool keeps_float32 = false;
  Options attrs{};  ///< Hidden attributes from a file, which an export carries on.
  std::weak_ptr<Block::Impl> owner{};
  std::shared_ptr<Freezing> freezing = std::make_shared<Freezing>(Freezing{.owners = {owner}});

  void set_differentiable(bool wanted) {
    differentiable = wanted && is_floating(cell->spec().dtype);
    cell->gradient()->set_request(differentiable ? GradReq::write : GradReq::null);
  }
};

/// Also invalidates the traces that depend on whether the parameter is frozen.
void set_frozen(const Parameter& parameter, bool frozen);

/// The shape that two parameters would have if tied. Throws if they do not fit.
Shape tied_shape(const Parameter& target, const Parameter& source);

/// On an exported input whose shape the trace depended on: the only shape that it may have.
inline constexpr const char* fixed_shape_key = "__fixed_shape__";

/// A SymbolBlock's graph.
struct ImportedGraph {
  Symbol graph;
  std::vector<std::string> input_names;
  /// For each input of the graph, a parameter, or else the position of an argument.
  struct Source {
    Parameter* parameter = nullptr;
    int argument = -1;
    std::optional<Shape> fixed_shape{};
  };
  std::vector<Source> sources{};
  std::vector<std::string> output_names{};
  std::string param_file{};  ///< Where the parameters' shapes came from, for messages.
};

// Nested in an exported class, it would be exported too.
struct [[gnu::visibility("hidden")]] Block::Impl : std::enable_shared_from_this<Block::Impl> {
  explicit Impl(Block * block);
  ~Impl();

  /// Calls the block's forward, without its hooks. `cache` is an active one, or null.
  Tensors forward(const Tensors& inputs, KVCache* cache) const;
  std::shared_ptr<Parameter> make_parameter(std::string parameter_name, std::shared_ptr<Cell> cell);

  /// The dotted path down from `ancestor`, or nothing if that is not one.
  std::optional<std::string> path_from(const Impl* ancestor) const;
  bool is_within(const Impl* ancestor) const;
  /// The block's class, for messages.
  std::string type_name() const;
  /// Makes the traces of this block and of all above it out of date.
  void note_structure_change();
  /// The paths of the blocks below this one that have hooks.
  std::vector<std::string> hooked_descendants() const;

  Block* self;
  Impl* parent = nullptr;
  std::string name;
  std::vector<std::unique_ptr<Block>> children;
  std::vector<std::shared_ptr<Parameter>> parameters;
  std::unordered_set<std::string> names;  ///< Of the children and the parameters.
  std::map<int, ForwardPreHook> pre_hooks;
  std::map<int, ForwardHook> hooks;
  int hooks_registered = 0;
  std::atomic<int> structure_version{0};
  std::atomic<bool> lacks_forward{false};   ///< A call has found that forward() is not overridden.
  std::unique_ptr<Hybrid> hybrid;           ///< Set for a HybridBlock.
  std::unique_ptr<ImportedGraph> imported;  ///< Set for a SymbolBlock.
};

/// One block's forward, running on this thread.
class CallFrame {
 public:
  /// A frame that `starts_graph` is that of a block being traced.
  explicit CallFrame(const Block::Impl& block, bool starts_graph = false);
  CallFrame(const CallFrame&) = delete;
  CallFrame& operator=(const CallFrame&) = delete;
  ~CallFrame();

  /// The innermost frame, or null outside any forward.
  static const CallFrame* current();

  /// The block whose parameters this call may use: the one being traced, or else the outermost.
  const Block::Impl& root() const { return *root_; }
  /// How the calling block knows this one. Empty for the outermost.
  std::string name_in_caller() const;

 private:
  const Block::Impl& block_;
  const CallFrame* caller_;
  const Block::Impl* root_;
};

/// While it lives, this thread runs even hybridized blocks eagerly, and notes each finished call.
class EagerCalls {
 public:
  EagerCalls();
  EagerCalls(const EagerCalls&) = delete;
  EagerCalls& operator=(const EagerCalls&) = delete;
  ~EagerCalls();

  static EagerCalls* active();

  void note(const Block::Impl& block, const Tensors& outputs);

  struct Row {
    std::string block;
    std::string outputs;
    std::int64_t parameters;
  };
  std::vector<Row> rows;

 private:
  /// Its own, and those of blocks below it that have no row, such as a recurrent layer's cells.
  std::int64_t count_parameters(const Block::Impl& block) const;

  EagerCalls* outer_;
  std::unordered_set<const Block::Impl*> called_;
};

/// Runs `work` in a frame of `block`, and puts the block's path in front of any error.
void within_block(const Block::Impl& block, FunctionRef<void()> work);

/// Whether `path` is `top`, or goes on from it after a dot.
bool is_at_or_below(std::string_view path, std::string_view top);

/// Tied parameters count once, under their first path.
std::vector<ParameterDict::Entry> without_ties(const ParameterDict& parameters);

}  // namespace parton
