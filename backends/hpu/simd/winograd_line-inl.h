// Winograd's transforms along one line. Positions are ordered 0, +1, -1, +2, -2, +1/2, -1/2 and
// infinity, and are the same for filters of any length.
namespace parton::hpu::HWY_NAMESPACE {

template <class D, class V>
HWY_INLINE void transform_line(D d, const V (&x)[line_positions], V (&y)[line_positions]) {
  const V all_squares = hn::Set(d, 5.25F);
  y[0] = hn::MulAdd(all_squares, hn::Sub(x[4], x[2]), hn::Sub(x[0], x[6]));
  y[7] = hn::MulAdd(all_squares, hn::Sub(x[3], x[5]), hn::Sub(x[7], x[1]));
  PARTON_UNROLL
  for (int pair = 0; pair < 3; ++pair) {
    // The sum and the product of the other two points' squares.
    const float point = winograd_line_points[pair];
    const V sum = hn::Set(d, 5.25F - point * point);
    const V product = hn::Set(d, 1 / (point * point));
    const V even = hn::MulAdd(product, x[2], hn::NegMulAdd(sum, x[4], x[6]));
    const V odd = hn::MulAdd(product, x[1], hn::NegMulAdd(sum, x[3], x[5]));
    y[1 + 2 * pair] = hn::MulAdd(hn::Set(d, point), odd, even);
    y[2 + 2 * pair] = hn::NegMulAdd(hn::Set(d, point), odd, even);
  }
}

// Windows count for at most three taps, so that an outlier fails the test even if all the windows
// hold it. Each lane's least bounds the least of their sums from below.
template <int Taps = 3, class D, class V>
HWY_INLINE TileEnergy energy_of(D d, const V (&squares)[line_positions], const LineTile& tile) {
  if constexpr (Taps > 2) {
    if (tile.whole_taps < Taps) return energy_of<Taps - 1>(d, squares, tile);
  }
  V total = squares[0];
  PARTON_UNROLL
  for (int i = 1; i < line_positions; ++i) total = hn::Add(total, squares[i]);
  V least = total;
  PARTON_UNROLL
  for (int first = 0; first <= line_positions - Taps; ++first) {
    V window = squares[first];
    PARTON_UNROLL
    for (int tap = 1; tap < Taps; ++tap) window = hn::Add(window, squares[first + tap]);
    if (first < tile.outputs + tile.whole_taps - Taps) least = hn::Min(least, window);
  }
  return {hn::GetLane(hn::SumOfLanes(d, total)), hn::GetLane(hn::SumOfLanes(d, least))};
}

// A last vector overlaps the one before, and the lanes that they share add to the energy once.
template <Index Width = lanes>
TileEnergy winograd_line_input(const LineTile& tile, float* out, Index stride) {
  const Index channels = tile.channels;
  if constexpr (Width > 1) {
    if (channels < Width)
      return winograd_line_input<(Width > 4 ? Width / 2 : 1)>(tile, out, stride);
  }
  const hn::CappedTag<float, Width> d;
  using V = hn::Vec<decltype(d)>;
  const float* pixels[line_positions];
  V squares[line_positions];
  PARTON_UNROLL
  for (int i = 0; i < line_positions; ++i) {
    pixels[i] = i < tile.pixels ? tile.data + i * tile.step : tile.zeros;
    squares[i] = hn::Zero(d);
  }
  const auto transform = [&](Index c, const auto& counted) PARTON_INLINE_LAMBDA {
    V x[line_positions];
    V y[line_positions];
    PARTON_UNROLL
    for (int i = 0; i < line_positions; ++i) {
      x[i] = load_once(d, pixels[i] + c);
      squares[i] = hn::MulAdd(counted(x[i]), x[i], squares[i]);
    }
    transform_line(d, x, y);
    float* target = out + c;
    PARTON_UNROLL
    for (int i = 0; i < line_positions; ++i, step_pointer(target, stride))
      hn::StoreU(y[i], d, target);
  };
  Index c = 0;
  for (; c + Width <= channels; c += Width)
    transform(c, [](V x) PARTON_INLINE_LAMBDA { return x; });
  if (c < channels) {
    const auto done = hn::FirstN(d, c + Width - channels);
    transform(channels - Width,
              [&](V x) PARTON_INLINE_LAMBDA { return hn::IfThenZeroElse(done, x); });
  }
  return energy_of(d, squares, tile);
}

template <int Size = 2>
void winograd_line_output(const float* in, Index stride, const LineOutputs& to) {
  if constexpr (Size < line_positions - 2) {
    if (to.size > Size) return winograd_line_output<Size + 1>(in, stride, to);
  }
  for_lanes(to.channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
    using V = hn::Vec<decltype(d)>;
    V products[line_positions];
    const float* source = in + c;
    PARTON_UNROLL
    for (int i = 0; i < line_positions; ++i, step_pointer(source, stride))
      products[i] = hn::LoadU(d, source);
    V terms[2][3];  // For even and for odd powers of the points.
    PARTON_UNROLL
    for (int pair = 0; pair < 3; ++pair) {
      terms[0][pair] = hn::Add(products[1 + 2 * pair], products[2 + 2 * pair]);
      terms[1][pair] = hn::Sub(products[1 + 2 * pair], products[2 + 2 * pair]);
    }
    V y[Size];
    PARTON_UNROLL
    for (int i = 0; i < Size; ++i) {
      const auto power = static_cast<float>(1 << i);
      y[i] = hn::MulAdd(hn::Set(d, power), terms[i % 2][1],
                        hn::MulAdd(hn::Set(d, 1 / power), terms[i % 2][2], terms[i % 2][0]));
    }
    y[0] = hn::Add(y[0], products[0]);
    y[Size - 1] = hn::Add(y[Size - 1], products[line_positions - 1]);
    store_pixels(d, y, to.count, to.epilogue, to.first_row, c,
                 to.data + to.first_row * to.stride + c, to.stride, to.row_step);
  });
}

}  // namespace parton::hpu::HWY_NAMESPACE
