#include <parton/calibration.h>

#include "base/error.h"
#include "partition/loans.h"

namespace parton {
namespace {

constexpr std::string_view loader_name_start = "<DataLoader ";

}  // namespace

Calibration::Calibration(const data::DataLoader& loader)
    : loader_(std::make_shared<const data::DataLoader>(loader)),
      name_(fmt::format("{}{}>", loader_name_start, next_loan_number())) {}

const std::string& Calibration::lent_name() const {
  lend(name_, loader_);
  return name_;
}

std::shared_ptr<const data::DataLoader> Calibration::loader_of(std::string_view text) {
  if (!text.starts_with(loader_name_start)) return nullptr;
  const std::shared_ptr<const void> loader = find_loan(text);
  require(loader != nullptr,
          "an earlier call has used up this Calibration; to use one twice, keep it in a variable");
  return std::static_pointer_cast<const data::DataLoader>(loader);
}

}  // namespace parton
