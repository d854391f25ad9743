#include <parton/rewrite.h>

#include "base/error.h"

namespace parton {

Uses::Uses(const Symbol& graph) : consumers_(graph.nodes().size()) {
  int values = 0;
  for (const Node& node : graph.nodes()) {
    first_value_.push_back(values);
    values += node.num_outputs();
  }
  first_value_.push_back(values);
  counts_.resize(values);
  last_reader_.assign(values, -1);
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    for (const Value input : graph.node(index).inputs()) {
      ++counts_[first_value_[input.node] + input.output];
      last_reader_[first_value_[input.node] + input.output] = index;
      std::vector<int>& readers = consumers_[input.node];
      if (readers.empty() || readers.back() != index) readers.push_back(index);
    }
  }
  for (const Value output : graph.outputs()) ++counts_[first_value_[output.node] + output.output];
}

int Uses::number_of(Value value) const {
  require(value.node >= 0 && value.node < std::ssize(consumers_) && value.output >= 0 &&
              value.output < first_value_[value.node + 1] - first_value_[value.node],
          "the graph has no output {} of node {}", value.output, value.node);
  return first_value_[value.node] + value.output;
}

const std::vector<int>& Uses::consumers(int node) const {
  require(node >= 0 && node < std::ssize(consumers_), "the graph has no node {}", node);
  return consumers_[node];
}

int Uses::count(Value value) const { return counts_[number_of(value)]; }

std::optional<int> Uses::sole_consumer(Value value) const {
  if (count(value) != 1) return std::nullopt;
  const int reader = last_reader_[number_of(value)];
  return reader < 0 ? std::nullopt : std::optional(reader);
}

}  // namespace parton
