// The ONNX operators whose spelling in Parton's depends on shapes, types or values. Each is a
// function of tensors, and becomes the operator "onnx.NAME", with that function as its lowering.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <parton/operator.h>

namespace parton::onnx {

using Index = std::int64_t;
using Integers = std::vector<Index>;
using Reals = std::vector<double>;

class Call;

struct Definition {
  /// With its domain unless that is ONNX's own: "Resize", "com.microsoft.MatMulNBits".
  std::string op_type;
  /// Their names in the file's order, parted by spaces. The last may end in "..." and repeat.
  /// One that starts with "$" is a setting: its elements are read, as an attribute of its name.
  std::string inputs;
  /// All that it honours; any other is refused. "mode=a|b" lists the choices, the default first,
  /// and "to:type" holds the code of an element type.
  std::string attributes;
  /// Written with other operators. It may read shapes and settings. Outputs beyond
  /// Call::num_outputs() are dropped.
  std::function<Tensors(const Call&)> compute;
  int most_outputs = 1;
  OpKind kind = OpKind::general;
  /// Otherwise 16-bit inputs arrive as float32. If the first floating-point input was one of them,
  /// float32 results are rounded to its type.
  bool keeps_16_bits = false;
  bool is_random = false;
  /// Whether settings stay inputs too, where their types matter.
  bool keeps_settings = false;
  /// Set if compute() reads the elements of its inputs. It gives results whose shapes stand in for
  /// the real ones while later nodes are traced and partitioned, and may read only shapes.
  std::function<TensorSpecs(const Call&)> stand_in{};
};

/// A definition with one output.
template <OpKind kind>
Definition of_kind(const char* op_type, const char* inputs, const char* attributes,
                   Tensor (*function)(const Call&)) {
  return {.op_type = op_type,
          .inputs = inputs,
          .attributes = attributes,
          .compute = [function](const Call& call) { return Tensors{function(call)}; },
          .kind = kind};
}

/// With keeps_16_bits set.
inline Definition with_own_types(Definition definition) {
  definition.keeps_16_bits = true;
  return definition;
}

/// Registers them. A family's file calls it through ops::Family.
void define(std::initializer_list<Definition> definitions);

/// One application of an operator. A missing or malformed input or attribute is an error.
class Call {
 public:
  /// `names` has one for each input. With `guesses`, a setting that is not known reads as ones.
  Call(const Definition& definition, const Options& attrs, const std::vector<std::string>& names,
       Tensors inputs, Tensor random_key = {}, bool guesses = false);

  /// The version of the operator set that the file imports for this operator's domain.
  int opset() const;
  int num_outputs() const;

  /// Whether an attribute, a setting or an input of this name is there.
  bool has(std::string_view name) const;
  const Tensor& input(std::string_view name) const;
  /// Undefined if it is absent.
  Tensor optional_input(std::string_view name) const;
  /// The first input, and all that are there.
  const Tensor& x() const;
  const Tensors& inputs() const { return inputs_; }
  const Tensor& random_key() const { return random_key_; }

  // Attributes and settings.
  Index integer(std::string_view key) const;
  Index integer(std::string_view key, Index fallback) const;
  bool flag(std::string_view key, bool fallback = false) const;
  double real(std::string_view key) const;
  double real(std::string_view key, double fallback) const;
  Integers integers(std::string_view key) const;
  Integers integers(std::string_view key, const Integers& fallback) const;
  /// Empty if it is absent.
  Reals reals(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  /// The attribute, or else its first choice.
  std::string text(std::string_view key) const;
  /// The fallback also serves for the code 0, which is ONNX's "undefined".
  DType dtype(std::string_view key, DType fallback) const;
  /// One of `rank` axes, counted from 0.
  int axis(std::string_view key, Index fallback, int rank) const;

 private:
  template <class T>
  std::vector<T> numbers(std::string_view key) const;

  const Definition& definition_;
  const Options& attrs_;
  const std::vector<std::string>& names_;
  Tensors inputs_;
  Tensor random_key_;
  bool guesses_;
};

/// `axis` of `rank` axes, counted from 0. Throws if there is none.
int axis_from_start(Index axis, int rank);
/// The same for several, in their order. Throws if one comes twice.
Shape axes_from_start(const Integers& axes, int rank);

/// The type for a code of TensorProto.DataType, if tensors can have it.
std::optional<DType> dtype_of_code(Index code);
int code_of(DType dtype);
/// As ONNX calls it, in lower case: "uint16".
std::string name_of_type(Index code);

}  // namespace parton::onnx
