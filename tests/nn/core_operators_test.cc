// The core operators of networks, against their definitions and finite differences.
#include <cmath>
#include <limits>
#include <numeric>

#include "nn/lowered.h"
#include "support/call.h"

namespace parton::test {
namespace {

using Doubles = std::vector<double>;

Tensor normal_doubles(const Shape& shape) { return cast(random::normal(shape), DType::float64); }

Shape place_of(std::int64_t flat, Shape shape) {
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const std::int64_t extent = shape[axis];
    shape[axis] = flat % extent;
    flat /= extent;
  }
  return shape;
}

struct WindowCase {
  Shape image;
  Shape window;
  Shape strides;
  Shape before;
  Shape after;
  Shape dilations;
  Shape positions;
  std::int64_t groups;

  Shape output(std::int64_t channels) const {
    return with_leading({image[0], channels}, positions);
  }
  Shape filters() const { return with_leading({2 * groups, image[1] / groups}, window); }

  Options sliding() const { return {{"strides", strides}, {"before", before}, {"after", after}}; }

  // Calls `visit(tap, pixel)` for the taps of one window that are inside the image.
  void for_taps(const Shape& output_place,
                const std::function<void(std::int64_t, std::int64_t)>& visit) const {
    for (std::int64_t tap = 0; tap < window.num_elements(); ++tap) {
      std::int64_t pixel = 0;
      bool inside = true;
      for (int axis = 0; axis < window.rank(); ++axis) {
        const std::int64_t at = output_place[axis + 2] * strides[axis] - before[axis] +
                                place_of(tap, window)[axis] * dilations[axis];
        inside = inside && at >= 0 && at < image[axis + 2];
        pixel = pixel * image[axis + 2] + at;
      }
      if (inside) visit(tap, pixel);
    }
  }

  static Shape with_leading(Shape leading, const Shape& rest) {
    for (const std::int64_t extent : rest) leading.push_back(extent);
    return leading;
  }
};

// The last three have padding that is wider than the window.
std::vector<WindowCase> window_cases() {
  return {{{2, 2, 7}, {3}, {2}, {0}, {2}, {1}, {4}, 1},
          {{1, 4, 5, 6}, {2, 3}, {1, 2}, {1, 0}, {0, 2}, {2, 1}, {4, 3}, 2},
          {{2, 3, 3, 4, 3}, {2, 1, 2}, {1, 2, 1}, {1, 0, 0}, {0, 0, 1}, {1, 1, 1}, {3, 2, 3}, 3},
          {{1, 2, 3, 3}, {1, 1}, {1, 1}, {0, 0}, {1, 2}, {1, 1}, {4, 5}, 1},
          {{1, 2, 3}, {1}, {1}, {2}, {0}, {1}, {5}, 2},
          {{2, 2, 3, 2}, {2, 2}, {2, 1}, {3, 0}, {4, 3}, {1, 1}, {5, 4}, 1}};
}

// Along a random direction for each input, of a random mixture of the outputs.
void check_slopes(const OperatorCall& tested) {
  CAPTURE(tested.op, to_string(tested.attrs));
  Tensors heads;
  for (const Tensor& y : tested.by_kernel()) heads.push_back(normal_doubles(y.shape()));
  OperatorCall recorded = tested;
  for (Tensor& input : recorded.inputs) (input = input.detach()).attach_grad();
  {
    const autograd::Record recording;
    autograd::backward(recorded.by_kernel(), {.head_grads = heads});
  }
  for (std::size_t i = 0; i < tested.inputs.size(); ++i) {
    CAPTURE(i);
    const Tensor direction = normal_doubles(tested.inputs[i].shape());
    const auto value_at = [&](double step) {
      OperatorCall moved = tested;
      moved.inputs[i] += direction * step;
      const Tensors outputs = moved.by_kernel();
      double total = 0;
      for (std::size_t k = 0; k < heads.size(); ++k)
        total += sum(outputs[k] * heads[k]).item<double>();
      return total;
    };
    check_elements(sum(recorded.inputs[i].grad() * direction),
                   full({1}, (value_at(1e-6) - value_at(-1e-6)) / 2e-6, DType::float64), 1e-6,
                   1e-6);
  }
}

TEST_CASE("core.convolution and its two gradients are their defining sums", "[nn][core]") {
  random::seed(1);
  for (const WindowCase& c : window_cases()) {
    CAPTURE(c.image, c.window);
    const Shape y_shape = c.output(c.filters()[0]);
    const Tensor x = normal_doubles(c.image);
    const Tensor w = normal_doubles(c.filters());
    const Tensor dy = normal_doubles(y_shape);
    const Doubles xs = x.to_vector<double>(), ws = w.to_vector<double>(),
                  dys = dy.to_vector<double>();
    Doubles ys(dys.size()), dxs(xs.size()), dws(ws.size());
    const std::int64_t channels = c.filters()[1];
    for (std::int64_t out = 0; out < y_shape.num_elements(); ++out) {
      const Shape place = place_of(out, y_shape);
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        const std::int64_t plane = place[0] * c.image[1] + place[1] / 2 * channels + channel;
        c.for_taps(place, [&](std::int64_t tap, std::int64_t pixel) {
          const std::int64_t in = plane * c.image.slice(2).num_elements() + pixel;
          const std::int64_t weight =
              (place[1] * channels + channel) * c.window.num_elements() + tap;
          ys[out] += xs[in] * ws[weight];
          dxs[in] += dys[out] * ws[weight];
          dws[weight] += dys[out] * xs[in];
        });
      }
    }
    const auto check = [&](const std::string& suffix, const Tensors& inputs,
                           const Tensor& expected) {
      OperatorCall tested{"core.convolution" + suffix, c.sliding(), inputs};
      tested.attrs.set("dilations", c.dilations);
      tested.attrs.set("groups", c.groups);
      if (!suffix.empty()) tested.attrs.set("shape", expected.shape());
      check_elements(tested.by_kernel()[0], expected, 1e-12, 1e-12);
      check_slopes(tested);
    };
    check("", {x, w}, Tensor::from(ys, y_shape));
    check("_input_gradient", {dy, w}, Tensor::from(dxs, c.image));
    check("_filter_gradient", {x, dy}, Tensor::from(dws, c.filters()));
  }
}

