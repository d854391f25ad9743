// Products, convolutions and poolings.
#include <limits>
#include <utility>

#include "generator/kernels/lines.h"
#include "generator/kernels/product.h"
#include "generator/rules/rules.h"
#include "generator/rules/sampling.h"

namespace parton::opencl {
namespace {

Extents spatial(const Extents& shape) { return {shape.begin() + 2, shape.end()}; }

// Windows that slide over an image, and give `output`. Both samplings are planes × positions ×
// taps, where a plane is one channel of one image.
class Windows {
 public:
  Windows(const Application& a, const Extents& image, const Extents& output, Extents window)
      : image_(image),
        output_(output),
        window_(std::move(window)),
        strides_(a.tuple("strides")),
        before_(a.tuple("before")),
        dilations_(a.node.attrs().contains("dilations") ? a.tuple("dilations")
                                                        : Extents(window_.size(), 1)) {}

  Index taps() const { return product_of(window_); }

  // For each position of the output, the image's elements in its window.
  Sampling of_image() const {
    return sampling(image_, output_, [&](std::size_t axis) {
      return Slide{strides_[axis], dilations_[axis], -before_[axis], 1};
    });
  }

  // For each position of the image, the output's elements that read it, by the tap that did.
  Sampling of_output() const {
    return sampling(output_, image_, [&](std::size_t axis) {
      return Slide{1, -dilations_[axis], before_[axis], strides_[axis]};
    });
  }

  // For each element of a pooling's output, how much of its window is inside the image.
  Expr sizes() const {
    Expr size = index_literal(1);
    for (std::size_t axis = 0; axis < window_.size(); ++axis) {
      Extents factors(output_.size());
      factors[axis + 2] = strides_[axis];
      const auto edge = [&](Index offset) {
        const Expr unclamped = position(Layout::strided(output_, factors, offset - before_[axis]));
        return call("minimum", {call("maximum", {unclamped, index_literal(0)}),
                                index_literal(image_[axis + 2])});
      };
      size = call("multiply", {size, call("subtract", {edge(window_[axis]), edge(0)})});
    }
    return size;
  }

  bool may_be_empty() const {
    for (std::size_t axis = 0; axis < window_.size(); ++axis) {
      const Index last_start = (output_[axis + 2] - 1) * strides_[axis] - before_[axis];
      if (before_[axis] >= window_[axis] || last_start >= image_[axis + 2]) return true;
    }
    return false;
  }

  // A mean of `sums`, which are 0 for an empty window.
  Expr averaged(const Expr& sums) const {
    const Expr size = of_image().is_inside() ? call("maximum", {sizes(), index_literal(1)})
                                             : index_literal(taps());
    return call("divide", {sums, cast(size, DType::float32)});
  }

 private:
  struct Slide {
    Index by_position;
    Index by_tap;
    Index offset;
    Index divisor;
  };

  Sampling sampling(const Extents& read, const Extents& reader,
                    FunctionRef<Slide(std::size_t)> slide_along) const {
    const std::size_t rank = window_.size();
    Extents shape = spatial(read);
    Extents domain = spatial(reader);
    shape.insert(shape.begin(), read[0] * read[1]);
    domain.insert(domain.begin(), shape[0]);
    domain.insert(domain.end(), window_.begin(), window_.end());
    std::vector<AffineCoordinate> coordinates(1 + rank, {Extents(domain.size())});
    coordinates[0].factors[0] = 1;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      const Slide slide = slide_along(axis);
      AffineCoordinate& coordinate = coordinates[1 + axis];
      coordinate.factors[1 + axis] = slide.by_position;
      coordinate.factors[1 + rank + axis] = slide.by_tap;
      coordinate.offset = slide.offset;
      coordinate.divisor = slide.divisor;
    }
    return {domain, shape, coordinates};
  }

  Extents image_;
  Extents output_;
  Extents window_;
  Extents strides_;
  Extents before_;
  Extents dilations_;
};

// An operand of a product, whose elements are each read many times.
Expr factor(const Application& a, int input, const View& view) {
  return a.schedule.view(a.schedule.reusable(a.inputs[input], a.count(input)), view);
}

Expr apply_matmul(const Application& a) {
  const Extents shape = a.result_shape();
  const int rank = static_cast<int>(shape.size());
  const Index depth = a.shape(0).back();
  const auto operand = [&](int input, int depth_axis) {
    Extents matrices = shape;
    matrices[depth_axis] = depth;
    View view = View::broadcast(a.shape(input), matrices);
    std::swap(view.axes[depth_axis], view.axes.back());
    return factor(a, input, view);
  };
  Product product{operand(0, rank - 1),
                  operand(1, rank - 2),
                  product_of(std::span(shape).first(rank - 2)),
                  shape[rank - 2],
                  depth,
                  shape.back()};
  // With one matrix on the right, the left ones are rows of one larger matrix.
  if (a.count(1) == depth * product.positions) {
    product.right = factor(a, 1, View::transposed({depth, product.positions}, {1, 0}));
    product.rows *= std::exchange(product.batches, 1);
  }
  return multiply(a.schedule, product);
}

// The extents of a convolution, where `in` and `out` count the channels of one group.
struct Convolution {
  Convolution(const Application& a, const Extents& image, const Extents& filters,
              const Extents& output)
      : windows(a, image, output, spatial(filters)),
        groups(a.node.attrs().get<Index>("groups")),
        images(image[0]),
        in(filters[1]),
        out(filters[0] / groups),
        taps(windows.taps()),
        pixels(product_of(spatial(image))),
        positions(product_of(spatial(output))) {}

