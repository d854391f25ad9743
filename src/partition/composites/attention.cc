// The attention that is found, with scalar literals for the scales and the fill:
//
//   scores = matmul(queries, transposed keys) [* or / scale]...
//   scores = [select(mask, scores, fill)] [+ bias]
//   y = matmul(softmax(scores), values)
//
// The mask may have its sides swapped. With a fill of -infinity it may follow the bias, and may set
// the weights to 0 as well. Or weights that are NaN may become 0, as in PyTorch's exports. Reshapes
// that keep the last two axes may come anywhere.
#include <cmath>

#include "partition/composites/match.h"

namespace parton {
namespace {

class AttentionSearch {
 public:
  explicit AttentionSearch(CompositeMatch& match) : m_(match) {}

  bool find(const Node& mixing) {
    m_.nodes.insert(mixing.index());
    const Node* node = &through_reshapes(m_.source(mixing, 0));
    std::optional<Value> zeroing;
    if (replaces_nan_by_0(*node)) {
      m_.nodes.insert({node->index(), node->inputs()[0].node});
      clears_nan_ = true;
      node = &m_.source(*node, 2);
    } else if (node->op() == "core.select" && CompositeMatch::scalar(m_.source(*node, 2)) == 0) {
      m_.nodes.insert(node->index());
      zeroing = node->inputs()[0];
      node = &m_.source(*node, 1);
    }
    if (!m_.take(*node, "core.softmax")) return false;
    scores_ = shape_of(*node);
    if (node->attrs().get<int>("axis") != scores_.rank() - 1) return false;
    const Shape normalized = scores_;
    node = &through_reshapes(m_.source(*node, 0));
    while (take_mask(node) || take_bias(node) || take_scale(node)) node = &through_reshapes(*node);
    const bool zeroes_masked =
        zeroing == mask_ && !is_mask_inverted_ && hides() && !bias_ && scores_ == normalized;
    if (!m_.take(*node, "core.matmul") || (zeroing && !zeroes_masked) || scores_.rank() > 4 ||
        !m_.is_self_contained() || !suits(*node, mixing)) {
      return false;
    }
    replace(*node, mixing, zeroing.has_value());
    return true;
  }

 private:
  static const Shape& shape_of(const Node& node) { return node.output_specs()[0].shape; }
  static Shape lead_of(const Shape& shape) { return shape.slice(0, shape.rank() - 2); }
  static Shape matrix_of(const Shape& shape) { return shape.slice(shape.rank() - 2); }
  bool hides() const { return fill_ == -HUGE_VAL; }

  bool replaces_nan_by_0(const Node& node) const {
    return node.op() == "core.select" && uniform_value(m_.source(node, 1)) == 0 &&
           node.output_specs()[0] == node.input_specs()[2] &&
           m_.source(node, 0).op() == "core.not_equal" &&
           m_.source(node, 0).inputs() == std::vector<Value>(2, node.inputs()[2]);
  }

  const Node& through_reshapes(const Node& from) {
    const Node* node = &from;
    while (node->op() == "core.reshape" && shape_of(*node).rank() >= 2 &&
           node->input_specs()[0].shape.rank() >= 2 &&
           matrix_of(shape_of(*node)) == matrix_of(node->input_specs()[0].shape)) {
      m_.nodes.insert(node->index());
      node = &m_.source(*node, 0);
    }
    return *node;
  }

  // Moves on to the input that holds the scores, unless they are broadcast there.
  bool descend(const Node*& node, int input) {
    if (node->input_specs()[input] != node->output_specs()[0]) return false;
    m_.nodes.insert(node->index());
    node = &m_.source(*node, input);
    return true;
  }

  // The mask and the bias must broadcast to one shape, and come after all scales.
  bool descend_past_table(const Node*& node, int input) {
    const Shape shape = shape_of(*node);
    if (is_scaled_ || ((mask_ || bias_) && shape != scores_) || !descend(node, input)) return false;
    scores_ = shape;
    return true;
  }

  bool take_mask(const Node*& node) {
    if (mask_ || node->op() != "core.select") return false;
    const Value condition = node->inputs()[0];
    for (const int side : {1, 2}) {
      const std::optional<double> fill = uniform_value(m_.source(*node, 3 - side));
      if (!fill || !descend_past_table(node, side)) continue;
      mask_ = condition;
      is_mask_inverted_ = side == 2;
      fill_ = *fill;
      return true;
    }
    return false;
  }

  bool take_bias(const Node*& node) {
    if (bias_ || (mask_ && !hides()) || node->op() != "core.add") return false;
    const int side = leads_to_product(m_.source(*node, 0)) ? 0 : 1;
    const Value other = node->inputs()[1 - side];
    if (!descend_past_table(node, side)) return false;
    bias_ = other;
    return true;
  }

  bool take_scale(const Node*& node) {
    const bool divides = node->op() == "core.divide";
    if (!divides && node->op() != "core.multiply") return false;
    for (int side = 0; side < (divides ? 1 : 2); ++side) {
      const double factor = CompositeMatch::scalar(m_.source(*node, 1 - side)).value_or(0);
      if (!std::isnormal(static_cast<float>(factor)) || !descend(node, side)) continue;
      scale_ *= divides ? 1 / factor : factor;
      return is_scaled_ = true;
    }
    return false;
  }

  bool leads_to_product(const Node& from) const {
    constexpr int most_steps = 8;
    const Node* node = &from;
    for (int step = 0; step < most_steps && !node->inputs().empty(); ++step) {
      if (node->op() == "core.matmul") return true;
      const bool is_second = node->op() == "core.select" || (node->op() == "core.multiply" &&
                                                             m_.source(*node, 0).inputs().empty());
      node = &m_.source(*node, is_second ? 1 : 0);
    }
    return false;
  }

