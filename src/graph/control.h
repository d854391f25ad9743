// Loops and branches as the partitioner and the executor see them, and the regions around them.
#pragma once

#include <vector>

#include <parton/function_ref.h>
#include <parton/symbol.h>

namespace parton {

/// A loop or a branch: a dynamic operator that only decides when its bodies run, and on which
/// inputs.
class ControlOperator : public DynamicOperator {
 public:
  struct BodyInput {
    enum class Role {
      fixed,  ///< The node's input, in every run.
      state,  ///< The node's input at first, and then what the latest run gave.
      item,   ///< One row of the node's input after another.
    };
    int source;  ///< The position among the node's inputs.
    Role role;
  };
  using RunBody = FunctionRef<Tensors(int body, const Tensors& arguments)>;

  /// evaluate(), but with the caller's way to run a body.
  virtual Tensors run(const Tensors& inputs, RunBody run_body) const = 0;
  virtual std::vector<BodyInput> body_inputs(int body) const = 0;
  /// For a branch, the position of its condition among the inputs. If the condition is a shape
  /// value, a trace records only the side that is taken.
  virtual std::optional<int> deciding_input() const { return std::nullopt; }
  /// How often a body runs at most.
  virtual std::int64_t most_runs(const TensorSpecs& inputs) const = 0;
};

/// Null unless the node is a loop or a branch.
const ControlOperator* as_control(const Node& node);

/// The spec of one slice of `data` along its first axis, as a loop's body gets it.
TensorSpec item_of(const TensorSpec& data);

/// The bodies of a loop or a branch, with the specs that follow from its inputs. Empty for any
/// other node.
std::vector<Symbol> inferred_bodies(const Node& node);

/// Visits the operators and subgraphs of a graph and of its inferred bodies, each with how often it
/// runs at most.
void visit_with_bodies(const Symbol& graph, FunctionRef<void(const Node&, double runs)> visit);

/// The graph with the subgraphs inside loops and branches flattened. MXNet matches a body's inputs
/// by their depth-first order in this form, which carving therefore cannot change.
Symbol as_exported(const Symbol& graph);
/// The same for the bodies of one node.
Node with_bodies_flattened(const Node& node);

/// For each node, a level: odd for dynamic operators, and even for the regions between them. In a
/// graph with effects the levels follow the program's order, so that no effect passes another.
std::vector<int> region_levels(const Symbol& graph);

}  // namespace parton