TEST_CASE("core.pool combines the pixels of each window that are inside the image", "[nn][core]") {
  random::seed(2);
  const std::string function = GENERATE("max", "sum", "mean");
  for (WindowCase c : window_cases()) {
    if (std::ranges::max(c.dilations) > 1) ++c.positions[0];
    c.dilations = Shape::filled(c.window.rank(), 1);
    CAPTURE(function, c.image, c.window);
    const Shape y_shape = c.output(c.image[1]);
    const Tensor x = normal_doubles(c.image);
    const Doubles xs = x.to_vector<double>();
    Doubles ys;
    for (std::int64_t out = 0; out < y_shape.num_elements(); ++out) {
      const std::int64_t plane = out / c.positions.num_elements() * c.image.slice(2).num_elements();
      Doubles held;
      c.for_taps(place_of(out, y_shape), [&](std::int64_t /*tap*/, std::int64_t pixel) {
        held.push_back(xs[plane + pixel]);
      });
      const double total = std::accumulate(held.begin(), held.end(), 0.0);
      if (function == "max") {
        ys.push_back(held.empty() ? std::numeric_limits<double>::lowest() : std::ranges::max(held));
      } else {
        ys.push_back(function == "sum" || held.empty() ? total
                                                       : total / static_cast<double>(held.size()));
      }
    }
    Options attrs = c.sliding();
    attrs.set("function", function);
    attrs.set("window", c.window);
    check_elements(call("core.pool", {x}, attrs), Tensor::from(ys, y_shape), 1e-12, 1e-12);
    // The lowest number would drown a difference.
    if (std::ranges::min(ys) > -1e300) check_slopes({"core.pool", attrs, {x}});
    check_slopes({"core.pool_gradient", attrs, {x, normal_doubles(y_shape)}});
  }
}

