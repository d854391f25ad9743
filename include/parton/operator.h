// How an operator is defined. Built-in operators, plugins and applications all use this.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <parton/options.h>
#include <parton/shape.h>
#include <parton/tensor.h>

namespace parton {

/// In the order of the inputs or the outputs that they describe.
using TensorSpecs = std::vector<TensorSpec>;

/// A shape value: the elements of a small integer tensor that follows from shapes and literals
/// alone, and so is known before anything runs. It is empty for any other tensor.
using ShapeValue = std::optional<std::vector<std::int64_t>>;

/// Dense row-major elements that belong to someone else. Kernels never write to their inputs.
struct TensorView {
  void* data = nullptr;
  TensorSpec spec{};

  /// Unchecked: `T` must be the type that `spec` names.
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  /// The size counts elements, not bytes.
  const Shape& shape() const { return spec.shape; }
  std::int64_t size() const { return spec.shape.num_elements(); }
};

/// What Parton and the backends may assume of an operator without knowing it.
enum class OpKind {
  general,
  elementwise,  ///< Each result depends on the inputs at its own position, after broadcasting.
  view,         ///< The result is the first input's bytes under another shape: nothing runs.
};

/// What holds for an operator whatever its attributes.
struct OpSchema {
  std::string name;                   ///< MXNet's canonical name.
  std::vector<std::string> inputs{};  ///< Their names, optional ones included.
  OpKind kind = OpKind::general;
  std::vector<std::string> aliases{};  ///< Other names that files use.
};

/// Lists an operator's attributes once, for both reading them from text and writing them back.
class PARTON_API Fields {
 public:
  /// An attribute whose default is the member's present value.
  template <class T>
  void optional(std::string_view key, T& member) {
    if (visit(key)) member = given_->get<T>(key, member);
    if (written_ != nullptr) written_->set(std::string(key), member);
  }
  /// Creating the operator throws if the attribute is absent.
  template <class T>
  void required(std::string_view key, T& member) {
    if (given_ != nullptr) member = given_->get<T>(key);
    optional(key, member);
  }
  /// An optional attribute that must be one of `allowed`.
  void choice(std::string_view key, std::string& member,
              std::initializer_list<std::string_view> allowed);
  /// Attributes that files carry but that have no bearing on a result, such as cuDNN's settings.
  void hints(std::initializer_list<std::string_view> keys);

 private:
  friend class Operator;
  Fields(const Options* given, Options* written) : given_(given), written_(written) {}
  bool visit(std::string_view key);

  const Options* given_;
  Options* written_;
  std::vector<std::string_view> keys_;
};

/// The inputs of a shape rule. Some may be parameters with a deferred shape, which the rule
/// completes with expect().
class PARTON_API ShapeInputs {
 public:
  /// Keeps references to its arguments, and expect() writes to `specs`. `values` may be shorter
  /// than `specs`.
  ShapeInputs(const OpSchema& schema, std::span<TensorSpec> specs,
              std::span<const ShapeValue> values = {})
      : schema_(schema), specs_(specs), values_(values) {}

  /// Indices run from 0 to size(). is_known() and dtype() do not check them.
  int size() const { return static_cast<int>(specs_.size()); }
  bool is_known(int index) const { return specs_[index].shape.is_known(); }
  /// Types are always known.
  DType dtype(int index) const { return specs_[index].dtype; }
  /// Throws if that input's shape is not known.
  const TensorSpec& operator[](int index) const;
  /// Requires an input to be `spec`, and fills in whatever was not known about it.
  void expect(int index, const TensorSpec& spec);
  /// The elements of one of Operator::shape_inputs(). Throws unless it is a shape value.
  const std::vector<std::int64_t>& value(int index) const;
  /// The input's name in the schema.
  std::string name(int index) const;

