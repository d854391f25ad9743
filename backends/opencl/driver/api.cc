#include "driver/api.h"

#include <parton/error.h>

namespace parton::opencl {
namespace {

std::string name_of_status(cl_int status) {
  switch (status) {
    case CL_DEVICE_NOT_AVAILABLE: return "CL_DEVICE_NOT_AVAILABLE";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: return "CL_MEM_OBJECT_ALLOCATION_FAILURE";
    case CL_OUT_OF_RESOURCES: return "CL_OUT_OF_RESOURCES";
    case CL_OUT_OF_HOST_MEMORY: return "CL_OUT_OF_HOST_MEMORY";
    case CL_INVALID_BINARY: return "CL_INVALID_BINARY";
    case CL_INVALID_COMMAND_QUEUE: return "CL_INVALID_COMMAND_QUEUE";
    default: return "error " + std::to_string(status);
  }
}

}  // namespace

void check(cl_int status, const char* action) {
  if (status >= CL_SUCCESS) return;
  const std::string message =
      std::string("OpenCL could not ") + action + ": " + name_of_status(status);
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY) {
    throw OutOfMemory(message);
  }
  throw DeviceError(message);
}

}  // namespace parton::opencl
