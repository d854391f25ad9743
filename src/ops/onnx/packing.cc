// Quantized integers (codes) of fewer than 8 bits, packed into bytes.
#include <array>
#include <bit>
#include <limits>

#include <parton/ops.h>

#include "ops/call.h"
#include "ops/core/core.h"
#include "ops/onnx/definition.h"
#include "ops/shapes.h"

namespace parton::onnx {
namespace {

Tensor place_values(Index radix, Index count, DType dtype) {
  Integers powers{1};
  while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
  return core::cast(core::constant(Tensor::from(powers, {count})), dtype);
}

// Along the last axis, each number becomes `count` digits, the lowest first.
Tensor split_into_digits(const Tensor& x, Index radix, Index count) {
  if (count == 1) return x;
  const Tensor numbers = core::reshape(x, ops::joined(x.shape(), {1}));
  const Tensor shifted = core::apply("divide", {numbers, place_values(radix, count, x.dtype())});
  return core::reshape(core::apply("remainder", shifted, static_cast<double>(radix)),
                       ops::with_axis_replaced(x.shape(), -1, {x.shape()[-1] * count}));
}

// The inverse. Zeros fill a short last number.
Tensor join_digits(const Tensor& x, Index radix, Index count) {
  const Index numbers = ops::ceil_div(x.shape()[-1], count);
  const Shape none = Shape::filled(x.shape().rank(), 0);
  const Tensor padded =
      core::pad(x, core::scalar(0, x.dtype()), none,
                ops::with_axis_replaced(none, -1, {numbers * count - x.shape()[-1]}), none);
  const Tensor digits =
      core::reshape(padded, ops::with_axis_replaced(x.shape(), -1, {numbers, count}));
  const Tensor terms = core::apply("multiply", {digits, place_values(radix, count, x.dtype())});
  return core::reshape(core::reduce("sum", terms, {x.shape().rank()}),
                       ops::with_axis_replaced(x.shape(), -1, {numbers}));
}

// Each group of codes is one number in `radix`, which takes `width` bits.
struct PackedGroups {
  explicit PackedGroups(const Call& call) {
    require(call.x().dtype() == DType::uint8, "expected uint8, got {}", call.x().dtype());
    const int rank = call.x().shape().rank();
    for (int i = 0; i < rank; ++i) swap.push_back(i);
    const int axis = call.axis("axis", -1, rank);
    std::swap(swap[axis], swap[-1]);
    require(call.has("bits") != (call.has("radix") || call.has("group_size")),
            "it needs either 'bits', or 'radix' and 'group_size'");
    if (call.has("bits")) {
      width = call.integer("bits");
      require(width >= 1 && width <= 8, "'bits' is {}, but must be from 1 to 8", width);
      radix = Index{1} << width;
      return;
    }
    radix = call.integer("radix");
    size = call.integer("group_size");
    require(radix >= 2 && radix <= 256, "'radix' is {}, but must be from 2 to 256", radix);
    ops::require_count("group_size", size, 1);
    Index numbers = 1;
    for (Index i = 0; i < size; ++i) {
      require(numbers <= std::numeric_limits<Index>::max() / radix, "a group exceeds 63 bits");
      numbers *= radix;
    }
    width = std::bit_width(static_cast<std::uint64_t>(numbers - 1));
  }

  Shape swap;  // Of the packed axis with the last.
  Index radix = 2;
  Index size = 1;
  Index width = 1;
};

Tensors pack_codes(const Call& call) {
  const PackedGroups groups(call);
  const Tensor codes = core::cast(core::transpose(call.x(), groups.swap), DType::int64);
  const Tensor bits =
      split_into_digits(join_digits(codes, groups.radix, groups.size), 2, groups.width);
  return {core::transpose(core::cast(join_digits(bits, 2, 8), DType::uint8), groups.swap)};
}

Tensors unpack_codes(const Call& call) {
  const PackedGroups groups(call);
  const Index count = call.integer("count");
  ops::require_count("count", count, 0);
  const Tensor bytes = core::cast(core::transpose(call.x(), groups.swap), DType::int64);
  const Index used = ops::ceil_div(count, groups.size) * groups.width;
  require(bytes.shape()[-1] == ops::ceil_div(used, 8), "{} codes take {} bytes, not {}", count,
          ops::ceil_div(used, 8), bytes.shape()[-1]);
  const Tensor bits = core::narrow(split_into_digits(bytes, 2, 8), -1, 0, used);
  const Tensor codes =
      split_into_digits(join_digits(bits, 2, groups.width), groups.radix, groups.size);
  return {
      core::transpose(core::cast(core::narrow(codes, -1, 0, count), DType::uint8), groups.swap)};
}

// The fields of GGUF's blocks, which are read in their order.
class GgufBlocks {
 public:
  explicit GgufBlocks(const Tensor& bytes) : bytes_(core::cast(bytes, DType::int64)) {}

