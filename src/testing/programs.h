// What a user might do with a case's model. Each program runs on the default kernels and on the
// backend, and the two must give the same results.
#pragma once

#include <functional>
#include <optional>

#include <parton/block.h>
#include <parton/io.h>
#include <parton/testing.h>

#include "partition/step.h"

namespace parton::testing {

/// `step` is null for the default kernels.
using Program = std::function<NamedTensors(const Case& test, const Step* step)>;

/// Calls the model, after a call with other data has left its numbers in the arena.
NamedTensors predict(const Case& test, const Step* step);
/// Calls it, changes every weight, and calls it again.
NamedTensors predict_with_new_weights(const Case& test, const Step* step);
/// Its outputs, gradients and states in training mode, hybridized or on a lazy device.
NamedTensors train_hybridized(const Case& test, const Step* step);
NamedTensors train_lazily(const Case& test, const Step* step);
/// Throws unless inputs that fail the model's checks give InvalidValue.
NamedTensors violate_checks(const Case& test, const Step* step);

/// A program that changes the extent of one axis of the inputs. It partitions the model for each of
/// the two shapes, and calls that graph with the other, as happens to an export. Returns nothing if
/// the model cannot take the new shape.
std::optional<Program> predicting_with_extent(const Case& test, int axis, std::int64_t extent);

/// An optimizer's steps on a lazy device, for a case whose gradients do not depend on its weights.
Program optimizing(const std::string& optimizer, const Options& settings);

/// While it lives, operators run on this device unless they are placed elsewhere.
class DefaultDeviceScope {
 public:
  explicit DefaultDeviceScope(const Device::Impl& device);
  DefaultDeviceScope(const DefaultDeviceScope&) = delete;
  DefaultDeviceScope& operator=(const DefaultDeviceScope&) = delete;
  ~DefaultDeviceScope();

 private:
  const Device::Impl& previous_;
};

/// The model, partitioned by the step if there is one.
SymbolBlock model_of(const Case& test, const Step* step, PartitionReport* report = nullptr);

}  // namespace parton::testing
