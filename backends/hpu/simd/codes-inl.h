// Between floats and 8-bit codes, and from sums to a Target.
namespace parton::hpu::HWY_NAMESPACE {

/// Rounds to integers, for values of at most 2^22. What is lower than -2^22, or NaN, gives
/// something far below 0.
template <class D, class V>
HWY_INLINE auto nearest([[maybe_unused]] D d, V x) {
#if PARTON_X86
  if constexpr (sizeof(x.raw) == sizeof(Vector)) {
    return hn::Vec<hn::RebindToSigned<D>>{PARTON_INTRINSIC(cvtps_epi32)(x.raw)};
  } else
#endif
  {
    const V lowest = hn::Set(d, -0x1p22F);
    return hn::NearestInt(hn::IfThenElse(hn::Gt(x, lowest), x, lowest));
  }
}

/// Stores each lane as a byte, clamped to 0 to 255.
template <class V, int Vectors>
HWY_INLINE void store_bytes(const V (&values)[Vectors], Code* out) {
  using D = hn::DFromV<V>;
#if PARTON_X86
  if constexpr (std::is_same_v<D, Ints>) {
    // Packing works on blocks of 128 bits, so the words must then be brought in order.
    const auto packed = [&](int first) PARTON_INLINE_LAMBDA {
      return PARTON_INTRINSIC(packs_epi32)(values[std::min(first, Vectors - 1)].raw,
                                           values[std::min(first + 1, Vectors - 1)].raw);
    };
    const auto low = packed(0);
    Words bytes{PARTON_INTRINSIC(packus_epi16)(low, Vectors > 2 ? packed(2) : low)};
#if HWY_TARGET == HWY_AVX3
    bytes.raw = _mm512_permutexvar_epi32(
        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bytes.raw);
    if constexpr (Vectors == 3) return _mm512_mask_storeu_epi32(out, 0xFFF, bytes.raw);
#elif HWY_TARGET == HWY_AVX2
    bytes.raw = _mm256_permutevar8x32_epi32(bytes.raw, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#endif
    std::memcpy(out, &bytes.raw, Vectors * lanes);
    return;
  }
#endif
  const hn::Rebind<Code, D> codes;
  for (int v = 0; v < Vectors; ++v) {
    hn::StoreU(hn::DemoteTo(codes, values[v]), codes, out + v * lanes);
  }
}

/// Stores the codes of `steps_at(row, column)`: a value divided by its scale, and at most 255.
template <int Rows, int Vectors, bool HasZeroPoint = true, class D, class Source>
HWY_INLINE void store_steps(D d, const Source& steps_at, int zero_point, Code* corner,
                            Index stride) {
  const hn::RebindToSigned<D> ints;
  PARTON_UNROLL
  for (int r = 0; r < Rows; ++r) {
    hn::Vec<decltype(ints)> codes[Vectors];
    PARTON_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      codes[v] = nearest(d, steps_at(r, v * lanes));
      if (HasZeroPoint) codes[v] = hn::Add(codes[v], hn::Set(ints, zero_point));
    }
    store_bytes(codes, corner + r * stride);
  }
}

template <int Rows, int Vectors, class D, class Source>
HWY_INLINE void store_codes(D d, const Source& value_at, Quantization to, Code* corner,
                            Index stride) {
  const auto factor = hn::Set(d, 1 / to.scale);
  const auto steps_at = [&](int r, Index i) PARTON_INLINE_LAMBDA {
    return smaller(hn::Set(d, 255.0F), hn::Mul(value_at(r, i), factor));
  };
  store_steps<Rows, Vectors>(d, steps_at, to.zero_point, corner, stride);
}

template <class D>
HWY_INLINE auto load_codes(D /*floats*/, const Code* codes) {
  return hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<Code, D>(), codes));
}

template <class D>
struct ResidualCodes {
  HWY_INLINE ResidualCodes(const Target& target, Index row, Index column)
      : stride(target.epilogue.residual_stride),
        corner(target.residual_codes + row * stride + column),
        meaning(target.residual) {}

  HWY_INLINE auto operator()(int r, Index i) const {
    const D d;
    const auto steps = hn::Sub(load_codes(d, corner + r * stride + i),
                               hn::Set(hn::RebindToSigned<D>(), meaning.zero_point));
    return hn::Mul(hn::ConvertTo(d, steps), hn::Set(d, meaning.scale));
  }

