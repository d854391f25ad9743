#include "partition/carve.h"

#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/control.h"
#include "partition/acyclic.h"
#include "partition/candidates.h"
#include "partition/cut.h"
#include "partition/stage_access.h"

namespace parton {
namespace {

using Clusters = std::vector<std::vector<int>>;

void add_reason(std::string& reasons, const std::string& reason) {
  if (reasons.find(reason) == std::string::npos) reasons += (reasons.empty() ? "" : "; ") + reason;
}

// Merges into one the clusters that no other node reads, and for one of whose nodes `wants` holds.
Clusters with_sinks_joined(Clusters clusters, const Uses& uses, FunctionRef<bool(int)> wants) {
  const auto is_read_outside = [&](const std::vector<int>& cluster) {
    const auto is_inside = [&](int node) { return std::ranges::binary_search(cluster, node); };
    return std::ranges::any_of(cluster, [&](int member) {
      return !std::ranges::all_of(uses.consumers(member), is_inside);
    });
  };
  std::vector<int> joined;
  for (std::vector<int>& cluster : clusters) {
    if (std::ranges::none_of(cluster, wants) || is_read_outside(cluster)) continue;
    joined.insert(joined.end(), cluster.begin(), cluster.end());
    cluster.clear();
  }
  std::ranges::sort(joined);
  clusters.push_back(std::move(joined));
  std::erase(clusters, std::vector<int>());
  return clusters;
}

bool updates_a_weight(const Node& node) {
  return node.kernel() && std::ranges::any_of(node.kernel()->reusable_inputs(), [&](Reuse reuse) {
           return node.is_constant_input(reuse.input);
         });
}

// Carving reorders nodes, so those of a file's body need sequence numbers for their effects.
Symbol with_sequence_numbers(const Symbol& body) {
  if (std::ranges::any_of(body.nodes(), &Node::sequence)) return body;
  std::vector<Node> nodes = body.nodes();
  for (Node& node : nodes) {
    if (!node.is_variable()) node = node.with_block(node.name()).with_sequence(node.index() + 1);
  }
  return Symbol(std::move(nodes), body.outputs()).infer(inputs_of(body));
}

class BodyContext final : public StageContext {
 public:
  BodyContext(const StageContext& outer, const Node& control, int body, const Symbol& graph)
      : outer_(outer), graph_(with_sequence_numbers(graph)), uses_(graph_) {
    for (const auto [source, role] : as_control(control)->body_inputs(body)) {
      const Node& producer = outer.graph().producer(control.inputs()[source]);
      const bool is_same =
          role == ControlOperator::BodyInput::Role::fixed && producer.is_variable();
      outer_names_.push_back(is_same ? producer.name() : "");
    }
  }

  const Symbol& graph() const override { return graph_; }
  const Uses& uses() const override { return uses_; }
  const Options& options() const override { return outer_.options(); }

  Tensor value_of(std::string_view variable) const override {
    const std::vector<std::string> names = graph_.input_names();
    const auto found = std::ranges::find(names, variable);
    require(found != names.end(), "the graph has no variable '{}'", variable);
    const std::string& outer_name = outer_names_[found - names.begin()];
    return outer_name.empty() ? Tensor() : outer_.value_of(outer_name);
  }

 private:
  const StageContext& outer_;
  Symbol graph_;
  Uses uses_;
  std::vector<std::string> outer_names_;  // For each input, the variable that it always is, if any.
};

class Carver {
 public:
  Carver(const Backend& backend, int stage, const StageContext& context, Reasons& reasons,
         const CarveMode& mode)
      : backend_(backend),
        stage_(stage),
        mode_(mode),
        reserved_(context.options()),
        reasons_(reasons) {
    visit_with_bodies(context.graph(), [&](const Node& node, double /*runs*/) {
      if (node.subgraph() != nullptr && node.subgraph()->backend == backend.name()) ++subgraphs_;
    });
  }

  // A fresh partitioner serves each graph.
  Symbol carve(const StageContext& context, bool in_body) {
    const Symbol graph = carve_bodies(context);
    const Options& options = context.options();
    const std::unique_ptr<Partitioner> partitioner = start(context);

    // Only a graph that may be exported needs MXNet's default of an input for each use.
    const bool dedup = options.get("dedup_subgraph", mode_.derived || mode_.on_device || in_body);
    std::vector<Cut> accepted;
    std::vector<Node> nodes;
    const Clusters clusters = select_clusters(*partitioner, context);
    for (Cut& cut : cut_clusters(graph, clusters, dedup)) {
      std::string name = fmt::format("{}_{}", backend_.name(), subgraphs_);
      Options attrs;
      const Verdict verdict = review(*partitioner, cut, name, graph, attrs);
      if (!verdict.accepted) {
        for (const int member : cut.members) {
          add_reason(reasons_[graph.node(member).name()], verdict.reason);
        }
        continue;
      }
      ++subgraphs_;
      nodes.push_back(
          Node::call({cut.body, backend_.name(), stage_, options, mode_.weights_change, in_body},
                     std::move(name), std::vector<Value>(cut.entries.size()), std::move(attrs)));
      accepted.push_back(std::move(cut));
    }

    Symbol result =
        accepted.empty() ? graph : replace_cuts(graph, accepted, nodes).infer(inputs_of(graph));
    finish(*partitioner, result, options);
    return result;
  }

