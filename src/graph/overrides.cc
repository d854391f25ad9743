#include "graph/overrides.h"

#include <atomic>

#include <parton/operator.h>

namespace parton {
namespace {

std::atomic<bool> may_have_overrides = false;  // Until it is set, overridden() looks nothing up.

}  // namespace

std::string name_for_override(const std::string& name) {
  const OpSchema* const present = find_operator(name);
  if (present == nullptr) return name;
  may_have_overrides = true;
  return std::string(override_prefix) + present->name;
}

std::string_view overridden(std::string_view name) {
  const OpSchema* const original = may_have_overrides ? find_operator(name) : nullptr;
  const OpSchema* const replacement =
      original == nullptr ? nullptr : find_operator(std::string(override_prefix) + original->name);
  return replacement == nullptr ? name : replacement->name;
}

}  // namespace parton
