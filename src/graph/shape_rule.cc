#include "graph/shape_rule.h"

#include <algorithm>

#include "base/error.h"

namespace parton {

const TensorSpec& ShapeInputs::operator[](int index) const {
  require(index >= 0 && index < size(), "there is no input {}", index);
  if (!is_known(index)) {
    throw UnknownShapeError(fmt::format(
        "the shape of '{}' is not known, and this operator does not settle it; declare it in full",
        name(index)));
  }
  return specs_[index];
}

void ShapeInputs::expect(int index, const TensorSpec& spec) {
  require(index >= 0 && index < size(), "there is no input {}", index);
  TensorSpec& actual = specs_[index];
  if (!is_compatible(actual.shape, spec.shape)) {
    fail("'{}' has shape {}, but the other inputs and the attributes call for {}", name(index),
         actual.shape, spec.shape);
  }
  if (actual.dtype != spec.dtype) {
    fail("'{}' is {}, but the other inputs call for {}; cast one of them", name(index),
         actual.dtype, spec.dtype);
  }
  actual = spec;
}

const std::vector<std::int64_t>& ShapeInputs::value(int index) const {
  require(index >= 0 && index < size(), "there is no input {}", index);
  if (index < std::ssize(values_)) {
    if (const ShapeValue& known = values_[index]) return *known;
  }
  throw UnknownShapeError(fmt::format(
      "'{}' decides a shape, so it must follow from shapes and literals alone", name(index)));
}

std::string ShapeInputs::name(int index) const {
  return index < std::ssize(schema_.inputs) ? schema_.inputs[index] : fmt::format("arg{}", index);
}

std::string join_path(const std::string& outer, const std::string& inner) {
  return outer.empty() || inner.empty() ? outer + inner : outer + "." + inner;
}

TensorSpecs infer_outputs(const Operator& op, const std::vector<GraphInput>& inputs) {
  TensorSpecs specs;
  std::vector<ShapeValue> values;
  for (const GraphInput& input : inputs) {
    specs.push_back(input.spec);
    values.push_back(input.value);
  }
  return infer_outputs(op, specs, values);
}

TensorSpecs infer_outputs(const Operator& op, std::span<TensorSpec> inputs,
                          std::span<const ShapeValue> values) {
  const auto describe = [&] {
    std::vector<std::string> specs;
    for (const TensorSpec& input : inputs) specs.push_back(to_string(input));
    return inputs.empty() ? op.schema().name
                          : fmt::format("{} of {}", op.schema().name, join(specs));
  };
  try {
    ShapeInputs rule_inputs(op.schema(), inputs, values);
    TensorSpecs outputs = op.infer(rule_inputs);
    require(std::ssize(outputs) == op.num_outputs(), "its shape rule gave {} outputs, expected {}",
            outputs.size(), op.num_outputs());
    // These throw for a shape that is still unknown, or too large.
    for (int i = 0; i < rule_inputs.size(); ++i) rule_inputs[i].num_bytes();
    if (inputs.empty() && !outputs.empty() && !outputs[0].shape.is_known()) {
      throw UnknownShapeError(
          fmt::format("its shape {} is incomplete, and the operators that read it do not settle it",
                      outputs[0].shape));
    }
    for (const TensorSpec& output : outputs) output.num_bytes();
    if (op.schema().kind == OpKind::view) {
      require(outputs.size() == 1 && outputs[0].num_bytes() == rule_inputs[0].num_bytes(),
              "the result would have shape {}, which holds another number of elements",
              outputs.at(0).shape);
    }
    return outputs;
  } catch (const UnknownShapeError& error) {
    throw UnknownShapeError(fmt::format("{}: {}", describe(), error.what()));
  } catch (...) {
    rethrow_saying(fmt::format("{}: {}", describe(), current_exception_text()));
  }
}

std::shared_ptr<const Operator> create_with_graphs(std::string_view name, const Options& attrs,
                                                   const std::vector<Symbol>& graphs) {
  std::shared_ptr<const Operator> op = Operator::create(name, attrs);
  // Nobody else has it yet.
  auto* const dynamic = dynamic_cast<DynamicOperator*>(const_cast<Operator*>(op.get()));
  require(dynamic != nullptr || graphs.empty(), "{} got {} subgraphs, but takes none", name,
          graphs.size());
  if (dynamic != nullptr) {
    with_context([&] { return op->schema().name; }, [&] { dynamic->set_graphs(graphs); });
  }
  return op;
}

void check_input_count(const Operator& op, std::size_t count) {
  const int expected = op.num_inputs();
  require(std::cmp_equal(count, expected), "{} got {} inputs, but with these attributes takes {}",
          op.schema().name, count, expected);
}

bool is_compatible(const Shape& partial, const Shape& full) {
  return partial.rank() < 0 ||
         std::ranges::equal(partial, full,
                            [](std::int64_t a, std::int64_t b) { return a < 0 || a == b; });
}

}  // namespace parton
