// Matrix products, convolutions and poolings, with their gradients.
#include "emit/emitter.h"
#include "kernels/batch_product.h"
#include "kernels/direct.h"
#include "kernels/filter_gradient.h"
#include "kernels/scatter.h"
#include "kernels/window.h"
#include "kernels/winograd.h"

namespace parton::hpu {
namespace {

// What a layer has absorbed, in the views that kernels take.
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
    Result result{.bias = map().add_shifts(to_.program),
                  .settings = {.low = followers_.low, .high = followers_.high},
                  .fused = followers_.names};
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

}  // namespace

void emit(Emitter& to, Site at, const op::Layer& layer) {
  using Method = op::Layer::Method;
  Program& program = to.program;
  const FollowerViews followers(to, at, layer);
  const Shape& input = to.graph.shape(at.input(0));
  const View pixels = to.rows(at.input(0), layer.axis(input));
  const Geometry g = layer.method == Method::dense
                         ? Geometry{.batch = pixels.shape[0],
                                    .channels = pixels.shape[1],
                                    .filters = at.op.shape()[-1]}
                         : geometry_of(layer.windows, input, at.op.shape());
  if (layer.method == Method::pooling)
    return add_pooling(program, layer.pooling, layer.followers.share, g, pixels,
                       followers.result());
  if (layer.method == Method::scaling) {
    const View center = followers.dense_by_channel(1);
    const View scales = followers.map().add_scales(program);
    return add_channel_scaling(program, g, pixels, center, scales, followers.result());
  }
  const Filters filters{to.dense(at.input(1)), followers.map(), layer.bfloat16,
                        layer.is_transposed ? g.groups : 0};
  if (layer.method == Method::patches) {
    const View bias = filters.map.add_shifts(program);
    return add_scatter(program, g, pixels, filters.weights, bias,
                       to.allocate_dense(at.result(), with_innermost(input.rank(), channel_axis)));
  }
  const Result result = followers.result();
  if (layer.method == Method::depthwise) return add_depthwise(program, g, pixels, filters, result);
  if (layer.method == Method::winograd)
    return add_winograd(program, layer.winograd_size, g, pixels, filters, result);
  add_direct(program, layer.method == Method::dense ? "dense" : "direct convolution", g, pixels,
             filters, result);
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
