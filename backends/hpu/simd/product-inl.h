// The matrix product that dense layers and all convolutions but depthwise ones come down to.
namespace parton::hpu::HWY_NAMESPACE {

constexpr Index unrolled_steps = 8;

// Enough prefetches that two tiles cover the whole next panel.
constexpr Index fetches_per_unrolled_steps(Index vectors) {
  return ceil_div(unrolled_steps * vectors * lanes * Index{sizeof(float)}, 2 * cache_line);
}

struct SumsToProduct {
  const Product& p;
  Index row;

  template <class D, class Sums>
  HWY_INLINE void operator()(D d, Sums& sums, Index column) const {
    add_terms(d, sums, p.epilogue, row, column);
    activate(d, sums, p.epilogue, column);
    store_floats(d, sums, p.c + row * p.c_stride + column, p.c_stride);
  }
};

HWY_INLINE Vector load_weights(const float* b) { return hn::LoadU(Full(), b); }
HWY_INLINE Vector load_weights(const hwy::bfloat16_t* b) {
  return hn::PromoteTo(Full(), hn::LoadU(hn::Rebind<hwy::bfloat16_t, Full>(), b));
}

HWY_INLINE Vector load_weights(const hwy::float16_t* b) {
  const Full d;
  const Vector x = hn::PromoteTo(d, hn::LoadU(hn::Rebind<hwy::float16_t, Full>(), b));
  if constexpr (HWY_TARGET <= HWY_AVX2 || HWY_TARGET == HWY_NEON) return x;
  // Without the instruction, Highway takes infinity and NaN for numbers from 65536 on.
  return hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Set(d, 65536.0F)), x,
                        hn::Or(x, hn::Set(d, INFINITY)));
}

// A product over a part of the depth.
struct Pass : Product {
  Index done_depth;
  Index whole_depth;
};

template <class Weight, int Rows, int Vectors>
HWY_INLINE void multiply_tile(const Pass& p, Index row, Index column, const Weight* b,
                              Prefetcher& prefetcher) {
  const Full d;
  const float* a[Rows];
  Vector sums[Rows][Vectors];
  PARTON_UNROLL
  for (int r = 0; r < Rows; ++r) {
    a[r] = p.a + (p.row_offsets != nullptr ? p.row_offsets[row + r] : (row + r) * p.a_stride);
    PARTON_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::Zero(d);
  }
  float* const c = p.c + row * p.c_stride + column;
  if (p.done_depth > 0) {
    for_each_sum(sums, [&](Vector& sum, int r, Index i)
                           PARTON_INLINE_LAMBDA { sum = hn::LoadU(d, c + r * p.c_stride + i); });
  }
  const auto step = [&](Index k) PARTON_INLINE_LAMBDA {
    Vector weights[Vectors];
    PARTON_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = load_weights(b + v * lanes);
    b += Vectors * lanes;
    PARTON_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vector x = hn::Set(d, a[r][k]);
      PARTON_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
        keep_in_register(sums[r][v]);
      }
    }
  };

  if (p.run_length == 1) {
    PARTON_UNROLL_BY_FOUR
    for (const Index k : p.run_offsets) step(k);
  }
  for (Index k : p.run_offsets.first(p.run_length == 1 ? 0 : p.run_offsets.size())) {
    const Index end = k + p.run_length;
    for (; k + unrolled_steps <= end; k += unrolled_steps) {
      constexpr Index fetches = fetches_per_unrolled_steps(Vectors);
      PARTON_UNROLL
      for (Index i = 0; i < fetches; ++i) prefetcher.fetch();
      PARTON_UNROLL
      for (Index i = 0; i < unrolled_steps; ++i) step(k + i);
    }
    for (; k < end; ++k) step(k);
  }
  store_columns(sums, column, p.columns, SumsToProduct{p, row});
}

// Down one panel, from `first` to `last`.
template <class Weight, int Rows, int Vectors>
void multiply_tiles(const Pass& p, Index first, Index last, Index column, const Weight* b,
                    Prefetcher& shared_prefetcher) {
  Prefetcher prefetcher = shared_prefetcher;
  for (Index row = first; row < last; row += Rows) {
    multiply_tile<Weight, Rows, Vectors>(p, row, column, b, prefetcher);
  }
  shared_prefetcher = prefetcher;
}

