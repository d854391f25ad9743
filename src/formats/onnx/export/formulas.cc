// The search for a formula that gives an integer from open extents.
#include <algorithm>
#include <limits>
#include <numeric>

#include "formats/onnx/export/extent.h"

namespace parton::onnx::exporting {
namespace {

using Observations = std::vector<Observation>;

constexpr std::size_t most_extents_in_products = 12;
constexpr int most_factors = 4;
constexpr Index largest_rounding_divisor = 64;

std::optional<Extent> if_exact(const Extent& formula, const Observations& observations) {
  const auto agrees = [&](const Observation& seen) { return formula.at(seen.probe) == seen.value; };
  return std::ranges::all_of(observations, agrees) ? std::optional(formula) : std::nullopt;
}

// `formula`, moved by whatever constant makes it exact.
std::optional<Extent> with_offset(const Extent& formula, const Observations& observations) {
  const auto [probe, value] = observations[0];
  return if_exact(formula + (value - formula.at(probe)), observations);
}

// (a x + b) / d, which leaves no remainder.
std::optional<Extent> line_in(const Extent& x, const Observations& observations, bool with_b) {
  const Index x0 = x.at(observations[0].probe);
  const Index y0 = observations[0].value;
  const auto other = std::ranges::find_if(
      observations, [&](const Observation& seen) { return x.at(seen.probe) != x0; });
  if (other == observations.end()) return std::nullopt;
  Index a = other->value - y0;
  Index d = x.at(other->probe) - x0;
  const Index common = std::gcd(a, d) * (d < 0 ? -1 : 1);
  a /= common;
  d /= common;
  const Index b = y0 * d - a * x0;
  const auto is_on_line = [&](const Observation& seen) {
    return seen.value * d == a * x.at(seen.probe) + b;
  };
  if ((b != 0 && !with_b) || !std::ranges::all_of(observations, is_on_line)) return std::nullopt;
  return if_exact((x * a + b) / d, observations);
}

// (x + b) / d, rounded down, as a stride gives it. The observations must leave only one b.
std::optional<Extent> quotient_of(const Extent& x, const Observations& observations) {
  for (Index d = 2; d <= largest_rounding_divisor; ++d) {
    Index least = std::numeric_limits<Index>::min();
    Index most = std::numeric_limits<Index>::max();
    for (const auto& [probe, value] : observations) {
      least = std::max(least, d * value - x.at(probe));
      most = std::min(most, d * value - x.at(probe) + d - 1);
    }
    if (least == most) return if_exact((x + least) / d, observations);
  }
  return std::nullopt;
}

// Each product of `count` more factors, from `first` on, until `accept` gives a formula.
std::optional<Extent> among_products(const Extent& product, const Extents& factors,
                                     std::size_t first, int count,
                                     FunctionRef<std::optional<Extent>(const Extent&)> accept) {
  if (count == 0) return accept(product);
  for (std::size_t i = first; i < std::min(factors.size(), most_extents_in_products); ++i) {
    if (auto found = among_products(product * factors[i], factors, i, count - 1, accept)) {
      return found;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Extent> find_formula(const Observations& observations, const Extents& known) {
  if (auto constant = if_exact(observations[0].value, observations)) return constant;
  Extents open;
  for (const Extent& extent : known) {
    if (extent.is_constant() || std::ranges::count(open, extent) > 0) continue;
    if (if_exact(extent, observations)) return extent;
    open.push_back(extent);
  }
  for (int count = 1; count <= most_factors; ++count) {
    for (const bool with_b : {false, true}) {
      const auto line = [&](const Extent& x) { return line_in(x, observations, with_b); };
      if (auto found = among_products(1, open, 0, count, line)) return found;
    }
  }
  for (const Extent& x : open) {
    for (const Extent& y : open) {
      if (auto found = with_offset(x + y, observations)) return found;
      if (auto found = with_offset(x - y, observations)) return found;
      if (auto found = with_offset(x * y - x, observations)) return found;
    }
  }
  for (const Extent& x : open) {
    if (auto found = quotient_of(x, observations)) return found;
  }
  return std::nullopt;
}

}  // namespace parton::onnx::exporting
