// Winograd's transforms for 3x3 filters. Positions are ordered 0, +p, -p, (+q, -q,) infinity.
namespace parton::hpu::HWY_NAMESPACE {

constexpr auto inner_point = static_cast<float>(winograd_inner_point);
constexpr auto outer_point = static_cast<float>(winograd_outer_point);

template <class D, class V>
HWY_INLINE void transform_line(D /*d*/, const V (&x)[4], V (&y)[4]) {
  y[0] = hn::Sub(x[0], x[2]);
  y[1] = hn::Add(x[2], x[1]);
  y[2] = hn::Sub(x[2], x[1]);
  y[3] = hn::Sub(x[3], x[1]);
}

// The squares of the two points are 1/2 and 2.
template <class D, class V>
HWY_INLINE void transform_line(D d, const V (&x)[6], V (&y)[6]) {
  const V half = hn::Set(d, 0.5F);
  const V two = hn::Set(d, 2.0F);
  const V both = hn::Set(d, 2.5F);
  y[0] = hn::NegMulAdd(both, x[2], hn::Add(x[0], x[4]));
  y[5] = hn::NegMulAdd(both, x[3], hn::Add(x[1], x[5]));
  const V inner_even = hn::NegMulAdd(two, x[2], x[4]);
  const V inner_odd = hn::NegMulAdd(two, x[1], x[3]);
  y[1] = hn::MulAdd(hn::Set(d, inner_point), inner_odd, inner_even);
  y[2] = hn::NegMulAdd(hn::Set(d, inner_point), inner_odd, inner_even);
  const V outer_even = hn::NegMulAdd(half, x[2], x[4]);
  const V outer_odd = hn::NegMulAdd(half, x[1], x[3]);
  y[3] = hn::MulAdd(hn::Set(d, outer_point), outer_odd, outer_even);
  y[4] = hn::NegMulAdd(hn::Set(d, outer_point), outer_odd, outer_even);
}

template <class D, class V>
HWY_INLINE void restore_line(D /*d*/, const V (&m)[4], V (&y)[2]) {
  y[0] = hn::Add(hn::Add(m[1], m[2]), m[0]);
  y[1] = hn::Add(hn::Sub(m[1], m[2]), m[3]);
}

template <class D, class V>
HWY_INLINE void restore_line(D d, const V (&m)[6], V (&y)[4]) {
  const V inner_even = hn::Add(m[1], m[2]);
  const V inner_odd = hn::Mul(hn::Sub(m[1], m[2]), hn::Set(d, inner_point));
  const V outer_even = hn::Add(m[3], m[4]);
  const V outer_odd = hn::Mul(hn::Sub(m[3], m[4]), hn::Set(d, outer_point));
  const V half = hn::Set(d, 0.5F);
  const V two = hn::Set(d, 2.0F);
  y[0] = hn::Add(hn::Add(inner_even, outer_even), m[0]);
  y[1] = hn::Add(inner_odd, outer_odd);
  y[2] = hn::MulAdd(two, outer_even, hn::Mul(half, inner_even));
  y[3] = hn::MulAdd(two, outer_odd, hn::MulAdd(half, inner_odd, m[5]));
}

// Most tiles touch no border, and with few channels a test for each of their pixels would show.
template <int Span>
HWY_INLINE void locate_pixels(Image<const float> image, WinogradTile corner, const float* zeros,
                              const float* (&pixels)[Span][Span]) {
  const Index line_stride = image.width * image.pixel_stride;
  const auto locate = [&](const auto& is_inside) PARTON_INLINE_LAMBDA {
    for (int j = 0; j < Span; ++j) {
      const Index start = (corner.y + j) * line_stride + corner.x * image.pixel_stride;
      PARTON_UNROLL
      for (int i = 0; i < Span; ++i) {
        pixels[j][i] = is_inside(corner.y + j, corner.x + i)
                           ? image.data + (start + i * image.pixel_stride)
                           : zeros;
      }
    }
  };
  const auto is_inside = [&](Index y, Index x) {
    return y >= 0 && y < image.height && x >= 0 && x < image.width;
  };
  if (is_inside(corner.y, corner.x) && is_inside(corner.y + Span - 1, corner.x + Span - 1)) {
    return locate([](Index /*y*/, Index /*x*/) { return true; });
  }
  locate(is_inside);
}

// The quick test of evenness needs only the sums of squares of the tile and of its central pixels,
// since every window holds one of those.
template <int Size>
bool transform_tile(Image<const float> image, WinogradTile corner, Index channels,
                    const float* zeros, float* out, Index stride) {
  constexpr int span = Size + 2;
  const float* pixels[span][span];
  locate_pixels(image, corner, zeros, pixels);
  constexpr int side = Size / 2;
  const float* central[side * side];
  for (int k = 0; k < side * side; ++k) {
    central[k] = pixels[std::min<Index>(2 + k / side, image.height - 1 - corner.y)]
                       [std::min<Index>(2 + k % side, image.width - 1 - corner.x)];
  }
  // What each central pixel has over its share of the tile's energy.
  float margins[side * side][lanes];
  Vector zero = hn::Zero(Full());
  keep_in_register(zero);  // GCC otherwise clears the sums with `rep stos`, which starts slowly.
  for (float* margin : margins) hn::StoreU(zero, Full(), margin);
  for_lanes(channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
    using V = hn::Vec<decltype(d)>;
    V rows[span][span];
    V line[span];
    V squares[3] = {hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    const float* const* sources = pixels[0];
    PARTON_NO_UNROLL
    for (int j = 0; j < span; ++j, sources += span) {
      PARTON_UNROLL
      for (int i = 0; i < span; ++i) {
        line[i] = hn::LoadU(d, sources[i] + c);
        squares[i % 3] = hn::MulAdd(line[i], line[i], squares[i % 3]);
      }
      transform_line(d, line, rows[j]);
    }
    const V energy = hn::Add(hn::Add(squares[0], squares[1]), squares[2]);
    PARTON_UNROLL
    for (int k = 0; k < side * side; ++k) {
      const V value = hn::LoadU(d, central[k] + c);
      const V margin = hn::MulAdd(value, value, hn::LoadU(d, margins[k]));
      hn::StoreU(hn::NegMulAdd(energy, hn::Set(d, 1 / winograd_most_energy_ratio), margin), d,
                 margins[k]);
    }
    float* top = out + c;
    PARTON_NO_UNROLL
    for (int i = 0; i < span; ++i, top += stride) {
      V column[span];
      PARTON_UNROLL
      for (int j = 0; j < span; ++j) line[j] = rows[j][i];
      transform_line(d, line, column);
      float* target = top;
      PARTON_UNROLL
      for (int j = 0; j < span; ++j, step_pointer(target, span * stride))
        hn::StoreU(column[j], d, target);
    }
  });
  Vector totals[4];
  PARTON_UNROLL
  for (int k = 0; k < 4; ++k) totals[k] = hn::LoadU(Full(), margins[k % (side * side)]);
  // Squares that have overflowed or vanished prove nothing.
  return std::ranges::all_of(sums_of_lanes(totals), [](float margin) { return margin > 1e-30F; });
}

template <int Size>
void restore_tile(const float* in, Index stride, Index channels, Image<float> image,
                  WinogradTile corner, const Epilogue& epilogue) {
  constexpr int span = Size + 2;
  const Index height = std::min<Index>(Size, image.height - corner.y);
  const Index width = std::min<Index>(Size, image.width - corner.x);
  const Index first_pixel = corner.y * image.width + corner.x;
  for_lanes(channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
    using V = hn::Vec<decltype(d)>;
    V columns[span][Size];
    V line[span];
    const float* top = in + c;
    PARTON_UNROLL
    for (int i = 0; i < span; ++i, step_pointer(top, stride)) {
      const float* source = top;
      PARTON_UNROLL
      for (int j = 0; j < span; ++j, step_pointer(source, span * stride))
        line[j] = load_once(d, source);
      restore_line(d, line, columns[i]);
    }
    Index pixel = first_pixel;
    float* target = image.data + pixel * image.pixel_stride + c;
    PARTON_UNROLL
    for (int j = 0; j < Size; ++j) {
      if (j == height) break;
      V row[Size];
      PARTON_UNROLL
      for (int i = 0; i < span; ++i) line[i] = columns[i][j];
      restore_line(d, line, row);
      store_pixels(d, row, width, epilogue, pixel, c, target, image.pixel_stride);
      pixel += image.width;
      step_pointer(target, image.width * image.pixel_stride);
    }
  });
  for (Index j = 0; j < height && epilogue.tail != nullptr; ++j) {
    const Index pixel = first_pixel + j * image.width;
    run_tail(epilogue, pixel, image.data + pixel * image.pixel_stride, image.pixel_stride, width,
             channels);
  }
}

