// Weights that stay in 16 bits, and in their file.
#include <fstream>

#include "backends/on_hpu.h"

namespace parton::test {
namespace {

TEST_CASE("hpu multiplies 16-bit weights as they are stored, with the results of float32") {
  NEEDS_BACKEND("hpu");
  const DType dtype = GENERATE(DType::bfloat16, DType::float16);
  const int bits = GENERATE(32, 128, 256, 512);
  const std::int64_t rows = GENERATE(1, 7, 100);
  Fn net;
  nn::Dense& dense = net.add("dense", nn::Dense(203, {.in_units = 131}));
  Parameter& right = net.param("right", {203, 77});
  net.body = [&](const Tensors& in) {
    const Tensor hidden = dense(in[0]) * 0.3;
    return Tensors{hidden, dot(hidden, right.data_for(hidden))};
  };
  const Tensor x = random::normal({rows, 131});
  net.initialize(init::Normal(1e-3));  // In float16, some are subnormal.
  net.cast(dtype);
  const Strings kernels = run_on_hpu(net, {x}, {{"max_vector_bits", bits}});
  CHECK(std::ranges::count_if(kernels, [&](const std::string& name) {
          return name.starts_with("dense with " + to_string(dtype) + " weights");
        }) == 2);
  const Tensor narrow = net({x})[1];
  net.cast(DType::float32);
  CHECK_CLOSE(narrow, net({x})[1]);
}

TEST_CASE("infinity and NaN in float16 weights stay what they are") {
  NEEDS_BACKEND("hpu");
  nn::Dense dense(4, {.use_bias = false, .in_units = 1});
  dense.cast(DType::float16);
  const Tensor weights = Tensor::from(Floats{INFINITY, -INFINITY, NAN, 65504}, {4, 1});
  dense.weight().set_data(cast(weights, DType::float16));
  dense.hybridize({.backend = "hpu"},
                  {{"max_vector_bits", GENERATE(32, 128, 256, 512)}, {"strict", true}});
  CHECK_SAME(dense(ones({1, 1})), transpose(weights));
}

std::int64_t resident_bytes_of(const std::filesystem::path& file) {
  std::ifstream maps("/proc/self/smaps");
  std::int64_t kibibytes = -1;
  bool is_of_file = false;
  for (std::string word; maps >> word;) {
    is_of_file |= word == file.string();
    if (word == "Rss:" && std::exchange(is_of_file, false)) maps >> kibibytes;
  }
  return kibibytes * 1024;
}

TEST_CASE("mapped weights are packed once, and are not resident beside the packed copy") {
  NEEDS_BACKEND("hpu");
  constexpr std::int64_t bytes = std::int64_t{2} << 20;
  const TempFolder folder;
  const std::filesystem::path file = folder / GENERATE("w.safetensors", "w.params");
  const Tensor weight = cast(random::normal({1024, 1024}), DType::bfloat16);
  save_tensors(file, {{"weight", weight}});
  const Tensor x = random::normal({3, 1024});
  const Tensor expected = fully_connected(x, cast(weight, DType::float32));

  const std::size_t before = memory_stats().live_bytes;
  nn::Dense dense(1024, {.use_bias = false});
  dense.load_parameters(file, {.keep_16_bits = true, .mapped = true});
  CHECK(dense.weight().dtype() == DType::bfloat16);
  CHECK(memory_stats().live_bytes == before);
  dense.hybridize({.backend = "hpu"}, {{"strict", true}});
  CHECK_CLOSE(dense(x), expected);
  CHECK_CLOSE(dense(slice_axis(x, 0, 0, 1)), slice_axis(expected, 0, 0, 1));
  CHECK(memory_stats().live_bytes - before == bytes);
  CHECK(resident_bytes_of(file) >= 0);
  CHECK(resident_bytes_of(file) < bytes / 8);

  // Training and saving over the file change neither the file's old bytes nor what was read.
  const Tensor loaded = dense.weight().data();
  Trainer trainer(dense.collect_params(), "sgd", {{"learning_rate", 1}});
  {
    const autograd::Record recording;
    dense(x).backward();
  }
  trainer.step(1);
  dense.save_parameters(file);
  CHECK_SAME(loaded, weight);
  CHECK_SAME(
      load_tensors(file)[0].value,
      cast(cast(weight, DType::float32) - cast(cast(sum(x, {0}), DType::bfloat16), DType::float32),
           DType::bfloat16));
}

}  // namespace
}  // namespace parton::test
