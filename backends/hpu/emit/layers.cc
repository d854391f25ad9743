// Matrix products, convolutions and poolings, with their gradients.
#include "emit/emitter.h"
#include "kernels/batch_product.h"
#include "kernels/code_windows.h"
#include "kernels/col2im.h"
#include "kernels/direct.h"
#include "kernels/filter_gradient.h"
#include "kernels/grouped.h"
#include "kernels/line_winograd.h"
#include "kernels/narrow_direct.h"
#include "kernels/window.h"
#include "kernels/winograd.h"

namespace parton::hpu {
namespace {

// Turns a layer's op::Followers into the views that kernels take.
class FollowerViews {
 public:
  FollowerViews(Emitter& to, Site at, const op::Layer& layer)
      : to_(to), at_(at), followers_(layer.followers), axis_(layer.axis(at.op.shape())) {}

  ChannelMap map() const {
    ChannelMap map(channels());
    for (const auto& [function, operand] : followers_.folded)
      map.append(function, by_channel(operand));
    return map;
  }

  View dense_by_channel(int operand) const {
    ChannelMap alone(channels());
    alone.append(Function::multiply, by_channel(operand));
    return alone.add_scales(to_.program);
  }

  Result result() const {
    Result result{
        .bias = map().add_shifts(to_.program),
        .settings = {.low = followers_.low, .high = followers_.high, .rounds = followers_.rounds},
        .fused = followers_.names,
        .codes = followers_.codes,
        .residual_codes = followers_.residual_codes};
    if (followers_.residual >= 0) result.residual = to_.rows(at_.input(followers_.residual), axis_);
    if (followers_.slopes >= 0) result.slopes = dense_by_channel(followers_.slopes);
    if (!followers_.tail.steps.empty()) add_tail(result);
    result.rows = to_.allocate_rows(at_.result(), axis_);
    return result;
  }

 private:
  Index channels() const { return at_.op.shape()[axis_]; }

  View by_channel(int operand) const {
    return vector_along(to_.view(at_.input(operand)), at_.op.shape(), axis_);
  }

  void add_tail(Result& result) const {
    Tail tail;
    for (const int operand : followers_.tail_operands) {
      const Value value = at_.input(operand);
      const bool is_whole = !to_.graph.varies_only_along(value, at_.op.shape(), axis_);
      const bool is_scalar = to_.graph.shape(value).num_elements() == 1;
      const View& view = result.tail_operands.emplace_back(is_whole    ? to_.rows(value, axis_)
                                                           : is_scalar ? to_.view(value)
                                                                       : dense_by_channel(operand));
      tail.operands.push_back(
          {view.buffer, view.offset, is_whole ? view.strides[0] : 0, is_scalar ? 0 : 1});
    }
    const auto first_step = static_cast<int>(1 + tail.operands.size());
    for (const Formula::Step& step : followers_.tail.steps) {
      Tail::Step& added = tail.steps.emplace_back(Tail::Step{step.function, {}});
      std::ranges::transform(step.arguments, added.registers.begin(), [&](int argument) {
        return argument < 0 ? Formula::operand(argument) : first_step + argument;
      });
    }
    result.tail = std::make_shared<const Tail>(std::move(tail));
  }

