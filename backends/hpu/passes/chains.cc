// Elementwise fusion. A Map joins the open chains of those inputs that have its shape. A chain
// stays open until another operation reads one of its values, so that fusing it cannot form a
// cycle.
#include <algorithm>

#include "passes/formulas.h"
#include "passes/passes.h"

namespace parton::hpu {
namespace {

class Chaining {
 public:
  explicit Chaining(Graph& graph)
      : graph_(graph),
        readers_(graph),
        chain_of_(graph.ops.size(), -1),
        firsts_(graph.ops.size()) {}

  void run() {
    for (int index = 0; index < std::ssize(graph_.ops); ++index) {
      if (graph_.ops[index].as<op::Map>() != nullptr) {
        add_map(index);
        continue;
      }
      Op op = graph_.ops[index];
      op.inputs = stored(op.inputs);
      firsts_[index] = into_.add(std::move(op));
    }
    graph_.outputs = stored(graph_.outputs);
    graph_.ops = std::move(into_.ops);
  }

 private:
  void add_map(int index) {
    const Op& map = graph_.ops[index];
    for (const Value input : map.inputs) {
      if (graph_.shape(input) != map.shape()) close(chain_of_[input.node]);
    }
    std::vector<int> members{index};
    for (const Value input : map.inputs) {
      const int chain = chain_of_[input.node];
      if (chain < 0 || chain == index) continue;
      std::vector<int> joined;
      std::ranges::merge(members, open_[chain], std::back_inserter(joined));
      if (!fits(joined)) {
        close(chain);
        continue;
      }
      members = std::move(joined);
      for (const int member : members) chain_of_[member] = index;
      open_.erase(chain);
    }
    chain_of_[index] = index;
    open_[index] = std::move(members);
  }

  bool fits(const std::vector<int>& members) const {
    if (members.size() > Formula::most_steps) return false;
    std::vector<Value> operands;
    formula_of(graph_, members, operands);
    return operands.size() <= Formula::most_operands;
  }

  // Adds the chain to the new graph, if it is open.
  void close(int chain) {
    if (chain < 0) return;
    const std::vector<int> members = std::move(open_.extract(chain).mapped());
    Op op{op::Chain(), {}, {}};
    Formula formula = formula_of(graph_, members, op.inputs);
    const auto is_outside = [&](int reader) {
      return !std::ranges::binary_search(members, reader);
    };
    for (int step = 0; step < std::ssize(members); ++step) {
      const Op& map = graph_.ops[members[step]];
      chain_of_[members[step]] = -1;
      op.nodes.insert(op.nodes.end(), map.nodes.begin(), map.nodes.end());
      if (std::ranges::none_of(readers_.of({members[step]}), is_outside)) continue;
      firsts_[members[step]] = {static_cast<int>(into_.ops.size()),
                                static_cast<int>(op.outputs.size())};
      formula.results.push_back(step);
      op.outputs.push_back(map.outputs[0]);
    }
    op.inputs = stored(op.inputs);
    op.operation = op::Chain{std::move(formula), "elementwise " + names_of(graph_, members)};
    into_.add(std::move(op));
  }

  // The same values in the new graph.
  std::vector<Value> stored(std::vector<Value> values) {
    for (Value& value : values) {
      close(chain_of_[value.node]);
      value = renumbered(value, firsts_);
    }
    return values;
  }

  Graph& graph_;
  Readers readers_;
  Graph into_;
  std::map<int, std::vector<int>> open_;  // Each open chain's maps in order, by its last map.
  std::vector<int> chain_of_;             // By map, while its chain is open.
  std::vector<Value> firsts_;
};

}  // namespace

void form_chains(Graph& graph) { Chaining(graph).run(); }

}  // namespace parton::hpu
