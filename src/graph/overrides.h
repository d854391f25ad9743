// An MXNet extension may define an operator anew. Its own gets another name, so that no backend and
// no rewrite takes it for the built-in one, and only files and invoke() are led to it.
#pragma once

#include <string>
#include <string_view>

namespace parton {

inline constexpr std::string_view override_prefix = "Extension:";

/// The name under which to register an operator that is to be called as `name`, taken or not.
std::string name_for_override(const std::string& name);

/// The name of the operator that overrides this one, or else `name`.
std::string_view overridden(std::string_view name);

}  // namespace parton
