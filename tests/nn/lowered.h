// One call of an operator, through its lowering.
#pragma once

#include <parton/lowering.h>

#include "support/support.h"

namespace parton::test {

struct OperatorCall {
  std::string op;
  Options attrs;
  Tensors inputs;

  Tensors by_kernel() const { return invoke(op, inputs, attrs); }

  Symbol lowered(bool keeps_composites = true) const {
    SymbolBuilder builder;
    std::vector<Value> variables;
    std::vector<GraphInput> specs;
    for (const Tensor& input : inputs) {
      variables.push_back(builder.add(Node::variable("x" + std::to_string(specs.size()))));
      specs.push_back({input.spec()});
    }
    const std::vector<Value> outputs = builder.add_all(Node::apply(op, "node", variables, attrs));
    const auto keeps = [&](const Node& node) {
      return keeps_composites && is_core_operator(node.op());
    };
    return lower(builder.build(outputs).infer_all(specs), keeps).graph;
  }

  /// Checks on the way that only core operators are left, and that they bring in no float64.
  Tensors by_lowering(bool keeps_composites = true) const {
    const Symbol graph = lowered(keeps_composites);
    std::set<std::string> strays;
    for (const Node& node : graph.nodes()) {
      if (node.is_variable()) continue;
      const bool widens =
          node.output_specs()[0].dtype == DType::float64 && inputs[0].dtype() != DType::float64;
      if (widens || !is_core_operator(node.op())) strays.insert(node.op());
    }
    CAPTURE(strays);
    CHECK(strays.empty());
    return invoke(graph, inputs);
  }
};

}  // namespace parton::test
