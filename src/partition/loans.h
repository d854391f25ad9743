// Objects that an option refers to by name, such as a Calibration. Options hold only text, so this
// table keeps each object alive until a step takes it over.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <parton/options.h>

namespace parton {

/// A unique number, from which to make an object's name.
std::uint64_t next_loan_number();

/// Keeps the object until a step takes it.
void lend(const std::string& name, const std::shared_ptr<const void>& object);

/// The objects that these options name. The table no longer keeps them alive.
std::vector<std::shared_ptr<const void>> take_loans(const Options& options);

/// Null if the object is gone.
std::shared_ptr<const void> find_loan(std::string_view name);

}  // namespace parton
