// The ranks of a job, and what they tell each other. A job of one rank needs no MPI.
#pragma once

#include <string>
#include <vector>

#include <parton/ops.h>

#include "dist/transport.h"
#include "tensor/dispatch/conversion.h"

namespace parton::dist {

/// The Session's transport, or null if no launcher started this process. Throws without a Session.
Transport* current_transport();

/// The transport, or null if this rank is alone.
inline Transport* others() { return size() > 1 ? current_transport() : nullptr; }

/// Checks that all ranks are making the same collective call, so that a mismatch gives an error,
/// not a hang or mixed-up data. `activity` completes "rank 1 is ...".
void agree(const std::string& activity);

/// If `own` is not empty on any rank, throws the lowest such rank's text on every rank.
void share_problem(const std::string& own);
/// Runs `work` on rank 0. What it throws is thrown on every rank, as an Error.
void on_first_rank(FunctionRef<void()> work);

// The rest do not agree() first. Values are sent as their bytes.

Tensor broadcast_tensor(const Tensor& x, int root);

template <class T>
std::vector<T> gather_values(const T& own) {
  std::vector<T> all(size(), own);
  if (Transport* const transport = others()) {
    transport->allgather(&own, all.data(), std::vector<std::int64_t>(size(), sizeof(T)), 1);
  }
  return all;
}

template <class T>
T broadcast_value(T value, int root = 0) {
  if (Transport* const transport = others()) transport->broadcast(&value, sizeof value, 1, root);
  return value;
}

std::string broadcast_text(std::string text);

template <class T>
std::vector<T> reduce_values(const std::vector<T>& own, Reduction reduction = Reduction::sum) {
  std::vector<T> result = own;
  if (Transport* const transport = others()) {
    transport->allreduce(own.data(), result.data(), std::ssize(own), dtype_of<T>(), reduction);
  }
  return result;
}

}  // namespace parton::dist
