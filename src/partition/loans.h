// Objects that options name. Options hold only text, so something else has to keep those alive.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <parton/options.h>

namespace parton {

/// For a name that no other object gets.
std::uint64_t next_loan_number();

/// Keeps the object until a step takes it.
void lend(const std::string& name, const std::shared_ptr<const void>& object);

/// The objects that these options name. From now on, only their holders keep them alive.
std::vector<std::shared_ptr<const void>> take_loans(const Options& options);

/// Null if the object is gone.
std::shared_ptr<const void> find_loan(std::string_view name);

}  // namespace parton
