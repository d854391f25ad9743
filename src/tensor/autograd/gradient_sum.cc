#include "tensor/autograd/gradient_sum.h"

#include "tensor/dispatch/conversion.h"

namespace parton {

void GradientSum::add(const Tensor& term) {
  if (!term.defined()) return;
  dtype_ = term.dtype();
  const DType wide = widened(dtype_);
  total_ =
      empty() ? term : invoke("elemwise_add", {as_dtype(total_, wide), as_dtype(term, wide)})[0];
}

Tensor GradientSum::value() const { return empty() ? total_ : as_dtype(total_, dtype_); }

}  // namespace parton
