#include "generator/expression.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <map>
#include <set>
#include <utility>

namespace parton::opencl {
namespace {

Expr shared(Term term) { return std::make_shared<const Term>(std::move(term)); }

Expr rewritten_once(const Expr& x, FunctionRef<Expr(const Expr&)> replacement,
                    std::map<Expr, Expr>& done) {
  Expr& result = done[x];
  if (!result) result = replacement(x);
  if (result) return result;
  Term copy = *x;
  for (Expr& operand : copy.operands) operand = rewritten_once(operand, replacement, done);
  return result = copy.operands == x->operands ? x : shared(std::move(copy));
}

}  // namespace

Expr literal(const Scalar& scalar) {
  return shared({.kind = Term::Kind::literal, .dtype = scalar.dtype, .scalar = scalar});
}

Expr index_literal(Index value) { return literal(Scalar::of(static_cast<std::int32_t>(value))); }

Expr position(Layout layout) {
  return shared({.kind = Term::Kind::position, .dtype = DType::int32, .layout = std::move(layout)});
}

Expr load(int buffer, DType dtype, Expr index, Expr guard) {
  Term term{.kind = Term::Kind::load, .dtype = dtype, .buffer = buffer};
  term.operands.push_back(std::move(index));
  if (guard) term.operands.push_back(std::move(guard));
  return shared(std::move(term));
}

Expr cast(const Expr& x, DType dtype) {
  if (x->dtype == dtype) return x;
  const bool needs_float = dtype != DType::float32 && (is_16_bit(x->dtype) || is_16_bit(dtype));
  return shared({Term::Kind::cast, dtype, {needs_float ? cast(x, DType::float32) : x}});
}

Expr call(std::string_view function, std::vector<Expr> operands) {
  const Function* const found = find_function(function);
  const DType dtype = found->result.value_or(operands.back()->dtype);
  return shared({.kind = Term::Kind::function,
                 .dtype = dtype,
                 .operands = std::move(operands),
                 .function = found});
}

// Granlund and Montgomery's method, whose sum cannot overflow for a dividend below 2^31.
std::array<Scalar, 2> reciprocal_of(Index divisor) {
  const auto shift = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(divisor - 1)));
  const Index factor = (((Index{1} << shift) - divisor) << 32) / divisor + 1;
  return {Scalar::of(static_cast<std::int32_t>(factor)), Scalar::of(shift)};
}

std::vector<const Term*> terms_of(const std::vector<Expr>& roots) {
  std::vector<const Term*> terms;
  std::set<const Term*> seen;
  const auto add = [&](const std::vector<Expr>& more) {
    for (const Expr& x : more) {
      if (seen.insert(x.get()).second) terms.push_back(x.get());
    }
  };
  add(roots);
  for (std::size_t visited = 0; visited < terms.size();) add(terms[visited++]->operands);
  return terms;
}

Expr rewritten(const Expr& root, FunctionRef<Expr(const Expr&)> replacement) {
  std::map<Expr, Expr> done;
  return rewritten_once(root, replacement, done);
}

Expr viewed(const Expr& x, const View& view) {
  bool fits = true;
  const Expr result = rewritten(x, [&](const Expr& term) -> Expr {
    if (term->kind != Term::Kind::position) return nullptr;
    const std::optional<Layout> layout = view.of(term->layout);
    fits &= layout.has_value();
    return layout ? position(*layout) : term;
  });
  return fits ? result : nullptr;
}

const Layout* strides_of(const Term& term) {
  const bool is_strided = term.kind == Term::Kind::load && term.operands.size() == 1 &&
                          term.operands[0]->kind == Term::Kind::position;
  return is_strided ? &term.operands[0]->layout : nullptr;
}

bool is_dense_load(const Term& term) { return strides_of(term) && strides_of(term)->is_dense(); }

bool is_cheap(const Expr& x) {
  if (x->kind == Term::Kind::cast) return is_cheap(x->operands[0]);
  if (x->operands.empty() || strides_of(*x)) return true;
  // Arithmetic on a few scalars, such as an optimizer's rates, is not worth a launch.
  const std::vector<const Term*> terms = terms_of({x});
  return terms.size() <= 12 &&
         std::ranges::all_of(terms, [](const Term* term) { return term->layout.footprint() == 1; });
}

int cost_of(const std::vector<Expr>& roots) {
  int cost = 0;
  std::set<int> buffers;
  std::vector<Layout> layouts;
  for (const Term* term : terms_of(roots)) {
    if (term->kind == Term::Kind::load) {
      cost += buffers.insert(term->buffer).second ? 16 : 0;
    } else if (term->kind != Term::Kind::position) {
      cost += 4;
    } else if (std::ranges::count(layouts, term->layout) == 0) {
      layouts.push_back(term->layout);
      cost += 8 + 16 * std::max<int>(std::ssize(term->layout.axes) - 1, 0);
    }
  }
  return cost;
}

bool runs_along_last(const Expr& x, const Extents& extents) {
  const Layout* largest = nullptr;
  for (const Term* term : terms_of({x})) {
    if (term->kind != Term::Kind::position) continue;
    if (!largest || term->layout.footprint() > largest->footprint()) largest = &term->layout;
  }
  const auto parts = largest ? largest->split(extents) : std::nullopt;
  if (!parts) return true;
  // Of equal strides, as in a window, the one with the longer run wins.
  const auto spread = [](const Layout& part) {
    const Layout::Axis axis = part.axes.empty() ? Layout::Axis{1, 0} : part.axes.back();
    return std::pair(axis.stride == 0 ? std::numeric_limits<Index>::max() : std::abs(axis.stride),
                     -axis.extent);
  };
  return spread(parts->back()) <= spread(parts->end()[-2]);
}

}  // namespace parton::opencl
