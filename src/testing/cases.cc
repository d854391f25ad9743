// Choosing the moves of each case, and refusing those whose rounding would grow.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "tensor/dispatch/random_keys.h"
#include "testing/case_builder.h"

namespace parton::testing {
namespace {

float largest_magnitude(const Tensor& tensor) {
  float largest = 0;
  for (const float value : tensor.values()) {
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : INFINITY;
  }
  return largest;
}

// Large values amplify earlier rounding, and a tiny result may be all rounding.
bool is_well_conditioned(const Term& term) {
  constexpr std::int64_t most_elements = 100'000;
  const float largest = largest_magnitude(term.tensor);
  return largest >= 0.05F && largest <= 8 && term.shape().num_elements() <= most_elements;
}

const Move& pick_move(CaseBuilder& builder) {
  int total = 0;
  for (const Move& move : moves()) total += move.weight;
  std::int64_t ticket = builder.integer(0, total - 1);
  return *std::ranges::find_if(moves(),
                               [&](const Move& move) { return (ticket -= move.weight) < 0; });
}

// Nothing if the move does not suit the value.
std::vector<Term> try_move(CaseBuilder& builder, const Move& move, const Term& x) {
  if (x.shape().rank() < move.least_rank || x.shape().rank() > move.most_rank) return {};
  try {
    return move.make(builder, move.op, x);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

std::vector<Case> operator_cases(std::uint64_t seed, int variants) {
  std::vector<Case> cases;
  std::uint64_t attempts = 0;
  for (const Move& move : moves()) {
    for (int variant = 0; variant < variants;) {
      CaseBuilder builder(random_bits(seed, attempts++));
      const Shape shape =
          builder.shape(static_cast<int>(builder.integer(move.least_rank, move.most_rank)));
      const std::vector<Term> outputs =
          try_move(builder, move, builder.input(shape, move.positive_input ? 0.1 : -2, 2));
      const auto stands_out = [](const Term& term) {
        return largest_magnitude(term.tensor) >= 0.01F;
      };
      if (outputs.empty() || !std::ranges::all_of(outputs, stands_out)) continue;
      cases.push_back(builder.finish(fmt::format("{}-{}", move.op, variant++), outputs));
    }
  }
  return cases;
}

Case random_graph(std::uint64_t seed, int operators) {
  CaseBuilder builder(seed);
  std::vector<Term>& pool = builder.pool();
  pool.push_back(builder.input(builder.shape(builder.pick({2, 3, 4, 4, 4}))));
  std::vector<Term> outputs;
  for (int added = 0, attempts = 0; added < operators && attempts < 100 * operators; ++attempts) {
    const Move& move = pick_move(builder);
    const bool branches = builder.chance(25);
    Term x = branches ? pool[builder.integer(0, std::ssize(pool) - 1)] : pool.back();
    if (move.positive_input) {
      x = builder.apply("_plus_scalar", {builder.apply("square", {x})}, {{"scalar", 0.5}});
    }
    const std::vector<Term> results = try_move(builder, move, x);
    if (results.empty() || !std::ranges::all_of(results, is_well_conditioned)) continue;
    if (branches && builder.chance(50)) outputs.push_back(pool.back());
    pool.insert(pool.end(), results.begin(), results.end());
    ++added;
  }
  outputs.push_back(pool.back());
  return builder.finish(fmt::format("graph-{}", seed), outputs);
}

}  // namespace parton::testing
