#include "formats/onnx/export/extent.h"

#include <algorithm>

#include "base/error.h"

namespace parton::onnx::exporting {

struct Extent::Formula {
  std::string_view op;  // Shape and Gather read the tensor, and the others take two operands.
  Term tensor{};
  int position = 0;
  Extents operands{};
};

Extent::Extent(Integers values, Formula formula) : values_(std::move(values)) {
  if (std::ranges::count(values_, values_[0]) == std::ssize(values_)) {
    values_ = {values_[0]};
  } else {
    formula_ = std::make_shared<const Formula>(std::move(formula));
  }
}

Extent Extent::axis_of(Term tensor, int axis, Integers values) {
  return {std::move(values), {"Shape", tensor, axis}};
}

Extent Extent::element_of(Term tensor, int position, Integers values) {
  return {std::move(values), {"Gather", tensor, position}};
}

Index Extent::constant() const {
  require(is_constant(), "ONNX needs a number here that does not depend on the shapes");
  return values_[0];
}

Extent Extent::combine(const char* op, const Extent& a, const Extent& b,
                       Index (*function)(Index, Index)) {
  Integers values(std::max(a.values_.size(), b.values_.size()));
  for (std::size_t probe = 0; probe < values.size(); ++probe) {
    values[probe] = function(a.at(probe), b.at(probe));
  }
  if (values == a.values_) return a;
  if (values == b.values_) return b;
  return {std::move(values), {.op = op, .operands = {a, b}}};
}

Extent operator+(const Extent& a, const Extent& b) {
  return Extent::combine("Add", a, b, [](Index x, Index y) { return x + y; });
}

Extent operator-(const Extent& a, const Extent& b) {
  return Extent::combine("Sub", a, b, [](Index x, Index y) { return x - y; });
}

Extent operator*(const Extent& a, const Extent& b) {
  return Extent::combine("Mul", a, b, [](Index x, Index y) { return x * y; });
}

Extent operator/(const Extent& a, Index divisor) {
  return Extent::combine("Div", a, divisor, [](Index x, Index y) { return x / y; });
}

Term Extent::as_list(Draft& draft) const {
  if (is_constant()) return draft.integers(values_);
  return draft.remembered(values_, [&] {
    const auto& [name, tensor, position, operands] = *formula_;
    if (name == "Shape") {
      return op_giving(DType::int64, name, {tensor},
                       {{"start", Index{position}}, {"end", Index{position} + 1}});
    }
    if (name == "Gather") {
      return op(name, {reshaped(as_type(tensor, DType::int64), {-1}), draft.integers({position})});
    }
    return op(name, {operands[0].as_list(draft), operands[1].as_list(draft)});
  });
}

Term Extent::as_scalar(Draft& draft) const {
  return is_constant() ? draft.integer(values_[0])
                       : op("Squeeze", {as_list(draft), draft.integers({0})});
}

Term list_of(Draft& draft, const Extents& extents) {
  if (std::ranges::all_of(extents, &Extent::is_constant)) {
    Integers numbers;
    for (const Extent& extent : extents) numbers.push_back(extent.constant());
    return draft.integers(numbers);
  }
  Terms parts;
  for (const Extent& extent : extents) parts.push_back(extent.as_list(draft));
  return parts.size() == 1 ? parts[0] : op("Concat", parts, {{"axis", Index{0}}});
}

Extent product_of(const Extents& extents) {
  Extent product = 1;
  for (const Extent& extent : extents) product = product * extent;
  return product;
}

Term with_shape(const Operand& x, const Extents& shape) {
  if (shape == x.shape) return x;
  Draft& draft = *x.draft;
  const auto is_open = [](const Extent& extent) { return !extent.is_constant(); };
  const bool has_several_open = std::ranges::count_if(shape, is_open) > 1;
  const bool may_be_empty = (draft.has_counted_extents && has_several_open) ||
                            std::ranges::count(product_of(shape).values(), 0) > 0;
  Integers codes;
  for (const Extent& extent : shape) {
    const std::size_t axis = codes.size();
    const bool is_copied = has_several_open && axis < x.shape.size() && extent == x.shape[axis];
    codes.push_back(extent.is_constant() ? extent.constant() : is_copied ? 0 : -1);
  }
  if (!may_be_empty && std::ranges::count(codes, -1) <= 1) return reshaped(x, codes);
  return op("Reshape", {x, list_of(draft, shape)}, {{"allowzero", Index{1}}});
}

Term expanded(Term x, const Extents& shape) {
  // Not all runtimes expand bfloat16.
  const Term source = x.dtype == DType::bfloat16 ? in_common_type(x) : x;
  return as_type(op("Expand", {source, list_of(*x.draft, shape)}), x.dtype);
}

}  // namespace parton::onnx::exporting
