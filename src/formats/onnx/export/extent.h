// Integers that may follow from a model's open extents. The model's shapes are inferred for several
// choices of those, the probes, and an integer is known by its value in each.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "formats/onnx/export/terms.h"

namespace parton::onnx::exporting {

/// An integer's value in each probe, with a way for the file to compute it.
class Extent {
 public:
  Extent(Index constant) : values_{constant} {}
  static Extent axis_of(Term tensor, int axis, Integers values);
  static Extent element_of(Term tensor, int position, Integers values);

  bool is_constant() const { return values_.size() == 1; }
  Index at(std::size_t probe) const { return values_[is_constant() ? 0 : probe]; }
  /// Only one for a constant.
  const Integers& values() const { return values_; }
  /// Throws unless it is a constant.
  Index constant() const;
  bool operator==(const Extent& other) const { return values_ == other.values_; }

  friend Extent operator+(const Extent& a, const Extent& b);
  friend Extent operator-(const Extent& a, const Extent& b);
  friend Extent operator*(const Extent& a, const Extent& b);
  /// It truncates.
  friend Extent operator/(const Extent& a, Index divisor);

  /// As int64, of shape (1,) and of shape ().
  Term as_list(Draft& draft) const;
  Term as_scalar(Draft& draft) const;

 private:
  struct Formula;
  Extent(Integers values, Formula formula);
  static Extent combine(const char* op, const Extent& a, const Extent& b,
                        Index (*function)(Index, Index));

  Integers values_;
  std::shared_ptr<const Formula> formula_;
};
using Extents = std::vector<Extent>;

/// An int64 vector.
Term list_of(Draft& draft, const Extents& extents);
Extent product_of(const Extents& extents);

/// An integer's value in one probe.
struct Observation {
  std::size_t probe;
  Index value;
};
/// A simple formula of `known` extents that gives exactly these values, if there is one.
std::optional<Extent> find_formula(const std::vector<Observation>& observations,
                                   const Extents& known);

/// A value of the model in the draft.
struct Operand : Term {
  Extents shape{};
  Extents elements{};  ///< If it is a shape value.
};
using Operands = std::vector<Operand>;

/// With the fewest steps for finding the shape.
Term with_shape(const Operand& x, const Extents& shape);
Term expanded(Term x, const Extents& shape);

}  // namespace parton::onnx::exporting
