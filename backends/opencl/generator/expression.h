// Tensors that are not stored: formulas that a kernel evaluates for whichever element it needs.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <vector>

#include <parton/function_ref.h>

#include "generator/functions.h"
#include "generator/layout.h"

namespace parton::opencl {

/// One element, as a kernel receives it.
struct Scalar {
  template <class T>
  static Scalar of(T value) {
    Scalar scalar{dtype_of<T>()};
    std::memcpy(scalar.bytes.data(), &value, sizeof value);
    return scalar;
  }
  bool operator==(const Scalar& other) const = default;

  DType dtype = DType::float32;
  std::array<std::byte, 8> bytes{};
};

struct Term;
using Expr = std::shared_ptr<const Term>;

/// A node of an expression. Only Kind::position depends on which element is being computed, so a
/// view rewrites those terms alone.
struct Term {
  enum class Kind {
    literal,   ///< `scalar`, which is a kernel's argument and no part of its source.
    position,  ///< What `layout` gives, as an int32.
    load,      ///< From `buffer`, at the first operand. It is 0 where a second operand is false.
    cast,
    function,
  };

  Kind kind;
  DType dtype;
  std::vector<Expr> operands{};
  Scalar scalar{};
  Layout layout{};
  int buffer = 0;
  const Function* function = nullptr;
  std::vector<int> nodes{};  ///< The subgraph's nodes that it is the result of, for profiles.
};

Expr literal(const Scalar& scalar);
Expr index_literal(Index value);
Expr position(Layout layout);
Expr load(int buffer, DType dtype, Expr index, Expr guard = nullptr);
Expr cast(const Expr& x, DType dtype);
Expr call(std::string_view function, std::vector<Expr> operands);

/// The operands after `x` with which the function "quotient" divides by a product and a shift.
std::array<Scalar, 2> reciprocal_of(Index divisor);

/// Each distinct term of the expressions.
std::vector<const Term*> terms_of(const std::vector<Expr>& roots);
/// `root` with each term replaced for which `replacement` does not return null.
Expr rewritten(const Expr& root, FunctionRef<Expr(const Expr&)> replacement);
/// Null if the view cannot be expressed in strides.
Expr viewed(const Expr& x, const View& view);

/// The layout of a load that needs nothing but strides, and otherwise null.
const Layout* strides_of(const Term& term);
/// Whether the term reads element i of its buffer to give element i.
bool is_dense_load(const Term& term);
/// Whether evaluating `x` again costs about as much as loading it.
bool is_cheap(const Expr& x);
/// An estimate of the bytes of arguments that the expressions need, which also bounds their code.
int cost_of(const std::vector<Expr>& roots);
/// Whether the memory that `x` reads is closer together along the last of `extents` than along the
/// one before. Neighbouring work-items should take neighbouring elements along that axis.
bool runs_along_last(const Expr& x, const Extents& extents);

}  // namespace parton::opencl
