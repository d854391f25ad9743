// Tensors, and the one call through which every operator is applied.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <parton/device.h>
#include <parton/function_ref.h>
#include <parton/options.h>
#include <parton/shape.h>

namespace parton {

/// What a backward pass does with a gradient: replace the stored one, add to it, or skip it.
enum class GradReq { write, add, null };

/// A cheap handle to a value that never visibly changes: `a += b` rebinds `a`. Inside a
/// hybridized forward the same type stands for a traced value, which has a shape but no elements,
/// and on a lazy device for a pending value, which is computed when it is read. Threads may share
/// tensors.
class PARTON_API Tensor {
 public:
  /// An undefined tensor. Using it as a value is an error.
  Tensor() = default;

  /// A hybridized block notices when a handle that its forward read is rebound or destroyed, and
  /// traces again.
  Tensor(const Tensor& other) : impl_(other.read()) { note(Use::made); }
  Tensor(Tensor&& other) noexcept : impl_(other.release()) { note(Use::made); }
  Tensor& operator=(const Tensor& other) {
    if (this != &other) rebind(other.read());
    return *this;
  }
  Tensor& operator=(Tensor&& other) noexcept {
    rebind(other.release());
    return *this;
  }
  ~Tensor() {
    if (watched_.load(std::memory_order_relaxed)) report(Use::destroyed);
  }

  /// A copy of `values`, in row-major order. Throws unless their count fits `shape`.
  template <class T>
  static Tensor from(const std::vector<T>& values, Shape shape) {
    check_count(values.size(), shape);
    return create({shape, dtype_of<T>()}, [&](void* elements) {
      std::copy(values.begin(), values.end(), static_cast<T*>(elements));
    });
  }
  /// A tensor whose elements `fill` writes, once, before anyone can see them.
  static Tensor create(const TensorSpec& spec, FunctionRef<void(void* elements)> fill);

  /// False for a default-constructed or moved-from tensor.
  bool defined() const { return read() != nullptr; }
  /// A hybridized forward that calls this is traced again for inputs of other shapes.
  Shape shape() const;
  /// Like shape(), these never make a lazy device compute the value.
  DType dtype() const;
  TensorSpec spec() const { return {shape(), dtype()}; }

  /// Where operators on this tensor run. That is the default device, unless to() placed the tensor
  /// or one that it was computed from, or a block computed it in the memory of another device.
  Device device() const;
  /// The same value, such that operators that read it run on `device`. An operator whose inputs are
  /// on different devices runs on the CPU. Gradients pass through, and move back. The elements are
  /// copied only if the device has another memory.
  Tensor to(const Device& device) const;

  /// The elements in row-major order, converted to `T`. Like the other readers of values, it
  /// waits for a device, and throws for a traced tensor.
  template <class T = float>
  std::vector<T> to_vector() const {
    // A std::vector<bool> has no array to write to.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, unsigned char, T>;
    std::vector<Stored> values(count_values());
    read_as(dtype_of<T>(), values.data());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }
  /// The only element. Throws if there is not exactly one.
  template <class T = float>
  T item() const {
    check_single();
    T value{};
    read_as(dtype_of<T>(), &value);
    return value;
  }
  /// The elements without a copy, valid while this value lives. Throws unless they are `T`s.
  template <class T = float>
  std::span<const T> values() const {
    check_dtype(dtype_of<T>());
    return {static_cast<const T*>(data()), count_values()};
  }
  /// The address of the elements in the host's memory, whatever their type.
  const void* data() const;

  /// Makes this tensor, and every copy of it, a leaf that receives gradients. No gradient flows
  /// through it to what it was computed from. No other thread may use the tensor meanwhile.
  void attach_grad(GradReq request = GradReq::write);
  /// A snapshot of the gradient, which is zero before any backward pass. Throws without
  /// attach_grad().
  Tensor grad() const;
  /// autograd::backward() with a head gradient of all ones.
  void backward() const;
  /// The same value, cut off from gradients.
  Tensor detach() const;

  struct Impl;
  explicit Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) { note(Use::made); }
  /// For the library's own use.
  const Impl& impl() const;

 private:
  friend class Captures;
  enum class Use { made, read, rebound, destroyed };

  void note(Use use) const {
    if (traces_under_way_.load(std::memory_order_relaxed) > 0) report(use);
  }
  void report(Use use) const noexcept;
  const std::shared_ptr<const Impl>& read() const {
    note(Use::read);
    return impl_;
  }
  std::shared_ptr<const Impl> rebind(std::shared_ptr<const Impl> impl) {
    if (impl != impl_) {
      watched_.load(std::memory_order_relaxed) ? report(Use::rebound) : note(Use::rebound);
    }
    return std::exchange(impl_, std::move(impl));
  }
  std::shared_ptr<const Impl> release() {
    note(Use::read);
    return watched_.load(std::memory_order_relaxed) ? rebind(nullptr) : std::move(impl_);
  }

  static void check_count(std::size_t count, const Shape& shape);
  void check_single() const;
  void check_dtype(DType wanted) const;
  std::size_t count_values() const;
  void read_as(DType dtype, void* destination) const;

  static std::atomic<int> traces_under_way_;
  std::shared_ptr<const Impl> impl_;
  mutable std::atomic<bool> watched_{false};
};
using Tensors = std::vector<Tensor>;

/// The type, the shape and the first few elements.
PARTON_API std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

/// Applies any registered operator, by its MXNet name and attributes: at once, or into the graph
/// that this thread is tracing or has pending. <parton/ops.h> has typed functions.
PARTON_API Tensors invoke(std::string_view op, const Tensors& inputs, const Options& attrs = {});

class Symbol;
/// Applies a graph's operators one by one, as invoke() would. `inputs` match graph.inputs().
PARTON_API Tensors invoke(const Symbol& graph, const Tensors& inputs);

/// The result of `make`, or the tensor that an earlier call made from the same `key` and the same
/// source values, if anyone still holds it. Recipes for different input shapes use this to share
/// one packed copy of a weight; `key` must say everything else that the result depends on.
PARTON_API Tensor derive_once(std::string_view key, const Tensors& sources,
                              FunctionRef<Tensor()> make);

}  // namespace parton
