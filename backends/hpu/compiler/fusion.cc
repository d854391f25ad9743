#include "compiler/fusion.h"

#include <algorithm>
#include <cmath>

#include "compiler/pointwise.h"

namespace parton::hpu {
namespace {

class Fusion {
 public:
  Fusion(Lowering& lowering, const Node& node, int axis)
      : lowering_(lowering), axis_(axis), value_{node.index()} {}

  Result run(ChannelMap* map) && {
    while (map != nullptr && absorb([&](const Node& node) { return fold(node, *map); })) {
    }
    absorb([&](const Node& node) { return add_residual(node); });
    while (absorb([&](const Node& node) { return tighten_clamp(node); })) {
    }
    absorb([&](const Node& node) { return add_activation(node); });
    if (map != nullptr && !map->empty()) result_.bias = map->add_shifts(lowering_.program());
    result_.rows = lowering_.allocate_rows(value_, axis_);
    return std::move(result_);
  }

 private:
  const Shape& shape() const { return lowering_.shape_of(value_); }

  // Offers the next node to `take`, and moves on if it was taken.
  bool absorb(FunctionRef<bool(const Node&)> take) {
    const std::optional<int> next = lowering_.uses().sole_consumer(value_);
    if (!next) return false;
    const Node& node = lowering_.graph().node(*next);
    if (node.output_specs()[0].shape != shape() || lowering_.is_fused(node) ||
        lowering_.settings().rounds_results_of(node) ||
        lowering_.settings().rounds_results_of(lowering_.graph().producer(value_))) {
      return false;
    }
    const std::optional<Pointwise> pointwise = as_pointwise(node);
    pointwise_ = pointwise.value_or(Pointwise{F::identity, node.op()});
    const bool reads_it_first = node.inputs()[0] == value_ && !pointwise_.reversed;
    if (!(reads_it_first || pointwise_.function == F::add) || !take(node)) return false;
    result_.fused += " + " + pointwise_.name;
    lowering_.mark_fused(node);
    value_ = {*next};
    return true;
  }

  bool fold(const Node& node, ChannelMap& map) const {
    if (is_batch_norm(node.op())) {
      if (normalized_axis(node) != axis_ ||
          !std::all_of(node.inputs().begin() + 1, node.inputs().end(),
                       [&](Value statistic) { return lowering_.has(statistic); })) {
        return false;
      }
      map.append(batch_norm_map(lowering_, node, lowering_.dense(node.inputs()[3]),
                                lowering_.dense(node.inputs()[4])));
      return true;
    }
    // Zero and infinity would not commute with the sum.
    if (pointwise_.scalars.size() != 1 || !std::isnormal(pointwise_.scalars[0])) return false;
    const double scalar = pointwise_.scalars[0];
    switch (pointwise_.function) {
      case F::add: map.append(ChannelMap::Scalar{1, scalar}); return true;
      case F::subtract: map.append(ChannelMap::Scalar{1, -scalar}); return true;
      case F::multiply: map.append(ChannelMap::Scalar{scalar, 0}); return true;
      case F::divide: map.append(ChannelMap::Scalar{1 / scalar, 0}); return true;
      default: return false;
    }
  }

  // If the other term is not computed yet, its own layer gets the chance.
  bool add_residual(const Node& node) {
    if (pointwise_.function != F::add || node.inputs().size() != 2) return false;
    const Value other = node.inputs()[node.inputs()[0] == value_ ? 1 : 0];
    if (!lowering_.has(other) || lowering_.shape_of(other) != shape()) return false;
    result_.residual = lowering_.rows(other, axis_);
    return true;
  }

  bool tighten_clamp(const Node& /*node*/) {
    const std::vector<float>& scalars = pointwise_.scalars;
    if (scalars.empty() || std::isnan(scalars[0])) return false;
    const F function = pointwise_.function;
    if (function != F::clamp && function != F::maximum && function != F::minimum) return false;
    const float low = function == F::minimum ? -INFINITY : scalars.front();
    const float high = function == F::maximum ? INFINITY : scalars.back();
    result_.settings.low = std::clamp(result_.settings.low, low, high);
    result_.settings.high = std::clamp(result_.settings.high, low, high);
    return true;
  }

  bool add_activation(const Node& node) {
    const F function = pointwise_.function;
    if (function == F::leaky_relu) {
      result_.slopes = slopes_of(node);
      return static_cast<bool>(result_.slopes);
    }
    if (function != F::gelu && function != F::sigmoid && function != F::tanh) return false;
    result_.settings.activation = function;
    return true;
  }

  // One for each column, if the node's slopes can be had that way.
  View slopes_of(const Node& node) const {
    const Index columns = shape()[axis_];
    if (!pointwise_.scalars.empty()) {
      ChannelMap same(columns);
      same.append(ChannelMap::Scalar{pointwise_.scalars[0], 0});
      return same.add_scales(lowering_.program());
    }
    const Value slopes = node.inputs()[1];
    const bool fits =
        axis_ == 1 && lowering_.has(slopes) && lowering_.shape_of(slopes)[0] == columns;
    return fits ? lowering_.dense(slopes) : View();
  }

  Lowering& lowering_;
  int axis_;
  Value value_;
  Pointwise pointwise_{F::identity, ""};  // The node on offer.
  Result result_;
};

}  // namespace

Filters filters_of(Lowering& lowering, const Node& node, Index count) {
  Filters filters{lowering.dense(node.inputs()[1]), ChannelMap(count),
                  lowering.settings().in_bfloat16(node)};
  if (node.inputs().size() > 2) {
    filters.map.append(ChannelMap::Bias{lowering.dense(node.inputs()[2])});
  }
  return filters;
}

ChannelMap::BatchNorm batch_norm_map(Lowering& lowering, const Node& node, const View& mean,
                                     const View& variance) {
  return {node.attrs().get<bool>("fix_gamma") ? View() : lowering.dense(node.inputs()[1]),
          lowering.dense(node.inputs()[2]), mean, variance, node.attrs().get<double>("eps")};
}

Result fuse_followers(Lowering& lowering, const Node& node, int axis, ChannelMap* map) {
  return Fusion(lowering, node, axis).run(map);
}

}  // namespace parton::hpu