// One row has too few sums in a panel to hide the latency of their additions, so it takes several
// whole panels at once. Each sum keeps its order.
template <class Weight, int Panels>
void multiply_row(const Product& p, Index column, const Weight* b, Index depth) {
  constexpr Index width = panel_vectors * lanes;
  const Full d;
  const float* const a = p.a + (p.row_offsets != nullptr ? p.row_offsets[0] : 0);
  Vector sums[1][Panels * panel_vectors];
  PARTON_UNROLL
  for (Vector& sum : sums[0]) sum = hn::Zero(d);
  for (const Index run : p.run_offsets) {
    for (Index k = run; k < run + p.run_length; ++k, b += width) {
      const Vector x = hn::Set(d, a[k]);
      PARTON_UNROLL
      for (int v = 0; v < Panels * panel_vectors; ++v) {
        const Weight* const weights =
            b + v / panel_vectors * depth * width + v % panel_vectors * lanes;
        sums[0][v] = hn::MulAdd(x, load_weights(weights), sums[0][v]);
      }
    }
  }
  SumsToProduct{p, 0}(d, sums, column);
}

// Returns how many columns it has done. 16-bit weights come from memory faster in fewer streams,
// and widening them hides some latency.
template <class Weight, int Panels = 2 * sizeof(Weight) / panel_vectors>
Index multiply_row_in_panels(const Product& p, Index depth, Index column = 0) {
  if constexpr (Panels > 0) {
    for (; column + Panels * panel_vectors * lanes <= p.columns;
         column += Panels * panel_vectors * lanes) {
      multiply_row<Weight, Panels>(p, column, static_cast<const Weight*>(p.b) + column * depth,
                                   depth);
    }
    return multiply_row_in_panels<Weight, Panels / 2>(p, depth, column);
  }
  return column;
}

template <class Weight, int... indices>
constexpr auto tile_table(std::integer_sequence<int, indices...> /*all*/) {
  return std::array{multiply_tiles<Weight, indices % tile_rows + 1, indices / tile_rows + 1>...};
}

template <class Weight>
void multiply_by(const Pass& p) {
  static constexpr auto tiles =
      tile_table<Weight>(std::make_integer_sequence<int, tile_rows * panel_vectors>());
  const Index depth = std::ssize(p.run_offsets) * p.run_length;
  // Rows are spread evenly, since a tile of one or two cannot hide the latency of its additions.
  const auto tile_count = static_cast<int>(ceil_div(p.rows, tile_rows));
  const int least_rows = static_cast<int>(p.rows) / tile_count;
  const int larger_tiles = static_cast<int>(p.rows) % tile_count;
  const Index fetch_step =
      std::min<Index>(cache_line, 2 * static_cast<int>(cache_line) / tile_count + 1);

  const Index done = p.rows == 1 ? multiply_row_in_panels<Weight>(p, depth) : 0;
  for (Index column = done; column < p.columns; column += panel_vectors * lanes) {
    const Index vectors = std::min<Index>(panel_vectors, ceil_div(p.columns - column, lanes));
    const Weight* const b =
        static_cast<const Weight*>(p.b) + column * p.whole_depth + p.done_depth * vectors * lanes;
    const bool is_last = column + vectors * lanes >= p.columns;
    const void* const next = is_last ? p.next_b : b + p.whole_depth * vectors * lanes;
    Prefetcher prefetcher{reinterpret_cast<std::uintptr_t>(next), fetch_step};
    if (tile_count == 1) {
      prefetcher = {reinterpret_cast<std::uintptr_t>(b), 0};  // The hardware prefetches one stream.
    }
    const auto* const by_rows = tiles.data() + (vectors - 1) * tile_rows;
    const Index middle = larger_tiles * (least_rows + 1);
    if (middle > 0) by_rows[least_rows](p, 0, middle, column, b, prefetcher);
    by_rows[least_rows - 1](p, middle, p.rows, column, b, prefetcher);
  }
  apply_tail(p.epilogue, 0, p.c, p.c_stride, p.rows, p.columns);
}