  // The windows of the first input, with the axes (images, groups, in, positions, taps) in `order`.
  Expr patches(const Application& a, const std::vector<int>& order) const {
    return viewed(windows.of_image().read(a.buffer(0), DType::float32),
                  View::transposed({images, groups, in, positions, taps}, order));
  }

  Windows windows;
  Index groups;
  Index images;
  Index in;
  Index out;
  Index taps;
  Index pixels;
  Index positions;
};

Expr apply_convolution(const Application& a) {
  const Convolution c(a, a.shape(0), a.shape(1), a.result_shape());
  return multiply(
      a.schedule,
      {factor(a, 1, View::transposed({c.groups, c.out, c.in * c.taps}, {0, 1, 2})),
       c.patches(a, {1, 0, 3, 2, 4}), c.groups, c.out, c.in * c.taps, c.positions, c.images});
}

Expr apply_input_gradient(const Application& a) {
  const Convolution c(a, a.result_shape(), a.shape(1), a.shape(0));
  const Expr gradients =
      viewed(c.windows.of_output().read(a.buffer(0), DType::float32),
             View::transposed({c.images, c.groups, c.out, c.pixels, c.taps}, {1, 0, 3, 2, 4}));
  return multiply(a.schedule,
                  {factor(a, 1, View::transposed({c.groups, c.out, c.in, c.taps}, {0, 2, 1, 3})),
                   gradients, c.groups, c.in, c.out * c.taps, c.pixels, c.images});
}

Expr apply_filter_gradient(const Application& a) {
  const Convolution c(a, a.shape(0), a.result_shape(), a.shape(1));
  return multiply(
      a.schedule,
      {factor(a, 1, View::transposed({c.images, c.groups, c.out, c.positions}, {1, 2, 0, 3})),
       c.patches(a, {1, 2, 4, 0, 3}), c.groups, c.out, c.images * c.positions, c.in * c.taps});
}

// The windows of the first input, padded with what cannot change the result of `function`.
Lines pooled_lines(const Application& a, const Windows& windows, Index count,
                   const std::string& function) {
  const Expr padding =
      function == "max" ? literal(Scalar::of(-std::numeric_limits<float>::infinity())) : nullptr;
  return {windows.of_image().read(a.buffer(0), DType::float32, padding), count, windows.taps()};
}

Expr apply_pool(const Application& a) {
  const Windows windows(a, a.shape(0), a.result_shape(), a.tuple("window"));
  const auto function = a.node.attrs().get<std::string>("function");
  const Lines lines = pooled_lines(a, windows, product_of(a.result_shape()), function);
  Expr total = reduce(a.schedule, lines, function == "max" ? "maximum" : "add");
  if (function == "mean") return windows.averaged(total);
  if (function == "sum" || !windows.may_be_empty()) return total;
  return call("select", {call("equal", {windows.sizes(), index_literal(0)}),
                         literal(Scalar::of(std::numeric_limits<float>::lowest())), total});
}

// Each element of the image collects from the windows that hold it, so no two write one place.
Expr apply_pool_gradient(const Application& a) {
  const Windows windows(a, a.shape(0), a.shape(1), a.tuple("window"));
  const auto function = a.node.attrs().get<std::string>("function");
  const Sampling readers = windows.of_output();
  const auto read = [&](const Expr& x) {
    return readers.read(a.schedule.stored(x, a.count(1))->buffer, x->dtype);
  };
  Expr shares = read(function == "mean" ? windows.averaged(a.inputs[1]) : a.inputs[1]);
  if (function == "max") {
    const Expr winners = first_maximum(a.schedule, pooled_lines(a, windows, a.count(1), function),
                                       windows.of_image().is_inside());
    const Expr tap = position(Layout::strided({a.count(0), windows.taps()}, {0, 1}));
    shares =
        call("select", {call("equal", {read(winners), tap}), shares, literal(Scalar::of(0.0F))});
  }
  return reduce(a.schedule, {shares, a.count(0), windows.taps()}, "add");
}

}  // namespace

void add_product_and_window_rules(Rules& rules) {
  rules["core.matmul"] = apply_matmul;
  rules["core.convolution"] = apply_convolution;
  rules["core.convolution_input_gradient"] = apply_input_gradient;
  rules["core.convolution_filter_gradient"] = apply_filter_gradient;
  rules["core.pool"] = apply_pool;
  rules["core.pool_gradient"] = apply_pool_gradient;
}

}  // namespace parton::opencl
