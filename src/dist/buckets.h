// Summing gradients over the ranks, in buckets that start while the backward pass still runs.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "dist/transport.h"

namespace parton::dist {

/// In each training step, every rank starts every bucket exactly once and in the same order, from a
/// backward pass or else from the step. So the ranks stay matched whichever parameters their passes
/// reach. A bucket whose gradients change after it has started is sent again.
class Buckets {
 public:
  /// The parameters must be alike on all ranks.
  Buckets(const ParameterDict& parameters, const TrainerOptions& options, int channel);
  Buckets(const Buckets&) = delete;
  Buckets& operator=(const Buckets&) = delete;
  ~Buckets();

  /// Collective. The sums of `gradients`, which has an entry for each parameter. A sum is undefined
  /// where every rank's term is, and in float32 where they have 16 bits.
  Tensors sum(const Tensors& gradients, StepReport& report);
  /// Collective. Completes the transfers that some ranks may have started, so that the channel is
  /// free.
  void abandon();

 private:
  struct Member {
    std::size_t parameter;
    TensorSpec spec;
    std::size_t offset;  // In the bucket, in bytes.
    Tensor latest{};     // From this step's backward passes.
    Tensor sent{};
    /// Where its gradient last was. The update runs there, so that it rounds alike on all ranks.
    std::optional<Device> device{};
  };
  struct Bucket {
    std::shared_ptr<Transfer> transfer;
    std::vector<Member> members{};
    int passes = 0;
    int passes_expected = 1;  // As many as in the last step, where gradients accumulate.
  };

  void note_pass(Bucket& bucket, const Tensors& gradients);
  void start(Bucket& bucket) const;
  void start_the_rest();

  int channel_;
  std::vector<Bucket> buckets_;
  std::size_t started_ = 0;
  std::vector<HookHandle> hooks_;
};

}  // namespace parton::dist
