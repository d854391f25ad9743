// OpenCL 1.2's C interface, with owners for its handles and exceptions for its errors.
#pragma once

#include <memory>
#include <string>
#include <type_traits>

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

namespace parton::opencl {

template <class Handle, cl_int (*release)(Handle)>
struct Releaser {
  void operator()(Handle handle) const { release(handle); }
};
template <class Handle, cl_int (*release)(Handle)>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Handle, release>>;

using ContextHandle = Owned<cl_context, clReleaseContext>;
using QueueHandle = Owned<cl_command_queue, clReleaseCommandQueue>;
using MemoryHandle = Owned<cl_mem, clReleaseMemObject>;
using EventHandle = Owned<cl_event, clReleaseEvent>;
using ProgramHandle = Owned<cl_program, clReleaseProgram>;
using KernelHandle = Owned<cl_kernel, clReleaseKernel>;

/// Throws OutOfMemory or DeviceError for a negative status. `action` follows "could not".
void check(cl_int status, const char* action);

/// Calls one of the clCreate functions, whose last argument is the status.
template <class Create, class... Arguments>
auto create(const char* action, Create function, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const auto handle = function(arguments..., &status);
  check(status, action);
  return handle;
}

/// Calls one of the clGet...Info functions, for a number or a std::string.
template <class T, class Query, class... Arguments>
T query(Query function, Arguments... arguments) {
  constexpr const char* action = "answer a query";
  T value{};
  if constexpr (std::is_same_v<T, std::string>) {
    std::size_t size = 0;
    check(function(arguments..., 0, nullptr, &size), action);
    value.resize(size);
    check(function(arguments..., size, value.data(), nullptr), action);
    return value.substr(0, value.find('\0'));
  } else {
    check(function(arguments..., sizeof value, &value, nullptr), action);
    return value;
  }
}

}  // namespace parton::opencl
