// What environment variables choose, since a program that was built for MXNet cannot.
#pragma once

#include <string>
#include <vector>

#include <parton/options.h>

namespace parton::predict {

struct BackendChoice {
  std::string name;
  Options options{};
};

inline constexpr const char* backends_variable = "PARTON_PREDICT_BACKENDS";

/// The backends to chain. Throws unless MXNet knows the device.
std::vector<BackendChoice> backends_for_device(int dev_type, int dev_id);

/// Sets the number of threads from OMP_NUM_THREADS, as MXNet does, once for the process.
void apply_thread_limit();

}  // namespace parton::predict
