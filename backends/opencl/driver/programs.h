// Built kernels, and each device's cache of them.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "driver/api.h"

namespace parton::opencl {

/// One kernel's source, built for one device.
class Program {
 public:
  /// Builds from `binary`, or from `source` if that is empty. Throws DeviceError, with the
  /// compiler's log.
  Program(cl_context context, cl_device_id device, std::string source, std::string_view binary);

  const std::string& source() const { return source_; }
  /// The handle holds its arguments, which all users share, so only a launch may use it.
  cl_kernel kernel() const { return kernel_.get(); }
  /// A kernel that needs many registers may allow fewer work-items than the device does.
  std::size_t largest_group() const { return largest_group_; }
  std::string binary() const;

 private:
  std::string source_;
  ProgramHandle program_;
  KernelHandle kernel_;
  std::size_t largest_group_ = 0;
};

/// Keeps the most recently used programs. It is thread-safe.
class ProgramCache {
 public:
  std::shared_ptr<const Program> get(cl_context context, cl_device_id device,
                                     const std::string& source, std::string_view binary);

 private:
  static constexpr std::size_t capacity = 1024;
  using Programs = std::list<std::shared_ptr<const Program>>;

  std::mutex mutex_;
  Programs newest_first_;
  std::map<std::string_view, Programs::iterator> by_source_;
};

}  // namespace parton::opencl
