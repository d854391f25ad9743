// Building a random model while computing it, so that each step can see shapes and magnitudes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <parton/rewrite.h>
#include <parton/testing.h>

namespace parton::testing {

struct Term {
  Value value;
  Tensor tensor;

  Shape shape() const { return tensor.shape(); }
  DType dtype() const { return tensor.dtype(); }
};
using Terms = std::vector<Term>;

class CaseBuilder {
 public:
  explicit CaseBuilder(std::uint64_t seed) : seed_(seed) {}

  /// From `low` to `high`, both included.
  std::int64_t integer(std::int64_t low, std::int64_t high);
  bool chance(int percent) { return integer(0, 99) < percent; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[integer(0, std::ssize(choices) - 1)];
  }
  int axis_of(const Shape& shape) {
    return static_cast<int>(integer(-shape.rank(), shape.rank() - 1));
  }
  /// With extents below, at and above the widths of vectors.
  Shape shape(int rank);
  /// The axes of that rank, in any order.
  Shape permutation(int rank);

  /// Floats from `low` to `high`, or integers of either sign, or truth values.
  Tensor draw(const Shape& shape, double low = -1, double high = 1, DType dtype = DType::float32);
  /// From now on, draw() mixes these into floats, and the type's limits into integers.
  void set_special_values(std::vector<double> values) { special_values_ = std::move(values); }

  Term input(const Tensor& value);
  Term weight(const Tensor& value);
  Term input_or_weight(const Tensor& value) { return chance(50) ? input(value) : weight(value); }
  Term weight(const Shape& shape, double low, double high) {
    return weight(draw(shape, low, high));
  }
  /// Something of this shape: an earlier value if there is one, and otherwise a new variable.
  Term operand(const Shape& shape, DType dtype = DType::float32);

  Terms apply_all(const std::string& op, const Terms& inputs, const Options& attrs = {});
  Term apply(const std::string& op, const Terms& inputs, const Options& attrs = {}) {
    return apply_all(op, inputs, attrs)[0];
  }

  /// The values that later steps may read.
  Terms& pool() { return pool_; }
  /// The model of what `outputs` depend on.
  Case finish(std::string name, const Terms& outputs) const;

 private:
  std::uint64_t next_key();
  Term variable(TensorMap& variables, const std::string& kind, const Tensor& value);

  std::uint64_t seed_;
  std::uint64_t drawn_ = 0;
  SymbolBuilder builder_;
  TensorMap inputs_;
  TensorMap weights_;
  Terms pool_;
  std::vector<double> special_values_;
};

/// The same case with other outputs, and only what those depend on.
Case with_outputs(const Case& whole, std::vector<Value> outputs);

}  // namespace parton::testing
