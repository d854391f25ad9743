#include <algorithm>
#include <set>

#include "passes/formulas.h"
#include "passes/passes.h"

namespace parton::hpu {
namespace {

using F = Function;
using Method = op::Layer::Method;

// Absorbs the maps after a layer, for as long as nothing else reads the values in between. The
// layer then moves to the place of the last of those maps, where all its operands exist.
class Fusion {
 public:
  Fusion(Graph& graph, const Readers& readers, std::vector<bool>& is_fused, int start, Op op)
      : graph_(graph),
        readers_(readers),
        is_fused_(is_fused),
        start_(start),
        op_(std::move(op)),
        layer_(std::get<op::Layer>(op_.operation)),
        followers_(layer_.followers),
        axis_(layer_.axis(op_.shape())),
        value_{start} {}

  void run() {
    if (op_.outputs[0].dtype != DType::float32) return;
    if (layer_.method == Method::scaling) absorbed_.push_back(start_);
    if (layer_.method == Method::pooling) absorb(&Fusion::share_out);
    const bool has_weights =
        layer_.method != Method::pooling && layer_.method != Method::dequantization;
    while (has_weights && absorb(&Fusion::fold)) {
    }
    if (layer_.method != Method::col2im) {
      absorb(&Fusion::add_residual);
      while (absorb(&Fusion::tighten_clamp)) {
      }
      absorb(&Fusion::add_slopes);
      if (!absorb_rounding()) add_tail();
    }
    const std::string names = names_of(graph_, absorbed_, op_.origin);
    if (!names.empty()) followers_.names = " + " + names;
    for (const int member : absorbed_) {
      const std::vector<int>& nodes = graph_.ops[member].nodes;
      op_.nodes.insert(op_.nodes.end(), nodes.begin(), nodes.end());
      is_fused_[member] = true;
    }
    graph_.ops[value_.node] = std::move(op_);
  }

 private:
  bool is_free_map(int index) const {
    if (index == Readers::graph_output || is_fused_[index]) return false;
    const Op& op = graph_.ops[index];
    return op.as<op::Map>() != nullptr && op.shape() == op_.shape();
  }

  // Offers the next map to `take`, with its other operand, and moves on if it was taken.
  bool absorb(bool (Fusion::*take)(const Op& map, Value other)) {
    const std::optional<int> next = readers_.sole(value_);
    if (!next || !is_free_map(*next)) return false;
    const Op& map = graph_.ops[*next];
    const bool reads_it_first = map.inputs[0] == value_;
    if (map.inputs.size() < 2 ||
        !(reads_it_first || map.applies(F::add) || map.applies(F::multiply)) ||
        !(this->*take)(map, map.inputs[reads_it_first ? 1 : 0])) {
      return false;
    }
    absorbed_.push_back(*next);
    value_ = {*next};
    return true;
  }

  int add_input(Value operand) {
    op_.inputs.push_back(operand);
    return static_cast<int>(op_.inputs.size()) - 1;
  }

  bool is_by_channel(Value operand) const {
    return graph_.varies_only_along(operand, op_.shape(), axis_);
  }

  // An operand that is computed after this layer is left for its own layer or chain to fuse with.
  bool is_ready_and_whole(Value operand) const {
    return graph_.spec(operand) == op_.outputs[0] && is_ready(operand);
  }

  bool is_ready(Value operand) const {
    const Op& source = graph_.producer(operand);
    return operand.node < start_ || source.is_constant ||
           (source.as<op::Slice>() != nullptr && is_ready(source.inputs[0]));
  }

  bool can_scale_weights(const Op& map, Value factor) const {
    // Weights in 16 bits would have to be rounded again.
    if (graph_.spec(op_.inputs[1]).dtype != DType::float32) return false;
    // Zero and infinity would not commute with the sum.
    if (const std::optional<float> scalar = graph_.scalar(factor)) return std::isnormal(*scalar);
    return map.applies(F::multiply) && graph_.producer(factor).is_constant &&
           graph_.shape(factor).num_elements() == op_.shape()[axis_];
  }

