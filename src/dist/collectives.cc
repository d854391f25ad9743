// The collective calls on tensors and metrics.
#include <parton/ops.h>

#include "base/error.h"
#include "dist/job.h"

namespace parton::dist {
namespace {

std::string describe(const Tensor& x) {
  return x.defined() ? to_string(x.spec()) : "an undefined tensor";
}

// MPI cannot compute in the 16-bit floats, and saturates or wraps small integers as it likes.
DType computed_as(DType dtype) {
  if (size_of(dtype) >= 4) return dtype;
  return is_floating(dtype) ? DType::float32 : DType::int32;
}

}  // namespace

Tensor allreduce(const Tensor& x, Reduction reduction) {
  constexpr std::array names{"sum", "mean", "min", "max"};
  agree(fmt::format("in an allreduce for the {} of {}", names.at(static_cast<int>(reduction)),
                    describe(x)));
  require(reduction != Reduction::mean || is_floating(x.dtype()),
          "allreduce: {} has no mean; cast it to float32 first", x.dtype());
  require(reduction != Reduction::sum || x.dtype() != DType::boolean,
          "allreduce: bool has no sum; cast it first, or take the min or max");
  Transport* const transport = others();
  if (transport == nullptr) return x.detach();
  const Tensor own = as_dtype(x.detach(), computed_as(x.dtype()));
  const auto combine = [&](const Tensor& terms, Reduction how) {
    return Tensor::create(terms.spec(), [&](void* elements) {
      transport->allreduce(terms.data(), elements, terms.shape().num_elements(), terms.dtype(),
                           how);
    });
  };
  Tensor result = combine(own, reduction);
  if (reduction == Reduction::mean) {
    result /= size();
  } else if (reduction != Reduction::sum && is_floating(own.dtype())) {
    // MPI's extremes keep a NaN or drop it, by the rank that has it.
    result += combine(where(equal(own, own), zeros_like(own), own), Reduction::sum);
  }
  return as_dtype(result, x.dtype());
}

double allreduce(const metric::Metric& metric) {
  agree(fmt::format("in an allreduce of a metric of class {}", typeid(metric).name()));
  const std::vector<double> all =
      reduce_values(std::vector{metric.totals().sum, static_cast<double>(metric.totals().count)});
  return metric.value_of({all[0], static_cast<std::int64_t>(all[1])});
}

Tensor broadcast(const Tensor& x, int root) {
  agree(fmt::format("in a broadcast from rank {}", root));
  require(root >= 0 && root < size(), "broadcast: there is no rank {} among {}", root, size());
  return broadcast_tensor(x, root);
}

Tensor allgather(const Tensor& x) {
  const bool has_rows = x.defined() && x.shape().rank() > 0;
  const TensorSpec row = has_rows ? TensorSpec{x.shape().slice(1), x.dtype()} : TensorSpec();
  agree("in an allgather of " + (has_rows ? "rows of " + to_string(row) : describe(x)));
  require(has_rows, "allgather: got {}, which has no first axis", describe(x));
  Transport* const transport = others();
  if (transport == nullptr) return x.detach();
  TensorSpec all = x.spec();
  all.shape[0] = 0;
  std::vector<std::int64_t> counts;
  for (const std::int64_t rows : gather_values(x.shape()[0])) {
    all.shape[0] += rows;
    counts.push_back(rows * row.shape.num_elements());
  }
  return Tensor::create(all, [&](void* elements) {
    transport->allgather(x.data(), elements, counts, size_of(x.dtype()));
  });
}

void barrier() { agree("at a barrier"); }

}  // namespace parton::dist
