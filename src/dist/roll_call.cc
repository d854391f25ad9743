#include "dist/roll_call.h"

#include <algorithm>
#include <thread>

#include <fmt/ranges.h>

#include "dist/mpi_calls.h"

namespace parton::dist {
namespace {

constexpr std::chrono::seconds time_to_answer{1};
constexpr int backoff = 6;

}  // namespace

RollCall::RollCall(MPI_Comm ranks) : ranks_(ranks) {
  int size = 0;
  check(MPI_Comm_rank(ranks, &own_rank_));
  check(MPI_Comm_size(ranks, &size));
  calls_.assign(size, MPI_REQUEST_NULL);
}

void RollCall::answer() const {
  for (int found = 1; found != 0;) {
    MPI_Message call = MPI_MESSAGE_NULL;
    check(MPI_Improbe(MPI_ANY_SOURCE, 0, ranks_, &found, &call, MPI_STATUS_IGNORE));
    if (found != 0) check(MPI_Mrecv(nullptr, 0, MPI_BYTE, &call, MPI_STATUS_IGNORE));
  }
}

std::vector<int> RollCall::absent_ranks() {
  std::vector<int> absent;
  for (int rank = 0; rank < std::ssize(calls_); ++rank) {
    if (!has_ended(calls_[rank])) absent.push_back(rank);
  }
  return absent;
}

std::string RollCall::attend(Wait& wait, Duration waited) {
  answer();
  if (!wait.has_called && waited >= wait.report_at - time_to_answer) {
    for (int rank = 0; rank < std::ssize(calls_); ++rank) {
      // A synchronous send ends only when it is received.
      if (rank == own_rank_ || !has_ended(calls_[rank])) continue;
      check(MPI_Issend(nullptr, 0, MPI_BYTE, rank, 0, ranks_, &calls_[rank]));
    }
    wait = {std::max(wait.report_at, waited + time_to_answer), true};
  }
  if (waited < wait.report_at) return "";
  wait = {wait.report_at * backoff};
  const std::vector<int> absent = absent_ranks();
  const bool is_first_that_waits =
      std::ranges::count_if(absent, [&](int rank) { return rank < own_rank_; }) == own_rank_;
  if (absent.empty() || !is_first_that_waits) return "";
  return fmt::format("rank {} has been waiting {} s for rank{} {}", own_rank_,
                     std::chrono::duration_cast<std::chrono::seconds>(waited).count(),
                     absent.size() == 1 ? "" : "s", fmt::join(absent, ", "));
}

void RollCall::finish() {
  const auto answer_until = [&](const auto& is_done) {
    for (; !is_done(); std::this_thread::yield()) answer();
  };
  answer_until([&] { return absent_ranks().empty(); });
  MPI_Request all_answered = MPI_REQUEST_NULL;
  check(MPI_Ibarrier(ranks_, &all_answered));
  answer_until([&] { return has_ended(all_answered); });
}

}  // namespace parton::dist