  bool fold(const Op& map, Value other) {
    const bool shifts = map.applies(F::add) || map.applies(F::subtract);
    const bool scales = layer_.method == Method::scaling && followers_.folded.empty()
                            ? map.applies(F::multiply)
                            : (map.applies(F::multiply) || map.applies(F::divide)) &&
                                  layer_.method != Method::col2im && can_scale_weights(map, other);
    if (!is_by_channel(other) || !(shifts || scales)) return false;
    followers_.folded.push_back({std::get<op::Map>(map.operation).function, add_input(other)});
    return true;
  }

  // An average that counts its padding arrives as a sum pooling and a division. The kernel scales
  // each term first, so that the sum cannot overflow.
  bool share_out(const Op& map, Value other) {
    const float scalar = graph_.scalar(other).value_or(NAN);
    const float share = map.applies(F::multiply) ? scalar
                        : map.applies(F::divide) ? 1 / scalar
                                                 : NAN;
    if (layer_.pooling != WindowRow::Mode::sum || !std::isnormal(share) || std::abs(share) > 1)
      return false;
    followers_.share = share;
    return true;
  }

  bool add_residual(const Op& map, Value other) {
    if (!map.applies(F::add) || graph_.spec(other) != op_.outputs[0]) return false;
    const Op& source = graph_.producer(other);
    const auto* const widening = source.as<op::Layer>();
    if (layer_.integers && widening != nullptr && widening->method == Method::dequantization &&
        !is_fused_[other.node] && is_ready(source.inputs[0])) {
      followers_.residual_codes = widening->integers->data;
      op_.nodes.insert(op_.nodes.end(), source.nodes.begin(), source.nodes.end());
      other = source.inputs[0];
    } else if (!is_ready_and_whole(other)) {
      return false;
    }
    followers_.residual = add_input(other);
    return true;
  }

  bool absorb_rounding() {
    const std::optional<int> next = readers_.sole(value_);
    if (!next) return false;
    const auto* const quantize = graph_.ops[*next].as<op::Quantize>();
    if (quantize != nullptr && layer_.integers) {
      give_codes(quantize->to);
    } else if (is_free_map(*next) && graph_.ops[*next].applies(F::round_to_bfloat16)) {
      followers_.rounds = true;
    } else {
      return false;
    }
    absorbed_.push_back(*next);
    value_ = {*next};
    return true;
  }

  void give_codes(Quantization to) {
    followers_.codes = to;
    // The codes' range usually makes a ReLU needless.
    const auto code_of = [factor = 1 / to.scale, zero = static_cast<float>(to.zero_point)](
                             float x) { return std::nearbyint(x * factor) + zero; };
    if (followers_.slopes < 0 && code_of(followers_.low) <= 0) followers_.low = -INFINITY;
    if (followers_.slopes < 0 && code_of(followers_.high) >= 255) followers_.high = INFINITY;
    op_.outputs[0].dtype = DType::uint8;
  }

  bool tighten_clamp(const Op& map, Value other) {
    const float bound = graph_.scalar(other).value_or(NAN);
    if (std::isnan(bound) ||
        !(map.applies(F::clamp) || map.applies(F::maximum) || map.applies(F::minimum))) {
      return false;
    }
    const float low = map.applies(F::minimum) ? -INFINITY : bound;
    const float high =
        map.applies(F::maximum) ? INFINITY : graph_.scalar(map.inputs.back()).value_or(bound);
    followers_.low = std::clamp(followers_.low, low, high);
    followers_.high = std::clamp(followers_.high, low, high);
    return true;
  }

  bool add_slopes(const Op& map, Value other) {
    if (!map.applies(F::leaky_relu) || !is_by_channel(other)) return false;
    followers_.slopes = add_input(other);
    return true;
  }

