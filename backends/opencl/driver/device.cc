#include "driver/device.h"

#include <algorithm>
#include <bit>
#include <utility>

#include <parton/error.h>

#include "generator/text.h"

namespace parton::opencl {
namespace {

// The commands of one submission: at least one, in the order of the queue.
class Commands final : public DeviceEvent {
 public:
  explicit Commands(std::vector<EventHandle> events) : events_(std::move(events)) {}

  bool is_done() override {
    cl_int status = CL_COMPLETE;  // If the query fails, wait() will say why.
    clGetEventInfo(events_.back().get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status,
                   nullptr);
    return status <= CL_COMPLETE;
  }

  void wait() override {
    cl_event last = events_.back().get();
    const cl_int waited = clWaitForEvents(1, &last);
    for (const EventHandle& event : events_) {
      check(query<cl_int>(clGetEventInfo, event.get(), CL_EVENT_COMMAND_EXECUTION_STATUS),
            "run a command");
    }
    check(waited, "wait for the device");
  }

  DeviceTime time() override {
    const auto stamp = [](const EventHandle& event, cl_profiling_info moment) {
      return static_cast<std::int64_t>(
          query<cl_ulong>(clGetEventProfilingInfo, event.get(), moment));
    };
    return {stamp(events_.front(), CL_PROFILING_COMMAND_START),
            stamp(events_.back(), CL_PROFILING_COMMAND_END)};
  }

 private:
  std::vector<EventHandle> events_;
};

// Waits for a thread's queues when it ends, which for the main thread is before any static object
// is destroyed. A driver that is still building or running kernels then may crash.
class FinalWait {
 public:
  static void include(cl_command_queue queue) {
    if (has_ended) return;
    thread_local FinalWait wait;
    if (std::ranges::count(wait.queues_, queue) == 0) wait.queues_.push_back(queue);
  }

 private:
  ~FinalWait() {
    has_ended = true;
    for (cl_command_queue queue : queues_) clFinish(queue);
  }

  static inline thread_local bool has_ended = false;
  std::vector<cl_command_queue> queues_;
};

// Calls clGetPlatformIDs or clGetDeviceIDs, which report an error where there are none.
template <class Id, class List, class... Arguments>
std::vector<Id> listed(List list, Arguments... arguments) {
  cl_uint count = 0;
  if (list(arguments..., 0, nullptr, &count) != CL_SUCCESS || count == 0) return {};
  std::vector<Id> ids(count);
  if (list(arguments..., count, ids.data(), nullptr) != CL_SUCCESS) return {};
  return ids;
}

// The embedded profile need not have 64-bit integers, infinities or NaN.
bool is_usable(cl_device_id id) {
  const auto text = [&](cl_device_info name) {
    return query<std::string>(clGetDeviceInfo, id, name);
  };
  const auto flag = [&](cl_device_info name) {
    return query<cl_bool>(clGetDeviceInfo, id, name) == CL_TRUE;
  };
  return flag(CL_DEVICE_AVAILABLE) && flag(CL_DEVICE_COMPILER_AVAILABLE) &&
         flag(CL_DEVICE_ENDIAN_LITTLE) == (std::endian::native == std::endian::little) &&
         text(CL_DEVICE_PROFILE) == "FULL_PROFILE" && text(CL_DEVICE_VERSION) >= "OpenCL 1.2" &&
         text(CL_DEVICE_OPENCL_C_VERSION) >= "OpenCL C 1.2";
}

}  // namespace

std::vector<std::unique_ptr<DeviceDriver>> find_devices() {
  std::vector<std::unique_ptr<DeviceDriver>> devices;
  std::ptrdiff_t gpus = 0;
  for (cl_platform_id platform : listed<cl_platform_id>(clGetPlatformIDs)) {
    for (cl_device_id id : listed<cl_device_id>(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL)) {
      try {
        if (!is_usable(id)) continue;
        const auto type = query<cl_device_type>(clGetDeviceInfo, id, CL_DEVICE_TYPE);
        auto device = std::make_unique<OpenClDevice>(id);
        devices.insert((type & CL_DEVICE_TYPE_GPU) != 0 ? devices.begin() + gpus++ : devices.end(),
                       std::move(device));
      } catch (const Error& error) {
        warn(std::string("opencl leaves a device out: ") + error.what());
      }
    }
  }
  return devices;
}

OpenClDevice::OpenClDevice(cl_device_id id) : id_(id) {
  cl_platform_id platform = nullptr;
  check(clGetDeviceInfo(id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, nullptr),
        "name a device's platform");
  description_ = property<std::string>(CL_DEVICE_NAME) + " (" +
                 query<std::string>(clGetPlatformInfo, platform, CL_PLATFORM_NAME) + ", driver " +
                 property<std::string>(CL_DRIVER_VERSION) + ")";
}

void OpenClDevice::open() {
  std::call_once(opened_, [&] {
    context_.reset(create("open the device", clCreateContext, nullptr, 1, &id_, nullptr, nullptr));
    queue_.reset(create("make a queue", clCreateCommandQueue, context_.get(), id_,
                        CL_QUEUE_PROFILING_ENABLE));
  });
}

Target OpenClDevice::target() const {
  // Four warps, or two wavefronts, which give a product's tile 64 rows and 64 columns.
  constexpr std::size_t preferred_group = 128;
  constexpr int largest_budget = 1536;  // Larger kernels take long to build, and gain little.

  std::vector<std::size_t> sides(property<cl_uint>(CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS));
  check(clGetDeviceInfo(id_, CL_DEVICE_MAX_WORK_ITEM_SIZES, sides.size() * sizeof(std::size_t),
                        sides.data(), nullptr),
        "give its work-groups' limits");
  const std::size_t group = std::min<std::size_t>(
      {preferred_group, sides[0], property<std::size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE),
       property<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE) / local_bytes_per_item});
  // Fusion leaves a quarter of the room for arguments to those of the kernel itself.
  return {.group_size = std::max(1, static_cast<int>(std::bit_floor(group))),
          .compute_units = static_cast<int>(property<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS)),
          .fusion_budget = static_cast<int>(
              std::min<std::size_t>(most_argument_bytes() * 3 / 4, largest_budget))};
}

