// Probability distributions. A draw is a pure function of a key and an element's index.
#pragma once

#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "ops/common.h"
#include "tensor/dispatch/random_keys.h"

namespace parton::ops {

using DistributionParameters = std::array<double, 2>;

struct Distribution {
  double (*draw)(std::uint64_t key, Index index, DistributionParameters parameters);
  bool (*accepts)(DistributionParameters parameters);
  const char* condition;  ///< What `accepts` requires, for an error.
};

/// An element's own sequence of bits, for the methods that need an unknown number of them.
struct ElementBits {
  using result_type = std::uint64_t;

  ElementBits(std::uint64_t key, Index index) : key(random_bits(key, index)) {}
  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return ~result_type{0}; }
  result_type operator()() { return random_bits(key, drawn++); }

  double gamma(double shape, double scale) {
    return std::gamma_distribution<double>(shape, scale)(*this);
  }
  double poisson(double mean) {
    if (mean > 0x1p52) return mean;  // The counts would overflow, and the spread is lost anyway.
    return mean > 0 ? static_cast<double>(std::poisson_distribution<Index>(mean)(*this)) : 0;
  }

  std::uint64_t key;
  std::uint64_t drawn = 0;
};

namespace distributions {

using Key = std::uint64_t;
using P = DistributionParameters;

inline constexpr Distribution uniform{
    [](Key key, Index i, P p) { return p[0] + (p[1] - p[0]) * random_fraction(key, i); },
    [](P /*p*/) { return true; }, ""};

// Box and Muller's transform.
inline constexpr Distribution normal{
    [](Key key, Index i, P p) {
      const double radius = std::sqrt(-2 * std::log(1 - random_fraction(key, 2 * i)));
      const double angle = 2 * std::numbers::pi * random_fraction(key, 2 * i + 1);
      return p[0] + p[1] * radius * std::cos(angle);
    },
    [](P p) { return !(p[1] < 0); }, "a deviation of at least 0"};

inline constexpr Distribution exponential{
    [](Key key, Index i, P p) { return -std::log1p(-random_fraction(key, i)) / p[0]; },
    [](P p) { return p[0] > 0; }, "a positive rate"};

inline constexpr Distribution gamma{
    [](Key key, Index i, P p) { return ElementBits(key, i).gamma(p[0], p[1]); },
    [](P p) { return p[0] > 0 && p[1] > 0 && std::isfinite(p[0]); }, "a positive shape and scale"};

inline constexpr Distribution poisson{
    [](Key key, Index i, P p) { return ElementBits(key, i).poisson(p[0]); },
    [](P p) { return p[0] >= 0; }, "a mean of at least 0"};

// These two are Poisson's distribution with a mean that is itself drawn from a gamma.
inline constexpr Distribution negative_binomial{
    [](Key key, Index i, P p) {
      ElementBits bits(key, i);
      return bits.poisson(bits.gamma(p[0], 1) * (1 - p[1]) / p[1]);
    },
    [](P p) { return p[0] > 0 && std::isfinite(p[0]) && p[1] > 0 && p[1] <= 1; },
    "a positive count and a probability above 0"};

inline constexpr Distribution generalized_negative_binomial{
    [](Key key, Index i, P p) {
      ElementBits bits(key, i);
      return bits.poisson(std::isfinite(1 / p[1]) ? bits.gamma(1 / p[1], p[1]) * p[0] : p[0]);
    },
    [](P p) { return p[0] >= 0 && p[1] >= 0 && std::isfinite(p[1]); },
    "a mean and a dispersion of at least 0"};

}  // namespace distributions
}  // namespace parton::ops
