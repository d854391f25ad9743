#include "testing/cases.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "tensor/dispatch/random_keys.h"
#include "testing/generators/generators.h"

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

const NodeGenerator& pick_generator(CaseBuilder& builder,
                                    const std::vector<NodeGenerator>& generators) {
  int total = 0;
  for (const NodeGenerator& generator : generators) total += generator.weight;
  std::int64_t ticket = builder.integer(0, total - 1);
  return *std::ranges::find_if(
      generators, [&](const NodeGenerator& generator) { return (ticket -= generator.weight) < 0; });
}

// Nothing if the generator does not suit the value.
Terms try_generator(CaseBuilder& builder, const NodeGenerator& generator, const Term& x) {
  if (x.shape().rank() < generator.least_rank || x.shape().rank() > generator.most_rank) return {};
  try {
    return generator.make(builder, generator.op, x);
  } catch (const Error&) {
    return {};
  }
}

Case generate_graph(const std::vector<NodeGenerator>& generators, std::string name,
                    std::uint64_t seed, int operators) {
  CaseBuilder builder(seed);
  Terms& pool = builder.pool();
  pool.push_back(builder.input(builder.draw(builder.shape(builder.pick({2, 3, 4, 4, 4})))));
  Terms outputs;
  for (int added = 0, attempts = 0; added < operators && attempts < 100 * operators; ++attempts) {
    const NodeGenerator& generator = pick_generator(builder, generators);
    const bool branches = builder.chance(25);
    Term x = branches ? pool[builder.integer(0, std::ssize(pool) - 1)] : pool.back();
    if (generator.positive_input) {
      x = builder.apply("_plus_scalar", {builder.apply("square", {x})}, {{"scalar", 0.5}});
    }
    const Terms results = try_generator(builder, generator, x);
    if (results.empty() || !std::ranges::all_of(results, is_well_conditioned)) continue;
    if (branches && builder.chance(50)) outputs.push_back(pool.back());
    pool.insert(pool.end(), results.begin(), results.end());
    ++added;
  }
  outputs.push_back(pool.back());
  return builder.finish(std::move(name), outputs);
}

// A recipe for so many elements gets several threads.
constexpr std::int64_t large_size = 110'000;

// Its extents are below, at and above the widths of vectors, and any axis may be the long one.
Shape core_shape(CaseBuilder& builder, int rank, bool large) {
  constexpr std::int64_t most_elements = 5'000;
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    shape.push_back(builder.pick({1, 1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33, 64, 67}));
  }
  while (shape.num_elements() > most_elements) {
    const int axis = builder.axis_of(shape);
    shape[axis] = builder.integer(1, 5);
  }
  while (large && rank > 0 && shape.num_elements() < large_size) {
    std::int64_t& extent = shape[builder.axis_of(shape)];
    extent += extent / 2 + 1;
  }
  return shape;
}

// Some come through a transposition, which a backend may turn into strides.
Term first_operand(CaseBuilder& builder, const CoreGenerator& core, DType dtype, int variant) {
  const NodeGenerator& generator = core.generator;
  const bool large = variant == 4;
  const auto rank = static_cast<int>(
      variant == 2 ? generator.least_rank
                   : builder.integer(std::max(generator.least_rank, 1), generator.most_rank));
  const Shape shape = core_shape(builder, rank, large);
  Term x = builder.input(builder.draw(shape, core.low, core.high, dtype));
  if (variant == 0 || rank < 2 || builder.chance(70)) return x;
  return builder.apply("core.transpose", {x}, {{"axes", builder.permutation(rank)}});
}

}  // namespace

std::vector<Case> operator_cases(std::uint64_t seed, int variants) {
  std::vector<Case> cases;
  std::uint64_t attempts = 0;
  for (const NodeGenerator& generator : generators()) {
    for (int variant = 0; variant < variants;) {
      CaseBuilder builder(random_bits(seed, attempts++));
      const Shape shape = builder.shape(
          static_cast<int>(builder.integer(generator.least_rank, generator.most_rank)));
      const Terms outputs =
          try_generator(builder, generator,
                        builder.input(builder.draw(shape, generator.positive_input ? 0.1 : -2, 2)));
      const auto stands_out = [](const Term& term) {
        return largest_magnitude(term.tensor) >= 0.01F;
      };
      if (outputs.empty() || !std::ranges::all_of(outputs, stands_out)) continue;
      cases.push_back(builder.finish(fmt::format("{}-{}", generator.op, variant++), outputs));
    }
  }
  return cases;
}

Case random_graph(std::uint64_t seed, int operators) {
  return generate_graph(generators(), fmt::format("graph-{}", seed), seed, operators);
}

std::vector<CoreCase> core_operator_cases(const CoreGenerator& core, std::uint64_t seed,
                                          int variants) {
  for (const char letter : core.label()) seed = random_bits(seed, letter);
  std::vector<CoreCase> cases;
  std::uint64_t attempts = 0;
  for (const DType dtype : core.types) {
    const int count =
        dtype == DType::float32 || dtype == core.types[0] ? variants : (variants + 3) / 4;
    for (int variant = 0; variant < count;) {
      require(attempts < 10'000, "no case can be made of {} in {}", core.label(), dtype);
      CaseBuilder builder(random_bits(seed, attempts++));
      if (variant % 2 == 1) builder.set_special_values(core.special_values);
      const Terms outputs =
          try_generator(builder, core.generator, first_operand(builder, core, dtype, variant));
      if (outputs.empty() || outputs[0].shape().num_elements() > 8 * large_size) continue;
      cases.push_back(
          {builder.finish(fmt::format("{}-{}-{}", core.label(), dtype, variant++), outputs),
           dtype});
    }
  }
  return cases;
}

Case random_core_graph(std::uint64_t seed) {
  std::vector<NodeGenerator> continuous;
  for (const CoreGenerator& core : core_generators()) {
    if (core.generator.weight > 0) continuous.push_back(core.generator);
  }
  return generate_graph(continuous, fmt::format("core_graph-{}", seed), seed, 12);
}

}  // namespace parton::testing
