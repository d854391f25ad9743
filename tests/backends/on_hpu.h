// What the tests of hpu share.
#pragma once

#include <algorithm>
#include <array>

#include "support/support.h"

namespace parton::test {

// A value of max_vector_bits for each instruction set. The sanitizers' builds have only two.
#ifdef __SANITIZE_ADDRESS__
inline constexpr std::array every_vector_width{256, 32};
#else
inline constexpr std::array every_vector_width{512, 256, 128, 32};
#endif

// Checks that hpu takes the whole block and agrees with the default kernels, in the same bits on
// any number of threads. Returns the kernels that it runs on one.
inline Strings run_on_hpu(HybridBlock& net, const Tensors& inputs, Options options = {}) {
  net.hybridize({.active = false});
  const Tensors expected = net(inputs);
  options.set("strict", true);
  options.set("verify", true);
  const PartitionReport report = [&] {
    const ThreadCount one(1);
    return net.optimize_for(inputs, {.backend = "hpu"}, options);
  }();
  REQUIRE(report.subgraphs.size() == 1);
  const auto on_threads = [&](int count) {
    const ThreadCount limit(count);
    const std::int64_t fallbacks = metrics().cpu_fallbacks;
    Tensors outputs = net(inputs);
    CHECK(metrics().cpu_fallbacks == fallbacks);
    return outputs;
  };
  const Tensors serial = on_threads(1);
  for (const int threads : {2, 3}) {
    const Tensors parallel = on_threads(threads);
    for (std::size_t i = 0; i < expected.size(); ++i) CHECK_SAME(parallel[i], serial[i]);
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CHECK(relative_error(serial[i], expected[i]) <= 2e-5);
  }
  return report.subgraphs[0].kernels;
}

// Which kernels form pipelines depends on the caches and the threads.
inline Strings without_pipelines(const Strings& kernels) {
  constexpr std::string_view start = "pipeline of ";
  constexpr std::string_view then = ", then ";
  Strings stages;
  for (std::string_view rest : kernels) {
    if (rest.starts_with(start)) rest.remove_prefix(start.size());
    for (std::size_t end = 0; (end = rest.find(then)) != std::string_view::npos;) {
      stages.emplace_back(rest.substr(0, end));
      rest.remove_prefix(end + then.size());
    }
    stages.emplace_back(rest);
  }
  return stages;
}

// Whether some kernel's description contains `part`.
inline bool has_kernel(const Strings& kernels, const std::string& part) {
  return std::ranges::any_of(
      kernels, [&](const std::string& name) { return name.find(part) != std::string::npos; });
}

inline Strings without_copies(Strings kernels) {
  std::erase(kernels, "copy");
  std::erase(kernels, "padding");
  return kernels;
}

inline void randomize(Block& net, const Tensor& x) {
  net.initialize(init::Xavier());
  net(x);
  for (const auto& [path, parameter] : net.collect_params()) {
    if (parameter->shape().rank() == 1) {
      parameter->set_data(random::uniform(parameter->shape(), 0.5, 1.5));
    }
  }
}

}  // namespace parton::test
