// The backend's options.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <parton/backend.h>

namespace parton::quantize {

using Index = std::int64_t;

enum class Mode { int8, dynamic, w8, w4 };
enum class RangeMethod { minmax, percentile, entropy, mse };

void declare_options(Backend& backend);

struct Settings {
  /// Throws for an option that would have no effect, and for a value out of range.
  explicit Settings(const Options& options);

  Mode mode = Mode::dynamic;
  std::string calibration;  ///< A file's name, a Calibration's text, or empty.
  RangeMethod ranges = RangeMethod::mse;
  double percentile = 99.999;
  Index group_size = 0;             ///< 0 in the modes that have a scale for each output.
  std::optional<double> tolerance;  ///< Set under `verify`.
};

/// The groups of w8, unless the options say otherwise.
inline constexpr Index usual_w8_group = 64;

}  // namespace parton::quantize
