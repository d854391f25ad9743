// An MXNet extension may override a built-in operator. The override is registered under a prefixed
// name, so that no backend or rewrite mistakes it for the built-in one. Only the readers of files
// and invoke() resolve a name to its override.
#pragma once

#include <string>
#include <string_view>

namespace parton {

inline constexpr std::string_view override_prefix = "Extension:";

/// The name under which to register an extension's operator: `name` if that is free, and otherwise
/// the prefixed form.
std::string name_for_override(const std::string& name);

/// The name of the operator that overrides this one, or else `name`.
std::string_view overridden(std::string_view name);

}  // namespace parton
