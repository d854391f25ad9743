// The default kernels that work in blocks, against plain definitions, at sizes around those blocks.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/call.h"
#include "support/support.h"

namespace parton::test {
namespace {

Tensor with_elements(const Tensor& x, const std::vector<std::pair<std::size_t, float>>& changes) {
  Floats values = x.to_vector();
  for (const auto& [position, value] : changes) values.at(position) = value;
  return Tensor::from(values, x.shape());
}

// NaN equals NaN here.
bool has_same_elements(const Floats& a, const Floats& b) {
  return std::ranges::equal(
      a, b, [](float x, float y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

TEST_CASE("a convolution of volumes is that in float64, on any number of threads", "[nn]") {
  struct Case {
    Shape image, kernel, stride, dilate, pad;
    std::int64_t filters, groups;
  };
  const Case c =
      GENERATE(Case{{2, 35, 3, 21, 19}, {3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 77, 1},
               Case{{1, 3, 5, 23, 26}, {3, 7, 5}, {2, 2, 3}, {1, 1, 1}, {1, 3, 2}, 13, 1},
               Case{{1, 6, 7, 12, 11}, {2, 3, 2}, {1, 2, 1}, {3, 2, 2}, {2, 0, 3}, 6, 3},
               Case{{1, 4, 2, 9, 17}, {2, 1, 2}, {1, 2, 4}, {1, 1, 1}, {3, 0, 0}, 4, 4},
               Case{{3, 2, 4, 4, 5}, {3, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, 9, 1});
  CAPTURE(c.image, c.kernel);
  const Options attrs{{"kernel", c.kernel}, {"stride", c.stride},      {"dilate", c.dilate},
                      {"pad", c.pad},       {"num_filter", c.filters}, {"num_group", c.groups}};
  const Tensor x = random::normal(c.image);
  const Tensor bias = random::normal({c.filters});
  const Tensor weight =
      random::normal({c.filters, c.image[1] / c.groups, c.kernel[0], c.kernel[1], c.kernel[2]});
  const auto convolved = [&](Tensors inputs, DType dtype, int threads) {
    const ThreadCount limit(threads);
    for (Tensor& input : inputs) input = cast(input, dtype);
    return cast(call("Convolution", inputs, attrs), DType::float32);
  };
  const Tensor y = convolved({x, weight, bias}, DType::float32, 1);
  CHECK_CLOSE(y, convolved({x, weight, bias}, DType::float64, 1));
  CHECK_SAME(y, convolved({x, weight, bias}, DType::float32, 16));

  // NaN reaches only the windows that hold it, and an infinite weight makes it of the padding.
  const auto row = static_cast<std::size_t>(c.image[4]);
  for (const Tensors& inputs : {Tensors{with_elements(x, {{2 * row, NAN}}), weight, bias},
                                Tensors{x, with_elements(weight, {{0, INFINITY}}), bias}}) {
    const Floats zeros_or_nan = (convolved(inputs, DType::float32, 1) * 0).to_vector();
    CHECK(has_same_elements(zeros_or_nan, (convolved(inputs, DType::float64, 1) * 0).to_vector()));
  }
}

TEST_CASE("pooling of volumes follows its definition", "[nn]") {
  const std::string type = GENERATE("max", "avg", "sum");
  const auto [image, kernel, stride, pad] = GENERATE(table<Shape, std::int64_t, std::int64_t, int>(
      {{{4, 5, 37}, 3, 1, 1}, {{5, 7, 35}, 3, 2, 1}, {{4, 2, 16}, 2, 2, 0}, {{3, 3, 4}, 3, 1, 2}}));
  const bool counts_padding = GENERATE(false, true);
  CAPTURE(type, image, counts_padding);
  // Sums of small integers are exact in any order.
  const Tensor x = with_elements(floor(random::normal({1, 2, image[0], image[1], image[2]}) * 9),
                                 {{image[2], NAN}, {image.num_elements(), -INFINITY}});
  const Tensor y = call("Pooling", {x},
                        {{"pool_type", type},
                         {"kernel", Shape::filled(3, kernel)},
                         {"stride", Shape::filled(3, stride)},
                         {"pad", Shape::filled(3, pad)},
                         {"count_include_pad", counts_padding}});
  const Floats voxels = x.to_vector();
  const Shape out = y.shape();
  Floats expected;
  for (std::int64_t i = 0; i < out.num_elements(); ++i) {
    double total = type == "max" ? -INFINITY : 0;
    int count = 0;
    for (std::int64_t tap = 0; tap < kernel * kernel * kernel; ++tap) {
      const std::int64_t w = i % out[4] * stride + tap % kernel - pad;
      const std::int64_t h = i / out[4] % out[3] * stride + tap / kernel % kernel - pad;
      const std::int64_t d = i / out[4] / out[3] % out[2] * stride + tap / kernel / kernel - pad;
      const bool is_inside =
          std::min({w, h, d}) >= 0 && d < image[0] && h < image[1] && w < image[2];
      count += is_inside || counts_padding;
      if (!is_inside) continue;
      const std::int64_t channel = i / out.slice(2).num_elements();
      const double voxel = voxels[((channel * image[0] + d) * image[1] + h) * image[2] + w];
      total = type != "max" || std::isnan(voxel) ? total + voxel : std::max(total, voxel);
    }
    expected.push_back(static_cast<float>(type == "avg" ? total / count : total));
  }
  CHECK(has_same_elements(y.to_vector(), expected));
}

TEST_CASE("LRN follows its definition, for huge and tiny values too", "[nn]") {
  const double beta = GENERATE(0.75, 0.5);
  const double knorm = GENERATE(2.0, 0.0);
  const float scale = GENERATE(1.0F, 1e-25F);
  constexpr int channels = 7;
  constexpr int pixels = 23 * 25;
  const Tensor x = with_elements(random::normal({1, channels, 23, 25}) * scale, {{520, 1e25F}});
  const Floats values = x.to_vector();
  Floats expected;
  for (int i = 0; i < channels * pixels; ++i) {
    double squares = 0;
    for (int other = i - 2 * pixels; other <= i + 2 * pixels; other += pixels) {
      if (other >= 0 && other < channels * pixels) squares += std::pow(values[other], 2);
    }
    expected.push_back(static_cast<float>(values[i] * std::pow(knorm + 0.5 / 5 * squares, -beta)));
  }
  check_elements(call("LRN", {x}, {{"nsize", 5}, {"alpha", 0.5}, {"beta", beta}, {"knorm", knorm}}),
                 Tensor::from(expected, x.shape()), 1e-6, 1e-44);
}

TEST_CASE("topk is the start of a stable sort in which NaN is largest", "[nn]") {
  const auto [length, k] = GENERATE(
      table<int, int>({{1, 1}, {70, 70}, {333, 1}, {333, 32}, {333, 33}, {333, 200}, {70001, 5}}));
  const bool ascending = GENERATE(false, true);
  const int axis = GENERATE(0, 1);
  CAPTURE(length, k, ascending, axis);
  // A line with many ties and some NaN, one that only rises, and one that is nearly all NaN.
  std::vector<Floats> lines{floor(random::normal({length}) * 8).to_vector(), Floats(length),
                            Floats(length, NAN)};
  lines[0][length / 2] = lines[0][length - 1] = NAN;
  std::iota(lines[1].begin(), lines[1].end(), -9);
  lines[2][length * 3 / 4] = -INFINITY;
  Floats all, values, positions, mask(lines.size() * length);
  for (const Floats& line : lines) {
    const auto is_less = [&](int a, int b) {
      return !std::isnan(line[a]) && (std::isnan(line[b]) || line[a] < line[b]);
    };
    std::vector<int> order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, [&](int a, int b) { return ascending ? is_less(a, b) : is_less(b, a); });
    for (const int position : std::span(order).first(k)) {
      values.push_back(line[position]);
      positions.push_back(static_cast<float>(position));
      mask[all.size() + position] = 1;
    }
    all.insert(all.end(), line.begin(), line.end());
  }
  const auto turned = [&](const Tensor& x) { return axis == 0 ? transpose(x, {1, 0}) : x; };
  const Tensor x = turned(Tensor::from(all, {3, length}));
  Options attrs{{"k", k}, {"axis", axis}, {"is_ascend", ascending}, {"ret_typ", "both"}};
  const Tensors both = invoke("topk", {x}, attrs);
  CHECK(has_same_elements(turned(both[0]).to_vector(), values));
  CHECK(turned(both[1]).to_vector() == positions);
  attrs.set("ret_typ", "mask");
  CHECK(has_same_elements(turned(call("topk", {x}, attrs)).to_vector(), mask));
}

}  // namespace
}  // namespace parton::test
