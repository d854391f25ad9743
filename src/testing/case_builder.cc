#include "testing/case_builder.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "graph/analysis.h"
#include "graph/splice.h"
#include "tensor/dispatch/random_keys.h"
#include "tensor/values/tensor_impl.h"

namespace parton::testing {
namespace {

template <class T>
std::vector<std::int64_t> limits_of() {
  using Limits = std::numeric_limits<T>;
  return {Limits::min(), Limits::max(), Limits::max() - 1, Limits::max() / 3, 0, -1};
}

std::vector<std::int64_t> special_integers(DType dtype) {
  return dtype == DType::int64   ? limits_of<std::int64_t>()
         : dtype == DType::int32 ? limits_of<std::int32_t>()
                                 : limits_of<std::int8_t>();  // As uint8 they include its limits.
}

// Replaces about one in `spacing`.
template <class T>
void mix_into(std::vector<T>& values, const std::vector<T>& special, std::uint64_t key,
              std::uint64_t spacing) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t choice = random_bits(key, i) % (special.size() * spacing);
    if (choice < special.size()) values[i] = special[choice];
  }
}

}  // namespace

std::uint64_t CaseBuilder::next_key() { return random_bits(random_bits(seed_, 0), drawn_++); }

std::int64_t CaseBuilder::integer(std::int64_t low, std::int64_t high) {
  require(low <= high, "the range is empty");
  return low + static_cast<std::int64_t>(next_key() % (high - low + 1));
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

Shape CaseBuilder::permutation(int rank) {
  Shape axes;
  for (int axis = 0; axis < rank; ++axis) {
    axes.push_back(axis);
    std::swap(axes[axis], axes[static_cast<int>(integer(0, axis))]);
  }
  return axes;
}

Tensor CaseBuilder::draw(const Shape& shape, double low, double high, DType dtype) {
  const std::uint64_t key = next_key();
  // Sparse special values leave some results of a reduction ordinary.
  const int spacing = special_values_.empty() ? 0 : pick({2, 2, 30});
  if (is_floating(dtype)) {
    std::vector<double> values(shape.num_elements());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = low + (high - low) * random_fraction(key, i);
    }
    if (spacing > 0) mix_into(values, special_values_, next_key(), spacing);
    return converted(Tensor::from(values, shape), dtype);
  }
  const std::int64_t limit = dtype == DType::boolean ? 1 : pick({4, 100});
  const std::int64_t least = dtype == DType::boolean || low >= 0 ? 0 : -limit;
  std::vector<std::int64_t> values(shape.num_elements());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = least + static_cast<std::int64_t>(random_bits(key, i) % (limit - least + 1));
  }
  if (spacing > 0) mix_into(values, special_integers(dtype), next_key(), spacing);
  return converted(Tensor::from(values, shape), dtype);
}

Term CaseBuilder::variable(TensorMap& variables, const std::string& kind, const Tensor& value) {
  const std::string name = kind + std::to_string(variables.size());
  variables.emplace(name, value);
  return {builder_.add(Node::variable(name)), value};
}

Term CaseBuilder::input(const Tensor& value) { return variable(inputs_, "data", value); }

Term CaseBuilder::weight(const Tensor& value) { return variable(weights_, "weight", value); }

Term CaseBuilder::operand(const Shape& shape, DType dtype) {
  Terms fitting = pool_;
  std::erase_if(fitting,
                [&](const Term& term) { return term.shape() != shape || term.dtype() != dtype; });
  if (!fitting.empty() && chance(85)) return fitting[integer(0, std::ssize(fitting) - 1)];
  const bool is_data = chance(50);
  const Tensor value = draw(shape, -1, 1, dtype);
  return is_data ? input(value) : weight(value);
}

Terms CaseBuilder::apply_all(const std::string& op, const Terms& inputs, const Options& attrs) {
  Tensors tensors;
  std::vector<Value> values;
  for (const Term& input : inputs) {
    tensors.push_back(input.tensor);
    values.push_back(input.value);
  }
  const Tensors results = invoke(op, tensors, attrs);
  const int node =
      builder_.add(Node::apply(op, fmt::format("node{}", builder_.size()), values, attrs)).node;
  Terms terms;
  terms.reserve(results.size());
  for (int i = 0; i < std::ssize(results); ++i) terms.push_back({{node, i}, results[i]});
  return terms;
}

Case CaseBuilder::finish(std::string name, const Terms& outputs) const {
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
