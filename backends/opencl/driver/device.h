// An OpenCL device, as the core's DeviceDriver.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include <parton/device_driver.h>

#include "driver/programs.h"
#include "generator/step.h"

namespace parton::opencl {

/// The devices of all platforms that can run the kernels, GPUs first. There may be none.
std::vector<std::unique_ptr<DeviceDriver>> find_devices();

/// Its buffers are cl_mem handles. It gets a context only when it is first used.
class OpenClDevice final : public DeviceDriver {
 public:
  explicit OpenClDevice(cl_device_id id);

  std::string description() const override { return description_; }
  void* allocate(std::size_t bytes) override;
  void release(void* buffer) noexcept override;
  void upload(const void* from, void* buffer, std::size_t bytes) override;
  void download(void* buffer, void* to, std::size_t bytes) override;
  std::unique_ptr<DeviceEvent> record() override;

  /// Any thread may call these three.
  Target target() const;
  std::size_t most_argument_bytes() const;
  /// The cached program for `source`, or else a new one, built from `binary` unless that is empty.
  std::shared_ptr<const Program> program(const std::string& source, std::string_view binary);

  /// Queues a kernel whose arguments are set.
  void enqueue(cl_kernel kernel, std::size_t groups, std::size_t group_size);

 private:
  template <class T>
  T property(cl_device_info name) const {
    return query<T>(clGetDeviceInfo, id_, name);
  }
  void open();
  /// `command` is a clEnqueue function with all but its queue and its events.
  template <class Command, class... Arguments>
  void submit(const char* action, Command command, Arguments... arguments);

  cl_device_id id_;
  std::string description_;
  std::once_flag opened_;
  ContextHandle context_;
  QueueHandle queue_;
  ProgramCache programs_;
  std::vector<EventHandle> unrecorded_;
  std::unordered_map<void*, std::size_t> buffer_sizes_;
  std::size_t allocated_bytes_ = 0;
};

}  // namespace parton::opencl