  Emitter& to_;
  Site at_;
  const op::Followers& followers_;
  int axis_;
};

using Method = op::Layer::Method;

const char* name_of_product(const op::Layer& layer) {
  return layer.method == Method::dense ? "dense" : "direct convolution";
}

// A dequantization runs as a sum pooling over windows of one pixel, in lines that are worth a task.
Geometry dequantization_geometry(const View& rows) {
  constexpr Index task_elements = 1 << 12;
  const auto [count, channels] = std::pair(rows.shape[0], rows.shape[1]);
  Index width = std::min(count, ceil_div(task_elements, channels));
  while (count % width != 0) --width;
  return {.batch = count / width,
          .channels = channels,
          .filters = channels,
          .groups = channels,
          .width = width,
          .output_width = width};
}

Geometry layer_geometry(const op::Layer& layer, const View& pixels, const Shape& input,
                        const Shape& output) {
  if (layer.method == Method::dequantization) return dequantization_geometry(pixels);
  if (layer.method != Method::dense) return geometry_of(layer.windows, input, output);
  return {.batch = pixels.shape[0], .channels = pixels.shape[1], .filters = output[-1]};
}

void emit_on_codes(Emitter& to, Site at, const op::Layer& layer, const op::Integers& integers,
                   const Geometry& g, const View& pixels, Result result) {
  Program& program = to.program;
  if (layer.method == Method::pooling || layer.method == Method::dequantization) {
    return add_code_pooling(program,
                            layer.method == Method::pooling ? layer.pooling : WindowRow::Mode::sum,
                            layer.followers.share, g, pixels, integers.data, result);
  }
  const bool takes_any_strides =
      integers.group_size == 0 && to.graph.shape(at.input(1)).rank() == 2;
  const View weights = takes_any_strides ? to.in_memory(at.input(1)) : to.dense(at.input(1));
  const View scales = to.dense(at.input(2));
  if (integers.group_size > 0) {
    const View levels = weights.dtype == DType::uint8 ? to.dense(at.input(3)) : View();
    return add_grouped(program, pixels,
                       {weights, scales, levels, integers.channels, integers.group_size}, result);
  }
  result.scales = scales;
  const int zero_point = integers.data.zero_point;
  View row_zero_points;
  if (integers.has_row_scales) {
    result.row_scales = to.dense(at.input(3));
    row_zero_points = to.dense(at.input(4));
  }
  if (layer.method == Method::depthwise)
    return add_code_depthwise(program, g, pixels, zero_point, weights, result);
  add_code_direct(program, name_of_product(layer), g, {pixels, zero_point, row_zero_points},
                  weights, result);
}

}  // namespace

void emit(Emitter& to, Site at, const op::Layer& layer) {
  using Bfloat16 = op::Layer::Bfloat16;
  Program& program = to.program;
  const FollowerViews followers(to, at, layer);
  const Shape& input = to.graph.shape(at.input(0));
  const int axis = layer.axis(input);
  const bool needs_dense_pixels = layer.method == Method::line_winograd ||
                                  (layer.integers && layer.method == Method::depthwise);
  const View pixels = needs_dense_pixels
                          ? as_rows(to.dense(at.input(0), with_innermost(input.rank(), axis)), axis)
                                .value_or(View())
                          : to.rows(at.input(0), axis);
  const Geometry g = layer_geometry(layer, pixels, input, at.op.shape());
  if (layer.integers)
    return emit_on_codes(to, at, layer, *layer.integers, g, pixels, followers.result());
  if (layer.method == Method::pooling)
    return add_pooling(program, layer.pooling, layer.followers.share, g, pixels,
                       followers.result());
  if (layer.method == Method::scaling) {
    const View center = followers.dense_by_channel(1);
    const View scales = followers.map().add_scales(program);
    return add_channel_scaling(program, g, pixels, center, scales, followers.result());
  }
  const Filters filters{to.dense(at.input(1)), followers.map(), layer.bfloat16 == Bfloat16::narrow,
                        layer.is_transposed ? g.groups : 0};
  if (layer.method == Method::col2im) {
    const View bias = filters.map.add_shifts(program);
    return add_col2im(program, g, pixels, filters.weights, bias,
                      to.allocate_dense(at.result(), with_innermost(input.rank(), channel_axis)));
  }
  Result result = followers.result();
  if (layer.bfloat16 != Bfloat16::none) result.fused.insert(0, " in bfloat16");
  if (layer.bfloat16 == Bfloat16::pairs)
    return add_pair_direct(program, name_of_product(layer), g, pixels, filters, result);
  if (layer.method == Method::depthwise) return add_depthwise(program, g, pixels, filters, result);
  if (layer.method == Method::winograd)
    return add_winograd(program, layer.winograd_size, g, pixels, filters, result);
  if (layer.method == Method::line_winograd)
    return add_line_winograd(program, g, pixels, filters, result);
  add_direct(program, name_of_product(layer), g, pixels, filters, result);
}

void emit(Emitter& to, Site at, const op::BatchProduct& /*product*/) {
  const Shape& shape = at.op.shape();
  const auto stretched = [&](const View& matrices) {
    Shape batch = shape;
    batch[-2] = matrices.shape[-2];
    batch[-1] = matrices.shape[-1];
    return broadcast(matrices, batch);
  };
  const View a = to.view(at.input(0), row_major(to.graph.shape(at.input(0)).rank()),
                         [](const View& view) { return suits_left_side(view); });
  add_batch_product(to.program, stretched(a), stretched(to.view(at.input(1))),
                    to.allocate(at.result(), row_major(shape.rank())));
}

void emit(Emitter& to, Site at, const op::FilterGradient& gradient) {
  const Geometry g =
      geometry_of(gradient.windows, to.graph.shape(at.input(0)), to.graph.shape(at.input(1)));
  const View pixels = to.rows(at.input(0), channel_axis);
  const View output_gradient = to.rows(at.input(1), channel_axis);
  to.define(at.result(),
            add_filter_gradient(to.program, g, pixels, output_gradient, at.op.shape()));
}

void emit(Emitter& to, Site at, const op::PoolingGradient& gradient) {
  const Geometry g = geometry_of(gradient.windows, at.op.shape(), to.graph.shape(at.input(1)));
  const View pixels = to.rows(at.input(0), channel_axis);
  const View output_gradient = to.rows(at.input(1), channel_axis);
  add_pooling_gradient(
      to.program, gradient.mode, g, pixels, output_gradient,
      to.allocate_dense(at.result(), with_innermost(at.op.shape().rank(), channel_axis)));
}

}  // namespace parton::hpu
