// Finding out which ranks the others are waiting for.
#pragma once

#include <chrono>
#include <mpi.h>
#include <string>
#include <vector>

namespace parton::dist {

/// A rank that has waited for long sends each other rank a message, which a rank receives only
/// while it waits too. Those that do not receive it are the late ones. Callers hold the transport's
/// lock.
class RollCall {
 public:
  using Duration = std::chrono::steady_clock::duration;

  /// The state of one wait.
  struct Wait {
    Duration report_at = std::chrono::seconds(10);
    bool has_called = false;
  };

  /// Nothing else may send point-to-point messages on `ranks`.
  explicit RollCall(MPI_Comm ranks);

  /// Call it repeatedly during a wait. Returns a warning if one is due, and otherwise "".
  std::string attend(Wait& wait, Duration waited);
  /// Collective. Receives every message that is still under way.
  void finish();

 private:
  void answer() const;
  std::vector<int> absent_ranks();

  MPI_Comm ranks_;
  int own_rank_ = 0;
  std::vector<MPI_Request> calls_;
};

}  // namespace parton::dist
