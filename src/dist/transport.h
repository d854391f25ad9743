// The wrapper around MPI. A mutex serializes the threads that call it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <parton/dist.h>

namespace parton::dist {

/// Whether MPI is running, or a launcher such as mpirun started this process.
bool is_launched();

/// A sum over all ranks that goes on while the caller does something else.
struct Transfer {
  DType dtype;
  std::vector<std::byte> own{};
  std::vector<std::byte> sums{};
};

/// An initialized MPI. Every call but start_sum() blocks until it is complete.
class Transport {
 public:
  /// `before_finalize` is called if the program itself ends MPI, while MPI still works.
  explicit Transport(void (*before_finalize)());
  /// Without finish(), MPI is left as it is.
  ~Transport();
  /// Collective. Any later call throws. It also finalizes MPI, if this object initialized it and
  /// `may_finalize` is set.
  void finish(bool may_finalize);
  bool is_finished() const;
  /// Ends every process of the job.
  [[noreturn]] static void abort();

  struct Place {
    int rank = 0;
    int size = 1;
  };
  Place in_job() const;
  Place on_host() const;

  void allreduce(const void* own, void* result, std::int64_t count, DType dtype,
                 Reduction reduction);
  void broadcast(void* elements, std::int64_t count, std::size_t element_bytes, int root);
  /// `counts` has one entry for each rank.
  void allgather(const void* own, void* all, std::span<const std::int64_t> counts,
                 std::size_t element_bytes);
  void allgather_on_host(const void* own, void* all, std::size_t bytes);

  /// Collective. Transfers on one channel must start in one order on all ranks, but need no order
  /// against other calls.
  int open_channel();
  /// Starts an allreduce without blocking. The buffers are kept alive until it is done, even if
  /// nobody waits for it.
  void start_sum(int channel, const std::shared_ptr<Transfer>& transfer);
  void wait(const Transfer& transfer);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace parton::dist
