// What a backend provides for a device that has memory of its own. Parton decides which tensors are
// on the device, and requests the transfers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include <parton/recipe.h>

namespace parton {

/// When some work ran, in nanoseconds of the device's own clock.
struct DeviceTime {
  std::int64_t start = 0;
  std::int64_t end = 0;
};

/// Stands for the work that was queued between the previous event and this one. Threads may call
/// its functions at once, and while the driver is in use.
class PARTON_API DeviceEvent {
 public:
  virtual ~DeviceEvent();
  /// Whether that work and all before it has ended, in failure or not. It does not block.
  virtual bool is_done() = 0;
  /// Blocks until is_done(). Throws, each time, if this event's own work failed.
  virtual void wait() = 0;
  /// From the start of that work to its end. Parton asks only after wait() has returned.
  virtual DeviceTime time() = 0;
};

/// One device: its memory, and one queue whose work runs in order. Parton calls these functions and
/// Executable::launch() from one thread at a time, and none of them should wait for the device.
///
/// A buffer is whatever handle allocate() returns, and Parton never dereferences it. In the
/// Bindings of a launch, it takes the place of an address. An empty tensor's buffer is null.
class PARTON_API DeviceDriver {
 public:
  virtual ~DeviceDriver();

  /// One line for `parton backends`. It is also a part of the key of a stored recipe, so it should
  /// name the model and the driver's version. Any thread may ask at any time.
  virtual std::string description() const = 0;

  /// An uninitialized buffer. `bytes` is at least 1. Throws OutOfMemory if there is no room.
  virtual void* allocate(std::size_t bytes) = 0;
  /// Frees a buffer. Queued work may still use it, and must be able to finish.
  virtual void release(void* buffer) noexcept = 0;

  /// These queue a copy of a buffer's first `bytes`. The host's memory stays valid until the next
  /// event is done.
  virtual void upload(const void* from, void* buffer, std::size_t bytes) = 0;
  virtual void download(void* buffer, void* to, std::size_t bytes) = 0;

  /// Submits what has been queued, which may be nothing, and returns its event.
  virtual std::unique_ptr<DeviceEvent> record() = 0;
};

/// A tensor that is computed on a device, as by a launch: `enqueue` gets the buffers of `inputs`
/// and of one output. Recipe::prepare() packs weights with it, so that they never leave the device.
PARTON_API Tensor compute_on(DeviceDriver& device, const TensorSpec& spec, const Tensors& inputs,
                             FunctionRef<void(const Bindings&)> enqueue);

}  // namespace parton
