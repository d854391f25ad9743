// Random shapes and operands that the generators of several core operators need.
#pragma once

#include "testing/case_builder.h"

namespace parton::testing::core_cases {

/// An extent for another operand's free axis. It is small if `x` is large.
std::int64_t extent_beside(CaseBuilder& b, const Term& x);
/// A shape that broadcasts with `shape`. Either of the two may be the one that is repeated.
Shape broadcast_partner(CaseBuilder& b, Shape shape);
/// `rank` picks from `choices`.
Shape tuple_of(CaseBuilder& b, int rank, std::initializer_list<int> choices);

/// A `core.constant` node.
Term literal(CaseBuilder& b, const Tensor& elements);
/// An operand whose magnitude keeps a sum of `terms` products near 1.
Term factor(CaseBuilder& b, const Shape& shape, std::int64_t terms, DType dtype);
/// Quantized weights, over the whole range of the type.
Term codes(CaseBuilder& b, const Shape& shape, DType dtype);
Term scales(CaseBuilder& b, const Shape& shape, DType dtype);

}  // namespace parton::testing::core_cases