 private:
  const OpSchema& schema_;
  std::span<TensorSpec> specs_;
  std::span<const ShapeValue> values_;
};

/// What an operator does in one mode, besides computing its outputs.
struct Behavior {
  bool random = false;         ///< It needs KernelArgs::random_key.
  bool updates_state = false;  ///< It writes KernelArgs::new_states.
  double state_momentum = 0;   ///< A state becomes momentum * old + (1 - momentum) * new.
  bool passes_input = false;   ///< Its one output is its first input: nothing runs.
  bool operator==(const Behavior& other) const = default;
};

/// An output that may be computed in the memory of an input of the same size.
struct Reuse {
  int output;
  int input;
  bool operator==(const Reuse& other) const = default;
};

/// One call of a kernel. The memory is valid during that call.
struct KernelArgs {
  std::span<const TensorView> inputs{};
  std::span<const TensorView> outputs{};     ///< Uninitialized. See reusable_inputs().
  std::span<const TensorView> new_states{};  ///< One for each state input, if they are updated.
  std::byte* scratch = nullptr;              ///< As much as scratch_bytes() asked for.
  int num_threads = 1;                       ///< For parallel_for. It must not affect the result.
  bool training = false;
  std::uint64_t random_key = 0;  ///< The only source of randomness that a kernel may use.
};

/// One application of an operator, seen from the backward pass. The tensors may be traced.
struct GradientArgs {
  const Tensors& inputs;
  const Tensors& outputs;
  const Tensors& output_grads;      ///< Zeros for an output that nothing used.
  const std::vector<bool>& needed;  ///< Which inputs' gradients are wanted.
  bool training;
  const Tensor& random_key;  ///< One int64: the key that the kernel had, if it was random.
};

/// One application of an operator that is being lowered. The tensors are traced.
struct LoweringArgs {
  const Tensors& inputs;
  const TensorSpecs& outputs;  ///< What infer() gave.
  bool training;
  const Tensor& random_key;  ///< One int64, if the operator is random in this mode.
};

/// How to replace an operator that has a scalar attribute by one that takes it as a tensor of rank
/// 0.
struct TensorForm {
  std::string op;  ///< The broadcasting operator that gives the same result.
  double scalar;
  bool scalar_first;  ///< Whether the scalar is the left operand.
};

class Symbol;

/// One operator with its attribute values: its shape rule, default kernel, gradient and lowering.
/// It is immutable once created, and threads share it.
class PARTON_API Operator {
 public:
  /// Throws for an unknown operator, and for an attribute that is missing, unknown or malformed.
  /// Keys of the form `__key__` are ignored.
  static std::shared_ptr<const Operator> create(std::string_view name, const Options& attrs = {});

  /// Only create() gives an operator its schema and its attributes.
  Operator() = default;
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;
  virtual ~Operator();

  /// It lives as long as the process. Valid from configure() on.
  const OpSchema& schema() const { return *schema_; }
  /// Every attribute, defaults included, in canonical spelling.
  Options attrs() const;

  /// By default, as many as the schema names.
  virtual int num_inputs() const;
  /// Like num_inputs(), it may depend on the attributes but not on shapes.
  virtual int num_outputs() const { return 1; }
  /// Auxiliary states: the inputs that it may update, such as BatchNorm's statistics.
  virtual std::vector<int> state_inputs() const { return {}; }

  /// The outputs' shapes and types. Throws Error for inputs that the kernel cannot take; the
  /// caller adds the block, the operator and the inputs' shapes to the message.
  virtual TensorSpecs infer(ShapeInputs& inputs) const = 0;
  /// The integer inputs whose elements infer() reads, through ShapeInputs::value().
  virtual std::vector<int> shape_inputs() const { return {}; }
  /// Whether its outputs follow from its inputs' shapes and types, whatever their elements are.
  virtual bool reads_only_shapes() const { return false; }

  /// The default kernel, which every operator but a view must have. It is not called when all
  /// outputs are empty, unless it has states to update.
  virtual void compute(const KernelArgs& args) const;
  /// Whether compute() and gradient() get float16 and bfloat16 tensors as they are. By default only
  /// a view does: the others get them widened to float32, and their results are rounded.
  virtual bool takes_16_bit_floats() const { return schema().kind == OpKind::view; }
  /// The outputs that compute() can write in place, at an input's address, without allocating or
  /// throwing. The executor passes that address where nobody else holds the input.
  virtual std::vector<Reuse> reusable_inputs() const { return {}; }
  /// What compute() gets as KernelArgs::scratch for these shapes. By default, none.
  virtual std::size_t scratch_bytes(std::span<const TensorSpec> inputs,
                                    std::span<const TensorSpec> outputs, int num_threads) const;
  /// An estimate, for reports and scheduling. By default, one for each element of the largest
  /// input or output.
  virtual double flops(std::span<const TensorSpec> inputs,
                       std::span<const TensorSpec> outputs) const;