  Index stride;
  const Code* corner;
  Quantization meaning;
};

struct SumsToTarget {
  const Target& target;
  Index row;

  template <class D, class V, int Rows, int Vectors>
  HWY_INLINE void operator()(D d, V (&sums)[Rows][Vectors], Index column) const {
    if (const float* const scales = target.scales) {
      for_each_sum(sums, [&](V& sum, int, Index i) PARTON_INLINE_LAMBDA {
        sum = hn::Mul(sum, hn::LoadU(d, scales + column + i));
      });
    }
    if (const float* const scales = target.row_scales) {
      for_each_sum(sums, [&](V& sum, int r, Index) PARTON_INLINE_LAMBDA {
        sum = hn::Mul(sum, hn::Set(d, scales[row + r]));
      });
    }
    add_terms(d, sums, target.epilogue, row, column);
    if (target.residual_codes != nullptr) {
      const ResidualCodes<D> residual(target, row, column);
      for_each_sum(sums, [&](V& sum, int r, Index i)
                             PARTON_INLINE_LAMBDA { sum = hn::Add(sum, residual(r, i)); });
    }
    activate(d, sums, target.epilogue, column);
    const Index corner = row * target.stride + column;
    if (!target.codes)
      return store_floats(d, sums, static_cast<float*>(target.data) + corner, target.stride);
    store_codes<Rows, Vectors>(
        d, [&](int r, Index i) PARTON_INLINE_LAMBDA { return sums[r][i / lanes]; }, *target.codes,
        static_cast<Code*>(target.data) + corner, target.stride);
  }
};

/// A faster SumsToTarget for the usual case between two 8-bit layers, where a shallow product
/// spends much of its time. It gives the same bits, by instructions that spread over all vector
/// units.
class Requantization {
 public:
  HWY_INLINE explicit Requantization(const Target& target) : target_(target) {
    const Epilogue& epilogue = target.epilogue;
    if (!target.codes || target.row_scales != nullptr || epilogue.bias == nullptr ||
        epilogue.residual != nullptr || epilogue.slopes != nullptr || epilogue.low > -INFINITY) {
      return;
    }
    factor_ = 1 / target.codes->scale;
    most_steps_ = std::min(epilogue.high * factor_, 255.0F);
  }

  bool applies() const { return most_steps_ > 0; }

  template <int Rows, int Vectors>
  HWY_INLINE void operator()(const Words (&sums)[Rows][Vectors], Index row, Index column) const {
    const Full d;
    const float* const scales = target_.scales + column;
    const float* const bias = target_.epilogue.bias + column;
    Vector one = hn::Set(d, 1.0F);  // x * one + y runs on the multipliers, unlike x + y.
    keep_in_register(one);
    const auto biased = [&](int r, Index i) PARTON_INLINE_LAMBDA {
      const Vector scaled = hn::Mul(hn::ConvertTo(d, sums[r][i / lanes]), hn::LoadU(d, scales + i));
      return HWY_NATIVE_FMA ? hn::MulAdd(scaled, one, hn::LoadU(d, bias + i))
                            : hn::Add(scaled, hn::LoadU(d, bias + i));
    };
    const auto in_steps = [&](Vector x) PARTON_INLINE_LAMBDA {
      const Words bits = hn::BitCast(Ints(), hn::Mul(x, hn::Set(d, factor_)));
      return hn::BitCast(d, hn::Min(bits, hn::BitCast(Ints(), hn::Set(d, most_steps_))));
    };
    const auto plain = [&](int r, Index i) PARTON_INLINE_LAMBDA { return in_steps(biased(r, i)); };
    const int zero_point = target_.codes->zero_point;
    const Index stride = target_.stride;
    Code* const corner = static_cast<Code*>(target_.data) + row * stride + column;
    if (target_.residual_codes != nullptr) {
      const ResidualCodes<Full> residual(target_, row, column);
      const auto joined = [&](int r, Index i) PARTON_INLINE_LAMBDA {
        return in_steps(hn::Add(biased(r, i), residual(r, i)));
      };
      store_steps<Rows, Vectors>(d, joined, zero_point, corner, stride);
    } else if (zero_point != 0) {
      store_steps<Rows, Vectors>(d, plain, zero_point, corner, stride);
    } else {
      store_steps<Rows, Vectors, false>(d, plain, 0, corner, stride);
    }
  }

