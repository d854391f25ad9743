// Where operators run. Any backend can be a device.
#pragma once

#include <string>
#include <string_view>

#include <parton/options.h>

namespace parton {

/// The CPU with its default kernels, or a backend. If a device has memory of its own, the inputs of
/// its operators are uploaded as needed, and results stay there until the host reads them.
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

/// Makes a backend's device the default one, for all threads; "cpu" undoes that. By default the
/// device is lazy: operators join a pending graph, which runs when a value is read or at
/// mark_step(). Calling it again replaces the options, which are the backend's own and:
///
///   lazy (true)                    false runs each operator at once
///   max_pending_operators (4096)   a pending graph runs when it has this many operators,
///   max_pending_megabytes (1024)   or holds this much data as its inputs
///   max_graphs (256)               how many compiled graphs are kept
///   exclude                        operators that are forced to the CPU, separated by commas
///   strict (false)                 any other fallback to the CPU is an error
PARTON_API void load_module(std::string_view backend, const Options& options = {});

/// Runs this thread's pending operators as one graph. A later backward pass is split into graphs at
/// the same point. It never changes a value, and does nothing outside lazy mode.
PARTON_API void mark_step();

/// mark_step(), and then waits until every device has done its work. It is for timing, since a read
/// waits by itself. Throws a device's error if no read has thrown it.
PARTON_API void synchronize();

}  // namespace parton
