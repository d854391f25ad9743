// A program together with what it derives from one version of the weights.
#pragma once

#include "program.h"

namespace parton::hpu {

class Prepared final : public Executable {
 public:
  Prepared(const Program& program, const Tensors& weights);
  void launch(const Bindings& bindings) const override;
  bool reads_weight(int input) const override;

 private:
  Tensor folded(const Fold& fold, const Tensors& weights) const;
  Tensor packed(const Packing& packing, const Tensors& weights) const;

  const Program& program_;
  Tensors held_;
  std::vector<const void*> addresses_;  // By buffer. Null if each launch has its own.
  std::vector<bool> reads_input_;
};

}  // namespace parton::hpu
