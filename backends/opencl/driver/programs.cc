#include "driver/programs.h"

#include <utility>

#include <parton/error.h>

#include "generator/source.h"

namespace parton::opencl {
namespace {

// Some drivers print a count of warnings to standard error, unless -w is given.
std::string build_options(cl_device_id device) {
  const auto floats =
      query<cl_device_fp_config>(clGetDeviceInfo, device, CL_DEVICE_SINGLE_FP_CONFIG);
  const bool can_round = (floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  return can_round ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
}

}  // namespace

Program::Program(cl_context context, cl_device_id device, std::string source,
                 std::string_view binary)
    : source_(std::move(source)) {
  if (binary.empty()) {
    const char* text = source_.c_str();
    program_.reset(create("read a kernel", clCreateProgramWithSource, context, 1, &text, nullptr));
  } else {
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    const std::size_t size = binary.size();
    program_.reset(create("read a kernel's binary", clCreateProgramWithBinary, context, 1, &device,
                          &size, &bytes, nullptr));
  }
  const cl_int status =
      clBuildProgram(program_.get(), 1, &device, build_options(device).c_str(), nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    throw DeviceError(
        "OpenCL could not build a kernel:\n" +
        query<std::string>(clGetProgramBuildInfo, program_.get(), device, CL_PROGRAM_BUILD_LOG) +
        source_);
  }
  check(status, "build a kernel");
  kernel_.reset(create("make a kernel", clCreateKernel, program_.get(), kernel_name));
  largest_group_ =
      query<std::size_t>(clGetKernelWorkGroupInfo, kernel(), device, CL_KERNEL_WORK_GROUP_SIZE);
}

std::string Program::binary() const {
  std::string bytes(query<std::size_t>(clGetProgramInfo, program_.get(), CL_PROGRAM_BINARY_SIZES),
                    '\0');
  char* start = bytes.data();
  check(clGetProgramInfo(program_.get(), CL_PROGRAM_BINARIES, sizeof start, &start, nullptr),
        "give a kernel's binary");
  return bytes;
}

std::shared_ptr<const Program> ProgramCache::get(cl_context context, cl_device_id device,
                                                 const std::string& source,
                                                 std::string_view binary) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_source_.find(source); found != by_source_.end()) {
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    return newest_first_.front();
  }
  newest_first_.push_front(std::make_shared<const Program>(context, device, source, binary));
  by_source_[newest_first_.front()->source()] = newest_first_.begin();
  if (newest_first_.size() > capacity) {
    by_source_.erase(newest_first_.back()->source());
    newest_first_.pop_back();
  }
  return newest_first_.front();
}

}  // namespace parton::opencl
