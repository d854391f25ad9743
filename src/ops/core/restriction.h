// What the definitions of the core operators share.
#pragma once

#include <memory>

#include "ops/common.h"

namespace parton::ops {

/// A core operator that is a strict form of a more lenient operator, whose kernel and gradient it
/// borrows.
class Restriction : public Operator {
 public:
  TensorSpecs infer(ShapeInputs& inputs) const final {
    check(inputs);
    return lenient_->infer(inputs);
  }
  void compute(const KernelArgs& args) const override { lenient_->compute(args); }
  Tensors gradient(const GradientArgs& args) const override { return lenient_->gradient(args); }
  bool takes_16_bit_floats() const override { return lenient_->takes_16_bit_floats(); }
  std::size_t scratch_bytes(SpecSpan inputs, SpecSpan outputs, int threads) const final {
    return lenient_->scratch_bytes(inputs, outputs, threads);
  }
  double flops(SpecSpan inputs, SpecSpan outputs) const final {
    return lenient_->flops(inputs, outputs);
  }

 protected:
  virtual std::shared_ptr<const Operator> lenient_form() const = 0;
  /// Throws for what only the lenient operator takes.
  virtual void check(ShapeInputs& inputs) const = 0;

  void configure(const Options& attrs) final {
    Operator::configure(attrs);
    lenient_ = lenient_form();
  }

 private:
  std::shared_ptr<const Operator> lenient_;
};

inline void require_extents(std::string_view key, const Shape& shape) {
  require(shape.is_known(), "'{}' is {}, but must be a tuple without negative entries", key, shape);
}

inline void require_axis(const Shape& shape, Index axis) {
  require(axis >= 0 && axis < shape.rank(), "a shape of {} has no axis {}; axes count from 0",
          shape, axis);
}

inline void require_entry_for_each_axis(std::string_view key, const Shape& tuple,
                                        const Shape& shape) {
  require(tuple.rank() == shape.rank(), "'{}' is {}, but must have {} entries", key, tuple,
          shape.rank());
}

}  // namespace parton::ops