 private:
  const Target& target_;
  float factor_ = 0;
  float most_steps_ = 0;
};

/// Calls `body.operator()<Vectors>(d, i)` for several whole vectors at once, and then as
/// for_lanes() does.
template <class Body>
HWY_INLINE void for_panels(Index count, const Body& body) {
  Index first = 0;
  for (; first + panel_vectors * lanes <= count; first += panel_vectors * lanes) {
    body.template operator()<panel_vectors>(Full(), first);
  }
  for_lanes(
      count, [&](auto d, Index i) PARTON_INLINE_LAMBDA { body.template operator()<1>(d, i); },
      first);
}

inline void quantize(const float* x, Quantization to, Code* out, Index count) {
  for_panels(count, [&]<int Vectors>(auto d, Index i) PARTON_INLINE_LAMBDA {
    store_codes<1, Vectors>(
        d, [&](int, Index j) PARTON_INLINE_LAMBDA { return hn::LoadU(d, x + i + j); }, to, out + i,
        0);
  });
}

using Codes = hn::ScalableTag<Code>;
constexpr Index code_lanes = hn::MaxLanes(Codes());

/// for_lanes(), of codes. The last vector overlaps the one before, so a body may come twice.
template <Index Width = code_lanes, class Body>
HWY_INLINE void for_code_lanes(Index count, const Body& body) {
  if constexpr (Width > 1) {
    if (count < Width) return for_code_lanes<(Width > 16 ? Width / 2 : 1)>(count, body);
  }
  for (Index i = 0; i < count; i += Width) {
    body(hn::CappedTag<Code, Width>(), std::min(i, count - Width));
  }
}

inline void quantize_planes(const float* x, Index planes, Index plane_stride, Quantization to,
                            Code* out, Index count) {
  constexpr Index block = 2048;
  constexpr Index colours = 3;
  Code codes[colours][block];
  for (Index first = 0; first < count; first += block) {
    const Index pixels = std::min(block, count - first);
    Code* const target = out + first * planes;
    for (Index plane = 0; plane < planes; ++plane) {
      Code* const line = codes[plane % colours];
      quantize(x + plane * plane_stride + first, to, line, pixels);
      for (Index i = 0; i < pixels && planes != colours; ++i) target[i * planes + plane] = line[i];
    }
    if (planes != colours) continue;
    for_code_lanes(pixels, [&](auto d, Index i) PARTON_INLINE_LAMBDA {
      hn::StoreInterleaved3(hn::LoadU(d, codes[0] + i), hn::LoadU(d, codes[1] + i),
                            hn::LoadU(d, codes[2] + i), d, target + i * colours);
    });
  }
}

inline void widen_codes(const Code* codes, int zero_point, std::int16_t* out, Index count) {
  for_code_lanes<(code_lanes + 1) / 2>(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    const hn::Rebind<std::int16_t, decltype(d)> wide;
    const auto values = hn::PromoteTo(wide, hn::LoadU(d, codes + i));
    hn::StoreU(hn::Sub(values, hn::Set(wide, static_cast<std::int16_t>(zero_point))), wide,
               out + i);
  });
}

inline void interleave_two(const std::array<const Code*, 4>& lines, Word* out, Index count) {
  const Code* const first = lines[0];
  const Code* const second = lines[1];
  for_lanes(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    hn::StoreU(hn::Or(load_codes(d, first + i), hn::ShiftLeft<16>(load_codes(d, second + i))),
               hn::RebindToSigned<decltype(d)>(), out + i);
  });
}

inline void interleave_four(const std::array<const Code*, 4>& lines, Word* out, Index count) {
  const Code* const first = lines[0];
  const Code* const second = lines[1];
  const Code* const third = lines[2];
  const Code* const fourth = lines[3];
  for_code_lanes(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    hn::StoreInterleaved4(hn::LoadU(d, first + i), hn::LoadU(d, second + i),
                          hn::LoadU(d, third + i), hn::LoadU(d, fourth + i), d,
                          reinterpret_cast<Code*>(out + i));
  });
}

}  // namespace parton::hpu::HWY_NAMESPACE
