// Explaining bad inputs in the terms of the layer, loss, metric or model that the user called.
//
// Only operators decide which inputs are valid. A diagnosis runs after one of them has refused, so
// it adds no node to a graph, makes no trace depend on a shape, and costs a valid call nothing.
// When a cached trace refuses new shapes, Hybrid traces the block again to reach the diagnosis.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <parton/operator.h>
#include <parton/parameter.h>

#include "base/error.h"

namespace parton::nn {

/// For the handler of an Error. Returns the specs of `inputs`, or nothing if they cannot explain
/// it: memory or a device has failed, or a shape is not known yet.
std::optional<TensorSpecs> specs_to_diagnose(const Tensors& inputs);

/// Returns `work()`. If that throws an Error, `diagnose` gets the specs of `inputs`, and throws a
/// better one if it finds the cause. Otherwise the first error passes.
template <class Work, class Diagnose>
auto diagnosed(const Tensors& inputs, const Work& work, const Diagnose& diagnose) {
  try {
    return work();
  } catch (const Error&) {
    if (const std::optional<TensorSpecs> specs = specs_to_diagnose(inputs)) diagnose(*specs);
    throw;
  }
}

/// The same for one input, whose TensorSpec `diagnose` gets.
template <class Work, class Diagnose>
auto diagnosed(const Tensor& x, const Work& work, const Diagnose& diagnose) {
  try {
    return work();
  } catch (const Error&) {
    if (const std::optional<TensorSpecs> specs = specs_to_diagnose({x})) diagnose(specs->front());
    throw;
  }
}

/// Advice for an input that does not fit a layer's parameters.
inline constexpr std::string_view size_is_fixed =
    "change the input or make a new layer, since its options, its first call or a loaded file "
    "fixed that size";

struct ExpectedAxis {
  std::string_view name;
  std::int64_t extent = -1;  ///< -1 allows any.
};
using ExpectedShape = std::vector<ExpectedAxis>;

/// Batch, channels, and one to three spatial axes.
ExpectedShape channels_first(std::int64_t channels, int spatial_axes);

/// Throws unless `shape`, which is that of `what`, is as expected. The message says how to mend a
/// missing batch or channel axis, channels that come last, or two swapped axes, and otherwise gives
/// `advice`.
void require_shape(std::string_view what, const Shape& shape, const ExpectedShape& expected,
                   std::string_view advice = {});

/// Throws unless the input's `axis` has `count` entries, which are `unit` such as "channels". A
/// negative count allows any.
void require_extent(const Shape& input, int axis, std::int64_t count, std::string_view unit);

/// Throws unless an attention mask is batch x keys or batch x queries x keys. Negative `keys` allow
/// any number, as a call with a cache does.
void require_mask(const Shape& mask, std::int64_t batch, std::int64_t queries, std::int64_t keys,
                  std::string_view advice = {});

/// Throws unless `what`, of type `given`, has the type of the block's parameters.
void require_type(std::string_view what, DType given, DType of_parameters);
/// The same for a layer that mixes float32 with 16 bits, as Parameter::data_for() and BatchNorm do.
void require_mixable_type(std::string_view what, DType given, const Parameter& parameter);
void require_floating_type(std::string_view what, DType given);

}  // namespace parton::nn