TEST_CASE("core.moments holds along any axes, at any offset and magnitude", "[nn][core]") {
  random::seed(3);
  const auto [offset, scale, epsilon] = GENERATE(table<double, double, double>(
      {{0, 1, 1e-5}, {1.7e9, 200, 1e-5}, {3e37, 0, 1e-5}, {0, 1e25, 1e-5}, {0, 1e-25, 0}}));
  const Shape axes =
      GENERATE(Shape{3}, Shape{0, 2, 3}, Shape{0, 2}, Shape{1, 2}, Shape{0, 1, 2, 3});
  CAPTURE(offset, scale, axes);
  const Tensor x = random::normal({3, 4, 5, 9}) * scale + offset;
  const Tensor exact = cast(x, DType::float64);
  const Tensor center = mean(exact, axes, true);
  const Tensor variance = mean(square(exact - center), axes, true);
  const OperatorCall tested{"core.moments", {{"axes", axes}, {"epsilon", epsilon}}, {x}};
  for (const Tensors& y : {tested.by_kernel(), tested.by_lowering(false)}) {
    check_elements(y[0], center, 1e-7, 1e-6 * scale);
    check_elements(cast(y[0], DType::float64) + cast(y[1], DType::float64), center, 0,
                   1e-6 * scale);
    check_elements(y[2], cast(variance, DType::float32), 1e-5);
    check_elements(y[3], rsqrt(variance + epsilon), 1e-5);
  }
}

TEST_CASE("the composites agree with their definitions, whole and in pieces", "[nn][core]") {
  random::seed(4);
  const int axis = GENERATE(0, 1, 2);
  const Tensor x = normal_doubles({3, 4, 5});
  const Tensor gamma = normal_doubles({x.shape()[axis]});
  const Tensor beta = normal_doubles(gamma.shape());
  Shape line{1, 1, 1};
  line[axis] = -1;
  const Tensor shares = exp(x) / sum(exp(x), {axis}, true);
  const Tensor centered = x - mean(x, {axis}, true);
  const Tensor standard = centered / sqrt(mean(square(centered), {axis}, true) + 0.25);
  const auto check = [](const OperatorCall& tested, const Tensor& expected) {
    CAPTURE(tested.op);
    check_elements(tested.by_kernel()[0], expected, 1e-10, 1e-12);
    check_elements(tested.by_lowering(false)[0], expected, 1e-10, 1e-12);
    CHECK(std::ranges::count(ops_of(tested.lowered(false)), tested.op) == 0);
    check_slopes(tested);
  };
  check({"core.softmax", {{"axis", axis}}, {x + 1000}}, shares);
  check({"core.log_softmax", {{"axis", axis}}, {x + 1000}}, log(shares));
  check({"core.layer_norm", {{"axis", axis}, {"epsilon", 0.25}}, {x, gamma, beta}},
        standard * reshape(gamma, line) + reshape(beta, line));
  check({"core.moments", {{"axes", Shape{axis}}, {"epsilon", 0.25}}, {x}}, mean(x, {axis}, true));
}

Options unit_convolution(const Options& changes = {}) {
  Options attrs{{"strides", Shape{1}},
                {"before", Shape{1}},
                {"after", Shape{1}},
                {"dilations", Shape{1}},
                {"groups", 1}};
  for (const auto& [key, value] : changes) attrs.set(key, value);
  return attrs;
}

Options unit_pool(const Options& changes = {}) {
  Options attrs{{"function", "max"},
                {"window", Shape{2}},
                {"strides", Shape{1}},
                {"before", Shape{1}},
                {"after", Shape{1}}};
  for (const auto& [key, value] : changes) attrs.set(key, value);
  return attrs;
}

