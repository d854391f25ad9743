// Data-parallel training on MPI. It is a library of its own: `pkg-config --libs parton-mpi`.
//
// A call that is marked collective must be made by every rank, in the same order, from one thread
// at a time. If ranks make different calls, each gets an Error that says which.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include <parton/data.h>
#include <parton/metric.h>
#include <parton/trainer.h>

namespace parton::dist {

/// Joins the job that mpirun started, or else starts a job of a single rank. Construct one Session
/// at the start of main(); everything else here throws without it. It sets num_threads() to this
/// rank's share of the host, and gives the rank dropout masks of its own. An MPI that is running
/// already is used, and left running. If the program calls MPI_Finalize() meanwhile, the job ends
/// there.
class PARTON_API Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  /// Waits for the other ranks. During stack unwinding, or while the others wait for this rank in a
  /// collective call, it does not wait: the whole job then fails when this process exits.
  ~Session();

 private:
  int exceptions_at_start_;
};

/// This process's number, from 0 to below size().
PARTON_API int rank();
PARTON_API int size();
/// The same among the ranks on this host.
PARTON_API int local_rank();
PARTON_API int local_size();

// These are collective. No gradient passes through them. A tensor may have 2^31 - 1 elements.

enum class Reduction { sum, mean, min, max };

/// Combines the ranks' tensors element by element. They must have one shape and type. Only floats
/// have a mean, and booleans have no sum. A NaN on any rank is the result.
PARTON_API Tensor allreduce(const Tensor& x, Reduction reduction = Reduction::sum);
/// What the metric would be if it had seen every rank's samples. `metric` is not changed.
PARTON_API double allreduce(const metric::Metric& metric);
/// The tensor of rank `root`. The others may pass anything, an undefined tensor too.
PARTON_API Tensor broadcast(const Tensor& x, int root = 0);
/// The ranks' tensors in rank order, concatenated along the first axis. Only that axis may differ
/// among them.
PARTON_API Tensor allgather(const Tensor& x);
/// Returns when every rank has called it.
PARTON_API void barrier();

/// Samples that this rank alone has.
struct Shard {
  data::Dataset samples;
};
/// This rank's data::ImageRecordPart() of a ".rec" file.
PARTON_API Shard ImageRecordShard(const std::filesystem::path& file, int channels = 3);

/// Gives each rank its share of every batch, so `batch_size` counts the samples of all ranks. Each
/// rank gets equally many batches, and each sample is in one of them; a share may be empty.
/// Making one, and starting an epoch, are collective.
class PARTON_API DataLoader : public data::DataLoader {
 public:
  /// Every rank has the whole dataset. The batches are those that a data::DataLoader would give
  /// rank 0, whatever the number of ranks.
  DataLoader(const data::Dataset& dataset, std::int64_t batch_size,
             const data::LoaderOptions& options = {});
  /// Each rank shuffles its own samples, and contributes to each batch in proportion to the size of
  /// its shard.
  DataLoader(const Shard& shard, std::int64_t batch_size, const data::LoaderOptions& options = {});

 protected:
  std::uint64_t epoch_key(std::uint64_t drawn) const override;

 private:
  static std::vector<Span> shares_of_whole(std::int64_t samples, std::int64_t batch_size,
                                           const data::LoaderOptions& options);
  static std::vector<Span> shares_of_shards(std::int64_t own_samples, std::int64_t batch_size,
                                            const data::LoaderOptions& options);

  bool has_own_order_;
};

/// How gradients travel.
struct TrainerOptions {
  /// Gradients are fused until a bucket holds this much. With 0, each has a bucket of its own.
  std::size_t bucket_bytes = std::size_t{4} << 20;
  bool bf16 = false;  ///< Send gradients as bfloat16, which rounds them and their sums.
};

/// What the latest step exchanged. In a job of one rank, all but `samples` are zero.
struct StepReport {
  std::int64_t samples = 0;  ///< Of all ranks.
  int buckets = 0;
  int started_in_backward = 0;  ///< Buckets under way before step() was called.
  int repeated = 0;             ///< Buckets sent again, as a gradient changed later.
  std::size_t bytes = 0;        ///< Of gradients and statistics, as this rank handed them to MPI.
};

/// Keeps every rank's model the same. Each step is the one that a single process would take on all
/// ranks' samples, except that BatchNorm, unlike SyncBatchNorm, normalizes each rank's samples
/// separately.
class PARTON_API Trainer : public parton::Trainer {
 public:
  /// Collective. It ends with broadcast().
  Trainer(ParameterDict params, std::string_view optimizer, const Options& settings = {},
          const TrainerOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer() override;

  /// Collective. Gives every rank the parameters, optimizer state and learning rate of rank 0, as
  /// is needed after changing them by hand. A parameter with a deferred shape is sent once that is
  /// known. If the models differ, every rank gets an Error that names the first parameter that
  /// differs.
  void broadcast();

  /// Collective. `batch_size` counts this rank's samples; with 0, it needs no backward pass. The
  /// sum of the ranks' gradients is divided by the sum of their counts. Running statistics that
  /// have changed are averaged, weighted by those counts. Parameter::grad() stays this rank's own.
  void step(std::int64_t batch_size) override;
  StepReport last_step() const;

  /// Rank 0 writes the file, in the format of a plain Trainer. The other ranks do nothing.
  void save_checkpoint(const std::filesystem::path& file) const override;
  /// Collective. Rank 0 reads the file and shares its contents, but the others keep their random
  /// seeds. Any number of ranks may have written it.
  void load_checkpoint(const std::filesystem::path& file) override;
  /// The same with a loader's place. To resume a loader of shards in mid-epoch, the number of ranks
  /// must be the same.
  void save_checkpoint(const std::filesystem::path& file,
                       const data::DataLoader& loader) const override;
  void load_checkpoint(const std::filesystem::path& file, data::DataLoader& loader) override;

 private:
  struct Replica;

  void share_checkpoint();

  std::unique_ptr<Replica> replica_;
};

}  // namespace parton::dist
