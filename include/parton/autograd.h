// Recording, modes and gradients.
#pragma once

#include <functional>

#include <parton/tensor.h>

namespace parton::autograd {

/// Whether this thread is in training mode, where dropout drops and BatchNorm uses and records
/// batch statistics. A hybridized forward that asks is traced once for each mode.
PARTON_API bool is_training();
/// Whether this thread's operators are recorded for backward(). Inside a hybridized forward it is
/// an error to ask, or to change it: one trace serves recorded and unrecorded calls.
PARTON_API bool is_recording();

/// Puts this thread in one mode while it lives.
class PARTON_API ModeScope {
 public:
  explicit ModeScope(bool training);
  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope();

 private:
  bool was_training_;
};

/// Training mode without recording, as for sampling through dropout.
struct TrainMode : ModeScope {
  TrainMode() : ModeScope(true) {}
};

/// Prediction mode, which leaves recording as it is.
struct PredictMode : ModeScope {
  PredictMode() : ModeScope(false) {}
};

/// Switches this thread's recording on or off, and sets its mode, while it lives.
class PARTON_API RecordScope : public ModeScope {
 public:
  RecordScope(bool recording, bool training);
  ~RecordScope();

 private:
  bool was_recording_;
};

/// Records operators for backward() while it lives, by default in training mode.
struct Record : RecordScope {
  Record() : Record(true) {}
  explicit Record(bool training) : RecordScope(true, training) {}
};

/// Stops recording while it lives, by default in prediction mode.
struct Pause : RecordScope {
  Pause() : Pause(false) {}
  explicit Pause(bool training) : RecordScope(false, training) {}
};

/// The optional arguments of backward() and grad().
struct BackwardOptions {
  Tensors head_grads{};       ///< One for each head. By default, and where undefined, all ones.
  bool retain_graph = false;  ///< Keep what was recorded, for another backward pass.
  bool create_graph = false;  ///< For higher-order gradients. Implies retain_graph.
};

/// Computes the gradients of `heads`, such as a loss, and stores them in every parameter and every
/// tensor with attach_grad() that the heads depend on. It uses the values that the forward pass
/// saw. If it throws, no gradient has changed.
PARTON_API void backward(const Tensors& heads, const BackwardOptions& options = {});

/// Returns the gradients for `variables`, which are attached tensors, parameters' data or recorded
/// results, and stores nothing.
PARTON_API Tensors grad(const Tensors& heads, const Tensors& variables,
                        const BackwardOptions& options = {});

/// Maps the outputs' gradients to those of the inputs. An undefined gradient counts as zero.
using BackwardFunction = std::function<Tensors(const Tensors& output_grads)>;

/// Returns `outputs`, recorded as a function of `inputs` with the given gradient. It is for eager
/// code; a hybridized forward needs a registered operator.
PARTON_API Tensors with_gradient(const Tensors& inputs, const Tensors& outputs,
                                 BackwardFunction backward);

}  // namespace parton::autograd
