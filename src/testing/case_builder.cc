#include "testing/case_builder.h"

#include <algorithm>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/splice.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::testing {

std::int64_t CaseBuilder::integer(std::int64_t low, std::int64_t high) {
  require(low <= high, "the range is empty");
  return low +
         static_cast<std::int64_t>(random_bits(random_bits(seed_, 0), drawn_++) % (high - low + 1));
}

Shape CaseBuilder::shape(int rank) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    const bool is_batch = axis == 0 && rank > 2;
    const bool is_spatial = axis >= 2;
    shape.push_back(is_batch     ? pick({1, 1, 2, 3})
                    : is_spatial ? integer(1, 15)
                                 : pick({1, 3, 4, 8, 13, 16, 24, 35, 70}));
  }
  return shape;
}

Term CaseBuilder::variable(const std::string& name, const Shape& shape, double low, double high) {
  const std::uint64_t key = random_bits(random_bits(seed_, 0), drawn_++);
  std::vector<float> values(shape.num_elements());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(low + (high - low) * random_fraction(key, i));
  }
  return {builder_.add(Node::variable(name)), Tensor::from(values, shape)};
}

Term CaseBuilder::input(const Shape& shape, double low, double high) {
  const std::string name = fmt::format("data{}", inputs_.size());
  Term term = variable(name, shape, low, high);
  inputs_.emplace(name, term.tensor);
  return term;
}

Term CaseBuilder::weight(const Shape& shape, double low, double high) {
  const std::string name = fmt::format("weight{}", weights_.size());
  Term term = variable(name, shape, low, high);
  weights_.emplace(name, term.tensor);
  return term;
}

Term CaseBuilder::operand(const Shape& shape) {
  std::vector<Term> fitting = pool_;
  std::erase_if(fitting, [&](const Term& term) { return term.shape() != shape; });
  if (!fitting.empty() && chance(85)) return fitting[integer(0, std::ssize(fitting) - 1)];
  return chance(50) ? input(shape) : weight(shape, -1, 1);
}

std::vector<Term> CaseBuilder::apply_all(const std::string& op, const std::vector<Term>& inputs,
                                         const Options& attrs) {
  Tensors tensors;
  std::vector<Value> values;
  for (const Term& input : inputs) {
    tensors.push_back(input.tensor);
    values.push_back(input.value);
  }
  const Tensors results = invoke(op, tensors, attrs);
  const int node =
      builder_.add(Node::apply(op, fmt::format("node{}", builder_.size()), values, attrs)).node;
  std::vector<Term> terms;
  terms.reserve(results.size());
  for (int i = 0; i < std::ssize(results); ++i) terms.push_back({{node, i}, results[i]});
  return terms;
}

Case CaseBuilder::finish(std::string name, const std::vector<Term>& outputs) const {
  Case whole{std::move(name), builder_.build({}), {}, {}, weights_};
  for (const auto& [input_name, tensor] : inputs_) {
    whole.input_names.push_back(input_name);
    whole.inputs.push_back(tensor);
  }
  std::vector<Value> values;
  values.reserve(outputs.size());
  for (const Term& output : outputs) values.push_back(output.value);
  return with_outputs(whole, std::move(values));
}

Case with_outputs(const Case& whole, std::vector<Value> outputs) {
  const Symbol graph(whole.graph.nodes(), std::move(outputs));
  Case part{whole.name, keep_nodes(graph, reaches_outputs(graph)), {}, {}, {}};
  for (const std::string& name : part.graph.input_names()) {
    const auto input = std::ranges::find(whole.input_names, name);
    if (input == whole.input_names.end()) {
      part.weights.emplace(name, whole.weights.at(name));
    } else {
      part.input_names.push_back(name);
      part.inputs.push_back(whole.inputs[input - whole.input_names.begin()]);
    }
  }
  return part;
}

}  // namespace parton::testing
