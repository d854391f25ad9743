// Finding out which ranks the others are waiting for.
#pragma once

#include <chrono>
#include <mpi.h>
#include <string>
#include <vector>

namespace parton::dist {

/// A rank that has waited for long sends each other rank a message, which only a waiting rank
/// receives. Its calls need the transport's lock.
class RollCall {
 public:
  using Duration = std::chrono::steady_clock::duration;

  /// What it remembers during one wait.
  struct Wait {
    Duration report_at = std::chrono::seconds(10);
    bool has_called = false;
  };

  /// It has the point-to-point messages of `ranks` to itself.
  explicit RollCall(MPI_Comm ranks);

  /// To be called again and again in a wait. Returns a warning if one is due, and otherwise "".
  std::string attend(Wait& wait, Duration waited);
  /// Collective. It leaves no message under way.
  void finish();

 private:
  void answer() const;
  std::vector<int> absent_ranks();

  MPI_Comm ranks_;
  int own_rank_ = 0;
  std::vector<MPI_Request> calls_;
};

}  // namespace parton::dist
