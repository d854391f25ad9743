// The elementwise core operators, and the sources.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "formats/onnx/export/pieces.h"
#include "formats/onnx/export/spelling.h"
#include "tensor/dispatch/conversion.h"

namespace parton::onnx::exporting {
namespace {

Terms in_common_types(const Site& site) {
  Terms terms;
  for (const Operand& input : site.inputs) terms.push_back(in_common_type(input));
  return terms;
}

// An operator whose results wrap, so that it may compute in a wider type.
Spelling wrapping(const std::string& core, const std::function<Term(const Terms&)>& compute) {
  return {"core." + core, [=](const Site& site) {
            return Terms{as_type(compute(in_common_types(site)), site[0].dtype)};
          }};
}

Spelling renamed(const std::string& core, const char* name) {
  return wrapping(core, [=](const Terms& operands) { return op(name, operands); });
}

Spelling comparison(const std::string& core, const char* name, bool negated = false) {
  return {"core." + core, [=](const Site& site) {
            const Term result = holds(name, in_common_types(site));
            return Terms{negated ? op("Not", {result}) : result};
          }};
}

Spelling bitwise(const std::string& core, const std::string& name) {
  return {
      "core." + core, [=](const Site& site) {
        return Terms{op((site[0].dtype == DType::boolean ? "" : "Bitwise") + name, site.terms())};
      }};
}

// Runtimes fuse Relu and Clip into the operator before them, but not Max and Min.
Term bounded(const Terms& operands, bool from_below) {
  const Term x = operands[0];
  const Tensor bound = x.draft->literal_of(operands[1]);
  if (x.dtype != DType::float32 || !bound.defined() || bound.shape().rank() > 0 ||
      !std::isfinite(bound.item())) {
    return op(from_below ? "Max" : "Min", operands);
  }
  if (from_below && bound.item() == 0) return op("Relu", {x});
  return op("Clip", {x, from_below ? operands[1] : like(x, -HUGE_VAL),
                     from_below ? like(x, HUGE_VAL) : operands[1]});
}

// Dividing by 0, or the lowest integer by -1, stops a runtime. Both give the product here.
Term integer_quotient(Term a, Term b) {
  if (const Tensor known = b.draft->literal_of(b); known.defined()) {
    const auto is_safe = [](Index divisor) { return divisor != 0 && divisor != -1; };
    if (std::ranges::all_of(known.to_vector<Index>(), is_safe)) return a / b;
  }
  const Term is_unsafe =
      op("Or", {holds("Equal", {b, like(b, 0)}), holds("Equal", {b, like(b, -1)})});
  const Term product = a * b;
  return choose(is_unsafe, product, a / choose(is_unsafe, like(b, 1), b));
}

Term truncated_remainder_of(const Terms& operands) {
  const Term a = operands[0];
  const Term b = operands[1];
  if (is_floating(a.dtype)) return op("Mod", operands, {{"fmod", Index{1}}});
  const Term rest = a - integer_quotient(a, b) * b;
  return choose(holds("Equal", {b, like(b, 0)}), like(b, 0), rest);
}

Term expm1_of(const Terms& operands) {
  const Term x = operands[0];
  const Term slope = op("Tanh", {x * like(x, 0.5)});
  return slope * op("Add", {op("Exp", {x}), like(x, 1)});
}

// The logarithm of the rounded sum, less what the rounding added to it.
Term log1p_of(const Terms& operands) {
  const Term x = operands[0];
  const Term sum = x + like(x, 1);
  const Term excess = (sum - like(x, 1) - x) / sum;
  const Term logarithm = op("Log", {sum});
  return logarithm - choose(holds("IsNaN", {excess}), like(x, 0), excess);
}

Term has_minus_sign(Term x) {
  const Term zero = like(x, 0);
  return op("Or", {holds("Less", {x, zero}), holds("Less", {like(x, 1) / x, zero})});
}

Term atan2_of(const Terms& operands) {
  const Term y = op("Abs", {operands[0]});
  const Term x = op("Abs", {operands[1]});
  const Term is_diagonal = holds("Equal", {y, x});  // Two zeros or infinities have no quotient.
  const Term slope = y / x;
  const Term acute = op("Atan", {choose(is_diagonal, op("Sign", {y}), slope)});
  const Term obtuse = like(x, std::numbers::pi) - acute;
  const Term angle = choose(has_minus_sign(operands[1]), obtuse, acute);
  const Term negated = op("Neg", {angle});
  return choose(has_minus_sign(operands[0]), negated, angle);
}

// In the form that runtimes recognize.
Term gelu_of(const Terms& operands) {
  const Term x = operands[0];
  const Term erf = op("Erf", {x / like(x, std::numbers::sqrt2)});
  const Term gated = x * (erf + like(x, 1));
  return gated * like(x, 0.5);
}

// ONNX leaves open what becomes of NaN, and of a float that the type cannot hold.
Term float_as_integer(Term x, DType dtype) {
  const bool is_signed = dtype != DType::uint8;
  const auto highest =
      static_cast<Index>(~std::uint64_t{0} >> (64 - 8 * size_of(dtype) + (is_signed ? 1 : 0)));
  Draft& draft = *x.draft;
  const Term zero = like(x, 0);
  const Term below = choose(holds("Less", {x, zero}), draft.integer(is_signed ? -highest - 1 : 0),
                            draft.integer(0));
  const Term limit = choose(holds("Less", {zero, x}), draft.integer(highest), below);
  const Term fits = holds("Less", {op("Abs", {x}), like(x, 0x1p63)});
  return as_type(choose(fits, as_type(x, DType::int64), limit), dtype);
}

Terms write_cast(const Site& site) {
  const auto dtype = site.get<DType>("dtype");
  if (dtype == site[0].dtype) return {site[0]};
  const Term x = as_type(site[0], widened(site[0].dtype));
  if (is_floating(x.dtype) && !is_floating(dtype) && dtype != DType::boolean) {
    return {float_as_integer(x, dtype)};
  }
  return {as_type(as_type(x, widened(dtype)), dtype)};
}

Terms write_constant(const Site& site) {
  if (!site.is_open("values")) {
    site.get<Shape>("shape");  // That of an empty one could be open.
    return {site.draft.literal(invoke(site.node().op(), {}, site.node().attrs())[0])};
  }
  const Extents values = site.extents("values");
  const Operand list{as_type(list_of(site.draft, values), site.get<DType>("dtype")),
                     {std::ssize(values)}};
  return {with_shape(list, site.extents("shape"))};
}

// ONNX has no assertion. So the input is multiplied by a 1 that is read from a list of one, past
// whose end a failure reads. The error then has the message, as the name of that step.
Terms write_check(const Site& site) {
  const Term x = in_common_type(site[0]);
  std::string rule = site.draft.origin.name;
  if (!site.is_open(message_key)) rule += ": " + site.get<std::string>(message_key);
  return {as_type(x * one_if(site[1], x.dtype, rule), site[0].dtype)};
}

// A logical shift of int64, which ONNX has only for unsigned types.
Term shifted_right(Term x, int bits) {
  Draft& draft = *x.draft;
  const Index unit = Index{1} << bits;
  const Term multiple = op("BitwiseAnd", {x, draft.integer(-unit)});
  return op("BitwiseAnd", {multiple / draft.integer(unit),
                           draft.integer(static_cast<Index>(~std::uint64_t{0} >> bits))});
}

// SplitMix64, as in random_keys.h.
Terms write_random_bits(const Site& site) {
  Draft& draft = site.draft;
  const auto times = [&](Term x, std::uint64_t factor) {
    return x * draft.integer(static_cast<Index>(factor));
  };
  const auto mixed = [](Term x, int bits) { return op("BitwiseXor", {x, shifted_right(x, bits)}); };
  const Extents shape = site.extents("shape");
  const Extent count = product_of(shape);
  const Term places = counted_to(count.as_scalar(draft));
  Term bits = site[0] + times(places + draft.integer(1), 0x9E3779B97F4A7C15);
  bits = times(mixed(bits, 30), 0xBF58476D1CE4E5B9);
  bits = times(mixed(bits, 27), 0x94D049BB133111EB);
  return {with_shape({shifted_right(mixed(bits, 31), 11), {count}}, shape)};
}

}  // namespace

Spellings elementwise_spellings() {
  return {
      renamed("negate", "Neg"),
      renamed("abs", "Abs"),
      renamed("floor", "Floor"),
      renamed("sqrt", "Sqrt"),
      renamed("exp", "Exp"),
      renamed("log", "Log"),
      renamed("sin", "Sin"),
      renamed("cos", "Cos"),
      renamed("tanh", "Tanh"),
      renamed("erf", "Erf"),
      renamed("sigmoid", "Sigmoid"),
      renamed("add", "Add"),
      renamed("subtract", "Sub"),
      renamed("multiply", "Mul"),
      renamed("power", "Pow"),
      wrapping("expm1", expm1_of),
      wrapping("log1p", log1p_of),
      wrapping("gelu", gelu_of),
      wrapping("atan2", atan2_of),
      wrapping("remainder", truncated_remainder_of),
      wrapping("divide",
               [](const Terms& x) {
                 return is_floating(x[0].dtype) ? x[0] / x[1] : integer_quotient(x[0], x[1]);
               }),
      wrapping("maximum", [](const Terms& x) { return bounded(x, true); }),
      wrapping("minimum", [](const Terms& x) { return bounded(x, false); }),
      bitwise("and", "And"),
      bitwise("or", "Or"),
      bitwise("xor", "Xor"),
      comparison("equal", "Equal"),
      comparison("not_equal", "Equal", true),
      comparison("less", "Less"),
      comparison("less_equal", "LessOrEqual"),
      {"core.select", [](const Site& site) { return Terms{choose(site[0], site[1], site[2])}; }},
      {"core.cast", write_cast},
      {"core.check", write_check},
      {"core.constant", write_constant},
      {"core.range",
       [](const Site& site) {
         return Terms{counted_to(site.extents("count")[0].as_scalar(site.draft))};
       }},
      {"core.random_bits", write_random_bits},
  };
}

}  // namespace parton::onnx::exporting
