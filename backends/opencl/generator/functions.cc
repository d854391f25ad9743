#include "generator/functions.h"

#include <algorithm>
#include <utility>

#include "generator/text.h"

namespace parton::opencl {
namespace {

constexpr Function all_functions[] = {
    {"negate", "-$0", "-($3)$0"},
    {"abs", "fabs($0)", "$0 < 0 ? -($3)$0 : ($3)$0"},
    {"floor", "floor($0)"},
    {"sqrt", "sqrt($0)"},
    {"exp", "exp($0)"},
    {"log", "log($0)"},
    {"expm1", "expm1($0)"},
    {"log1p", "log1p($0)"},
    {"sin", "sin($0)"},
    {"cos", "cos($0)"},
    {"tanh", "tanh($0)"},
    {"erf", "erf($0)"},
    {"sigmoid", "1 / (1 + exp(-$0))"},
    {"gelu", "0.5f * $0 * (1 + erf($0 * M_SQRT1_2_F))"},
    {"add", "$0 + $1", "($3)$0 + ($3)$1"},
    {"subtract", "$0 - $1", "($3)$0 - ($3)$1"},
    {"multiply", "$0 * $1", "($3)$0 * ($3)$1"},
    {"divide", "$0 / $1", "$1 == 0 ? 0 : $1 == -1 ? -($3)$0 : ($3)($0 / $1)"},
    {"remainder", "fmod($0, $1)", "$1 == 0 || $1 == -1 ? 0 : $0 % $1"},
    {"maximum", "$0 > $1 || $0 != $0 ? $0 : $1", "$0 > $1 ? $0 : $1"},
    {"minimum", "$0 < $1 || $0 != $0 ? $0 : $1", "$0 < $1 ? $0 : $1"},
    {"power", "pow($0, $1)"},
    {"atan2", "atan2($0, $1)"},
    {"and", nullptr, "$0 & $1"},
    {"or", nullptr, "$0 | $1"},
    {"xor", nullptr, "$0 ^ $1"},
    {"equal", "$0 == $1", "$0 == $1", DType::boolean},
    {"not_equal", "$0 != $1", "$0 != $1", DType::boolean},
    {"less", "$0 < $1", "$0 < $1", DType::boolean},
    {"less_equal", "$0 <= $1", "$0 <= $1", DType::boolean},
    {"select", "$0 ? $1 : $2", "$0 ? $1 : $2"},

    {"is_index_below", nullptr, "(uint)$0 < (uint)$1", DType::boolean},
    {"quotient", nullptr, "((uint)((ulong)(uint)$0 * (uint)$1 >> 32) + (uint)$0) >> $2"},
    {"split_mix", nullptr, "split_mix($0, $1) >> 11"},
    // An integer that sorts as `core.argsort` wants: both zeros are equal, and NaN is the largest.
    {"sort_key", "$0 != $0 ? INT_MAX : $0 < 0 ? -as_int(fabs($0)) : as_int(fabs($0))", "$0",
     DType::int64},
};

constexpr std::pair<std::string_view, std::string_view> all_helpers[] = {
    {"split_mix(", R"(
ulong split_mix(ulong key, ulong index) {
  ulong bits = key + (index + 1) * 0x9E3779B97F4A7C15ul;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ul;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBul;
  return bits ^ (bits >> 31);
})"},
    {"from_float16(", R"(
float from_float16(ushort bits) { return vload_half(0, (const half*)&bits); })"},
    {"to_float16(", R"(
ushort to_float16(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
})"},
    // Knuth's two-sum, and then a renormalization. An infinite sum has no low part.
    {"add_wide(", R"(
float finite_or_zero(float x) { return fabs(x) < INFINITY ? x : 0; }
void add_wide(float* high, float* low, float x, float x_low) {
  const float sum = *high + x, taken = sum - *high;
  const float lost = finite_or_zero((*high - (sum - taken)) + (x - taken)) + (*low + x_low);
  *high = sum + lost;
  *low = finite_or_zero(lost - (*high - sum));
})"},
};

std::string spelled_truncation(const std::string& x, DType to) {
  const char* const limits = to == DType::int64   ? "LONG"
                             : to == DType::int32 ? "INT"
                             : to == DType::int8  ? "CHAR"
                                                  : "UCHAR";
  return filled("$0 != $0 ? 0 : $0 >= 0x1p63f ? $1_MAX : $0 <= -0x1p63f ? $2 : (long)$0", x, limits,
                to == DType::uint8 ? "0" : filled("$0_MIN", limits));
}

}  // namespace

const char* type_name(DType dtype) {
  switch (dtype) {
    case DType::float32: return "float";
    case DType::float16:
    case DType::bfloat16: return "ushort";
    case DType::int8: return "char";
    case DType::uint8:
    case DType::boolean: return "uchar";
    case DType::int32: return "int";
    default: return "long";
  }
}

bool is_16_bit(DType dtype) { return size_of(dtype) == 2; }

std::string Function::spelled(DType dtype, std::vector<std::string> operands) const {
  operands.resize(3);
  return filled(dtype == DType::float32 ? of_floats : of_integers, operands[0], operands[1],
                operands[2], dtype == DType::int64 ? "ulong" : "uint");
}

const Function* find_function(std::string_view name) {
  const Function* const found = std::ranges::find(all_functions, name, &Function::name);
  return found == std::end(all_functions) ? nullptr : found;
}

std::string spelled_cast(const std::string& x, DType from, DType to) {
  if (from == DType::float16) return filled("from_float16($0)", x);
  if (from == DType::bfloat16) return filled("as_float((uint)$0 << 16)", x);
  if (to == DType::float16) return filled("to_float16($0)", x);
  if (to == DType::bfloat16) {
    return filled("$0 != $0 ? 0x7FC0 : (as_uint($0) + 0x7FFF + (as_uint($0) >> 16 & 1)) >> 16", x);
  }
  if (to == DType::boolean) return x + " != 0";
  return from == DType::float32 ? spelled_truncation(x, to) : filled("($0)$1", type_name(to), x);
}

std::string helpers_for(std::string_view code) {
  std::string definitions;
  for (const auto& [call, definition] : all_helpers) {
    if (code.find(call) != std::string_view::npos) definitions += definition;
  }
  return definitions;
}

}  // namespace parton::opencl
