// The example's mock device, whose memory the host cannot address, with hooks for the tests.
#pragma once

#include "mock_backend.h"
#include "support/support.h"

namespace parton::test {

/// A backend of its own, with two devices.
class Mock {
 public:
  using Deserialize =
      std::function<std::unique_ptr<Recipe>(const CompileRequest&, std::string_view)>;

  explicit Mock(const CompileHook& compile = {}, const Deserialize& deserialize = {})
      : backend_(new_backend()
                     .set_devices(mock::find_devices)
                     .add_partitioner<Hooked>(compile, deserialize)) {}

  const std::string& name() const { return backend_.name(); }
  Device device(int index = 0) const { return Device(name() + ":" + std::to_string(index)); }
  mock::Driver& driver(int index = 0) const {
    return static_cast<mock::Driver&>(*backend_.devices().at(index));
  }

 private:
  struct Hooked : mock::GraphPartitioner {
    Hooked(CompileHook compile, Deserialize deserialize)
        : on_compile(std::move(compile)), on_deserialize(std::move(deserialize)) {}

    std::unique_ptr<Recipe> compile(const CompileRequest& request) const override {
      return on_compile ? on_compile(request) : GraphPartitioner::compile(request);
    }
    std::unique_ptr<Recipe> deserialize(const CompileRequest& request,
                                        std::string_view stored) const override {
      return on_deserialize ? on_deserialize(request, stored) : nullptr;
    }

    CompileHook on_compile;
    Deserialize on_deserialize;
  };

  const Backend& backend_;
};

/// A recipe of the mock that calls `around` in the place of each launch.
inline CompileHook launching_with(
    const std::function<void(const mock::GraphRecipe&, const Bindings&)>& around) {
  struct Wrapped : mock::GraphRecipe {
    using GraphRecipe::GraphRecipe;
    std::unique_ptr<Executable> prepare(const Tensors& /*weights*/) const override {
      return std::make_unique<Wrapped>(*this);
    }
    void launch(const Bindings& bindings) const override { around(GraphRecipe(*this), bindings); }

    std::function<void(const mock::GraphRecipe&, const Bindings&)> around;
  };
  return [around](const CompileRequest& request) {
    auto recipe = std::make_unique<Wrapped>(request);
    recipe->around = around;
    return recipe;
  };
}

struct Traffic {
  std::int64_t up, down, waits, launches, fallbacks;
};

inline Traffic traffic_of(const std::function<void()>& work) {
  const Metrics before = metrics();
  work();
  const Metrics after = metrics();
  return {after.bytes_to_device - before.bytes_to_device,
          after.bytes_from_device - before.bytes_from_device,
          after.device_waits - before.device_waits, after.device_launches - before.device_launches,
          after.cpu_fallbacks - before.cpu_fallbacks};
}

inline std::int64_t size_in_bytes(const Tensor& tensor) {
  return static_cast<std::int64_t>(tensor.spec().num_bytes());
}

inline std::int64_t weight_bytes(const Block& block) {
  std::int64_t bytes = 0;
  for (const auto& entry : block.collect_params()) bytes += size_in_bytes(entry.second->data());
  return bytes;
}

/// 32 inputs, 64 hidden units and 4 outputs, with the same weights each time.
inline nn::HybridSequential seeded_mlp() {
  random::seed(3);
  nn::HybridSequential net;
  net.add(nn::Dense(64, {.activation = "tanh", .in_units = 32}));
  net.add(nn::Dense(4, {.in_units = 64}));
  net.initialize(init::Xavier());
  return net;
}

}  // namespace parton::test