  bool selects_alike(const StageContext& context, const Carving& earlier) {
    const std::unique_ptr<Partitioner> partitioner = start(context);
    const Candidates candidates = candidates_of(*partitioner, context);
    finish(*partitioner, earlier.graph, context.options());
    return !candidates.has_groups && candidates.labels == earlier.labels;
  }

  bool read_shapes() const { return call_.read_shapes || review_.read_shapes; }
  std::optional<std::vector<int>> decisive_labels(const Symbol& graph) const {
    const bool is_decisive = is_core_ && !review_.read_shapes && !finish_.read_shapes &&
                             !latest_.has_groups && std::ranges::none_of(graph.nodes(), as_control);
    return is_decisive ? std::optional(latest_.labels) : std::nullopt;
  }

 private:
  std::unique_ptr<Partitioner> start(const StageContext& context) {
    std::unique_ptr<Partitioner> partitioner = StageAccess::new_partitioner(backend_, stage_);
    StageAccess::attach(*partitioner, context);
    is_core_ = dynamic_cast<const CorePartitioner*>(partitioner.get()) != nullptr;
    call_([] { return "pre_partition()"; },
          [&] {
            partitioner->pre_partition(context.graph(), context.options());
            return true;
          });
    return partitioner;
  }

  void finish(Partitioner& partitioner, const Symbol& result, const Options& options) {
    finish_([] { return "post_partition()"; },
            [&] {
              partitioner.post_partition(result, options);
              return true;
            });
  }

  Candidates candidates_of(Partitioner& partitioner, const StageContext& context) {
    return select_candidates(partitioner, call_, context, reserved_, mode_.derived && !is_core_);
  }

  // Each node keeps its index.
  Symbol carve_bodies(const StageContext& context) {
    const Symbol& graph = context.graph();
    if (std::ranges::none_of(graph.nodes(), as_control)) return graph;
    std::vector<Node> nodes = graph.nodes();
    for (Node& node : nodes) {
      if (as_control(node) == nullptr || !node.has_specs()) continue;
      std::vector<Symbol> bodies = inferred_bodies(node);
      if (const std::string* const entry = reserved_.excluding(node)) {
        for (const Symbol& body : bodies) {
          visit_nested(body, [&](const Node& inner) {
            add_reason(reasons_[inner.name()], fmt::format("excluded by '{}'", *entry));
          });
        }
        continue;
      }
      for (int body = 0; body < std::ssize(bodies); ++body) {
        bodies[body] = carve(BodyContext(context, node, body, bodies[body]), true);
      }
      node = node.with_nested_graphs(bodies);
    }
    return Symbol(std::move(nodes), graph.outputs()).infer(inputs_of(graph));
  }

  Clusters select_clusters(Partitioner& partitioner, const StageContext& context) {
    const Symbol& graph = context.graph();
    const Candidates& candidates = latest_ = candidates_of(partitioner, context);
    for (const Node& node : graph.nodes()) {
      if (!node.is_variable() && candidates.labels[node.index()] == no_label) {
        add_reason(reasons_[node.name()], candidates.reasons[node.index()]);
      }
    }
    Clusters clusters = acyclic_clusters(graph, candidates.labels);
    const bool joins = mode_.on_device || (mode_.derived && backend_.has_own_memory());
    if (!joins || !is_core_ || candidates.has_groups || has_dynamic_nodes(graph)) return clusters;
    // Only the last recipe of a plan may overwrite donated inputs, since a later one could still
    // fail. So the optimizer's updates become one subgraph. A device also saves launches that way.
    return with_sinks_joined(std::move(clusters), context.uses(), [&](int node) {
      return backend_.has_own_memory() || updates_a_weight(graph.node(node));
    });
  }

  Verdict review(Partitioner& partitioner, const Cut& cut, const std::string& name,
                 const Symbol& graph, Options& attrs) {
    if (std::ssize(cut.members) < reserved_.min_subgraph_size) {
      return Verdict::decline(fmt::format("its subgraph would be smaller than min_subgraph_size={}",
                                          reserved_.min_subgraph_size));
    }
    // MXNet cannot load such a node.
    if (cut.entries.empty()) return Verdict::decline("its subgraph would have no inputs");
    const auto describe = [&] {
      return fmt::format("review() of subgraph '{}', which starts at node '{}'", name,
                         graph.node(cut.members.front()).name());
    };
    const Verdict verdict = review_(describe, [&] { return partitioner.review(cut.body, attrs); });
    if (verdict.accepted) return true;
    return Verdict::decline("the review rejected its subgraph" +
                            (verdict.reason.empty() ? "" : ": " + verdict.reason));
  }

  const Backend& backend_;
  const int stage_;
  const CarveMode& mode_;
  const ReservedOptions reserved_;
  Reasons& reasons_;
  HookCalls call_;  // For the hooks that come before the reviews.
  HookCalls review_;
  HookCalls finish_;
  Candidates latest_;
  bool is_core_ = false;
  int subgraphs_ = 0;  // Numbering goes on from those of earlier stages and steps.
};

}  // namespace

Carving carve(const Backend& backend, int stage, const StageContext& context, Reasons& reasons,
              const CarveMode& mode) {
  Carver carver(backend, stage, context, reasons, mode);
  Symbol graph = carver.carve(context, false);
  return {std::move(graph), carver.read_shapes(), carver.decisive_labels(context.graph())};
}

bool selects_alike(const Backend& backend, int stage, const StageContext& context,
                   const CarveMode& mode, const Carving& earlier) {
  Reasons unreported;
  return Carver(backend, stage, context, unreported, mode).selects_alike(context, earlier);
}

}  // namespace parton
