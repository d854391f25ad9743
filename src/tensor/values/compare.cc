#include <algorithm>
#include <cmath>
#include <limits>

#include <parton/compare.h>

namespace parton {

double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double infinite = std::numeric_limits<double>::infinity();
  if (actual.spec() != expected.spec()) return infinite;
  const std::vector<double> got = actual.to_vector<double>();
  const std::vector<double> wanted = expected.to_vector<double>();
  double largest = std::numeric_limits<float>::min();
  double error = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      largest = std::max(largest, std::abs(wanted[i]));
      error = std::max(error, std::abs(got[i] - wanted[i]));
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return infinite;
    }
  }
  return error / largest;
}

}  // namespace parton
