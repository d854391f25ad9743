// GroupedProduct: each group has an exact sum, and those are scaled and added in float32.
namespace parton::hpu::HWY_NAMESPACE {

// A tile has two registers for each of its sums.
constexpr int grouped_tile_rows = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 4 : 6;

struct EightBitWeights {
  static constexpr Index vectors_per_row = 2;

  explicit EightBitWeights(const GroupedProduct& /*p*/, int /*offset*/) {}
  static HWY_INLINE void load(const Word* b, Words (&weights)[2]) {
    weights[0] = hn::LoadU(Ints(), b);
    weights[1] = hn::LoadU(Ints(), b + lanes);
  }
};

class FourBitWeights {
 public:
  static constexpr Index vectors_per_row = 1;

  FourBitWeights(const GroupedProduct& p, int offset) {
    for (int i = 0; i < 16; ++i) levels_[i] = static_cast<Code>(p.levels[i] + offset);
  }

  HWY_INLINE void load(const Word* b, Words (&weights)[2]) const {
    const Words both = hn::LoadU(Ints(), b);
    const Words low_halves = hn::Set(Ints(), 0x0F0F0F0F);
    weights[0] = look_up(hn::And(both, low_halves));
    weights[1] = look_up(hn::And(hn::ShiftRight<4>(both), low_halves));
  }

 private:
  HWY_INLINE Words look_up(Words indices) const {
#if HWY_TARGET == HWY_SCALAR
    auto bytes = std::bit_cast<std::array<Code, word_bytes>>(hn::GetLane(indices));
    for (Code& byte : bytes) byte = levels_[byte];
    return hn::Set(Ints(), std::bit_cast<Word>(bytes));
#else
    return hn::BitCast(Ints(), hn::TableLookupBytes(hn::LoadDup128(Codes(), levels_),
                                                    hn::BitCast(Codes(), indices)));
#endif
  }

  alignas(16) Code levels_[16];
};

// Few rows wait for memory, and the processor's own prefetcher stops at each page.
HWY_INLINE void fetch_ahead(const Word* b, Index vectors) {
  constexpr std::uintptr_t distance = 4096;
  for (Index byte = 0; byte < vectors * lanes * word_bytes; byte += cache_line)
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(b) + distance + byte));
}

template <class Dots, class Weights, int Rows>
HWY_INLINE void multiply_grouped_tile(const GroupedProduct& p, const Weights& format, Index row,
                                      Index column, const Word* b, Prefetcher& prefetcher) {
  const Full d;
  const Index stride = p.row_bytes();
  const Index code_bytes = p.group_words * word_bytes;
  const std::byte* a = p.a + row * stride;
  Vector totals[Rows][2];
  for_each_sum(totals,
               [&](Vector& total, int, Index) PARTON_INLINE_LAMBDA { total = hn::Zero(d); });
  for (Index group = 0; group < p.groups; ++group, a += sizeof(GroupTrailer)) {
    const std::byte* const trailer = a + code_bytes;
    const Word* const scales = std::exchange(b, b + lanes);
    Words sums[Rows][2];
    for_each_sum(sums, [&](Words& sum, int r, Index) PARTON_INLINE_LAMBDA {
      sum = spread_word(trailer + r * stride + offsetof(GroupTrailer, start));
    });
    const auto step = [&]() PARTON_INLINE_LAMBDA {
      Words weights[2];
      if constexpr (Rows <= 2) fetch_ahead(b, Weights::vectors_per_row);
      format.load(std::exchange(b, b + Weights::vectors_per_row * lanes), weights);
      for_each_sum(sums, [&](Words& sum, int r, Index i) PARTON_INLINE_LAMBDA {
        sum = Dots::add_signed(sum, spread_word(a + r * stride), weights[i / lanes]);
        keep_in_register(sum);
      });
      a += word_bytes;
    };
    do {
      if constexpr (Rows > 2) prefetcher.fetch();
      step();
      step();
    } while (a < trailer);
    const Words both = hn::LoadU(Ints(), scales);
    const Vector by_column[2]{hn::BitCast(d, hn::ShiftLeft<16>(both)),
                              hn::BitCast(d, hn::AndNot(hn::Set(Ints(), 0xFFFF), both))};
    for_each_sum(totals, [&](Vector& total, int r, Index i) PARTON_INLINE_LAMBDA {
      const Vector by_row = hn::BitCast(d, spread_word(trailer + r * stride));
      total = hn::MulAdd(hn::ConvertTo(d, sums[r][i / lanes]),
                         hn::Mul(by_row, by_column[i / lanes]), total);
    });
  }
  store_columns(totals, column, p.columns, SumsToTarget{p.target, row});
}

template <class Dots, class Weights, int Rows = grouped_tile_rows>
HWY_NOINLINE void multiply_grouped_panel(const GroupedProduct& p, const Weights& format, Index row,
                                         Index column, const Word* b, Prefetcher prefetcher) {
  for (; row + Rows <= p.rows; row += Rows) {
    multiply_grouped_tile<Dots, Weights, Rows>(p, format, row, column, b, prefetcher);
  }
  if constexpr (Rows > 1) {
    if (row == p.rows) return;
    multiply_grouped_panel<Dots, Weights, (Rows > 2 ? 2 : 1)>(p, format, row, column, b,
                                                              prefetcher);
  }
}

template <class Dots, class Weights>
void multiply_grouped_panels(const GroupedProduct& p) {
  const Weights format(p, Dots::weight_offset);
  const Index tiles = p.rows / grouped_tile_rows;
  const Index step_bytes = 2 * Weights::vectors_per_row * lanes * word_bytes;
  const Index fetch_step = tiles > 1 ? std::min(cache_line, ceil_div(step_bytes, tiles) + 1) : 0;
  const Word* b = p.b;
  for (Index column = 0; column < p.columns; column += 2 * lanes) {
    const Word* const after = b + p.panel_vectors() * lanes;
    multiply_grouped_panel<Dots>(p, format, 0, column, std::exchange(b, after),
                                 {reinterpret_cast<std::uintptr_t>(after), fetch_step});
  }
}

template <class Dots>
void multiply_groups(const GroupedProduct& p) {
  p.levels != nullptr ? multiply_grouped_panels<Dots, FourBitWeights>(p)
                      : multiply_grouped_panels<Dots, EightBitWeights>(p);
}

}  // namespace parton::hpu::HWY_NAMESPACE
