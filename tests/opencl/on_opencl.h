// What the tests of opencl share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "support/support.h"

namespace parton::test {

/// Without a device, it ends the program with the status that Meson counts as a skip.
inline DeviceDriver& opencl_device() {
  const std::vector<DeviceDriver*> devices = find_backend("opencl").devices();
  if (devices.empty()) {
    std::cout << "it needs an OpenCL device; tools/setup --opencl installs one" << std::endl;
    std::_Exit(77);
  }
  return *devices[0];
}

inline Tensor apply_core(const std::string& op, const Tensors& inputs, const Options& attrs = {}) {
  return invoke("core." + op, inputs, attrs)[0];
}

struct OpenClRun {
  Tensors outputs;
  Strings kernels;
};

/// Checks that opencl takes all of `forward`. The outputs are on the CPU.
inline OpenClRun run_on_opencl(const Fn::Forward& forward, const Tensors& inputs) {
  opencl_device();
  Fn net(forward);
  const PartitionReport report =
      net.optimize_for(inputs, {.backend = "opencl"}, {{"strict", true}});
  REQUIRE(report.left_out.empty());
  const Metrics before = metrics();
  OpenClRun run;
  for (const Tensor& output : net(inputs)) run.outputs.push_back(output.to(Device("cpu")));
  CHECK(metrics().cpu_fallbacks == before.cpu_fallbacks);
  CHECK(metrics().device_launches > before.device_launches);
  for (const PartitionReport::SubgraphEntry& subgraph : report.subgraphs) {
    run.kernels.insert(run.kernels.end(), subgraph.kernels.begin(), subgraph.kernels.end());
  }
  return run;
}

/// Compares with the default kernels in float64, within 1e-5 of each output's largest finite value,
/// and exactly for other types than float32. Returns the kernels that ran.
inline Strings check_on_opencl(const Fn::Forward& forward, const Tensors& inputs) {
  const OpenClRun run = run_on_opencl(forward, inputs);
  Tensors wide;
  for (const Tensor& x : inputs) {
    wide.push_back(x.dtype() == DType::float32 ? cast(x, DType::float64) : x);
  }
  const Tensors expected = forward(wide);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    if (!is_floating(expected[i].dtype())) {
      CHECK(run.outputs[i].to_vector<std::int64_t>() == expected[i].to_vector<std::int64_t>());
      continue;
    }
    double largest = 0;
    for (const double value : expected[i].to_vector<double>()) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    const bool is_rounded = run.outputs[i].dtype() == DType::float32;
    check_elements(run.outputs[i], expected[i], 0, is_rounded ? 1e-5 * largest : 0);
  }
  return run.kernels;
}

/// The same for one core operator.
inline Strings check_on_opencl(const std::string& op, const Tensors& inputs,
                               const Options& attrs = {}) {
  CAPTURE(op, attrs);
  return check_on_opencl([&](const Tensors& x) { return invoke("core." + op, x, attrs); }, inputs);
}

}  // namespace parton::test
