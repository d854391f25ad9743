// Element types and elementwise functions, as OpenCL C spells them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <parton/dtype.h>

namespace parton::opencl {

/// Truth values are bytes of 0 or 1, and floats other than float32 are their bits.
const char* type_name(DType dtype);
bool is_16_bit(DType dtype);

/// An elementwise core operator, without "core.", or a helper of the generator's own.
struct Function {
  std::string_view name;
  /// $0, $1 and $2 are the operands. $3 is an unsigned type, in which integers wrap.
  const char* of_floats;
  const char* of_integers = nullptr;
  std::optional<DType> result{};  ///< By default, the type of the last operand.

  /// `dtype` is that of the last operand.
  std::string spelled(DType dtype, std::vector<std::string> operands) const;
};

/// Null if there is none.
const Function* find_function(std::string_view name);

/// `core.cast` of the variable `x`. If either type has 16 bits, the other must be float32.
std::string spelled_cast(const std::string& x, DType from, DType to);

/// The definitions of the helpers that `code` calls.
std::string helpers_for(std::string_view code);

}  // namespace parton::opencl
