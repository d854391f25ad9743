// Finding a LayerNorm that is spelled out:
//
//   centered = x - mean(x)
//   y = centered / sqrt(mean(square(centered)) + epsilon) [* gamma] [+ beta]
//
// A product with rsqrt may stand for the division, and centered * centered for the square.
#include <algorithm>
#include <set>

#include "compiler/pointwise.h"
#include "compiler/rules.h"
#include "kernels/rows.h"

namespace parton::hpu {
namespace {

class Match {
 public:
  explicit Match(Lowering& lowering) : lowering_(lowering), graph_(lowering.graph()) {}

  // Whether `quotient` normalizes its input `side` by the other one.
  bool find(const Node& quotient, int side) {
    const bool divides = is(quotient, F::divide, 2) && side == 0;
    if (!divides && !is(quotient, F::multiply, 2)) return false;
    const Node& root = source(quotient, 1 - side);
    if (!is_centered(source(quotient, side)) || !is(root, divides ? F::sqrt : F::rsqrt, 1) ||
        !is_padded_variance(source(root, 0))) {
      return false;
    }
    nodes_.insert({root.index(), quotient.index()});
    if (!is_self_contained()) return false;
    gamma_ = take_by_feature(F::multiply);
    beta_ = take_by_feature(F::add);
    return true;
  }

  std::vector<int> nodes() const { return {nodes_.begin(), nodes_.end()}; }

  void lower() const {
    Program& program = lowering_.program();
    const auto dense = [&](std::optional<Value> value) {
      return value ? lowering_.dense(*value) : View();
    };
    const View rows = lowering_.rows(x_, axis_);
    const View gamma = dense(gamma_);
    const View beta = dense(beta_);
    const View epsilon = epsilon_input_ ? dense(epsilon_input_) : program.add_constant(epsilon_);
    add_layer_norm(program, rows, gamma, beta, epsilon, lowering_.allocate_rows(result(), axis_));
  }

 private:
  const Node& source(const Node& node, int input) const {
    return graph_.producer(node.inputs()[input]);
  }
  Value result() const { return {*nodes_.rbegin()}; }

  bool is_free(const Node& node) const {
    return !lowering_.is_fused(node) && !lowering_.settings().rounds_results_of(node);
  }
  bool is(const Node& node, Function function, std::size_t inputs) const {
    const std::optional<Pointwise> pointwise = as_pointwise(node);
    return pointwise && pointwise->function == function && node.inputs().size() == inputs &&
           is_free(node);
  }

  // Over one axis, which it keeps, and which is the same for all means of the pattern.
  bool is_mean(const Node& node) {
    if (node.op() != "mean" || !is_free(node)) return false;
    const Shape& from = node.input_specs()[0].shape;
    const Shape& to = node.output_specs()[0].shape;
    if (from.rank() != to.rank() || from == to) return false;
    const auto axis = static_cast<int>(std::ranges::mismatch(from, to).in1 - from.begin());
    if (from.slice(axis + 1) != to.slice(axis + 1) || (axis_ >= 0 && axis != axis_)) return false;
    axis_ = axis;
    nodes_.insert(node.index());
    return true;
  }

  bool is_centered(const Node& node) {
    const bool is_first = nodes_.empty();
    if (!is(node, F::subtract, 2) || !is_mean(source(node, 1))) return false;
    if (is_first) x_ = node.inputs()[0];
    nodes_.insert(node.index());
    return node.inputs()[0] == x_ && source(node, 1).inputs()[0] == x_;
  }

  bool is_padded_variance(const Node& sum) {
    if (is(sum, F::add, 1)) {
      epsilon_ = as_pointwise(sum).value_or(Pointwise{F::add, "", {0}}).scalars[0];
    } else if (is(sum, F::add, 2) && sum.input_specs()[1].shape.num_elements() == 1 &&
               sum.input_specs()[0] == sum.output_specs()[0]) {
      epsilon_input_ = sum.inputs()[1];
    } else {
      return false;
    }
    if (!is_mean(source(sum, 0))) return false;
    const Node& squares = source(source(sum, 0), 0);
    nodes_.insert({sum.index(), squares.index()});
    return (is(squares, F::square, 1) ||
            (is(squares, F::multiply, 2) && is_centered(source(squares, 1)))) &&
           is_centered(source(squares, 0));
  }

  // Nothing but the result may be read from outside.
  bool is_self_contained() const {
    std::map<int, int> reads;
    for (const int node : nodes_) {
      for (const Value input : graph_.node(node).inputs()) ++reads[input.node];
    }
    return std::ranges::all_of(nodes_, [&](int node) {
      return node == result().node || reads[node] == lowering_.uses().count({node});
    });
  }

  // Takes the result's one reader too, if it applies `function` with a value for each feature.
  std::optional<Value> take_by_feature(Function function) {
    const std::optional<int> reader = lowering_.uses().sole_consumer(result());
    if (!reader || !is(graph_.node(*reader), function, 2)) return std::nullopt;
    const std::vector<Value>& inputs = graph_.node(*reader).inputs();
    const Value other = inputs[inputs[0] == result() ? 1 : 0];
    const Shape& shape = lowering_.shape_of(x_);
    const Shape& given = lowering_.shape_of(other);
    const int from_end = axis_ - shape.rank();
    if (given.rank() < -from_end || given.rank() > shape.rank() ||
        given[from_end] != shape[axis_] || given.num_elements() != shape[axis_]) {
      return std::nullopt;
    }
    nodes_.insert(*reader);
    return other;
  }

  Lowering& lowering_;
  const Symbol& graph_;
  std::set<int> nodes_;
  Value x_;
  int axis_ = -1;
  float epsilon_ = 0;
  std::optional<Value> epsilon_input_;
  std::optional<Value> gamma_;
  std::optional<Value> beta_;
};

}  // namespace

void override_layer_norms(Lowering& lowering) {
  for (const Node& node : lowering.graph().nodes()) {
    for (int side = 0; side < 2 && node.inputs().size() == 2; ++side) {
      Match match(lowering);
      if (match.find(node, side)) lowering.replace(match.nodes(), [match] { match.lower(); });
    }
  }
}

}  // namespace parton::hpu