// A pass has some whole runs, or a part of the only one. Its sums must fill their vectors to be
// read back, and a single tile of rows has nothing to keep in cache.
template <class Weight>
void multiply_in_passes(const Product& p) {
  const Index runs = std::ssize(p.run_offsets);
  const Index depth = runs * p.run_length;
  if (depth <= p.pass_depth || p.rows <= tile_rows || p.columns % lanes != 0)
    return multiply_by<Weight>({p, 0, depth});
  const Index unit = runs > 1 ? p.run_length : unrolled_steps;
  const Index step = round_up(ceil_div(depth, ceil_div(depth, p.pass_depth)), unit);
  for (Index done = 0; done < depth; done += step) {
    const Index length = std::min(step, depth - done);
    Pass pass{p, done, depth};
    if (runs > 1) {
      pass.run_offsets = p.run_offsets.subspan(done / unit, length / unit);
    } else {
      pass.a += done;
      pass.run_length = length;
    }
    if (done + length < depth) {
      pass.epilogue = {};
      pass.next_b = static_cast<const Weight*>(p.b) +
                    (done + length) * std::min(panel_vectors * lanes, p.columns);
    }
    multiply_by<Weight>(pass);
  }
}

// One sum in float32 drifts when it is long, so such a depth is cut into parts, whose sums are
// added in float64. This does `rows` from `row` on of the panel that starts at `column` and at `b`.
constexpr Index longest_sum = 8192;
constexpr Index part_depth = 2048;
constexpr Index part_rows = 48;

template <class Weight>
void multiply_in_parts(const Product& p, Index row, Index rows, Index column, Index width,
                       const Weight* b) {
  float partial[part_rows * panel_vectors * lanes];
  double totals[part_rows * panel_vectors * lanes] = {};
  const Index runs_per_part = std::max<Index>(part_depth / p.run_length, 1);
  for (std::span<const Index> runs = p.run_offsets; !runs.empty();) {
    const Index count = std::min(runs_per_part, std::ssize(runs));
    for (Index start = 0; start < p.run_length; start += part_depth) {
      const Index length = std::min(part_depth, p.run_length - start);
      const Weight* const next = b + count * length * width;
      multiply_in_passes<Weight>(
          {.rows = rows,
           .columns = width,
           .a = p.a + start + (p.row_offsets != nullptr ? 0 : row * p.a_stride),
           .a_stride = p.a_stride,
           .row_offsets = p.row_offsets != nullptr ? p.row_offsets + row : nullptr,
           .run_offsets = runs.first(count),
           .run_length = length,
           .b = std::exchange(b, next),
           .next_b = next,
           .c = partial,
           .c_stride = width});
      sum_columns({partial, 0}, 1, rows * width, totals);
    }
    runs = runs.subspan(count);
  }
  std::copy_n(totals, rows * width, partial);
  for (Index r = 0; r < rows; ++r) {
    for_lanes(std::min(width, p.columns - column), [&](auto d, Index i) PARTON_INLINE_LAMBDA {
      hn::StoreU(
          finished(d, hn::LoadU(d, partial + r * width + i), p.epilogue, row + r, column + i), d,
          p.c + (row + r) * p.c_stride + column + i);
    });
  }
}

template <class Weight>
void multiply_at_any_depth(const Product& p) {
  const Index depth = std::ssize(p.run_offsets) * p.run_length;
  if (depth <= longest_sum) return multiply_in_passes<Weight>(p);
  for (Index column = 0; column < p.columns; column += panel_vectors * lanes) {
    const Index width = std::min(panel_vectors * lanes, round_up(p.columns - column, lanes));
    for (Index row = 0; row < p.rows; row += part_rows) {
      multiply_in_parts(p, row, std::min(part_rows, p.rows - row), column, width,
                        static_cast<const Weight*>(p.b) + column * depth);
    }
  }
  apply_tail(p.epilogue, 0, p.c, p.c_stride, p.rows, p.columns);
}

inline void multiply(const Product& p) {
  switch (p.b_format) {
    case Format::float32: return multiply_at_any_depth<float>(p);
    case Format::bfloat16: return multiply_at_any_depth<hwy::bfloat16_t>(p);
    case Format::float16: return multiply_at_any_depth<hwy::float16_t>(p);
  }
}

}  // namespace parton::hpu::HWY_NAMESPACE
