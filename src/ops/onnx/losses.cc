// ONNX's two losses.
#include <parton/ops.h>

#include "ops/common.h"
#include "ops/core/core.h"
#include "ops/onnx/indexing.h"

namespace parton::onnx {
namespace {

Tensor sum_of_all(const Tensor& x) {
  return core::reshape(core::reduce("sum", core::reshape(x, {x.shape().num_elements()}), {0}), {});
}

Tensor negative_log_likelihood(const Call& call, const Tensor& log_probabilities) {
  const DType dtype = log_probabilities.dtype();
  Shape one_class = log_probabilities.shape();
  const auto classes = static_cast<double>(std::exchange(one_class[1], 1));
  Tensor labels = core::cast(call.input("labels"), DType::int64);
  const Shape shape = labels.shape();
  const Tensor counts = call.has("ignore_index")
                            ? core::apply("not_equal", labels, call.real("ignore_index"))
                            : core::full(shape, 1, DType::boolean);
  labels = core::select(counts, labels, core::scalar(0, DType::int64));
  labels = core::check(labels, core::apply("equal", {labels, core::clamp(labels, 0, classes - 1)}),
                       "a label names no class");
  const Tensor zero = core::scalar(0, dtype);
  const Tensor weights = core::select(
      counts,
      call.has("weights")
          ? core::gather(core::reshape(call.input("weights"), {log_probabilities.shape()[1]}),
                         labels, 0)
          : core::scalar(1, dtype),
      zero);
  const Tensor picked =
      core::reshape(gather_elements(log_probabilities, core::reshape(labels, one_class), 1), shape);
  Tensor losses = core::select(counts, -picked * weights, zero);
  const std::string reduction = call.text("reduction");
  if (reduction == "none") return losses;
  return reduction == "sum" ? sum_of_all(losses) : sum_of_all(losses) / sum_of_all(weights);
}

void define_losses() {
  const std::string attributes = "ignore_index reduction=mean|sum|none";
  define({
      {"NegativeLogLikelihoodLoss", "input labels weights", attributes,
       [](const Call& call) { return Tensors{negative_log_likelihood(call, call.x())}; }},
      {"SoftmaxCrossEntropyLoss", "scores labels weights", attributes,
       [](const Call& call) {
         const Tensor log_probabilities = log_softmax(call.x(), 1);
         return Tensors{negative_log_likelihood(call, log_probabilities), log_probabilities};
       },
       2},
  });
}

const ops::Family onnx_losses_family(define_losses);

}  // namespace
}  // namespace parton::onnx
