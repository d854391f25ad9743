// Tiles of sums in registers, which every matrix product has, and their way to memory.
namespace parton::hpu::HWY_NAMESPACE {

// Six rows of two vectors fill 16 registers, and six of four fit in 32. The portable target takes
// the wide tile, so that every machine tests it.
constexpr int tile_rows = 6;
constexpr int panel_vectors =
    HWY_ARCH_X86 && HWY_TARGET >= HWY_AVX2 && HWY_TARGET <= HWY_SSE4 ? 2 : 4;

constexpr Index cache_line = 64;

// Walks through the next panel while this one is in use, so weights that come from memory arrive
// during the arithmetic. It holds an integer because it may run past the end.
struct Prefetcher {
  std::uintptr_t address;
  Index step;

  HWY_INLINE void fetch() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

/// Calls `change(sum, row, column)`, counting from the tile's corner.
template <class V, int Rows, int Vectors, class Change>
HWY_INLINE void for_each_sum(V (&sums)[Rows][Vectors], const Change& change) {
  PARTON_UNROLL
  for (int r = 0; r < Rows; ++r) {
    PARTON_UNROLL
    for (int v = 0; v < Vectors; ++v) change(sums[r][v], r, v * lanes);
  }
}

// The next three apply an epilogue without its tail. Each branch is taken once for the whole tile.
template <class D, class V, int Rows, int Vectors>
HWY_INLINE void add_terms(D d, V (&sums)[Rows][Vectors], const Epilogue& epilogue, Index row,
                          Index column) {
  const auto add = [&](const float* terms, Index row_stride) PARTON_INLINE_LAMBDA {
    for_each_sum(sums, [&](V& sum, int r, Index i) PARTON_INLINE_LAMBDA {
      sum = hn::Add(sum, hn::LoadU(d, terms + r * row_stride + i));
    });
  };
  if (epilogue.bias != nullptr) add(epilogue.bias + column, 0);
  if (epilogue.residual != nullptr) {
    add(epilogue.residual + row * epilogue.residual_stride + column, epilogue.residual_stride);
  }
}

template <class D, class V, int Rows, int Vectors>
HWY_INLINE void activate(D d, V (&sums)[Rows][Vectors], const Epilogue& epilogue, Index column) {
  if (epilogue.low > -INFINITY) {
    for_each_sum(sums, [&](V& sum, int, Index)
                           PARTON_INLINE_LAMBDA { sum = larger(hn::Set(d, epilogue.low), sum); });
  }
  if (epilogue.high < INFINITY) {
    for_each_sum(sums, [&](V& sum, int, Index)
                           PARTON_INLINE_LAMBDA { sum = smaller(hn::Set(d, epilogue.high), sum); });
  }
  if (epilogue.slopes != nullptr) {
    for_each_sum(sums, [&](V& sum, int, Index i) PARTON_INLINE_LAMBDA {
      sum = leaky(d, sum, hn::LoadU(d, epilogue.slopes + column + i));
    });
  }
  if (epilogue.rounds) {
    for_each_sum(
        sums, [&](V& sum, int, Index) PARTON_INLINE_LAMBDA { sum = rounded_to_bfloat16(d, sum); });
  }
}

template <class D, class V, int Rows, int Vectors>
HWY_INLINE void store_floats(D d, V (&sums)[Rows][Vectors], float* corner, Index stride) {
  for_each_sum(sums, [&](V& sum, int r, Index i)
                         PARTON_INLINE_LAMBDA { hn::StoreU(sum, d, corner + r * stride + i); });
}

/// Applies the epilogue to, and stores, one vector of channels of the first `count` of some pixels
/// that are `step` rows apart.
template <class D, class V, int Pixels>
HWY_INLINE void store_pixels(D d, const V (&pixels)[Pixels], Index count, const Epilogue& epilogue,
                             Index row, Index column, float* target, Index stride, Index step = 1) {
  V sums[Pixels][1];
  const V bias = epilogue.bias != nullptr ? hn::LoadU(d, epilogue.bias + column) : hn::Zero(d);
  PARTON_UNROLL
  for (int i = 0; i < Pixels; ++i) sums[i][0] = hn::Add(pixels[i], bias);
  if (const float* terms = epilogue.residual) {
    step_pointer(terms, row * epilogue.residual_stride + column);
    PARTON_UNROLL
    for (int i = 0; i < Pixels; ++i, step_pointer(terms, step * epilogue.residual_stride)) {
      if (i < count) sums[i][0] = hn::Add(sums[i][0], hn::LoadU(d, terms));
    }
  }
  activate(d, sums, epilogue, column);
  PARTON_UNROLL
  for (int i = 0; i < Pixels; ++i, step_pointer(target, step * stride)) {
    if (i < count) hn::StoreU(sums[i][0], d, target);
  }
}

template <int Rows, class Store>
HWY_NOINLINE void store_spilled(const float (&spilled)[Rows][panel_vectors * lanes], Index column,
                                Index count, Store store) {
  for_lanes(count, [&](auto d, Index i) PARTON_INLINE_LAMBDA {
    hn::Vec<decltype(d)> sums[Rows][1];
    PARTON_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r][0] = hn::LoadU(d, spilled[r] + i);
    store(d, sums, column + i);
  });
}

/// Calls `store(d, sums, column)` for the whole tile, or for narrower ones if it reaches past
/// `end`.
template <int Rows, int Vectors, class Store>
HWY_INLINE void store_columns(Vector (&sums)[Rows][Vectors], Index column, Index end,
                              const Store& store) {
  const Full d;
  if (column + Vectors * lanes <= end) return store(d, sums, column);
  HWY_ALIGN float spilled[Rows][panel_vectors * lanes];
  store_floats(d, sums, spilled[0], panel_vectors * lanes);
  store_spilled(spilled, column, end - column, store);
}

}  // namespace parton::hpu::HWY_NAMESPACE