std::size_t OpenClDevice::most_argument_bytes() const {
  return property<std::size_t>(CL_DEVICE_MAX_PARAMETER_SIZE);
}

std::shared_ptr<const Program> OpenClDevice::program(const std::string& source,
                                                     std::string_view binary) {
  open();
  return programs_.get(context_.get(), id_, source, binary);
}

// Drivers commit memory only when a command first uses it, which is too late to recover. So this
// keeps its own count, and asks for the memory at once.
void* OpenClDevice::allocate(std::size_t bytes) {
  const auto largest = property<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  const auto capacity = property<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE);
  if (bytes > largest || allocated_bytes_ + bytes > capacity) {
    throw OutOfMemory(
        filled("opencl has no room for $0 bytes: $1 of $2 are in use, and one buffer may have $3",
               bytes, allocated_bytes_, capacity, largest));
  }
  open();
  cl_int status = CL_SUCCESS;
  MemoryHandle owner(clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status));
  cl_mem buffer = owner.get();
  if (status == CL_SUCCESS) {
    status = clEnqueueMigrateMemObjects(
        queue_.get(), 1, &buffer, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, 0, nullptr, nullptr);
  }
  check(status == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : status,
        "allocate a buffer");
  buffer_sizes_[buffer] = bytes;
  allocated_bytes_ += bytes;
  return owner.release();
}

// OpenCL keeps the memory until the commands that use it have finished.
void OpenClDevice::release(void* buffer) noexcept {
  allocated_bytes_ -= buffer_sizes_.extract(buffer).mapped();
  clReleaseMemObject(static_cast<cl_mem>(buffer));
}

template <class Command, class... Arguments>
void OpenClDevice::submit(const char* action, Command command, Arguments... arguments) {
  open();
  FinalWait::include(queue_.get());
  cl_event event = nullptr;
  check(command(queue_.get(), arguments..., 0, nullptr, &event), action);
  unrecorded_.push_back(EventHandle(event));
}

void OpenClDevice::upload(const void* from, void* buffer, std::size_t bytes) {
  submit("upload", clEnqueueWriteBuffer, static_cast<cl_mem>(buffer), CL_FALSE, 0, bytes, from);
}

void OpenClDevice::download(void* buffer, void* to, std::size_t bytes) {
  submit("download", clEnqueueReadBuffer, static_cast<cl_mem>(buffer), CL_FALSE, 0, bytes, to);
}

void OpenClDevice::enqueue(cl_kernel kernel, std::size_t groups, std::size_t group_size) {
  const std::size_t items = groups * group_size;
  submit("launch a kernel", clEnqueueNDRangeKernel, kernel, 1, nullptr, &items, &group_size);
}

std::unique_ptr<DeviceEvent> OpenClDevice::record() {
  if (unrecorded_.empty()) submit("mark the queue", clEnqueueMarkerWithWaitList);
  check(clFlush(queue_.get()), "submit its queue");
  return std::make_unique<Commands>(std::exchange(unrecorded_, {}));
}

}  // namespace parton::opencl