  /// The inputs' gradients, written with other operators, so that they can be traced, partitioned
  /// and differentiated again. A gradient that is undefined or left off the end is zero. By default
  /// it is the gradient of the lowering, and throws if there is none.
  virtual Tensors gradient(const GradientArgs& args) const;

  /// The outputs, and then any new states, written with simpler operators that are not random and
  /// update no state. Lowering those in turn must end at the core operators. It may read shapes,
  /// but no values. By default it returns nothing: there is no lowering for these attributes and
  /// inputs. A view needs none, and 16-bit floats are widened for it as they are for compute().
  virtual Tensors lower(const LoweringArgs& args) const;

  /// By default it has no effects in either mode, and only a view passes its input.
  virtual Behavior behavior(bool training) const;
  /// For an operator whose behavior depends on the mode: attributes that make it act as in the
  /// given mode always, if there are any.
  virtual std::optional<Options> attrs_for_fixed_mode(bool training) const;
  /// For a loss head, whose last input is a label: a graph of its output from the other inputs.
  /// Its nodes' names are appended to the head's, so the last one's should be empty.
  virtual std::optional<Symbol> without_label() const;
  /// For an operator that MXNet lacks: a graph of MXNet's operators that gives its one output from
  /// all its inputs, whatever their shapes. Exports hold that graph, and Parton reads it back as
  /// the operator.
  virtual std::optional<Symbol> mxnet_spelling() const;
  /// For arithmetic with a scalar. Lazy devices use it so that a new value of the scalar needs no
  /// new compilation.
  virtual std::optional<TensorForm> tensor_form() const { return std::nullopt; }

 protected:
  /// Names each attribute and the member that holds it. It must change nothing else.
  virtual void fields(Fields& fields);
  /// Takes the attributes. By default it reads fields() and refuses other keys; override it to
  /// check their values too, or to accept keys that are not known in advance.
  virtual void configure(const Options& attrs);

 private:
  const OpSchema* schema_ = nullptr;
};

/// An operator that is nothing but its lowering, from which it gets a kernel and a gradient.
class PARTON_API LoweredOperator : public Operator {
 public:
  /// It must have one for all inputs that infer() accepts.
  Tensors lower(const LoweringArgs& args) const override = 0;
  void compute(const KernelArgs& args) const final;
};

/// An operator whose work or whose outputs' shapes depend on the values of its inputs. It has no
/// kernel and no gradient, but calls other operators. The parts of a graph before and after it are
/// planned separately.
class PARTON_API DynamicOperator : public Operator {
 public:
  /// Computes the outputs with invoke(). It may read the inputs' values.
  virtual Tensors evaluate(const Tensors& inputs) const = 0;
  /// Whether infer() is exact for these inputs. If not, its shapes are placeholders, with which
  /// later nodes are traced and partitioned.
  virtual bool has_exact_shapes(std::span<const TensorSpec> inputs) const = 0;

  /// The graphs that its node carries, such as a loop's body.
  virtual std::vector<Symbol> graphs() const;
  /// Sets those graphs, after configure(). By default it throws unless there are none.
  virtual void set_graphs(const std::vector<Symbol>& graphs);
};

/// Returns a new, unconfigured operator each time. Any thread may call it.
using OperatorFactory = std::function<std::unique_ptr<Operator>()>;

/// Makes an operator available to invoke() and to files. Throws if a name of it is taken.
PARTON_API void register_operator(OpSchema schema, OperatorFactory factory);

/// The same, constructing each `Op` from copies of the arguments.
template <std::derived_from<Operator> Op, class... Args>
void register_operator(OpSchema schema, Args... constructor_args) {
  register_operator(std::move(schema), [=]() -> std::unique_ptr<Operator> {
    return std::make_unique<Op>(constructor_args...);
  });
}

/// The schema under a name or alias, or null. It lives as long as the process.
PARTON_API const OpSchema* find_operator(std::string_view name);
/// The canonical names, sorted.
PARTON_API std::vector<std::string> operator_names();

}  // namespace parton
