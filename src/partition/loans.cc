#include "partition/loans.h"

#include <atomic>
#include <map>
#include <mutex>

#include "base/process_mutex.h"

namespace parton {
namespace {

struct Loan {
  std::weak_ptr<const void> object;
  std::shared_ptr<const void> until_taken;
};

struct Loans {
  ProcessMutex mutex;
  std::map<std::string, Loan, std::less<>> by_name;
};

Loans& all_loans() {
  static auto* const loans = new Loans;  // Never destroyed: its objects may need other statics.
  return *loans;
}

}  // namespace

std::uint64_t next_loan_number() {
  static std::atomic<std::uint64_t> count;
  return ++count;
}

void lend(const std::string& name, const std::shared_ptr<const void>& object) {
  Loans& loans = all_loans();
  const std::lock_guard lock(loans.mutex);
  std::erase_if(loans.by_name, [](const auto& entry) { return entry.second.object.expired(); });
  loans.by_name[name] = {object, object};
}

std::vector<std::shared_ptr<const void>> take_loans(const Options& options) {
  std::vector<std::shared_ptr<const void>> taken;
  Loans& loans = all_loans();
  const std::lock_guard lock(loans.mutex);
  for (const auto& [key, text] : options) {
    const auto found = loans.by_name.find(text);
    if (found == loans.by_name.end()) continue;
    taken.push_back(found->second.object.lock());
    found->second.until_taken = nullptr;
  }
  return taken;
}

std::shared_ptr<const void> find_loan(std::string_view name) {
  Loans& loans = all_loans();
  const std::lock_guard lock(loans.mutex);
  const auto found = loans.by_name.find(name);
  return found != loans.by_name.end() ? found->second.object.lock() : nullptr;
}

}  // namespace parton
