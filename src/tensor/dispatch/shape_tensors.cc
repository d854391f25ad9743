#include "tensor/dispatch/shape_tensors.h"

#include <algorithm>

#include "tensor/tracing/trace.h"
#include "tensor/values/tensor_impl.h"

namespace parton {
namespace {

bool has_shape_value(const Tensor& tensor) {
  return tensor.defined() && tensor.impl().shape_value != nullptr;
}

bool is_literal(const Tensor::Impl& tensor) {
  return tensor.storage && !tensor.cell && suits_shape_value(tensor.spec);
}

}  // namespace

std::vector<ShapeValue> shape_values_of(const Operator* op, const Tensors& inputs) {
  const std::vector<int> read = op != nullptr ? op->shape_inputs() : std::vector<int>();
  if (op != nullptr && read.empty() && std::ranges::none_of(inputs, has_shape_value)) return {};
  std::vector<ShapeValue> values(inputs.size());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!inputs[i].defined()) continue;
    const Tensor::Impl& input = inputs[i].impl();
    const bool can_be_read = Trace::current() == nullptr && std::ranges::count(read, i) > 0;
    if (input.shape_value) {
      values[i] = *input.shape_value;
    } else if (is_literal(input) || (can_be_read && suits_shape_value(input.spec))) {
      values[i] = inputs[i].to_vector<std::int64_t>();
    }
  }
  return values;
}

std::vector<ShapeValue> shape_values_from(const Operator& op, const Tensors& inputs,
                                          std::span<const ShapeValue> values,
                                          const TensorSpecs& outputs) {
  const bool is_traced_source = inputs.empty() && Trace::current() != nullptr;
  const auto is_known = [](const TensorSpec& spec) { return spec.shape.is_known(); };
  if ((values.empty() && !op.reads_only_shapes() && !is_traced_source) ||
      !std::ranges::all_of(specs_of(inputs), is_known)) {
    return {};
  }
  const TracePause eager;  // A kernel may compute with other operators.
  return evaluate_shape_values(op, specs_of(inputs), values, outputs);
}

Tensors as_tensors(std::span<const ShapeValue> values, const TensorSpecs& specs) {
  Tensors tensors;
  for (const ShapeValue& value : values) {
    const TensorSpec& spec = specs[tensors.size()];
    const std::vector<std::int64_t> elements = value.value_or(std::vector<std::int64_t>());
    tensors.push_back(converted(Tensor::from(elements, spec.shape), spec.dtype));
  }
  return with_shape_values(std::move(tensors), values);
}

Tensors with_shape_values(Tensors tensors, std::span<const ShapeValue> values) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const ShapeValue& value = values[i];
    if (!value) continue;
    Tensor::Impl impl = tensors[i].impl();
    impl.shape_value = std::make_shared<const std::vector<std::int64_t>>(*value);
    tensors[i] = make_tensor(std::move(impl));
  }
  return tensors;
}

}  // namespace parton
