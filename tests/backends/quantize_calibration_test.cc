// Where the quantize backend gets its ranges, and how it keeps them.
#include "backends/quantize_support.h"

namespace parton::test {
namespace {

// What the codes of a `_quantize` cover.
struct CodedRange {
  explicit CodedRange(const HybridBlock& net, std::size_t place = 0) {
    const Options attrs = nodes_of(net.symbol(), "_quantize").at(place).attrs();
    step = attrs.get<double>("scale");
    low = -step * attrs.get<int>("zero_point");
    high = low + 255 * step;
  }

  double step;
  double low;
  double high;
};

// For samples of 4 features, in batches of 3 and no other size.
CodedRange range_for(const Options& options) {
  const Tensor w = ones({2, 4});
  Fn net([&](const Tensor& x) { return fully_connected(reshape(x, {3, 4}), w); });
  quantize_for(net, zeros({3, 4}), "int8", options);
  return CodedRange(net);
}

CodedRange range_of_values(const Tensor& values, Options options) {
  const Tensor w = ones({2, 4});
  Fn net([&](const Tensor& x) { return fully_connected(x, w); });
  const Tensor rows = reshape(values, {-1, 4});
  options.set("calibration", calibration_of({reshape(rows, {1, -1, 4})}));
  quantize_for(net, rows, "int8", options);
  return CodedRange(net);
}

TEST_CASE("calibration reads samples as people save them", "[quantize]") {
  // The extremes are in the first sample and in the last, which fills no batch.
  const Tensor samples = reshape(arange(-5, 23), {7, 4});
  const TempFolder folder;
  const auto check = [&](const Options::Value& calibration) {
    Options options{{"ranges", "minmax"}};
    options.set("calibration", calibration);
    const CodedRange range = range_for(options);
    CHECK(range.step == Approx(27.0 / 255));
    CHECK(range.low == Approx(-5).margin(range.step / 2));
  };
  const auto check_file = [&](const std::string& name, const NamedTensors& arrays) {
    save_tensors(folder / name, arrays);
    check((folder / name).string());
  };
  check_file("named.npz", {{"labels", ones({7})}, {"data", samples}});
  check_file("wide.npz", {{"arr_0", cast(samples, DType::float64)}});
  check_file("whole.npy", {{"", cast(samples, DType::int64)}});
  check_file("few.npz", {{"data", take(samples, vector_of({0, 6}))}});
  check_file("stacked.npz",
             {{"data", take(samples, reshape(vector_of({0, 1, 2, 4, 5, 6}), {2, 3}))}});
  for (const int batch_size : {1, 5, 100}) check(calibration_of({samples, ones({7})}, batch_size));
}

TEST_CASE("calibration names what is wrong with its samples", "[quantize]") {
  const TempFolder folder;
  const auto error_for = [&](const NamedTensors& arrays) {
    save_tensors(folder / "samples.npz", arrays);
    return error_of([&] { range_for({{"calibration", (folder / "samples.npz").string()}}); });
  };
  CHECK_THAT(error_for({{"images", ones({3, 4})}}),
             says("no array for the input 'data'") && says("'images'"));
  CHECK_THAT(error_for({{"data", zeros({3, 4}) / 0.0}}), says("'data' hold NaN"));
  CHECK_THAT(error_for({{"data", full({3, 4}, 1e300, DType::float64)}}), says("an infinity"));
  CHECK_THAT(error_for({{"data", ones({0, 4})}}), says("no samples"));
  CHECK_THAT(error_for({{"data", ones({4})}}), says("(4,), but the input is (3, 4)"));
  CHECK_THAT(error_for({{"data", ones({3, 5})}}), says("fails on a batch of shape (3, 5)"));
  CHECK_ERROR(range_for({{"calibration", (folder / "absent.npz").string()}}), says("absent.npz"));
}

TEST_CASE("calibration matches several inputs by name or by position", "[quantize]") {
  const Tensor w = ones({2, 4});
  const Tensor table = ones({4, 4});
  const Tensor ids = zeros({2}, DType::int32);
  const TempFolder folder;
  const auto highest_for = [&](const NamedTensors& arrays) {
    save_tensors(folder / "samples.npz", arrays);
    Fn net(Fn::Forward([&](const Tensors& x) {
      return Tensors{fully_connected(x[0] + embedding(x[1], table), w)};
    }));
    net.optimize_for(Tensors{zeros({2, 4}), ids}, {.backend = "quantize"},
                     {{"calibration", (folder / "samples.npz").string()}});
    return CodedRange(net).high;
  };
  const Tensor fives = full({3, 4}, 5);
  CHECK(highest_for({{"data1", ones({3})}, {"data0", fives}}) == Approx(6));
  CHECK(highest_for({{"arr_1", ones({3})}, {"arr_0", fives}}) == Approx(6));
  CHECK_ERROR(highest_for({{"data0", fives}}), says("no array for the input 'data1'"));
  CHECK_ERROR(highest_for({{"data0", fives}, {"data1", ones({2})}}), says("has 3 samples"));
  CHECK_ERROR(highest_for({{"data0", fives}, {"data1", full({3}, 0.5)}}), says("cannot hold"));
}

TEST_CASE("ranges include 0, and all but minmax can leave out rare values", "[quantize]") {
  random::seed(1);
  const Tensor even = arange(1, 10001) / 1000.0;
  for (const char* method : {"minmax", "percentile", "entropy", "mse"}) {
    CAPTURE(method);
    const CodedRange rising = range_of_values(even, {{"ranges", method}});
    CHECK(rising.low == 0);
    CHECK(rising.high == Approx(10).epsilon(0.005));
    CHECK(range_of_values(-even, {{"ranges", method}}).high == Approx(0).margin(1e-9));
    CHECK(range_of_values(full({8}, 3), {{"ranges", method}}).high == Approx(3));
  }
  CHECK(range_of_values(even, {{"ranges", "percentile"}, {"percentile", 90}}).high ==
        Approx(9).epsilon(0.005));

  const Tensor bell = random::normal({199'999});
  const Tensor spiked = concat({bell, full({1}, 1000)}, 0);
  CHECK(range_of_values(spiked, {{"ranges", "minmax"}}).high == Approx(1000).margin(2));
  // The normal distribution has 1 in 100,000 beyond 4.3 on each side.
  for (const char* method : {"percentile", "entropy"}) {
    const CodedRange range = range_of_values(spiked, {{"ranges", method}});
    CHECK(range.high == Approx(4.3).margin(0.6));
    CHECK(range.low == Approx(-4.3).margin(0.6));
  }
  // With a width w, rounding costs 200,000 (w / 255)^2 / 12, and clipping (45 - w)^2.
  const Tensor mild = concat({abs(bell) + 1, full({1}, 45)}, 0);
  CHECK(range_of_values(mild, {}).high == Approx(45 / (1 + 2e5 / 12 / 255 / 255)).epsilon(0.025));
}

TEST_CASE("new traces keep the ranges, after the samples are gone", "[quantize]") {
  random::seed(1);
  const Tensors w{random::normal({8, 8}), random::normal({8, 8})};
  Fn net([&](const Tensor& x) {
    Tensor hidden = fully_connected(x, w[0]);
    if (x.shape()[0] == 1) hidden = relu(hidden) - relu(-hidden);  // Other nodes, the same values.
    return fully_connected(relu(hidden), w[1]);
  });
  const Tensor x = random::normal({8, 8});
  auto reads = std::make_shared<int>(0);
  const std::weak_ptr<int> watch = reads;
  {
    const data::Dataset samples(8, [x, reads](std::int64_t i) {
      ++*reads;
      return Tensors{reshape(slice(x, {{i, i + 1}}), {8})};
    });
    const Options options{
        {"calibration", Calibration(data::DataLoader(samples, 4, {.prefetch = 0}))}};
    net.hybridize({.backend = "quantize"}, options);
  }
  const Tensor all = net(x);
  CHECK(*reads == 8);
  reads.reset();
  CHECK(watch.expired());
  const double step = CodedRange(net, 1).step;
  const std::size_t parameters = net.collect_params().size();

  const int traces = net.forwards;
  CHECK_SAME(net(slice_axis(x, 0, 0, 1)), slice_axis(all, 0, 0, 1));
  CHECK(net.forwards == traces + 1);
  CHECK(CodedRange(net, 1).step == step);
  CHECK(net.collect_params().size() == parameters);
}

TEST_CASE("a Calibration serves again only while it lives", "[quantize]") {
  const Options options{{"calibration", calibration_of({ones({3, 4})})}};
  CHECK(range_for(options).high == Approx(1));
  CHECK_ERROR(range_for(options), says("keep it in a variable"));
}

TEST_CASE("a new trace with more uses of a layer gets the range of all uses", "[quantize]") {
  const Tensor w = eye(4);
  const Tensor unseen = eye(4);
  Fn net([&](const Tensor& x) {
    Tensor y = dot(x, w) + dot(x * 10.0, w);
    return x.shape()[0] == 2 ? y : dot(dot(x * 5.0, w), unseen);
  });
  quantize_for(net, ones({2, 4}), "int8");
  const Warnings warnings;
  CHECK(rms_error(net(ones({1, 4})), full({1, 4}, 5)) < 0.01);
  CHECK(CodedRange(net).high == Approx(10));
  CHECK(count_of(net, "dot") == 1);
  CHECK_THAT(warnings.messages.at(0), says("a new trace leaves"));
}

TEST_CASE("a new trace never uses the codes of weights that have changed", "[quantize]") {
  Tensor w = eye(8);
  Fn net([&](const Tensor& x) { return dot(x, w); });
  const Tensor x = ones({1, 8});
  CHECK(quantize_for(net, x, "w8").rewritten.size() == 1);
  const Warnings warnings;
  w = eye(8) * 3.0;
  CHECK_SAME(net(x), x * 3.0);
  CHECK_THAT(warnings.messages.at(0), says("has changed since it was quantized"));
}

TEST_CASE("a step that first meets no sample values calibrates all the same", "[quantize]") {
  random::seed(1);
  nn::HybridSequential net = normalized_cnn();
  const Tensor x = random::normal({8, 4, 6, 6});
  const Tensor exact = net(x);
  net.hybridize({.backend = "quantize"}, {{"calibration", calibration_of({x})}, {"verify", true}});
  SymbolBlock reloaded = TempFolder().round_trip(net);
  CHECK(count_of(reloaded, "_quantize") == 2);
  CHECK(rms_error(reloaded(x), exact) < 0.03);
}

}  // namespace
}  // namespace parton::test