  // Of a literal that is broadcast, and perhaps scaled, as in ones_like(scores) * -1e18.
  std::optional<double> uniform_value(const Node& node) const {
    const Node* const spread = node.op() == "core.multiply" ? &m_.source(node, 0) : &node;
    const std::optional<double> factor =
        spread == &node ? 1 : CompositeMatch::scalar(m_.source(node, 1));
    const std::optional<double> value =
        CompositeMatch::scalar(spread->op() == "core.broadcast" ? m_.source(*spread, 0) : *spread);
    return factor && value ? std::optional(*factor * *value) : std::nullopt;
  }

  // A product with a constant is better left as a dense layer, whose weights are packed ahead.
  bool suits(const Node& scoring, const Node& mixing) const {
    return std::isnormal(static_cast<float>(scale_)) && !m_.source(scoring, 1).is_constant() &&
           !m_.source(mixing, 1).is_constant() &&
           matrix_of(shape_of(scoring)) == matrix_of(scores_) &&
           lead_of(shape_of(mixing)).num_elements() == lead_of(scores_).num_elements();
  }

  Value reshaped(Value x, const Shape& shape) {
    return m_.add("core.reshape", {x}, {{"shape", shape}});
  }

  static Shape with_four_axes(const Shape& shape) {
    Shape padded = Shape::filled(4 - shape.rank(), 1);
    for (const std::int64_t extent : shape) padded.push_back(extent);
    return padded;
  }

  // An operand of a product, with the leading axes of the scores.
  Value by_head(const Node& product, Value operand) {
    const Shape matrix = matrix_of(m_.graph.spec_of(operand).shape);
    Shape own = shape_of(product);
    Shape wanted = with_four_axes(scores_);
    for (const int axis : {-2, -1}) own[axis] = wanted[axis] = matrix[axis];
    return reshaped(m_.add("core.broadcast", {m_.operand(operand)}, {{"shape", own}}), wanted);
  }

  // PyTorch's exports scale both the queries and the keys by the square root of the scale. Folding
  // that into `scale_` saves a pass over each, and a transposed copy of the keys.
  Value unscaled(Value operand) {
    const Node& node = m_.graph.producer(operand);
    if (node.op() != "core.multiply" || node.input_specs()[0] != node.output_specs()[0])
      return operand;
    const double factor = CompositeMatch::scalar(m_.source(node, 1)).value_or(0);
    if (!std::isnormal(static_cast<float>(scale_ * factor))) return operand;
    scale_ *= factor;
    return node.inputs()[0];
  }

  // A mask or a bias as it was before any broadcast, which would make it as large as the scores.
  Value table(Value given, bool is_mask) {
    const Node* node = &m_.graph.producer(given);
    const bool is_cast = is_mask && node->op() == "core.cast";
    if (is_cast) given = node->inputs()[0];
    while ((node = &m_.graph.producer(given))->op() == "core.broadcast") given = node->inputs()[0];
    const Value small = reshaped(m_.operand(given), with_four_axes(m_.graph.spec_of(given).shape));
    return is_cast ? m_.add("core.cast", {small}, {{"dtype", DType::boolean}}) : small;
  }

  void replace(const Node& scoring, const Node& mixing, bool zeroes_masked) {
    const Value keys = m_.add("core.transpose", {by_head(scoring, unscaled(scoring.inputs()[1]))},
                              {{"axes", Shape{0, 1, 3, 2}}});
    std::vector<Value> inputs{by_head(scoring, unscaled(scoring.inputs()[0])), keys,
                              by_head(mixing, mixing.inputs()[1])};
    if (mask_) inputs.push_back(table(*mask_, true));
    if (is_mask_inverted_)
      inputs[3] = m_.add("core.equal", {inputs[3], m_.filled({}, 0, DType::boolean)});
    if (bias_) inputs.push_back(table(*bias_, false));
    Value y = m_.add("core.attention", inputs,
                     {{"scale", scale_},
                      {"causal", false},
                      {"window", 0},
                      {"fill", fill_},
                      {"dropout", 0},
                      {"has_mask", mask_.has_value()},
                      {"has_bias", bias_.has_value()},
                      {"has_past", false}});
    const TensorSpec& result = mixing.output_specs()[0];
    if (zeroes_masked) {  // That changes only the queries that see no key.
      const Value sees_any = m_.add("core.reduce_max", {inputs[3]}, {{"axes", Shape{3}}});
      y = m_.add("core.select", {sees_any, y, m_.filled({}, 0, result.dtype)});
    }
    if (clears_nan_) {  // Such a row of weights is NaN throughout, and zeros keep the values' NaN.
      const Value means = m_.add("core.reduce_mean", {inputs[2]}, {{"axes", Shape{2}}});
      const Value of_zeros = m_.add("core.multiply", {means, m_.filled({}, 0, result.dtype)});
      y = m_.add("core.select", {m_.add("core.not_equal", {y, y}), of_zeros, y});
    }
    reshaped(y, result.shape);
  }

  CompositeMatch& m_;
  Shape scores_;  // The shape of the scores where the mask and the bias are applied.
  std::optional<Value> mask_;
  bool is_mask_inverted_ = false;
  double fill_ = 0;
  std::optional<Value> bias_;
  bool is_scaled_ = false;
  bool clears_nan_ = false;
  double scale_ = 1;
};

}  // namespace

bool match_attention(CompositeMatch& match, const Node& product) {
  return AttentionSearch(match).find(product);
}

}  // namespace parton
