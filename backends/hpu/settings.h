// The backend's options.
#pragma once

#include <set>
#include <string>

#include <parton/backend.h>

namespace parton::hpu {

/// Under a bfloat16 policy, a matrix product rounds its factors and keeps its float32 sums. Any
/// other operator that is listed rounds its results.
bool is_matrix_product(std::string_view op);

struct Settings {
  /// Declares the options, with the defaults that PARTON_BF16_CONVERSION asks for.
  static void declare(Backend& backend);
  /// Throws for a policy that names what is no operator.
  static Settings from(const Options& options);

  /// Whether the policy lists any operator but `op` that rounds its results.
  bool rounds_results_besides(std::string_view op) const;

  bool winograd = true;
  int max_vector_bits = 512;
  bool dot_products = true;
  bool allow_op_override = true;
  bool pack_ahead = true;
  bool tune = false;
  bool flush_subnormals = true;
  std::set<std::string, std::less<>> bfloat16_ops{};
};

}  // namespace parton::hpu
