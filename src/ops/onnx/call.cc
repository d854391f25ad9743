// What a definition can ask about one application, and ONNX's codes for types.
#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "ops/onnx/operators.h"
#include "tensor/values/tensor_impl.h"

namespace parton::onnx {
namespace {

struct TypeCode {
  std::string_view name;
  std::optional<DType> dtype{};
};

// By code.
constexpr std::array<TypeCode, 29> type_codes{{{"undefined"},
                                               {"float", DType::float32},
                                               {"uint8", DType::uint8},
                                               {"int8", DType::int8},
                                               {"uint16"},
                                               {"int16"},
                                               {"int32", DType::int32},
                                               {"int64", DType::int64},
                                               {"string"},
                                               {"bool", DType::boolean},
                                               {"float16", DType::float16},
                                               {"double", DType::float64},
                                               {"uint32"},
                                               {"uint64"},
                                               {"complex64"},
                                               {"complex128"},
                                               {"bfloat16", DType::bfloat16},
                                               {"float8e4m3fn"},
                                               {"float8e4m3fnuz"},
                                               {"float8e5m2"},
                                               {"float8e5m2fnuz"},
                                               {"uint4"},
                                               {"int4"},
                                               {"float4e2m1"},
                                               {"float8e8m0"},
                                               {"uint2"},
                                               {"int2"},
                                               {"float6e2m3"},
                                               {"float6e3m2"}}};

bool is_type_code(Index code) { return code >= 0 && code < std::ssize(type_codes); }

template <class T>
T only_number(std::string_view key, const std::vector<T>& numbers) {
  require(numbers.size() == 1, "'{}' has {} values, but must have one", key, numbers.size());
  return numbers[0];
}

}  // namespace

Call::Call(const Definition& definition, const Options& attrs,
           const std::vector<std::string>& names, Tensors inputs, Tensor random_key, bool guesses)
    : definition_(definition),
      attrs_(attrs),
      names_(names),
      inputs_(std::move(inputs)),
      random_key_(std::move(random_key)),
      guesses_(guesses) {}

int Call::opset() const { return attrs_.get<int>(keys::opset); }

int Call::num_outputs() const { return attrs_.get(keys::outputs, 1); }

bool Call::has(std::string_view name) const {
  return attrs_.contains(name) || std::ranges::count(names_, name) > 0 ||
         std::ranges::count(names_, std::string(name) + encoded_suffix) > 0;
}

const Tensor& Call::input(std::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  require(found != names_.end(), "it needs '{}'", name);
  return inputs_[found - names_.begin()];
}

Tensor Call::optional_input(std::string_view name) const {
  return std::ranges::count(names_, name) > 0 ? input(name) : Tensor();
}

const Tensor& Call::x() const {
  return input(find_signature(definition_.op_type)->inputs.at(0).name);
}

template <class T>
std::vector<T> Call::numbers(std::string_view key) const {
  if (attrs_.contains(key)) {
    std::vector<T> found;
    const std::string text = attrs_.get(key, "");
    for (const std::string_view item : tuple_items(text)) {
      std::optional<T> number;
      if constexpr (std::is_integral_v<T>) {
        number = parse_integer(item);
      } else {
        number = parse_real(item);
      }
      require(number.has_value(), "'{}' holds '{}', which is no {}", key, item,
              std::is_integral_v<T> ? "integer" : "number");
      found.push_back(number.value_or(0));
    }
    return found;
  }
  const Tensor encoded = optional_input(std::string(key) + encoded_suffix);
  const Tensor& setting = encoded.defined() ? encoded : input(key);
  const auto require_integers = [&](bool has_floats) {
    require(std::is_floating_point_v<T> || !has_floats, "'{}' must hold integers", key);
  };
  require_integers(is_floating(setting.dtype()));
  const auto& known = setting.impl().shape_value;
  if (!known && guesses_) {
    constexpr Index most_guesses = 1 << 16;
    const Index count = setting.shape().num_elements();
    require(count <= most_guesses, "'{}' has {} elements, which is too many", key, count);
    return std::vector<T>(encoded.defined() ? std::max<Index>(count - 1, 0) : count, 1);
  }
  if (!encoded.defined()) {
    return known ? std::vector<T>(known->begin(), known->end()) : setting.to_vector<T>();
  }
  const Integers words = known ? *known : setting.to_vector<Index>();
  require_integers(words.at(0) != 0);
  std::vector<T> decoded;
  for (const Index word : std::span(words).subspan(1)) {
    decoded.push_back(words[0] != 0 ? static_cast<T>(std::bit_cast<double>(word))
                                    : static_cast<T>(word));
  }
  return decoded;
}

Index Call::integer(std::string_view key) const { return only_number(key, numbers<Index>(key)); }

Index Call::integer(std::string_view key, Index fallback) const {
  return has(key) ? integer(key) : fallback;
}

bool Call::flag(std::string_view key, bool fallback) const {
  return has(key) ? integer(key) != 0 : fallback;
}

double Call::real(std::string_view key) const { return only_number(key, numbers<double>(key)); }

double Call::real(std::string_view key, double fallback) const {
  return has(key) ? real(key) : fallback;
}

Integers Call::integers(std::string_view key) const { return numbers<Index>(key); }

Integers Call::integers(std::string_view key, const Integers& fallback) const {
  return has(key) ? integers(key) : fallback;
}

Reals Call::reals(std::string_view key) const { return has(key) ? numbers<double>(key) : Reals(); }

std::vector<std::string> Call::texts(std::string_view key) const {
  if (!attrs_.contains(key)) return {};
  const std::string text = attrs_.get(key, "");
  const std::vector<std::string_view> items = tuple_items(text);
  return {items.begin(), items.end()};
}

std::string Call::text(std::string_view key) const {
  const Signature::Attribute* const attribute =
      find_signature(definition_.op_type)->find_attribute(key);
  const bool has_default = attribute != nullptr && !attribute->choices.empty();
  return has_default ? attrs_.get(key, attribute->choices[0]) : attrs_.get<std::string>(key);
}

DType Call::dtype(std::string_view key, DType fallback) const {
  return dtype_of_code(integer(key, 0)).value_or(fallback);
}

int Call::axis(std::string_view key, Index fallback, int rank) const {
  return axis_from_start(integer(key, fallback), rank);
}

int axis_from_start(Index axis, int rank) {
  require(axis >= -rank && axis < rank, "there is no axis {} among {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape axes_from_start(const Integers& axes, int rank) {
  Shape found;
  for (const Index axis : axes) {
    const int counted = axis_from_start(axis, rank);
    require(std::ranges::count(found, counted) == 0, "axis {} is named twice", counted);
    found.push_back(counted);
  }
  return found;
}

std::optional<DType> dtype_of_code(Index code) {
  return is_type_code(code) ? type_codes[code].dtype : std::nullopt;
}

int code_of(DType dtype) {
  return static_cast<int>(std::ranges::find(type_codes, dtype, &TypeCode::dtype) -
                          type_codes.begin());
}

std::string name_of_type(Index code) {
  return is_type_code(code) ? std::string(type_codes[code].name) : fmt::format("number {}", code);
}

}  // namespace parton::onnx
