// Dynamic quantization: each row, or each group of a row, is rounded by its own range.

namespace parton::hpu::HWY_NAMESPACE {

/// The scale at which the largest magnitude among some values gets the code 127, and its inverse.
struct SymmetricScale {
  HWY_INLINE SymmetricScale(const float* x, Index count) {
    // As integers, the magnitudes of floats keep their order, and infinity and NaN are the largest.
    constexpr Word size_bits = 0x7FFFFFFF;
    Words most = hn::Zero(Ints());
    Index i = 0;
    for (; i + lanes <= count; i += lanes) {
      const Words bits = hn::BitCast(Ints(), hn::LoadU(Full(), x + i));
      most = hn::Max(most, hn::And(bits, hn::Set(Ints(), size_bits)));
    }
    Word top = hn::GetLane(hn::MaxOfLanes(Ints(), most));
    for (; i < count; ++i) top = std::max(top, std::bit_cast<Word>(x[i]) & size_bits);
    const auto largest = std::bit_cast<float>(top);
    if (!std::isfinite(largest)) {
      scale = NAN;
    } else if (largest >= 0x1p-120F) {
      scale = largest / 127;
      factor = 127 / largest;
    }
  }

  float scale = 0;
  float factor = 0;
};

// Stores signed codes, and returns their sum.
HWY_INLINE Word store_signed(const float* x, float factor, Code* out, Index count) {
  Words totals = hn::Zero(Ints());
  Word total = 0;
  for_panels(count, [&]<int Vectors>(auto d, Index i) PARTON_INLINE_LAMBDA {
    const hn::RebindToSigned<decltype(d)> ints;
    hn::Vec<decltype(ints)> codes[Vectors];
    for (int v = 0; v < Vectors; ++v) {
      codes[v] = nearest(d, hn::Mul(hn::LoadU(d, x + i + v * lanes), hn::Set(d, factor)));
      if constexpr (std::is_same_v<decltype(d), Full>) {
        totals = hn::Add(totals, codes[v]);
      } else {
        total += hn::GetLane(hn::SumOfLanes(ints, codes[v]));
      }
      codes[v] = hn::And(codes[v], hn::Set(ints, 0xFF));
    }
    store_bytes(codes, out + i);
  });
  return total + hn::GetLane(hn::SumOfLanes(Ints(), totals));
}

inline Quantization round_row(const float* x, Code* out, Index count) {
  // The bits of the highest float are the largest signed integer, and those of the lowest the
  // largest unsigned one. Either is that of a NaN if there is one.
  const hn::RebindToUnsigned<Full> naturals;
  constexpr auto minus_zero = std::bit_cast<std::uint32_t>(-0.0F);
  Words highs = hn::Zero(Ints());
  auto lows = hn::Set(naturals, minus_zero);
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    highs = hn::Max(highs, hn::BitCast(Ints(), hn::LoadU(Full(), x + i)));
    lows = hn::Max(lows, hn::BitCast(naturals, hn::LoadU(Full(), x + i)));
  }
  Word high = hn::GetLane(hn::MaxOfLanes(Ints(), highs));
  std::uint32_t low = hn::GetLane(hn::MaxOfLanes(naturals, lows));
  for (; i < count; ++i) {
    high = std::max(high, std::bit_cast<Word>(x[i]));
    low = std::max(low, std::bit_cast<std::uint32_t>(x[i]));
  }
  const float below = -std::bit_cast<float>(low);
  const float scale = std::bit_cast<float>(high) / 255 + below / 255;
  if (!std::isnormal(scale)) {
    std::fill_n(out, count, 0);
    return {std::isfinite(scale) ? 0 : NAN, 0};
  }
  const Quantization meaning{scale, static_cast<int>(std::nearbyint(below * (1 / scale)))};
  quantize(x, meaning, out, count);
  return meaning;
}

template <class Dots>
void round_groups(const float* x, Index count, Index group_size, std::byte* out) {
  const Index group_bytes = group_size + sizeof(GroupTrailer);
  std::byte* group = out;
  for (Index first = 0; first < count; first += group_size, group += group_bytes) {
    const Index size = std::min(group_size, count - first);
    const SymmetricScale symmetric(x + first, size);
    auto* const codes = reinterpret_cast<Code*>(group);
    const GroupTrailer trailer{
        symmetric.scale,
        -Dots::weight_offset * store_signed(x + first, symmetric.factor, codes, size)};
    std::fill(codes + size, codes + group_size, 0);
    std::memcpy(group + group_size, &trailer, sizeof trailer);
  }
}

}  // namespace parton::hpu::HWY_NAMESPACE
