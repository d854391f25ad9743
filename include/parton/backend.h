// Backends: how they choose subgraphs, rewrite graphs and take options.
#pragma once

#include <any>
#include <concepts>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <parton/device_driver.h>
#include <parton/recipe.h>
#include <parton/report.h>
#include <parton/rewrite.h>

namespace parton {

/// A partitioner's answer about a node or a subgraph.
struct Verdict {
  /// From a bool only, since a string literal would convert to true.
  Verdict(std::same_as<bool> auto accepts) : accepted(accepts) {}

  /// The reason reaches the partition report.
  static Verdict decline(std::string reason) {
    Verdict verdict = false;
    verdict.reason = std::move(reason);
    return verdict;
  }
  /// Accepts a node that must not share a subgraph with a node of another group.
  static Verdict in_group(int id) {
    Verdict verdict = true;
    verdict.group = id;
    return verdict;
  }

  bool accepted;
  std::string reason{};
  std::optional<int> group{};
};

/// What a stage, which is a partitioner or a pass, can look at while it works. The context and the
/// references that it returns are valid until that stage ends.
class PARTON_API StageContext {
 public:
  virtual ~StageContext();

  /// The graph as the stage received it, with whatever shapes are known.
  virtual const Symbol& graph() const = 0;
  /// Who reads each value of graph(). Computed on the first request.
  virtual const Uses& uses() const = 0;
  /// The call's kwargs, and the defaults of the options that the backend declares.
  virtual const Options& options() const = 0;
  /// The value of one of the graph's variables: a parameter, or a sample input. Undefined if there
  /// is none, as on a lazy device. Throws for a name that is no variable.
  virtual Tensor value_of(std::string_view variable) const = 0;
};

/// Chooses the subgraphs that a backend takes, like MXNet's SubgraphProperty. Each partitioning
/// constructs its own. It only says which nodes it wants; Parton makes the subgraphs connected,
/// acyclic and maximal. An exception from any hook cancels the whole hybridize() or optimize_for().
class PARTON_API Partitioner {
 public:
  virtual ~Partitioner();

  /// Called before the other hooks. Throw to refuse the graph or the options.
  virtual void pre_partition(const Symbol& graph, const Options& options);
  /// Asked once about each operator, in the graph's order.
  virtual Verdict supports(const Node& node) = 0;

  /// A candidate subgraph starts at a supported node and grows breadth-first over supported
  /// neighbours. These hooks narrow that; by default they allow everything.
  virtual bool starts(const Node& node);
  virtual bool grows_to_input(const Node& member, const Node& producer);
  virtual bool grows_to_output(const Node& member, const Node& consumer);
  /// Returns which of a candidate's nodes, given by rising index, to keep.
  virtual std::vector<int> filter(std::vector<int> candidate);

  /// Accepts or rejects a subgraph, and may set attributes on its node. Where a variable of the
  /// outer graph feeds one of `subgraph`, the latter has its name in the attribute `__source__`.
  virtual Verdict review(const Symbol& subgraph, Options& node_attrs);
  /// Gets the partitioned graph.
  virtual void post_partition(const Symbol& graph, const Options& options);

  /// Compiles a subgraph for one set of shapes, which may differ from those that supports() saw and
  /// may be empty. It is called on a fresh partitioner, perhaps in another process that loaded an
  /// export, and there is no context(). Return null, as the default does, to run the body on the
  /// default kernels; under `strict`, that call fails.
  virtual std::unique_ptr<Recipe> compile(const CompileRequest& request) const;
  /// Called instead of compile() when Recipe::serialize() has given `stored` for an equal request.
  /// If it returns null or throws, as it should for another version's bytes, compile() is called.
  virtual std::unique_ptr<Recipe> deserialize(const CompileRequest& request,
                                              std::string_view stored) const;

  /// In training, a forward graph saves values for its backward graph, by default in row-major
  /// order. A backend that prefers another layout for a value avoids two conversions by returning
  /// its axes, from the outermost in memory to the innermost. It is called on a fresh partitioner,
  /// before `forward` is partitioned. The result has an entry for each of `saved`; an empty or
  /// missing entry means row-major.
  virtual std::vector<Shape> saved_layouts(const Symbol& forward, std::span<const Value> saved,
                                           const Options& options) const;

 protected:
  /// Available from pre_partition() to post_partition(). Throws at any other time.
  const StageContext& context() const;

 private:
  friend struct StageAccess;
  const StageContext* context_ = nullptr;
};

/// A partitioner that implements some or all of the core operators (docs/core-operators.md), and so
/// runs every operator that lowers, or decomposes, into those. Its subgraphs keep the user's nodes,
/// and are lowered just before compile(). No node that it compiles is random, updates a state or
/// reads an empty tensor.
class PARTON_API CorePartitioner : public Partitioner {
 public:
  /// Whether compile() can compute this node as it is. If not, Parton asks about each operator of
  /// its lowering. The node has_specs(), and there may be no context().
  virtual Verdict takes(const Node& node, const Options& options) const = 0;
  /// Accepts a node if takes() accepts it or all that it lowers to. An override may decline more.
  Verdict supports(const Node& node) override;

 private:
  std::map<std::string, Verdict> lowered_verdicts_;  // A cache, since layers repeat.
};

/// What a pass can add besides nodes. Nothing is added unless the whole call succeeds.
class PARTON_API PassContext : public StageContext {
 public:
  /// Makes a parameter, and returns the variable to put into the graph; its name is numbered if
  /// `name` is taken. The parameter joins the block's own. When the pass is replayed, the
  /// parameter of that name keeps the value that it has by then.
  virtual Node add_parameter(const std::string& name, const Tensor& value) = 0;
  /// The same for an auxiliary state, which is not trained.
  virtual Node add_state(const std::string& name, const Tensor& value) = 0;

