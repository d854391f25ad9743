// Updating parameters from their gradients.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include <parton/data.h>
#include <parton/io.h>
#include <parton/parameter.h>

namespace parton {

/// What the learning rate is multiplied by in an update. The first update is number 1.
using Schedule = std::function<double(std::int64_t update)>;

namespace schedule {

/// Multiplies by `factor` after every `updates`.
PARTON_API Schedule Factor(std::int64_t updates, double factor);
/// Multiplies by `factor` after each of these updates.
PARTON_API Schedule MultiFactor(std::vector<std::int64_t> milestones, double factor);
/// Falls from 1 to `last` over `updates`, as (1 - t)^power.
PARTON_API Schedule Poly(std::int64_t updates, double power = 2, double last = 0);
/// Falls from 1 to `last` over `updates`, along half a cosine.
PARTON_API Schedule Cosine(std::int64_t updates, double last = 0);
/// Rises in a line to 1 over `updates`, and then starts `after`, if there is one.
PARTON_API Schedule Warmup(std::int64_t updates, Schedule after = {});

}  // namespace schedule

/// An optimizer, and its state for each parameter. For a 16-bit parameter, the state and a master
/// copy of the weight are in float32. One thread at a time may use it.
class PARTON_API Trainer {
 public:
  /// The optimizers are MXNet's, with its defaults, but for "adamw", whose formula is PyTorch's.
  /// All take learning_rate, wd, rescale_grad, clip_gradient and clip_global_norm (for those two, 0
  /// or less is "off"), and:
  ///  - "sgd" and "nag": momentum
  ///  - "adam" and "adamw": beta1, beta2, epsilon
  ///  - "rmsprop": gamma1, epsilon
  ///  - "adagrad": eps
  Trainer(ParameterDict params, std::string_view optimizer, const Options& settings = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  virtual ~Trainer();

  /// Updates each parameter that has had a backward pass since the last step, from its gradient
  /// divided by `batch_size`. Throws if no parameter has. A step that fails changes nothing.
  virtual void step(std::int64_t batch_size);
  /// The global L2 norm of the latest step's gradients, of shape (1): after their division by the
  /// batch size, and before clipping. If it is not finite, that step changed no parameter and no
  /// state. Throws unless clip_global_norm is set. Only reading its value waits for a device.
  Tensor gradient_norm() const;

  /// The rate of the next update, with the schedule applied.
  double learning_rate() const;
  /// The rate that the schedule, if any, multiplies.
  void set_learning_rate(double rate);
  /// An empty schedule means a constant rate. Checkpoints do not hold the schedule.
  void set_schedule(Schedule schedule);
  /// How many steps there have been, those before a loaded checkpoint included.
  std::int64_t num_updates() const;

  /// One file with the parameters, the optimizer's state, the rate and the state of the random
  /// generator. A failure leaves an earlier file whole.
  virtual void save_checkpoint(const std::filesystem::path& file) const;
  /// Restores a checkpoint, so that the run goes on as if it had not stopped. If it throws, nothing
  /// has changed.
  virtual void load_checkpoint(const std::filesystem::path& file);
  /// The same with the loader's place, so that a run can go on in mid-epoch. Save after a step:
  /// the batch in hand counts as done. Loading throws for a file that has no place, or one that
  /// DataLoader::check_place() refuses.
  virtual void save_checkpoint(const std::filesystem::path& file,
                               const data::DataLoader& loader) const;
  virtual void load_checkpoint(const std::filesystem::path& file, data::DataLoader& loader);

 protected:
  /// The parameters that it trains. Tied parameters are listed once.
  ParameterDict parameters() const;
  /// The gradient of each of parameters(). It is undefined if no backward pass has reached the
  /// parameter since the last step.
  Tensors new_gradients() const;
  /// A step with the given gradients. step() is this with new_gradients().
  void update(const Tensors& gradients, std::int64_t batch_size);

  /// What a checkpoint holds, without the file.
  NamedTensors state() const;
  void set_state(const NamedTensors& arrays);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace parton
