#include "tensor/values/cell_snapshot.h"

#include <pthread.h>

#include "base/process_mutex.h"
#include "tensor/tracing/captures.h"
#include "tensor/values/cell.h"

namespace parton {
namespace {

thread_local CellSnapshot* own_snapshot = nullptr;

}  // namespace

struct CellSnapshot::Open {
  static Open& get() {
    static Open& open = *new Open;  // Outlives static blocks.
    return open;
  }

  // A forked child has only the thread that forked.
  Open() {
    pthread_atfork(nullptr, nullptr, [] {
      std::erase_if(get().snapshots, [](CellSnapshot* open) { return open != own_snapshot; });
    });
  }

  ProcessMutex mutex;
  std::vector<CellSnapshot*> snapshots;
};

CellSnapshot::CellSnapshot() {
  if (own_snapshot != nullptr) return;
  const std::lock_guard lock(Open::get().mutex);
  Open::get().snapshots.push_back(this);
  own_snapshot = this;
}

CellSnapshot::~CellSnapshot() {
  if (own_snapshot != this) return;
  own_snapshot = nullptr;
  const std::lock_guard lock(Open::get().mutex);
  std::erase(Open::get().snapshots, this);
}

bool CellSnapshot::is_behind() { return own_snapshot != nullptr && own_snapshot->is_behind_; }

Tensor CellSnapshot::replaced_value(const Cell& cell) {
  if (!is_behind()) return {};
  const Captures::Pause unwatched;
  const std::lock_guard lock(Open::get().mutex);
  const auto found = own_snapshot->replaced_.find(cell.shared_from_this());
  return found == own_snapshot->replaced_.end() ? Tensor() : found->second;
}

void CellSnapshot::store_together(CellValues values) {
  std::vector<Cell*> cells;
  for (const auto& [cell, value] : values) cells.push_back(cell);
  const CellUpdate update(std::move(cells));
  CellUpdate::store(values);
}

CellUpdate::CellUpdate(std::vector<Cell*> cells)
    : cells_(std::move(cells)), lock_(CellSnapshot::Open::get().mutex) {
  const Captures::Pause unwatched;
  for (CellSnapshot* snapshot : CellSnapshot::Open::get().snapshots) {
    if (snapshot == own_snapshot) continue;
    snapshot->is_behind_ = true;
    for (Cell* const cell : cells_) {
      snapshot->replaced_.try_emplace(cell->shared_from_this(), cell->present_value());
    }
  }
}

CellUpdate::~CellUpdate() {
  for (Cell* const cell : cells_) cell->end_loan();
}

CellUpdate::Loan CellUpdate::borrow(Cell& cell) { return cell.lend(); }

void CellUpdate::store(CellValues& values) {
  const Captures::Pause unwatched;
  for (auto& [cell, value] : values) {
    if (own_snapshot != nullptr) own_snapshot->replaced_.erase(cell->shared_from_this());
    cell->exchange(value);
  }
}

}  // namespace parton
