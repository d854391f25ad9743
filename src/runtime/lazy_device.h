// A backend as a device: it partitions, caches and runs the graphs that threads have left pending.
#pragma once

#include <deque>
#include <mutex>

#include "partition/step.h"
#include "runtime/cached_op.h"
#include "runtime/recompiles.h"
#include "tensor/lazy/accelerator.h"

namespace parton {

class LazyDevice final : public Accelerator {
 public:
  /// Throws for a backend or an option that does not exist.
  LazyDevice(std::string_view backend, const Options& options);

  /// The device on which this thread runs operators of that placement, or null for the CPU.
  static const LazyDevice* under(const Device::Impl* placement);

  const Step& step() const { return step_; }

  Tensors launch(const Symbol& graph, const Tensors& inputs) override;
  bool has_own_memory() const override { return step_.device != nullptr; }
  /// Empties the cache. It is called when load_module() replaces this device by one with other
  /// options.
  void retire();

 private:
  /// Only the graphs that ran last keep their arenas and their packed weights.
  static constexpr std::size_t max_warm_graphs = 8;

  struct Compiled : KnownGraph {
    std::unique_ptr<CachedOp> executor;
  };

  std::shared_ptr<Compiled> compile(const Symbol& graph, const Tensors& inputs,
                                    const TensorSpecs& specs) const;
  // These need the lock.
  std::string note_recompile(Compiled& compiled);
  std::shared_ptr<Compiled> warm_up(const std::shared_ptr<Compiled>& compiled);

  const Step step_;
  std::mutex mutex_;
  OnceCache<std::string, std::shared_ptr<Compiled>> graphs_;
  std::deque<std::shared_ptr<Compiled>> warm_;
  bool has_warned_ = false;
};

}  // namespace parton
