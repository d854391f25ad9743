// The products of NarrowProduct, which differ only in what a step does to a sum.
namespace parton::hpu::HWY_NAMESPACE {

HWY_INLINE Words spread_word(const std::byte* from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  return hn::Set(Ints(), word);
}

template <class Dots, bool IsByColumn>
struct CodeSteps {
  using Sum = Words;
  static constexpr int code_offset = Dots::code_offset;
  static constexpr bool is_by_column = IsByColumn;

  static HWY_INLINE Sum start(const NarrowProduct& p, Index column) {
    return hn::LoadU(Ints(), p.starts + column);
  }
  static HWY_INLINE Sum add(Sum sum, Words x, Words w) { return Dots::add(sum, x, w); }
  static HWY_INLINE Vector value_of(Sum sum) { return hn::ConvertTo(Full(), sum); }
};

#if HWY_TARGET == HWY_AVX3
struct PairSteps {
  using Sum = Vector;
  static constexpr bool is_by_column = false;

  static HWY_INLINE Sum start(const NarrowProduct& /*p*/, Index /*column*/) {
    return hn::Zero(Full());
  }
  static HWY_INLINE Sum add(Sum sum, Words x, Words w) { return add_pair_products(sum, x, w); }
  static HWY_INLINE Vector value_of(Sum sum) { return sum; }
};
#endif

template <class Steps, int Rows, int Vectors>
HWY_INLINE void multiply_narrow_tile(const NarrowProduct& p, Index row, Index column, const Word* b,
                                     const Requantization& requantize, Prefetcher& prefetcher) {
  constexpr bool is_of_codes = std::is_same_v<typename Steps::Sum, Words>;
  const std::byte* a[Rows];
  typename Steps::Sum sums[Rows][Vectors];
  PARTON_UNROLL
  for (int r = 0; r < Rows; ++r) {
    a[r] = p.a + p.row_offsets[row + r] + (Steps::is_by_column ? column * word_bytes : 0);
  }
  for_each_sum(sums, [&](auto& sum, int, Index i)
                         PARTON_INLINE_LAMBDA { sum = Steps::start(p, column + i); });
  if constexpr (is_of_codes && !Steps::is_by_column) {
    if (p.row_zero_points != nullptr) {
      for_each_sum(sums, [&](Words& sum, int r, Index) PARTON_INLINE_LAMBDA {
        sum = hn::Mul(sum, hn::Set(Ints(), Steps::code_offset - p.row_zero_points[row + r]));
      });
    }
  }
  const auto step = [&](Index k) PARTON_INLINE_LAMBDA {
    Words weights[Vectors];
    PARTON_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = hn::LoadU(Ints(), b + v * lanes);
    b += Vectors * lanes;
    for_each_sum(sums, [&](auto& sum, int r, Index i) PARTON_INLINE_LAMBDA {
      const Words x = Steps::is_by_column
                          ? hn::LoadU(Ints(), reinterpret_cast<const Word*>(a[r] + k) + i)
                          : spread_word(a[r] + k);
      sum = Steps::add(sum, x, weights[i / lanes]);
      keep_in_register(sum);
    });
  };
  for (Index k : p.run_offsets) {
    if constexpr (Steps::is_by_column) {
      step(k);
    } else {
      const Index end = k + p.run_words * word_bytes;
      do {
        prefetcher.fetch();
        step(k);
      } while ((k += word_bytes) < end);
    }
  }
  if constexpr (is_of_codes) {
    if (requantize.applies() && column + Vectors * lanes <= p.columns)
      return requantize(sums, row, column);
  }
  Vector values[Rows][Vectors];
  for_each_sum(values, [&](Vector& value, int r, Index i)
                           PARTON_INLINE_LAMBDA { value = Steps::value_of(sums[r][i / lanes]); });
  store_columns(values, column, p.columns, SumsToTarget{p.target, row});
}

// Down one panel. The rows that whole tiles leave go in tiles of two and of one.
template <class Steps, int Vectors, int Rows = tile_rows>
HWY_NOINLINE void multiply_narrow_panel(const NarrowProduct& p, Index row, Index column,
                                        const Word* b, Prefetcher prefetcher) {
  const Requantization requantize(p.target);
  for (; row + Rows <= p.rows; row += Rows) {
    multiply_narrow_tile<Steps, Rows, Vectors>(p, row, column, b, requantize, prefetcher);
  }
  if constexpr (Rows > 1) {
    if (row == p.rows) return;
    multiply_narrow_panel<Steps, Vectors, (Rows > 2 ? 2 : 1)>(p, row, column, b, prefetcher);
  }
}

template <class Steps, int... indices>
constexpr auto narrow_panel_table(std::integer_sequence<int, indices...> /*all*/) {
  return std::array{multiply_narrow_panel<Steps, indices + 1>...};
}

template <class Steps>
void multiply_narrow(const NarrowProduct& p) {
  static constexpr auto panels =
      narrow_panel_table<Steps>(std::make_integer_sequence<int, panel_vectors>());
  const Index depth = std::ssize(p.run_offsets) * p.run_words;
  // The tiles of a panel share the prefetching of the next panel. A single tile leaves that to the
  // hardware.
  const Index tiles = p.rows / tile_rows;
  const Index fetch_step =
      tiles > 1 ? std::min(cache_line, ceil_div(panel_vectors * lanes * word_bytes, tiles)) : 0;
  const Word* b = p.b;
  for (Index column = 0; column < p.columns; column += panel_vectors * lanes) {
    const Index vectors = std::min<Index>(panel_vectors, ceil_div(p.columns - column, lanes));
    const Word* const after = b + depth * vectors * lanes;
    const Word* const next = column + vectors * lanes >= p.columns ? p.b + p.next_offset : after;
    panels[vectors - 1](p, 0, column, b, {reinterpret_cast<std::uintptr_t>(next), fetch_step});
    b = after;
  }
}

}  // namespace parton::hpu::HWY_NAMESPACE
