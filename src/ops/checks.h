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

/// Returns `x` through an operator that applies require_within(). If `ranks` is not empty, `x` must
/// have one of them.
Tensor checked(const Tensor& x, const Domain& domain, const Shape& ranks = {});

/// Whether `labels` have the batch and the size of `wanted`. Within a sample, either may be
/// flattened, but neither may be a transpose of the other.
bool labels_fit(const Shape& labels, const Shape& wanted);

/// `labels` in the shape of `like`, which they must fit.
Tensor reshape_labels(const Tensor& labels, const Tensor& like);

/// pick() with `keepdims`, for labels that name classes along `axis` and fit the other axes. An
/// ignored label picks any class.
Tensor pick_label(const Tensor& scores, const Tensor& labels, int axis,
                  std::optional<std::int64_t> ignore_index);

}  // namespace parton