  bool fits_tail(int index, const std::vector<int>& members) const {
    if (!is_free_map(index)) return false;
    const Op& map = graph_.ops[index];
    const auto is_at_hand = [&](Value input) {
      return input == value_ || std::ranges::count(members, input.node) > 0 ||
             is_by_channel(input) ||
             (is_ready_and_whole(input) && !is_link_of_chain(graph_, readers_, input));
    };
    return !map.applies(F::convert) && !is_integer(map.outputs[0].dtype) &&
           std::ranges::all_of(map.inputs, is_at_hand);
  }

  // The longest sequence of following maps of which only the last is read by anything else.
  std::vector<int> longest_tail() const {
    std::vector<int> members;
    std::vector<int> best;
    std::set<int> waiting(readers_.of(value_).begin(), readers_.of(value_).end());
    while (!waiting.empty() && members.size() < Tail::most_steps &&
           fits_tail(*waiting.begin(), members)) {
      const int last = members.emplace_back(waiting.extract(waiting.begin()).value());
      std::vector<Value> operands{value_};
      formula_of(graph_, members, operands);
      if (operands.size() > 1 + Tail::most_operands) break;
      if (waiting.empty() && graph_.spec({last}).dtype == DType::float32) best = members;
      waiting.insert(readers_.of({last}).begin(), readers_.of({last}).end());
    }
    return best;
  }

  void add_tail() {
    const std::vector<int> members = longest_tail();
    if (members.empty()) return;
    std::vector<Value> operands{value_};
    followers_.tail = formula_of(graph_, members, operands);
    for (const Value operand : std::span(operands).subspan(1))
      followers_.tail_operands.push_back(add_input(operand));
    absorbed_.insert(absorbed_.end(), members.begin(), members.end());
    value_ = {members.back()};
  }

  Graph& graph_;
  const Readers& readers_;
  std::vector<bool>& is_fused_;
  int start_;
  Op op_;
  op::Layer& layer_;
  op::Followers& followers_;
  int axis_;
  Value value_;
  std::vector<int> absorbed_;
};

// Whether this is the start of (x - center) * scale on a stored image, as in a BatchNorm. As a
// layer with a window of one pixel, that takes an epilogue and can join a pipeline. The center
// stays apart, since a large one would cancel if it were folded into the bias.
bool starts_scaling(const Graph& graph, const Readers& readers, const std::vector<bool>& is_fused,
                    int index) {
  const Op& op = graph.ops[index];
  const std::optional<int> next = op.applies(F::subtract) ? readers.sole({index}) : std::nullopt;
  if (!next || is_fused[*next] || !op.is_channels_last || op.shape().rank() != 4 ||
      op.shape()[channel_axis] == 1) {
    return false;
  }
  const Op& product = graph.ops[*next];
  return graph.spec(op.inputs[0]) == op.outputs[0] &&
         !is_link_of_chain(graph, readers, op.inputs[0]) &&
         graph.varies_only_along(op.inputs[1], op.shape(), channel_axis) &&
         product.applies(F::multiply) && product.shape() == op.shape() &&
         product.inputs[0] == Value{index} &&
         graph.varies_only_along(product.inputs[1], op.shape(), channel_axis);
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  const Readers readers(graph);
  std::vector<bool> is_fused(graph.ops.size());
  for (int index = 0; index < std::ssize(graph.ops); ++index) {
    if (is_fused[index]) continue;
    if (graph.ops[index].as<op::Layer>() != nullptr) {
      Fusion(graph, readers, is_fused, index, graph.ops[index]).run();
    } else if (starts_scaling(graph, readers, is_fused, index)) {
      const Shape ones{1, 1};
      Op scaling = graph.ops[index];
      scaling.operation = op::Layer{
          Method::scaling, {ones, ones, {0, 0}, {0, 0}, ones, scaling.shape()[channel_axis]}};
      Fusion(graph, readers, is_fused, index, std::move(scaling)).run();
    }
  }
  graph.prune();
}

}  // namespace parton::hpu
