// The driver's memory and clock, stored binaries, and what the backend declines.
#include "opencl/on_opencl.h"

namespace parton::test {
namespace {

TEST_CASE("a buffer that cannot fit is OutOfMemory, and the device goes on") {
  DeviceDriver& device = opencl_device();
  CHECK_THROWS_AS(device.allocate(std::size_t{1} << 50), OutOfMemory);
  const Floats sent{1, 2, 3};
  Floats received(3);
  void* const buffer = device.allocate(12);
  device.upload(sent.data(), buffer, 12);
  device.download(buffer, received.data(), 12);
  device.release(buffer);
  const std::unique_ptr<DeviceEvent> copies = device.record();
  const std::unique_ptr<DeviceEvent> nothing = device.record();
  nothing->wait();
  CHECK(copies->is_done());
  copies->wait();
  CHECK(received == sent);
  CHECK(copies->time().start > 0);
  CHECK(copies->time().start <= copies->time().end);
}

// Hidden, since it would take all the memory of a real device.
TEST_CASE("a full device has room again once a buffer is released", "[.][full]") {
  DeviceDriver& device = opencl_device();
  std::vector<void*> buffers;
  const auto fill = [&] {
    while (buffers.size() < 1000) buffers.push_back(device.allocate(1 << 20));
  };
  CHECK_THROWS_AS(fill(), OutOfMemory);
  const std::size_t most = buffers.size();
  REQUIRE(most > 0);
  device.release(buffers.back());
  buffers.pop_back();
  CHECK_THROWS_AS(fill(), OutOfMemory);
  CHECK(buffers.size() == most);
  for (void* buffer : buffers) device.release(buffer);
}

TEST_CASE("float64 and tensors beyond 32-bit indices are declined, with reasons") {
  opencl_device();
  const auto reason_for = [](const Fn::Forward& forward, const Tensor& x) {
    Fn net(forward);
    const PartitionReport report = net.optimize_for({x}, {.backend = "opencl"});
    REQUIRE(!report.left_out.empty());
    return report.left_out[0].reason;
  };
  CHECK_THAT(
      reason_for([](const Tensors& x) { return Tensors{exp(x[0])}; }, ones({3}, DType::float64)),
      says("not float64"));
  CHECK_THAT(reason_for([](const Tensors& x) { return Tensors{cast(x[0], DType::float64)}; },
                        ones({3}, DType::float64)),
             says("not float64"));
  const Options far{{"function", "sum"},
                    {"window", Shape{1}},
                    {"strides", Shape{1 << 30}},
                    {"before", Shape{1 << 30}},
                    {"after", Shape{0}}};
  CHECK_THAT(
      reason_for([&](const Tensors& x) { return invoke("core.pool", x, far); }, ones({1, 1, 3})),
      says("32-bit indices"));
}

TEST_CASE("a profile has a row for each kernel, by the device's clock") {
  opencl_device();
  Fn net([](const Tensor& x) { return softmax(relu(apply_core("matmul", {x, x}))); });
  const Tensor x = ones({40, 40});
  net.optimize_for({x}, {.backend = "opencl"});
  Strings algorithms;
  for (const profiler::Row& row : profiler::profile([&] { net(x); }, {.runs = 2}).rows) {
    if (row.op == "(upload)" || row.op == "(download)") continue;
    algorithms.push_back(row.algorithm);
    CHECK(row.backend == "opencl");
    CHECK(row.mean_us > 0);
  }
  CHECK(algorithms == Strings{"tiled product", "softmax"});
}

// test_processes.py runs these in processes of their own.
TEST_CASE("a model runs, and says where its recipe came from", "[.][stored]") {
  random::seed(1);
  check_on_opencl([](const Tensors& x) { return Tensors{softmax(x[0]) * x[1]}; },
                  {random::normal({3, 50}), random::normal({50})});
  std::cout << "compiled " << metrics().recipes_compiled << ", loaded " << metrics().recipes_loaded
            << '\n';
}

TEST_CASE("a program may end while its kernels are queued", "[.][unread]") {
  opencl_device();
  const OnDevice device("opencl");
  const Tensor x = Tensor::from(Floats(300 * 300, 1), {300, 300});
  const Tensor y = softmax(erf(apply_core("matmul", {x, x})));
  mark_step();
  CHECK(metrics().device_launches > 0);
  CHECK(metrics().device_waits == 0);
}

}  // namespace
}  // namespace parton::test
