// Generators for the core convolutions and poolings, and their gradients.
#include <cmath>

#include "base/error.h"
#include "testing/generators/core_table.h"
#include "testing/generators/operands.h"

namespace parton::testing::core_cases {
namespace {

// Windows over an image, and the shape of what they give.
struct Windows {
  Windows(CaseBuilder& b, const Shape& image, bool dilates) : result(image) {
    const int rank = image.rank() - 2;
    const int usual = b.pick({0, 0, 0, 1, 3});  // The usual kernel size, or 0 for any.
    window = usual > 0 ? Shape::filled(rank, usual) : tuple_of(b, rank, {1, 2, 3, 3, 4});
    const Shape ones = Shape::filled(rank, 1);
    const Shape strides = usual > 0 ? ones : tuple_of(b, rank, {1, 1, 2, 3});
    const Shape dilations = usual > 0 || !dilates ? ones : tuple_of(b, rank, {1, 1, 2});
    Shape before;
    Shape after;
    for (int axis = 0; axis < rank; ++axis) {
      // A convolution's window may be all padding, but not a pooling's.
      const std::int64_t most = dilates ? 3 : window[axis] - 1;
      before.push_back(usual > 0 ? usual / 2 : b.integer(0, most));
      after.push_back(usual > 0 ? usual / 2 : b.integer(0, most));
      const std::int64_t room =
          image[axis + 2] + before[-1] + after[-1] - (window[axis] - 1) * dilations[axis] - 1;
      require(room >= 0, "the window is too large");
      result[axis + 2] = room / strides[axis] + 1;
    }
    attrs = {{"strides", strides}, {"before", before}, {"after", after}};
    attrs.set(dilates ? "dilations" : "window", dilates ? dilations : window);
  }

  Shape window;
  Shape result;
  Options attrs;
};

Terms convolve(CaseBuilder& b, Op op, const Term& x) {
  Windows windows(b, x.shape(), true);
  const std::int64_t channels = x.shape()[1];
  const std::int64_t groups = b.chance(20) ? channels : channels % 2 == 0 && b.chance(40) ? 2 : 1;
  const std::int64_t outputs = groups * (groups > 2 ? b.pick({1, 1, 2}) : extent_beside(b, x));
  Shape filters{outputs, channels / groups};
  for (const std::int64_t extent : windows.window) filters.push_back(extent);
  const std::int64_t fan_in = filters.num_elements() / outputs;
  windows.result[1] = outputs;
  require(windows.result.num_elements() * fan_in <= 4'000'000, "it is too much work");
  Options& attrs = windows.attrs;
  attrs.set("groups", groups);
  if (op == "core.convolution") {
    return b.apply_all(op, {x, factor(b, filters, fan_in, x.dtype())}, attrs);
  }
  if (op == "core.quantized_convolution") {
    attrs.set("zero_point", b.pick({0, 3, 128, 255}));
    return b.apply_all(
        op, {x, codes(b, filters, DType::int8), scales(b, {outputs}, DType::float32)}, attrs);
  }
  if (op == "core.convolution_filter_gradient") {
    attrs.set("shape", filters);
    return b.apply_all(op, {x, b.operand(windows.result, x.dtype())}, attrs);
  }
  attrs.set("shape", x.shape());
  return b.apply_all(
      op,
      {b.input(b.draw(windows.result, -1, 1, x.dtype())), factor(b, filters, fan_in, x.dtype())},
      attrs);
}

Terms pool(CaseBuilder& b, Op op, const Term& x, const char* function) {
  Windows windows(b, x.shape(), false);
  windows.attrs.set("function", function);
  Terms inputs{x};
  if (op == "core.pool_gradient") inputs.push_back(b.operand(windows.result, x.dtype()));
  return b.apply_all(op, inputs, windows.attrs);
}

}  // namespace

void Table::add_windows() {
  add({"convolution"}, {{"", convolve, 3, 5, false, 12}, floats, sums});
  add({"convolution_input_gradient", "convolution_filter_gradient"},
      {{"", convolve, 3, 5, false, 0}, floats, sums});
  add({"quantized_convolution"}, {{"", convolve, 3, 5, false, 0}, {uint8}, sums, finite});
  for (const char* function : {"max", "sum", "mean"}) {
    const auto make = [=](CaseBuilder& b, Op op, const Term& x) {
      return pool(b, op, x, function);
    };
    const std::string variety = std::string("-") + function;
    add({"pool"}, {{"", make, 3, 5, false, 2}, floats, sums, {NAN, -INFINITY, 2}, -2, 2, variety});
    add({"pool_gradient"},
        {{"", make, 3, 5, false, 0}, floats, sums, {2}, -2, 2, variety});  // With ties.
  }
}

}  // namespace parton::testing::core_cases
