#include "base/registry.h"

#include <mutex>
#include <shared_mutex>
#include <utility>

#include "base/error.h"

namespace parton::registry {
namespace {

thread_local Transaction* open_transaction = nullptr;

std::shared_mutex& mutex() {
  static std::shared_mutex instance;
  return instance;
}

void require_free(Table table, const std::string& name, const void* holder) {
  require(holder == nullptr, "{} named '{}' is already registered",
          table == Table::operators  ? "an operator"
          : table == Table::backends ? "a backend"
                                     : "a collector",
          name);
}

}  // namespace

void add(Table table, const std::vector<std::string>& names, const std::shared_ptr<void>& entry) {
  if (open_transaction == nullptr) {
    Transaction alone;
    add(table, names, entry);
    alone.commit();
    return;
  }
  for (const std::string& name : names) require_free(table, name, find(table, name));
  for (const std::string& name : names) open_transaction->pending_.push_back({table, name, entry});
}

void* find(Table table, std::string_view name) {
  for (const Transaction* open = open_transaction; open != nullptr; open = open->outer_) {
    for (const Transaction::Pending& pending : open->pending_) {
      if (pending.table == table && pending.name == name) return pending.entry.get();
    }
  }
  const std::shared_lock lock(mutex());
  return dmlc_bridge::registry_find(table, std::string(name));
}

std::vector<std::string> names(Table table) {
  const std::shared_lock lock(mutex());
  return dmlc_bridge::registry_names(table);
}

Transaction::Transaction() : outer_(std::exchange(open_transaction, this)) {}

Transaction::~Transaction() { open_transaction = outer_; }

void Transaction::commit() {
  const std::unique_lock lock(mutex());
  for (const Pending& pending : pending_) {
    require_free(pending.table, pending.name,
                 dmlc_bridge::registry_find(pending.table, pending.name));
  }
  for (Pending& pending : pending_) {
    dmlc_bridge::registry_add(pending.table, pending.name, std::move(pending.entry));
  }
  pending_.clear();
}

}  // namespace parton::registry
