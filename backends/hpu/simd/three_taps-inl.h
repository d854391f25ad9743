// The commonest windows, with their weights in registers: 3x3 at a stride of 1 or 2, and 1x1.
namespace parton::hpu::HWY_NAMESPACE {

// Walks along a row for one vector of channels. Each input column is loaded once, and adds its
// part to the two or three outputs that it belongs to.
template <WindowRow::Mode mode, int Stride, class D>
HWY_INLINE void slide_three_taps(D d, const WindowRow& row,
                                 const std::array<const float*, 3>& lines,
                                 const std::array<Index, 3>& steps, Index channel, Index first,
                                 Index last) {
  using V = hn::Vec<D>;
  constexpr bool weighted = mode == WindowRow::Mode::weighted;
  V weights[3][3];
  PARTON_UNROLL
  for (int y = 0; y < 3; ++y) {
    PARTON_UNROLL
    for (int x = 0; x < 3; ++x) {
      weights[y][x] =
          weighted ? hn::LoadU(d, row.weights + (y * 3 + x) * row.channels + channel) : hn::Zero(d);
    }
  }
  Epilogue epilogue = row.epilogue;
  const float* const bias = weighted ? std::exchange(epilogue.bias, nullptr) : nullptr;
  const V start =
      bias != nullptr ? hn::LoadU(d, bias + channel) : hn::Set(d, weighted ? 0 : -INFINITY);
  const Index width = row.input.width;
  Index column = first * Stride - row.horizontal.pad;
  const float* inputs[3];
  PARTON_UNROLL
  for (int y = 0; y < 3; ++y) {
    inputs[y] = lines[y] + (steps[y] == 0 ? 0 : channel) + std::max<Index>(column, 0) * steps[y];
  }
  const auto with_tap = [&](V sum, int x) PARTON_INLINE_LAMBDA {
    const auto at = [&](int y) PARTON_INLINE_LAMBDA { return hn::LoadU(d, inputs[y]); };
    // The maximum of a column is the same for each of its taps, and so is computed once.
    if (!weighted) return larger_or_nan(larger_or_nan(at(2), larger_or_nan(at(1), at(0))), sum);
    PARTON_UNROLL
    for (int y = 0; y < 3; ++y) sum = hn::MulAdd(at(y), weights[y][x], sum);
    return sum;
  };
  const auto advance = [&]() PARTON_INLINE_LAMBDA {
    PARTON_UNROLL
    for (int y = 0; y < 3; ++y) inputs[y] += steps[y];
  };
  const Index output_stride = row.output_stride;
  float* const output = row.output + channel;
  const auto store = [&](V sum, Index x) PARTON_INLINE_LAMBDA {
    hn::StoreU(finished(d, sum, epilogue, x, channel), d, output + x * output_stride);
  };

  V one_tap = start;
  if (column++ >= 0) {
    one_tap = with_tap(start, 0);
    advance();
  }
  V two_taps = with_tap(one_tap, 1);
  if constexpr (Stride == 1) one_tap = with_tap(start, 0);
  const Index whole = std::min(last, first + (width - column - 2 + Stride) / Stride);
  for (Index x = first; x < whole; ++x) {
    advance();
    const V sum = with_tap(two_taps, 2);
    if constexpr (Stride == 1) two_taps = with_tap(one_tap, 1);
    one_tap = with_tap(start, 0);
    if (Stride == 2 && x + 1 < last) {
      advance();
      two_taps = with_tap(one_tap, 1);
    }
    store(sum, x);
  }
  if (whole < last) store(two_taps, whole);  // Its third tap is padding.
}

/// Whether the middle tap of every window is inside the image, and at most one on each side is not.
inline bool has_three_taps(const WindowRow& row) {
  const auto fits = [](const Slide& slide, Index last_output, Index extent) {
    return slide.kernel == 3 && slide.dilate == 1 && slide.stride <= 2 && slide.pad <= 1 &&
           last_output * slide.stride - slide.pad + 1 < extent;
  };
  return fits(row.vertical, row.y, row.input.height) &&
         fits(row.horizontal, row.output_width - 1, row.input.width);
}

template <WindowRow::Mode mode, int Stride>
void three_taps_row(const WindowRow& row) {
  // Short enough that the next vector of channels finds its cache lines still there.
  constexpr Index most_pixels = 32 / Stride;
  static constexpr std::array<float, lanes> zeros{};
  std::array<const float*, 3> lines;
  std::array<Index, 3> steps;
  for (int tap = 0; tap < 3; ++tap) {
    const Index y = row.y * row.vertical.stride - row.vertical.pad + tap;
    const Index nearest = std::clamp<Index>(y, 0, row.input.height - 1);  // It changes no maximum.
    const bool is_zero = y != nearest && mode == WindowRow::Mode::weighted;
    lines[tap] = is_zero ? zeros.data()
                         : row.input.data + nearest * row.input.width * row.input.pixel_stride;
    steps[tap] = is_zero ? 0 : row.input.pixel_stride;
  }
  const Index pieces = ceil_div(row.output_width, most_pixels);
  for (Index piece = 0; piece < pieces; ++piece) {
    const Index first = piece * row.output_width / pieces;
    const Index last = (piece + 1) * row.output_width / pieces;
    for_lanes(row.channels, [&](auto d, Index channel) PARTON_INLINE_LAMBDA {
      slide_three_taps<mode, Stride>(d, row, lines, steps, channel, first, last);
    });
  }
}

// A scale and a shift for each channel, and before them perhaps a center.
inline void one_tap_row(const WindowRow& row) {
  const Epilogue epilogue = row.epilogue;
  const float* const scales = row.weights;
  const float* const center = row.center;
  const Image<const float> input = row.input;
  for (Index x = 0; x < row.output_width; ++x) {
    const float* const pixel = input.data + (row.y * input.width + x) * input.pixel_stride;
    float* const output = row.output + x * row.output_stride;
    for_lanes(row.channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
      auto value = hn::LoadU(d, pixel + c);
      if (center != nullptr) value = hn::Sub(value, hn::LoadU(d, center + c));
      const auto scaled = hn::Mul(value, hn::LoadU(d, scales + c));
      hn::StoreU(finished(d, scaled, epilogue, x, c), d, output + c);
    });
  }
}

}  // namespace parton::hpu::HWY_NAMESPACE
