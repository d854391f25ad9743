// Where operators run. Any backend can be a device.
#pragma once

#include <string>
#include <string_view>

#include <parton/options.h>

namespace parton {

/// The CPU with its default kernels, or a backend. A device with memory of its own gets the tensors
/// that its operators read, and keeps their results until the host reads those.
class PARTON_API Device {
 public:
  /// "cpu", or a backend's name such as "hpu". "opencl:1" is that backend's second device, and
  /// "opencl" its first. Throws, with the valid names, for any other.
  explicit Device(std::string_view name);

  std::string name() const;
  bool operator==(const Device& other) const = default;

  struct Impl;
  /// For the library's own use.
  explicit Device(const Impl& impl) : impl_(&impl) {}
  const Impl& impl() const { return *impl_; }

 private:
  const Impl* impl_;
};

/// Makes a backend's device the default one, for all threads; "cpu" undoes that. Calling it again
/// replaces the options. Besides the backend's own, they are:
///
///   lazy (true)                    false runs each operator at once
///   max_pending_operators (4096)   a pending graph runs when it has this many operators,
///   max_pending_megabytes (1024)   or holds this much data as its inputs
///   max_graphs (256)               how many compiled graphs are kept
///   exclude                        operators that are forced to the CPU, separated by commas
///   strict (false)                 any other fallback to the CPU is an error
PARTON_API void load_module(std::string_view backend, const Options& options = {});

/// Runs this thread's pending operators as one graph. A later backward pass is cut at the same
/// place. It never changes a value, and does nothing outside lazy mode.
PARTON_API void mark_step();

/// mark_step(), and then waits until every device has done its work. It is for timing, since a read
/// waits by itself. Throws a device's error if no read has thrown it.
PARTON_API void synchronize();

}  // namespace parton
