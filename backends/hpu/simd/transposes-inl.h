// Changes of layout. Highway's shuffles are called unqualified, since its scalar target does not
// declare them.
namespace parton::hpu::HWY_NAMESPACE {

// Four floats from each of the vector's blocks of 128 bits, which lie `step` apart in memory.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* from, Index step) {
  constexpr Index blocks = hn::MaxLanes(D()) / 4;
  if constexpr (blocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return Combine(d, load_blocks(half, from + blocks / 2 * step, step),
                   load_blocks(half, from, step));
  }
}

// The loads put each block in its place, so that no shuffle has to cross from one to another.
template <class D>
HWY_INLINE void transpose_four_rows(D d, const float* from, Index from_stride, float* to,
                                    Index to_stride) {
  const hn::Repartition<std::uint64_t, D> pairs;
  const auto load = [&](Index i) PARTON_INLINE_LAMBDA {
    return load_blocks(d, from + i * from_stride, 4 * from_stride);
  };
  const auto a = load(0), b = load(1), c = load(2), e = load(3);
  const auto store_two = [&](auto first, auto second, float* rows) PARTON_INLINE_LAMBDA {
    const auto x = hn::BitCast(pairs, first), y = hn::BitCast(pairs, second);
    hn::StoreU(hn::BitCast(d, InterleaveLower(pairs, x, y)), d, rows);
    hn::StoreU(hn::BitCast(d, InterleaveUpper(pairs, x, y)), d, rows + to_stride);
  };
  store_two(InterleaveLower(d, a, b), InterleaveLower(d, c, e), to);
  store_two(InterleaveUpper(d, a, b), InterleaveUpper(d, c, e), to + 2 * to_stride);
}

// A last tile overlaps the one before.
template <Index Width = lanes>
void transpose(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
               Index columns) {
  if constexpr (Width < 4) {
    for (Index row = 0; row < rows; ++row) {
      for (Index i = 0; i < columns; ++i) to[row * to_stride + i] = from[i * from_stride + row];
    }
  } else {
    if (columns < Width) {
      return transpose<Width / 2>(from, from_stride, to, to_stride, rows, columns);
    }
    // Squares of whole cache lines go along the side that is spread wider, which is likelier to be
    // in memory.
    constexpr Index side = cache_line / sizeof(float);
    const auto square = [&](Index top, Index left) PARTON_INLINE_LAMBDA {
      for (Index row = top; row < std::min(top + side, rows); row += 4) {
        const Index r = std::min(row, rows - 4);
        for (Index column = left; column < std::min(left + side, columns); column += Width) {
          const Index c = std::min(column, columns - Width);
          transpose_four_rows(hn::CappedTag<float, Width>(), from + c * from_stride + r,
                              from_stride, to + r * to_stride + c, to_stride);
        }
      }
    };
    const bool along_target = to_stride > from_stride;
    for (Index outer = 0; outer < (along_target ? rows : columns); outer += side) {
      for (Index inner = 0; inner < (along_target ? columns : rows); inner += side)
        square(along_target ? outer : inner, along_target ? inner : outer);
    }
  }
}

inline void interleave_three(const float* from, Index plane_stride, float* to, Index pixels) {
  for_lanes(pixels, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    hn::StoreInterleaved3(hn::LoadU(d, from + i), hn::LoadU(d, from + plane_stride + i),
                          hn::LoadU(d, from + 2 * plane_stride + i), d, to + 3 * i);
  });
}

inline void copy_rows(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                      Index columns) {
  for (Index row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    for_lanes(columns, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
      // A plain load would become a call of memcpy, which costs more than a short row.
      hn::StoreU(load_once(d, from + i), d, to + i);
    });
  }
}

}  // namespace parton::hpu::HWY_NAMESPACE
