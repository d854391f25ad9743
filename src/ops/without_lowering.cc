// Only running an operator's lower() shows whether it has a lowering, so those without one are
// listed here. The table test of lowerings keeps the list true.
#include <parton/lowering.h>

namespace parton {

std::vector<std::string_view> operators_without_lowering() {
  // clang-format off
  return {
      "CTCLoss", "ROIPooling", "_cond", "_contrib_DeformablePSROIPooling",
      "_contrib_MultiBoxDetection", "_contrib_MultiBoxTarget", "_contrib_MultiProposal",
      "_contrib_PSROIPooling", "_contrib_Proposal", "_contrib_ROIAlign", "_contrib_RROIAlign",
      "_contrib_allclose", "_contrib_bipartite_matching", "_contrib_boolean_mask",
      "_contrib_box_nms", "_contrib_fft", "_contrib_hawkesll", "_contrib_ifft", "_foreach",
      "_linalg_det", "_linalg_gelqf", "_linalg_inverse", "_linalg_potrf", "_linalg_potri",
      "_linalg_slogdet", "_linalg_syevd", "_linalg_trsm", "_mkldnn_weights", "_npi_det",
      "_npi_slogdet", "_random_gamma", "_random_gamma_like", "_random_generalized_negative_binomial",
      "_random_generalized_negative_binomial_like", "_random_negative_binomial",
      "_random_negative_binomial_like", "_random_poisson", "_random_poisson_like",
      "_random_randint", "_sample_gamma", "_sample_generalized_negative_binomial",
      "_sample_multinomial", "_sample_negative_binomial", "_sample_poisson", "_shuffle",
      "_while_loop", "digamma", "erfinv", "gamma", "gammaln", "onnx.If", "onnx.Loop", "onnx.dynamic",
      "onnx.shape_formula"};
  // clang-format on
}

}  // namespace parton
