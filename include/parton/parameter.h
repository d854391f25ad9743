// Parameters: the only values that change.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <parton/hook.h>
#include <parton/initializer.h>
#include <parton/tensor.h>

namespace parton {

/// The optional arguments of Block::param().
struct ParameterOptions {
  Initializer init{};  ///< If set, it overrides the one passed to initialize().
  DType dtype = DType::float32;
  bool differentiable = true;  ///< False for what must not be trained, such as statistics.
  bool keeps_float32 = false;  ///< Stays float32 when the block is cast to 16 bits.
};

/// A weight or a state of a block, which makes it with Block::param(). Threads may read and set it
/// at once. A call of a block sees all parameters as they were when it began, whatever other
/// threads set, load or step meanwhile.
class PARTON_API Parameter {
 public:
  Parameter(const Parameter&) = delete;
  Parameter& operator=(const Parameter&) = delete;
  ~Parameter();

  /// Its name within its block.
  const std::string& name() const;
  /// A deferred extent, which the first call will infer, is -1.
  Shape shape() const;
  DType dtype() const;
  /// False until it is initialized or loaded, and while its shape is deferred.
  bool has_data() const;
  /// Whether it can have a gradient at all, whatever grad_req() is.
  bool is_differentiable() const;

  /// A snapshot: later updates do not show in it. Inside a forward, it stands for the parameter,
  /// and the first operator that takes it as a weight infers a deferred shape.
  Tensor data() const;
  /// Like data(), but a 16-bit value is cast to float32 if `x` is float32. The hpu backend folds
  /// that cast away, and keeps the weight in 16 bits.
  Tensor data_for(const Tensor& x) const;
  /// A snapshot of the gradient, which is zero before any backward pass. Throws if grad_req() is
  /// null.
  Tensor grad() const;
  /// Clears the gradient. Needed between steps only under GradReq::add.
  void zero_grad();
  /// At first, write for a differentiable floating-point parameter, and otherwise null.
  GradReq grad_req() const;
  /// Throws for anything but null if the parameter is not differentiable.
  void set_grad_req(GradReq request);
  /// Whether Block::freeze() has frozen this parameter, or one that it is tied to. Meanwhile
  /// grad_req() is null, and set_grad_req() takes effect after unfreezing. A forward may ask this
  /// of a parameter that is not differentiable, and is traced again when the answer changes.
  bool is_frozen() const;

  /// What a Trainer's learning rate and weight decay are multiplied by for this parameter.
  double lr_mult() const;
  double wd_mult() const;
  void set_lr_mult(double factor);
  void set_wd_mult(double factor);

  /// Throws unless `value` has the parameter's type and fits its shape. A value that is placed in
  /// a device's own memory places the parameter there.
  void set_data(const Tensor& value);
  /// Moves the present value and all later ones to `device`, as Tensor::to() does.
  void to(const Device& device);
  /// Completes a deferred shape by hand, where no operator can infer it.
  void set_shape(const Shape& shape);

  /// Uses its own initializer if it has one, then `init`, then init::Uniform(). A parameter that
  /// is initialized already stays as it is, unless `force` is set.
  void initialize(const Initializer& init = {}, bool force = false);
  /// From now on the two are one parameter, with `source`'s value. Their shapes must fit.
  void tie_to(Parameter& source);
  /// Whether the two are the same parameter, or tied.
  bool is_tied_to(const Parameter& other) const;

  struct Impl;
  explicit Parameter(std::unique_ptr<Impl> impl);
  /// For the library's own use.
  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

/// Parameters by path, such as "encoder.0.weight": a block's own first, then each child's, in the
/// order in which they were added. It shares their ownership. A tied parameter is listed under each
/// of its paths.
class PARTON_API ParameterDict {
 public:
  /// `for (const auto& [path, parameter] : dict) parameter->data();`
  using Entry = std::pair<std::string, std::shared_ptr<Parameter>>;

  ParameterDict() = default;
  explicit ParameterDict(std::vector<Entry> entries) : entries_(std::move(entries)) {}

  /// Throws, with the nearest path, if there is none such.
  Parameter& at(std::string_view path) const;
  bool contains(std::string_view path) const;
  std::size_t size() const { return entries_.size(); }
  std::vector<std::string> paths() const;
  /// The parameter at `path`, or all those of the child at `path`, or all for an empty path. In a
  /// SymbolBlock with MXNet's names, "fc1" covers "fc1_weight" too. Throws if there are none.
  ParameterDict under(std::string_view path) const;

  /// Calls `hook` during each backward pass that reaches any of these parameters, as soon as all
  /// their gradients are complete; a hybridized block's backward graph is split at that point. The
  /// hook gets what grad() will give after the pass, or an undefined tensor where that is zero or
  /// the pass does not reach the parameter. If it throws, the pass fails.
  HookHandle register_gradient_hook(std::function<void(const Tensors& gradients)> hook) const;

  std::vector<Entry>::const_iterator begin() const { return entries_.begin(); }
  std::vector<Entry>::const_iterator end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace parton
