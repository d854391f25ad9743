// Calibration samples, for a backend such as `quantize`. See docs/quantization.md.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <parton/data.h>

namespace parton {

/// A DataLoader as the value of an option: `{{"calibration", Calibration(loader)}}`. A batch starts
/// with the model's inputs; any tensors after those, such as labels, are ignored.
class PARTON_API Calibration {
 public:
  /// Keeps a copy of the loader. The first hybridize() or optimize_for() that gets the option keeps
  /// that copy alive, so a temporary Calibration will do. To pass the option to a second call, keep
  /// this object alive.
  explicit Calibration(const data::DataLoader& loader);

  /// The option's text, which has a meaning only in this process.
  operator std::string_view() const { return lent_name(); }

  /// For a backend: the loader that an option's text names, or null if it is other text, such as a
  /// file's name. Throws if the loader is gone.
  static std::shared_ptr<const data::DataLoader> loader_of(std::string_view text);

 private:
  const std::string& lent_name() const;

  std::shared_ptr<const data::DataLoader> loader_;
  std::string name_;
};

}  // namespace parton
