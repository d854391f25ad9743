// Refusing labels, ids, masks and lengths that make no sense, in every mode.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <parton/operator.h>

namespace parton {

/// The values that an input may hold.
struct Domain {
  std::string what;  ///< For messages: "a label".
  double low = 0;
  double high = 0;
  double step = 1;  ///< From one value to the next, or 0 for all in between.
  std::optional<std::int64_t> ignore_index{};  ///< Allowed besides.
};

/// Throws InvalidValue, with the value and the range, for the first element that is outside.
void require_within(const TensorView& values, const Domain& domain);

/// `x`, through an operator that does so. If there are `ranks`, it must have one of them.
Tensor checked(const Tensor& x, const Domain& domain, const Shape& ranks = {});

/// `labels` in the shape of `like`. They must have its batch, and must not be its transpose.
Tensor reshape_labels(const Tensor& labels, const Tensor& like);

/// pick() with `keepdims`, for labels that name classes along `axis` and are shaped as above. An
/// ignored label picks any class.
Tensor pick_label(const Tensor& scores, const Tensor& labels, int axis,
                  std::optional<std::int64_t> ignore_index);

}  // namespace parton