  Tensor next(Index count) {
    return core::narrow(bytes_, 1, std::exchange(place_, place_ + count), count);
  }

  Tensor next_float16() {
    const Tensor bits = join_digits(next(2), 256, 2);
    const Tensor exponent = core::apply("remainder", core::apply("divide", bits, 1024), 32);
    const Tensor fraction = core::apply("remainder", bits, 1024);
    // An exponent of 0 has no leading 1, and the unit of the exponent 1.
    const Tensor digits = fraction + core::apply("minimum", exponent, 1) * 1024;
    std::vector<float> units{0x1p-24F};
    for (int power = -24; power < 6; ++power) units.push_back(std::ldexp(1.0F, power));
    units.push_back(INFINITY);
    const Tensor is_nan = core::apply("less", 0x7C00, core::apply("remainder", bits, 0x8000));
    return core::select(is_nan, core::scalar(NAN, DType::float32),
                        core::cast(digits, DType::float32) * look_up(units, exponent)) *
           look_up({1, -1}, core::apply("divide", bits, 0x8000));
  }

  // The low halves of 16 bytes, and then the high ones.
  Tensor next_halves() {
    const Tensor bytes = next(16);
    return core::concatenate(
        {core::apply("remainder", bytes, 16), core::apply("divide", bytes, 16)}, 1);
  }

  static Tensor look_up(const std::vector<float>& table, const Tensor& indices) {
    return core::gather(core::constant(Tensor::from(table, {std::ssize(table)})), indices, 0);
  }

