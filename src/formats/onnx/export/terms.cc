#include "formats/onnx/export/terms.h"

#include <algorithm>
#include <numeric>

#include "tensor/dispatch/conversion.h"

namespace parton::onnx::exporting {

Term op(std::string_view name, const Terms& inputs, const Attributes& attributes) {
  return op_giving(inputs[0].dtype, name, inputs, attributes);
}

Term op_giving(DType dtype, std::string_view name, const Terms& inputs,
               const Attributes& attributes) {
  return inputs[0].draft->add(name, inputs, {dtype}, attributes)[0];
}

Term as_type(Term x, DType dtype) {
  return x.dtype == dtype ? x : op_giving(dtype, "Cast", {x}, {{"to", Index{code_of(dtype)}}});
}

Term in_common_type(Term x) {
  return as_type(x, size_of(x.dtype) == 1 ? DType::int32 : widened(x.dtype));
}

Term choose(Term condition, Term a, Term b) {
  if (a.dtype == DType::boolean) {
    return op("Or", {op("And", {condition, a}), op("And", {op("Not", {condition}), b})});
  }
  const Term first = in_common_type(a);
  return as_type(op_giving(first.dtype, "Where", {condition, first, in_common_type(b)}), a.dtype);
}

Term transposed(Term x, const Integers& axes) {
  if (std::ranges::is_sorted(axes)) return x;
  const Term y = op("Transpose", {x}, {{"perm", axes}});
  x.draft->allow_folding(y, {"core.transpose", {{"axes", Shape(axes)}}, ".transposed"});
  return y;
}

Term reshaped(Term x, const Integers& shape) {
  const Term y = op("Reshape", {x, x.draft->integers(shape)});
  if (std::ranges::all_of(shape, [](Index extent) { return extent > 0; })) {
    x.draft->allow_folding(y, {"core.reshape", {{"shape", Shape(shape)}}, ".reshaped"});
  }
  return y;
}

Term unsqueezed(Term x, const Integers& axes) {
  return op("Unsqueeze", {x, x.draft->integers(axes)});
}

Term sliced(Term x, Index axis, Index begin, Index end) {
  Draft& draft = *x.draft;
  return op("Slice", {x, draft.integers({begin}), draft.integers({end}), draft.integers({axis})});
}

Term reduced(std::string_view name, Term x, const Integers& axes) {
  return op(name, {x, x.draft->integers(axes)});
}

// ONNX has no assertion, but runtimes refuse an index that is out of bounds.
Term one_if(Term valid, DType dtype, const std::string& rule) {
  Draft& draft = *valid.draft;
  const Term failures = in_common_type(op("Not", {valid}));
  const Term has_failed = op("ReduceMax", {failures}, {{"keepdims", Index{0}}});
  const Term list = reshaped(draft.number(1, dtype), {1});
  const std::string outer = std::exchange(draft.origin.name, rule);
  const Term one = op("Gather", {list, has_failed});
  draft.origin.name = outer;
  return one;
}

Term counted_to(Term count) {
  return op("Range", {count.draft->integer(0), count, count.draft->integer(1)});
}

Integers axes_between(Index first, Index last) {
  Integers axes(std::max<Index>(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace parton::onnx::exporting
