#include "gluon/nn/diagnosis.h"

#include <algorithm>
#include <array>

#include "gluon/block_impl.h"
#include "ops/shapes.h"
#include "tensor/dispatch/conversion.h"
#include "tensor/values/tensor_impl.h"

namespace parton::nn {
namespace {

bool is_as_expected(const Shape& shape, const ExpectedShape& expected) {
  return std::ranges::equal(shape, expected, [](std::int64_t extent, const ExpectedAxis& axis) {
    return axis.extent < 0 || extent == axis.extent;
  });
}

// Such as "(batch, channels=3, height, width)".
std::string expected_text(const ExpectedShape& expected) {
  std::vector<std::string> axes;
  for (const auto& [name, extent] : expected) {
    axes.push_back(extent < 0 ? std::string(name) : fmt::format("{}={}", name, extent));
  }
  return '(' + join(axes) + ')';
}

Shape with_channels_first(const Shape& shape) {
  return ops::with_axis_inserted(shape.slice(0, shape.rank() - 1), 1, shape[-1]);
}

// The call that does so to `x`, which has `rank` axes.
std::string moving_channels_first(std::string_view x, int rank) {
  std::vector<std::string> axes{"0", std::to_string(rank - 1)};
  for (int axis = 1; axis < rank - 1; ++axis) axes.push_back(std::to_string(axis));
  return fmt::format("transpose({}, {{{}}})", x, join(axes));
}

std::string batch_axis_advice(int axis) {
  return fmt::format("; for a single sample, add the batch axis with expand_dims(x, {})", axis);
}

// Each of the usual mistakes that would give `shape`, and its cure.
std::string ways_to_mend(const Shape& shape, const ExpectedShape& expected) {
  const auto rank = static_cast<int>(expected.size());
  const auto batch = static_cast<int>(std::ranges::find(expected, "batch", &ExpectedAxis::name) -
                                      expected.begin());
  const bool has_channels = rank > 2 && expected[1].name == "channels";
  const bool knows_channels = has_channels && expected[1].extent >= 0;
  const auto fits = [&](const Shape& mended) { return is_as_expected(mended, expected); };
  std::string ways;
  if (shape.rank() == rank - 1 && batch < rank && rank > 1) {
    const Shape batched = ops::with_axis_inserted(shape, batch, 1);
    if (fits(batched)) {
      ways += batch_axis_advice(batch);
    } else if (knows_channels && fits(with_channels_first(batched))) {
      ways += "; for a single sample with its channels last, use " +
              moving_channels_first("expand_dims(x, 0)", rank);
    }
    if (has_channels && fits(ops::with_axis_inserted(shape, 1, 1))) {
      ways += "; for samples of one channel, add that axis with expand_dims(x, 1)";
    }
  } else if (shape.rank() == rank && knows_channels && fits(with_channels_first(shape))) {
    ways += "; if the channels come last, use " + moving_channels_first("x", rank);
  } else if (shape.rank() == rank && rank > 1 && !has_channels) {
    Shape swapped = shape;
    std::swap(swapped[0], swapped[1]);
    if (fits(swapped)) ways += "; if its first two axes are swapped, use swapaxes(x, 0, 1)";
  }
  return ways;
}

std::string after_semicolon(std::string_view advice) {
  return advice.empty() ? "" : fmt::format("; {}", advice);
}

}  // namespace

std::optional<TensorSpecs> specs_to_diagnose(const Tensors& inputs) {
  try {
    throw;
  } catch (const OutOfMemory&) {
    return std::nullopt;
  } catch (const DeviceError&) {
    return std::nullopt;
  } catch (const Error&) {
    const auto has_real_shape = [](const Tensor& x) {
      return x.defined() && !has_guessed_shape(x) && spec_of(x).shape.is_known();
    };
    if (!std::ranges::all_of(inputs, has_real_shape)) return std::nullopt;
    return specs_of(inputs);
  }
}

ExpectedShape channels_first(std::int64_t channels, int spatial_axes) {
  constexpr std::array<ExpectedAxis, 3> spatial{{{"depth"}, {"height"}, {"width"}}};
  ExpectedShape expected{{"batch"}, {"channels", channels}};
  expected.insert(expected.end(), spatial.end() - spatial_axes, spatial.end());
  return expected;
}

void require_shape(std::string_view what, const Shape& shape, const ExpectedShape& expected,
                   std::string_view advice) {
  if (is_as_expected(shape, expected)) return;
  const std::string ways = ways_to_mend(shape, expected);
  fail("the shape of {} is {}, but must be {}{}", what, shape, expected_text(expected),
       ways.empty() ? after_semicolon(advice) : ways);
}

void require_extent(const Shape& input, int axis, std::int64_t count, std::string_view unit) {
  const int rank = input.rank();
  const bool lacks_batch = axis > 0 && axis <= rank && (count < 0 || input[axis - 1] == count);
  require(axis >= -rank && axis < rank,
          "the shape of the input is {}, but the layer takes its {} from axis {}{}", input, unit,
          axis, lacks_batch ? batch_axis_advice(0) : "");
  if (count < 0 || input[axis] == count) return;
  std::string ways = lacks_batch ? batch_axis_advice(0) : "";
  if (axis == 1 && input[-1] == count) {
    ways += fmt::format("; if the {} come last, use {}", unit, moving_channels_first("x", rank));
  }
  fail("the shape of the input is {}, with {} {} on axis {}, but the layer takes {}{}", input,
       input[axis], unit, input.index_of(axis), count,
       ways.empty() ? after_semicolon(size_is_fixed) : ways);
}

void require_mask(const Shape& mask, std::int64_t batch, std::int64_t queries, std::int64_t keys,
                  std::string_view advice) {
  const auto allows = [&](int axis, std::int64_t extent) {
    return extent < 0 || mask[axis] == extent || mask[axis] == 1;
  };
  if ((mask.rank() == 2 || (mask.rank() == 3 && allows(1, queries))) && allows(0, batch) &&
      allows(-1, keys)) {
    return;
  }
  fail("the shape of the mask is {}, but must be {} or {}, with 0 for what is hidden{}", mask,
       expected_text({{"batch", batch}, {"keys", keys}}),
       expected_text({{"batch", batch}, {"queries", queries}, {"keys", keys}}),
       after_semicolon(advice));
}

void require_type(std::string_view what, DType given, DType of_parameters) {
  require(given == of_parameters,
          "the type of {} is {}, but the parameters are {}; convert with cast(x, DType::{}){}",
          what, given, of_parameters, of_parameters,
          is_floating(given) ? fmt::format(", or the block with its cast(DType::{})", given) : "");
}

void require_mixable_type(std::string_view what, DType given, const Parameter& parameter) {
  const bool may_mix = widened(given) == widened(parameter.dtype()) &&
                       (given == DType::float32 || parameter.impl().keeps_float32);
  if (!may_mix) require_type(what, given, parameter.dtype());
}

void require_floating_type(std::string_view what, DType given) {
  require(is_floating(given),
          "the type of {} is {}, but must be floating-point; convert with cast(x, DType::float32)",
          what, given);
}

}  // namespace parton::nn