 private:
  Tensor bytes_;
  Index place_ = 0;
};

Tensor as_float32(const Tensor& x) { return core::cast(x, DType::float32); }

template <int Bits, bool HasLowest>
Tensor decode_even_levels(GgufBlocks& blocks) {
  const Tensor scale = blocks.next_float16();
  const Tensor lowest = HasLowest ? blocks.next_float16() : Tensor();
  const Tensor high =
      Bits == 5 ? split_into_digits(blocks.next(4), 2, 8) * 16 : core::scalar(0, DType::int64);
  const Tensor codes = as_float32(high + blocks.next_halves());
  return HasLowest ? codes * scale + lowest : (codes - (1 << (Bits - 1))) * scale;
}

Tensor decode_q8_0(GgufBlocks& blocks) {
  const Tensor scale = blocks.next_float16();
  return scale * as_float32(core::cast(blocks.next(32), DType::int8));
}

// Each 32 bytes hold four runs of 32 codes, and each 16 codes have a scale and a least value.
Tensor decode_q2_k(GgufBlocks& blocks) {
  const Tensor halves = split_into_digits(blocks.next(16), 16, 2);
  const Index count = halves.shape()[0];
  const Tensor runs = core::reshape(split_into_digits(blocks.next(64), 4, 4), {count, 2, 32, 4});
  const Tensor codes = core::reshape(core::transpose(runs, {0, 1, 3, 2}), {count, 16, 16});
  const auto next_factors = [&](Index half) {
    const Tensor factors = as_float32(core::narrow(halves, 1, half, 16, 2));
    return core::reshape(factors * blocks.next_float16(), {count, 16, 1});
  };
  const Tensor scaled = as_float32(codes) * next_factors(0);
  return scaled - next_factors(1);
}

Tensor decode_iq4_nl(GgufBlocks& blocks) {
  const Tensor scale = blocks.next_float16();
  return scale * GgufBlocks::look_up(
                     {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                     blocks.next_halves());
}

Tensor decode_mxfp4(GgufBlocks& blocks) {
  std::vector<float> powers(256);
  for (int i = 0; i < 256; ++i) powers[i] = std::ldexp(1.0F, i - 128);
  const Tensor scale = GgufBlocks::look_up(powers, blocks.next(1));
  return scale * GgufBlocks::look_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
                                     blocks.next_halves());
}

struct GgufFormat {
  std::string_view name;
  Index elements;  // Of one block.
  Index bytes;
  Tensor (*decode)(GgufBlocks& blocks);
};

constexpr std::array<GgufFormat, 8> gguf_formats{
    {{"gguf:q4_0", 32, 18, decode_even_levels<4, false>},
     {"gguf:q4_1", 32, 20, decode_even_levels<4, true>},
     {"gguf:q5_0", 32, 22, decode_even_levels<5, false>},
     {"gguf:q5_1", 32, 24, decode_even_levels<5, true>},
     {"gguf:q8_0", 32, 34, decode_q8_0},
     {"gguf:q2_k", 256, 84, decode_q2_k},
     {"gguf:iq4_nl", 32, 18, decode_iq4_nl},
     {"gguf:mxfp4", 32, 17, decode_mxfp4}}};

Tensors dequantize_packed(const Call& call) {
  require(call.has("format"), "it needs 'format'");
  const GgufFormat& format =
      *std::ranges::find(gguf_formats, call.text("format"), &GgufFormat::name);
  const Integers extents = call.integers("shape");
  for (const Index extent : extents) ops::require_count("shape", extent, 0);
  const Shape shape(extents);
  require(shape.rank() > 0 && shape[-1] % format.elements == 0,
          "the rows of {} are no blocks of {}", shape, format.elements);
  const Index count = shape.num_elements() / format.elements;
  const Tensor& x = call.x();
  require(x.spec() == TensorSpec{{count * format.bytes}, DType::uint8},
          "expected {} blocks of {} bytes, got {}", count, format.bytes, x.spec());
  GgufBlocks blocks(core::reshape(x, {count, format.bytes}));
  return {core::cast(core::reshape(format.decode(blocks), shape),
                     call.dtype("output_dtype", DType::float32))};
}

// Its scales are not bfloat16, and its data is not rounded, so core.quantized_matmul does not fit.
Tensors matmul_n_bits(const Call& call) {
  const Index bits = call.integer("bits", 4);
  require(bits == 2 || bits == 4 || bits == 8, "'bits' is {}, but must be 2, 4 or 8", bits);
  for (const char* key : {"K", "N", "block_size"}) ops::require_count(key, call.integer(key), 1);
  const Index rows = call.integer("N");
  const Index depth = call.integer("K");
  const Index block = call.integer("block_size");
  const Index blocks = ops::ceil_div(depth, block);
  require(!call.has("g_idx"), "'g_idx' is not supported");
  const auto by_block = [&](const Tensor& given, Index count) {
    Tensor matrix = core::reshape(given, {rows, given.shape().num_elements() / rows});
    if (given.dtype() == DType::uint8) matrix = split_into_digits(matrix, 1 << bits, 8 / bits);
    require(matrix.shape()[1] - blocks * count < 8 / bits, "{} does not fit {} rows of {} blocks",
            given.spec(), rows, blocks);
    return core::cast(
        core::reshape(core::narrow(matrix, 1, 0, blocks * count), {rows, blocks, count}),
        DType::float32);
  };
  const Tensor zero = call.has("zero_points") ? by_block(call.input("zero_points"), 1)
                                              : core::scalar(1 << (bits - 1), DType::float32);
  const Tensor groups =
      (by_block(call.input("B"), block) - zero) * by_block(call.input("scales"), 1);
  const Tensor weights = core::narrow(core::reshape(groups, {rows, blocks * block}), 1, 0, depth);
  const Tensor y = parton::call("_npi_matmul", {call.x(), core::transpose(weights, {1, 0})});
  return {call.has("bias") ? y + core::reshape(call.input("bias"), {rows}) : y};
}

void define_packing() {
  std::string formats;
  for (const GgufFormat& format : gguf_formats)
    formats.append(formats.empty() ? "" : "|").append(format.name);
  define({{"Pack", "X", "axis bits group_size radix output_type=2", pack_codes},
          {"Unpack", "X $count", "axis bits group_size radix", unpack_codes},
          {"DequantizePacked", "x", "output_dtype:type shape format=" + formats, dequantize_packed},
          // accuracy_level allows less precision, and does not ask for it.
          {"com.microsoft.MatMulNBits", "A B scales zero_points g_idx bias",
           "K N bits block_size accuracy_level weight_prepacked=0", matmul_n_bits}});
}

const ops::Family packing_family(define_packing);

}  // namespace
}  // namespace parton::onnx
