#include "kernels/integers.h"

#include <functional>
#include <stdexcept>

namespace parton::hpu {
namespace {

Index split_mix(std::uint64_t key, std::uint64_t index) {
  key += (index + 1) * 0x9E3779B97F4A7C15;
  key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9;
  key = (key ^ (key >> 27)) * 0x94D049BB133111EB;
  return static_cast<Index>((key ^ (key >> 31)) >> 11);
}

// The least integer over -1 would trap.
Index quotient(Index x, Index y) { return y == 0 ? 0 : y == -1 ? -x : x / y; }
Index remainder_of(Index x, Index y) { return y == 0 || y == -1 ? 0 : x % y; }

}  // namespace

void apply_to_integers(Function function, const void* a, const void* b, const void* c, void* out,
                       Index count) {
  const auto* const x = static_cast<const Index*>(a);
  const auto* const y = static_cast<const Index*>(b);
  auto* const integers = static_cast<Index*>(out);
  const auto each = [&](auto of) { std::transform(x, x + count, integers, of); };
  const auto combine = [&](auto of) { std::transform(x, x + count, y, integers, of); };
  const auto compare = [&](auto of) {
    std::transform(x, x + count, y, static_cast<float*>(out), of);
  };
  switch (function) {
    case Function::add: combine(std::plus()); break;
    case Function::subtract: combine(std::minus()); break;
    case Function::multiply: combine(std::multiplies()); break;
    case Function::divide: combine(quotient); break;
    case Function::remainder: combine(remainder_of); break;
    case Function::maximum: combine([](Index p, Index q) { return std::max(p, q); }); break;
    case Function::minimum: combine([](Index p, Index q) { return std::min(p, q); }); break;
    case Function::bitwise_and: combine(std::bit_and()); break;
    case Function::bitwise_or: combine(std::bit_or()); break;
    case Function::bitwise_xor: combine(std::bit_xor()); break;
    case Function::random_bits: combine([](Index p, Index q) { return split_mix(p, q); }); break;
    case Function::less: compare(std::less()); break;
    case Function::less_equal: compare(std::less_equal()); break;
    case Function::equal: compare(std::equal_to()); break;
    case Function::not_equal: compare(std::not_equal_to()); break;
    case Function::negate: each(std::negate()); break;
    case Function::abs: each([](Index p) { return p < 0 ? -p : p; }); break;
    case Function::select:
      for (Index i = 0; i < count; ++i) {
        integers[i] = static_cast<const float*>(a)[i] != 0 ? y[i] : static_cast<const Index*>(c)[i];
      }
      break;
    default: throw std::logic_error("hpu has no such function of integers");
  }
}

}  // namespace parton::hpu