// Row i evaluates a filter at point i, divided by the product of that point's distances to the
// rest.
template <int Size>
constexpr std::array<std::array<float, 3>, Size + 2> filter_transform() {
  if constexpr (Size == 2) {
    return {{{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}}};
  } else {
    const auto at = [](double point, double other) {
      const double norm = 2 * point * point * (point * point - other * other);
      return std::array{static_cast<float>(1 / norm), static_cast<float>(point / norm),
                        static_cast<float>(point * point / norm)};
    };
    constexpr double p = winograd_inner_point;
    constexpr double q = winograd_outer_point;
    return {{{1, 0, 0}, at(p, q), at(-p, q), at(q, p), at(-q, p), {0, 0, 1}}};
  }
}

// One row of positions at a time, since more would all fall into one set of the cache.
template <int Size>
void transform_filters(const float* taps, Index channels, Index width, float* out, Index stride) {
  static constexpr auto t = filter_transform<Size>();
  const Full d;
  const auto mix = [&](const std::array<float, 3>& row, Vector a, Vector b,
                       Vector c) PARTON_INLINE_LAMBDA {
    return hn::MulAdd(hn::Set(d, row[2]), c,
                      hn::MulAdd(hn::Set(d, row[1]), b, hn::Mul(hn::Set(d, row[0]), a)));
  };
  for (const std::array<float, 3> vertical : t) {
    for (Index channel = 0; channel < channels; ++channel) {
      for (Index i = 0; i < width; i += lanes) {
        const float* const source = taps + channel * 9 * width + i;
        Vector half[3];
        PARTON_UNROLL
        for (int x = 0; x < 3; ++x) {
          half[x] =
              mix(vertical, hn::LoadU(d, source + x * width),
                  hn::LoadU(d, source + (3 + x) * width), hn::LoadU(d, source + (6 + x) * width));
        }
        float* target = out + channel * width + i;
        PARTON_UNROLL
        for (int x = 0; x < Size + 2; ++x, step_pointer(target, stride)) {
          hn::StoreU(x == 0          ? half[0]
                     : x == Size + 1 ? half[2]
                                     : mix(t[x], half[0], half[1], half[2]),
                     d, target);
        }
      }
    }
    out += (Size + 2) * stride;
  }
}

inline void winograd_filters(Index size, const float* taps, Index channels, Index width, float* out,
                             Index stride) {
  (size == 2 ? transform_filters<2> : transform_filters<4>)(taps, channels, width, out, stride);
}

inline bool winograd_input(Index size, Image<const float> image, WinogradTile corner,
                           Index channels, const float* zeros, float* out, Index stride) {
  return (size == 2 ? transform_tile<2> : transform_tile<4>)(image, corner, channels, zeros, out,
                                                             stride);
}

inline void winograd_output(Index size, const float* in, Index stride, Index channels,
                            Image<float> image, WinogradTile corner, const Epilogue& epilogue) {
  (size == 2 ? restore_tile<2> : restore_tile<4>)(in, stride, channels, image, corner, epilogue);
}

}  // namespace parton::hpu::HWY_NAMESPACE
