// The process's tables of operators, backends and metric collectors.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/dmlc_bridge.h"

namespace parton::registry {

using Table = dmlc_bridge::Table;

/// Enters `entry` under all of `names`, or throws if one is taken. Entries live for ever.
void add(Table table, const std::vector<std::string>& names, const std::shared_ptr<void>& entry);
void* find(Table table, std::string_view name);
/// Sorted.
std::vector<std::string> names(Table table);

/// While a transaction lives, entries that this thread adds are visible to this thread alone.
/// commit() publishes all of them or none. Without a commit they are dropped.
class Transaction {
 public:
  Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  void commit();

 private:
  struct Pending {
    Table table;
    std::string name;
    std::shared_ptr<void> entry;
  };
  friend void add(Table, const std::vector<std::string>&, const std::shared_ptr<void>&);
  friend void* find(Table, std::string_view);

  Transaction* outer_;
  std::vector<Pending> pending_;
};

}  // namespace parton::registry
