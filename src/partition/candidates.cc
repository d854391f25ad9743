#include "partition/candidates.h"

#include <algorithm>

#include "graph/control.h"
#include "graph/pure.h"
#include "partition/acyclic.h"

namespace parton {
namespace {

class Selection {
 public:
  Selection(Partitioner& partitioner, HookCalls& call, const StageContext& context,
            const ReservedOptions& reserved, bool withholds_random)
      : withholds_random_(withholds_random),
        is_dynamic_(has_dynamic_nodes(context.graph())),
        partitioner_(partitioner),
        call_(call),
        graph_(context.graph()),
        uses_(context.uses()) {
    if (is_dynamic_ && (has_effects(graph_, false) || has_effects(graph_, true))) {
      levels_ = region_levels(graph_);
    }
    const std::vector<bool> live = reaches_outputs(graph_);
    for (const Node& node : graph_.nodes()) {
      Verdict verdict = judge(node, live[node.index()], reserved);
      if (verdict.reason.empty()) {
        verdict.reason = verdict.accepted ? "no candidate started at it or grew to it"
                                          : "the backend does not support it";
      }
      result_.reasons.push_back(std::move(verdict.reason));
      result_.has_groups = result_.has_groups || verdict.group;
      verdicts_.push_back(std::move(verdict));
    }
    result_.labels.assign(verdicts_.size(), no_label);
  }

  Candidates run() && {
    for (const Node& node : graph_.nodes()) {
      if (!is_free(node.index()) ||
          !ask("starts", node, [&] { return partitioner_.starts(node); })) {
        continue;
      }
      apply_filter(node, grow(node));
    }
    return std::move(result_);
  }

 private:
  template <class Hook>
  std::invoke_result_t<Hook> ask(const char* name, const Node& node, const Hook& hook) {
    return call_([&] { return fmt::format("{}() on node '{}'", name, node.name()); }, hook);
  }

  Verdict judge(const Node& node, bool live, const ReservedOptions& reserved) {
    if (node.is_variable()) return false;
    if (node.is_unknown()) return Verdict::decline("its operator is not registered");
    if (as_control(node) != nullptr && node.has_specs()) {
      return Verdict::decline("it only decides when its bodies run");
    }
    if (as_dynamic(node) != nullptr) return Verdict::decline("what it does depends on the data");
    if (is_dynamic_ && !node.has_specs()) return Verdict::decline("its shapes depend on the data");
    if (withholds_random_ && reads_random_key(node)) {
      return Verdict::decline("it draws random numbers, which only a CorePartitioner is offered");
    }
    if (!live) return Verdict::decline("no output depends on it");
    if (const std::string* const entry = reserved.excluding(node)) {
      return Verdict::decline(fmt::format("excluded by '{}'", *entry));
    }
    return ask("supports", node, [&] { return partitioner_.supports(node); });
  }

  bool is_free(int node) const {
    return verdicts_[node].accepted && result_.labels[node] == no_label;
  }

  std::vector<int> grow(const Node& start) {
    std::vector<int> members;
    std::optional<int> group;
    const auto join = [&](int node) {
      result_.labels[node] = start.index();
      members.push_back(node);
      if (!group) group = verdicts_[node].group;
    };
    const auto may_join = [&](int node) {
      if (!levels_.empty() && levels_[node] != levels_[start.index()]) return false;
      return is_free(node) && (!group || !verdicts_[node].group || group == verdicts_[node].group);
    };
    join(start.index());
    for (std::size_t next = 0; next < members.size();) {
      const Node& member = graph_.node(members[next++]);
      for (const Value input : member.inputs()) {
        const auto wanted = [&] {
          return partitioner_.grows_to_input(member, graph_.producer(input));
        };
        if (may_join(input.node) && ask("grows_to_input", member, wanted)) join(input.node);
      }
      for (const int consumer : uses_.consumers(member.index())) {
        const auto wanted = [&] {
          return partitioner_.grows_to_output(member, graph_.node(consumer));
        };
        if (may_join(consumer) && ask("grows_to_output", member, wanted)) join(consumer);
      }
    }
    std::ranges::sort(members);
    return members;
  }

  // A dropped node is free again, for a candidate that starts later.
  void apply_filter(const Node& start, const std::vector<int>& members) {
    const std::vector<int> kept =
        ask("filter", start, [&] { return partitioner_.filter(members); });
    for (const int member : members) result_.labels[member] = no_label;
    for (const int node : kept) {
      require(std::ranges::binary_search(members, node),
              "filter() returned node {}, which is not in the candidate that starts at '{}'", node,
              start.name());
      result_.labels[node] = start.index();
    }
    for (const int member : members) {
      if (result_.labels[member] == no_label) {
        result_.reasons[member] = "the backend's filter dropped it";
      }
    }
  }

  bool withholds_random_;
  bool is_dynamic_;
  Partitioner& partitioner_;
  HookCalls& call_;
  const Symbol& graph_;
  const Uses& uses_;
  std::vector<int> levels_;  // Set if effects must keep their order, so that none spans regions.
  std::vector<Verdict> verdicts_;
  Candidates result_;
};

}  // namespace

Candidates select_candidates(Partitioner& partitioner, HookCalls& call, const StageContext& context,
                             const ReservedOptions& reserved, bool withholds_random) {
  return Selection(partitioner, call, context, reserved, withholds_random).run();
}

}  // namespace parton
