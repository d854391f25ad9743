// One version of the weights for a whole call, while other threads load or train.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <parton/tensor.h>

#include "base/process_mutex.h"

namespace parton {

class Cell;
using CellValues = std::vector<std::pair<Cell*, Tensor>>;

/// An atomic change of several cells: a snapshot sees all of it or none. While it lives, no
/// snapshot begins or ends.
class CellUpdate {
 public:
  /// Hands the cells' values to the snapshots that are open.
  explicit CellUpdate(std::vector<Cell*> cells);
  CellUpdate(const CellUpdate&) = delete;
  CellUpdate& operator=(const CellUpdate&) = delete;
  ~CellUpdate();

  struct Loan {
    Tensor value;
    bool may_overwrite;
  };
  /// The present value of one of the cells. If nobody else holds it, it may be overwritten, and the
  /// cell's readers wait until the update ends.
  static Loan borrow(Cell& cell);

  /// Stores the values, and cannot fail. `values` get the old ones in exchange, so that the caller
  /// can destroy those after the update has released its lock.
  static void store(CellValues& values);

 private:
  std::vector<Cell*> cells_;
  std::unique_lock<ProcessMutex> lock_;
};

/// While it lives, this thread reads each cell as if no other thread had stored to it since. Taking
/// one copies nothing: a writer hands the values that it replaces to the snapshots that are open.
/// One inside another has no effect.
class CellSnapshot {
 public:
  CellSnapshot();
  CellSnapshot(const CellSnapshot&) = delete;
  CellSnapshot& operator=(const CellSnapshot&) = delete;
  ~CellSnapshot();

  /// Whether another thread has stored to any cell since this thread's snapshot began.
  static bool is_behind();
  /// What this thread sees in the cell, if that is no longer the present value.
  static Tensor replaced_value(const Cell& cell);

  /// Changes all the cells or none, and shows no snapshot a part of the change. The values come
  /// from Cell::storable().
  static void store_together(CellValues values);

 private:
  friend class CellUpdate;
  struct Open;

  std::map<std::shared_ptr<const Cell>, Tensor> replaced_;
  std::atomic<bool> is_behind_{false};
};

}  // namespace parton