  /// A pass is replayed for every new trace. memory() is what it keeps between those runs, even
  /// from one that failed. It starts empty, and lives until the block drops this backend. Another
  /// run that asks for it waits until this one ends.
  virtual std::any& memory() = 0;
  /// The entry of the option `exclude` that covers the node, if any does.
  virtual std::optional<std::string> excluded_by(const Node& node) const = 0;
  /// Says that the new graph is right only in prediction mode. A block then refuses calls in
  /// training mode, with this reason.
  virtual void forbid_training(std::string reason) = 0;

  /// For the report: a node that the pass has replaced by an approximation.
  virtual void report(PartitionReport::RewriteEntry entry) = 0;
  /// For the report: a node of the kind that the pass replaces, which it has left as it is. If the
  /// backend has no partitioner, `strict` makes that an error unless the node is excluded.
  virtual void decline(const Node& node, std::string reason) = 0;
  /// A line for the report.
  virtual void note(std::string text) = 0;
};

/// Any rewriting of the graph. Each run constructs its own pass.
class PARTON_API GraphPass {
 public:
  virtual ~GraphPass();
  /// Returns a graph with as many outputs. Its variables are matched by name, so each must be
  /// one of `graph`'s or come from `context`.
  virtual Symbol run(const Symbol& graph, PassContext& context) = 0;
};

/// A declared option. Parton checks a value against it before any stage runs.
struct OptionInfo {
  enum class Type { boolean, integer, number, text };

  std::string name;
  Type type;
  std::string fallback;  ///< The default, spelled as Options would hold it.
  std::string help;
  std::vector<std::string> choices{};  ///< If there are any, the value must be one of them.
};

/// An ordered list of partitioners and graph passes. Finish building one before it is used.
class PARTON_API Backend {
 public:
  /// Each partitioning constructs its own `P` from copies of `args`.
  template <std::derived_from<Partitioner> P, class... Args>
  Backend& add_partitioner(Args... args) {
    stages_.push_back({.partitioner = [=] { return std::make_unique<P>(args...); }});
    return *this;
  }
  /// The same for a pass. Stages run in the order in which they were added.
  template <std::derived_from<GraphPass> P, class... Args>
  Backend& add_pass(Args... args) {
    stages_.push_back({.pass = [=] { return std::make_unique<P>(args...); }});
    return *this;
  }

  /// Declares an option, of the type of `fallback`. A backend that declares any is given no
  /// others, apart from reserved_options(); one that declares none gets any kwarg. Throws if the
  /// name is that of another option, or of a flag of hybridize().
  template <class T>
  Backend& add_option(std::string name, T fallback, std::string help,
                      std::vector<std::string> choices = {}) {
    using Type = OptionInfo::Type;
    const Type type = std::is_same_v<T, bool>       ? Type::boolean
                      : std::is_integral_v<T>       ? Type::integer
                      : std::is_floating_point_v<T> ? Type::number
                                                    : Type::text;
    return declare({std::move(name), type, Options::Value(fallback).text, std::move(help),
                    std::move(choices)});
  }
  /// One line for `parton backends`.
  Backend& set_summary(std::string summary);

  using FindDevices = std::function<std::vector<std::unique_ptr<DeviceDriver>>()>;
  /// Makes it a backend whose recipes run on devices with memory of their own, and declares the
  /// option `device`, which chooses one. `find` is called when they are first needed.
  Backend& set_devices(FindDevices find);
  bool has_own_memory() const { return find_devices_ != nullptr; }
  /// What `find` gave, which may be none. They live as long as the process.
  std::vector<DeviceDriver*> devices() const;

  /// What was registered and declared. options() leaves out the reserved ones.
  const std::string& name() const { return name_; }
  const std::string& summary() const { return summary_; }
  const std::vector<OptionInfo>& options() const { return options_; }

 private:
  friend PARTON_API Backend& register_backend(std::string name);
  friend struct StageAccess;
  struct Stage {  // Exactly one of the two is set.
    std::function<std::unique_ptr<Partitioner>()> partitioner{};
    std::function<std::unique_ptr<GraphPass>()> pass{};
  };

  explicit Backend(std::string name) : name_(std::move(name)) {}
  Backend& declare(OptionInfo option);

  std::string name_;
  std::string summary_;
  std::vector<Stage> stages_;
  std::vector<OptionInfo> options_;
  FindDevices find_devices_;
};

/// Throws if the name is taken. The backend lives as long as the process.
PARTON_API Backend& register_backend(std::string name);

/// The backend of that name. If none is registered, plugins are loaded from the folders on
/// PARTON_BACKEND_PATH and from the installation's own: first NAME.so, and then the others. Throws,
/// with the valid names, if none of them has it.
PARTON_API const Backend& find_backend(std::string_view name);
/// The backends of this process and of all those plugins, which it loads, sorted. A plugin that
/// cannot be loaded is listed under its file's name.
PARTON_API std::vector<std::string> backend_names();

/// The options that Parton itself applies for every backend, such as `exclude`. The backend gets
/// them too.
PARTON_API const std::vector<OptionInfo>& reserved_options();

/// Loads a plugin, of Parton's kind or an MXNet extension. Its registrations take effect only if
/// all succeed. Loading the same library again does nothing.
PARTON_API void load_library(const std::filesystem::path& plugin);

}  // namespace parton
