// The LayerNorm that is found, which without the centering and beta is an RMSNorm:
//
//   centered = x - mean(x)
//   y = centered / sqrt(mean(centered * centered) + epsilon) [* gamma] [+ beta]
//
// A product with 1 / sqrt may stand for the division. Epsilon is a literal.
#include "partition/composites/match.h"

namespace parton {
namespace {

class NormalizationSearch {
 public:
  explicit NormalizationSearch(CompositeMatch& match) : m_(match) {}

  // Whether `quotient` normalizes its input `side` by the other one.
  bool find(const Node& quotient, int side) {
    const Node* root = &m_.source(quotient, 1 - side);
    if (quotient.op() == "core.multiply") {
      if (!m_.take(*root, "core.divide") || CompositeMatch::scalar(m_.source(*root, 0)) != 1)
        return false;
      root = &m_.source(*root, 1);
    } else if (side != 0) {
      return false;
    }
    x_ = quotient.inputs()[side];
    if (!m_.take(*root, "core.sqrt") || !is_padded_mean_square(m_.source(*root, 0)) ||
        quotient.output_specs()[0] != m_.graph.spec_of(x_)) {
      return false;
    }
    m_.nodes.insert(quotient.index());
    if (!m_.is_self_contained()) return false;
    const bool is_centered = take_centering();
    replace(is_centered);
    return true;
  }

 private:
  bool is_padded_mean_square(const Node& sum) {
    if (!m_.take(sum, "core.add")) return false;
    const std::optional<double> padding = CompositeMatch::scalar(m_.source(sum, 1));
    const Node& mean = m_.source(sum, 0);
    if (!padding || !m_.take(mean, "core.reduce_mean")) return false;
    epsilon_ = *padding;
    axes_ = mean.attrs().get<Shape>("axes");
    return axes_.rank() == 1 && m_.take(m_.source(mean, 0), "core.multiply") &&
           m_.source(mean, 0).inputs() == std::vector<Value>(2, x_);
  }

  bool take_centering() {
    const std::set<int> without = m_.nodes;
    const Node& difference = m_.graph.producer(x_);
    if (m_.take(difference, "core.subtract")) {
      const Node& mean = m_.source(difference, 1);
      if (m_.take(mean, "core.reduce_mean") && mean.attrs().get<Shape>("axes") == axes_ &&
          mean.inputs()[0] == difference.inputs()[0] && m_.is_self_contained()) {
        x_ = difference.inputs()[0];
        return true;
      }
    }
    m_.nodes = without;
    return false;
  }

  // Takes the result's one reader too, if it is `op` with a value for each feature.
  std::optional<Value> take_by_feature(std::string_view op) {
    const std::optional<int> reader = m_.uses.sole_consumer(m_.result());
    if (!reader || m_.graph.node(*reader).op() != op) return std::nullopt;
    const std::vector<Value>& inputs = m_.graph.node(*reader).inputs();
    const Value other = inputs[inputs[0] == m_.result() ? 1 : 0];
    const Shape& shape = m_.graph.spec_of(x_).shape;
    const Shape& given = m_.graph.spec_of(other).shape;
    const int from_end = axis() - shape.rank();
    if (given.rank() < -from_end || given.rank() > shape.rank() ||
        given[from_end] != shape[axis()] || given.num_elements() != shape[axis()]) {
      return std::nullopt;
    }
    m_.nodes.insert(*reader);
    return other;
  }

  void replace(bool is_centered) {
    const TensorSpec& x = m_.graph.spec_of(x_);
    const Shape features{x.shape[axis()]};
    const auto vector = [&](std::string_view op, double absent) {
      const std::optional<Value> given = take_by_feature(op);
      return given ? m_.add("core.reshape", {m_.operand(*given)}, {{"shape", features}})
                   : m_.filled(features, absent, x.dtype);
    };
    std::vector<Value> inputs{m_.operand(x_), vector("core.multiply", 1)};
    if (is_centered) inputs.push_back(vector("core.add", 0));
    m_.add(is_centered ? "core.layer_norm" : "core.rms_norm", std::move(inputs),
           {{"axis", axis()}, {"epsilon", epsilon_}});
  }

  int axis() const { return static_cast<int>(axes_[0]); }

  CompositeMatch& m_;
  Value x_;
  Shape axes_;
  double epsilon_ = 0;
};

}  // namespace

bool match_normalization(CompositeMatch& match, const Node& quotient, int side) {
  return NormalizationSearch(match).find(quotient, side);
}

}  // namespace parton
