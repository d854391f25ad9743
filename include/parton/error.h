// Errors and warnings.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <parton/visibility.h>

namespace parton {

/// Base of everything that the library throws. It never aborts on a caller's mistake.
class PARTON_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An allocation failed. The call that threw can be retried.
class PARTON_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// A backend failed to run a subgraph. Parton never falls back to the CPU after such a failure.
class PARTON_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// An input holds an invalid value, such as a label that names no class. It is the caller's mistake
/// even where a backend finds it.
class PARTON_API InvalidValue : public Error {
 public:
  using Error::Error;
};

/// The end of a message about an unknown name: "; did you mean 'x'?" if a candidate is close to it,
/// and otherwise nothing.
PARTON_API std::string suggest(std::string_view name, const std::vector<std::string>& candidates);

/// Receives warnings. It may be called from any thread.
using WarningHandler = std::function<void(const std::string& message)>;

/// Sends warnings to `handler`, or to standard error if it is empty. Returns the one it replaces.
PARTON_API WarningHandler set_warning_handler(WarningHandler handler);

/// Reports something that is allowed but probably not intended.
PARTON_API void warn(const std::string& message);

}  // namespace parton