TEST_CASE("a core window or statistic of an empty tensor lowers to a fill", "[nn][core]") {
  const auto check = [](const OperatorCall& tested, const Shape& shape, double value) {
    CAPTURE(tested.op);
    check_elements(tested.by_kernel()[0], full(shape, value), 0);
    check_elements(tested.by_lowering()[0], full(shape, value), 0);
    CHECK(std::ranges::count(ops_of(tested.lowered()), tested.op) == 0);
  };
  const Shape filters{3, 2, 2};
  const Shape image{1, 2, 4};
  check({"core.convolution", unit_convolution(), {ones({1, 0, 4}), ones({3, 0, 2})}}, {1, 3, 5}, 0);
  check({"core.convolution", unit_convolution(), {ones({1, 2, 0}), ones(filters)}}, {1, 3, 1}, 0);
  check({"core.convolution_input_gradient",
         unit_convolution({{"shape", image}}),
         {ones({1, 0, 5}), ones({0, 2, 2})}},
        image, 0);
  check({"core.convolution_filter_gradient",
         unit_convolution({{"shape", filters}}),
         {ones({0, 2, 4}), ones({0, 3, 5})}},
        filters, 0);
  check({"core.pool", unit_pool(), {ones({1, 2, 0})}}, {1, 2, 1},
        std::numeric_limits<float>::lowest());
  check({"core.pool", unit_pool({{"function", "mean"}}), {ones({1, 2, 0})}}, {1, 2, 1}, 0);
  check({"core.moments", {{"axes", Shape{0}}, {"epsilon", 1}}, {ones({0, 2})}}, {1, 2}, NAN);
}

TEST_CASE("the core operators of networks refuse what is not canonical", "[nn][core]") {
  const Tensor x = ones({1, 2, 4});
  const Tensor w = ones({3, 2, 2});
  const auto convolve = [&](const Options& changes) {
    return call("core.convolution", {x, w}, unit_convolution(changes));
  };
  CHECK_ERROR(convolve({{"before", Shape{-1}}}), says("'before' is -1"));
  CHECK_ERROR(convolve({{"strides", Shape{0}}}), says("'strides' is 0"));
  CHECK_ERROR(convolve({{"strides", Shape{}}}), says("one to three entries"));
  CHECK_ERROR(convolve({{"after", Shape{1, 1}}}), says("each tuple must have 1 entries"));
  CHECK_ERROR(convolve({{"dilations", Shape{6}}}), says("covers 7 elements"));
  CHECK_ERROR(convolve({{"groups", 0}}), says("'groups' is 0"));
  CHECK_ERROR(convolve({{"groups", 2}}), says("3 filters do not divide"));
  CHECK_ERROR(convolve({{"groups", 3}}), says("the image has 2 channels"));
  CHECK_ERROR(call("core.convolution", {x, w}), says("strides"));
  CHECK_ERROR(call("core.convolution", {x, ones({3, 2})}, unit_convolution()),
              says("same number of axes"));
  CHECK_ERROR(call("core.convolution", {x, cast(w, DType::float64)}, unit_convolution()),
              says("cast one"));
  CHECK_ERROR(call("core.convolution_input_gradient", {ones({1, 3, 4}), w},
                   unit_convolution({{"shape", x.shape()}})),
              says("'dy' has shape"));
  CHECK_ERROR(call("core.convolution_filter_gradient", {x, ones({1, 3, 5})},
                   unit_convolution({{"shape", Shape{3, 2, -2}}})),
              says("'shape' is -2"));

  CHECK_ERROR(call("core.pool", {x}, unit_pool({{"function", "avg"}})), says("max, sum, mean"));
  CHECK_ERROR(call("core.pool", {x}, unit_pool({{"window", Shape{0}}})), says("'window' is 0"));
  CHECK_ERROR(call("core.pool", {ones({2, 4})}, unit_pool()), says("must have 3 axes"));
  CHECK_ERROR(call("core.pool", {cast(x, DType::int32)}, unit_pool()), says("int32"));
  CHECK_ERROR(call("core.pool_gradient", {x, x}, unit_pool()), says("'dy' has shape"));

  CHECK_ERROR(call("core.softmax", {x}, {{"axis", -1}}), says("axes count from 0"));
  CHECK_ERROR(call("core.log_softmax", {x}), says("axis"));
  CHECK_ERROR(call("core.moments", {x}, {{"axes", Shape{1, 1}}, {"epsilon", 0}}), says("rises"));
  CHECK_ERROR(call("core.moments", {x}, {{"axes", Shape{3}}, {"epsilon", 0}}), says("no axis 3"));
  CHECK_ERROR(call("core.layer_norm", {x, ones({2}), ones({4})}, {{"axis", 1}, {"epsilon", 0}}),
              says("'beta' has shape"));
}

}  // namespace
}  // namespace parton::test
