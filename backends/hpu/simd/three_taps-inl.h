// The commonest windows, with their weights in registers: 3x3 at a stride of 1 or 2, and 1x1.
namespace parton::hpu::HWY_NAMESPACE {

// The three lines of a row's windows. One that is padding has zeros, and a step of 0.
struct TapLines {
  std::array<const float*, 3> starts;
  std::array<Index, 3> steps;
};

// Walks along rows for one vector of channels. Each input column is loaded once, and adds its
// part to the two or three outputs that it belongs to. An epilogue that only clamps is common
// enough to have a loop without tests.
template <WindowRow::Mode mode, int Stride, bool OnlyClamps, class D>
HWY_INLINE void slide_three_taps(D d, const WindowRow& row, const TapLines* all_lines,
                                 Index channel, Index first, Index last) {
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
  const V low = hn::Set(d, epilogue.low);
  const V high = hn::Set(d, epilogue.high);
  const Index column = first * Stride - row.horizontal.pad;
  const Index whole = std::min(last, first + (row.input.width - column - 3 + Stride) / Stride);
  const Index output_stride = row.output_stride;

  for (Index line = 0; line < row.lines; ++line) {
    const TapLines& lines = all_lines[line];
    const Index top_step = lines.steps[0];
    const Index middle_step = lines.steps[1];
    const Index bottom_step = lines.steps[2];
    const auto start_of = [&](int y) PARTON_INLINE_LAMBDA {
      const Index step = lines.steps[y];
      return lines.starts[y] + (step == 0 ? 0 : channel) + std::max<Index>(column, 0) * step;
    };
    const float* top = start_of(0);
    const float* middle = start_of(1);
    const float* bottom = start_of(2);
    V upper;
    V central;
    V lower;
    const auto load_column = [&]() PARTON_INLINE_LAMBDA {
      upper = load_once(d, std::exchange(top, top + top_step));
      central = load_once(d, std::exchange(middle, middle + middle_step));
      lower = load_once(d, std::exchange(bottom, bottom + bottom_step));
    };
    const auto with_tap = [&](V sum, int x) PARTON_INLINE_LAMBDA {
      // The maximum of a column is the same for each of its taps, and so is computed once.
      if (!weighted) return larger_or_nan(larger_or_nan(lower, larger_or_nan(central, upper)), sum);
      return hn::MulAdd(lower, weights[2][x],
                        hn::MulAdd(central, weights[1][x], hn::MulAdd(upper, weights[0][x], sum)));
    };
    const Index above = line * row.output_width;
    float* output = row.output + (above + first) * output_stride + channel;
    const auto store = [&](V sum, Index x) PARTON_INLINE_LAMBDA {
      hn::StoreU(
          OnlyClamps ? clamped(sum, low, high) : finished(d, sum, epilogue, above + x, channel), d,
          output);
      output += output_stride;
    };

    V one_tap = start;
    if (column >= 0) {
      load_column();
      one_tap = with_tap(start, 0);
    }
    load_column();
    V two_taps = with_tap(one_tap, 1);
    if constexpr (Stride == 1) one_tap = with_tap(start, 0);
    for (Index x = first; x < whole; ++x) {
      load_column();
      const V sum = with_tap(two_taps, 2);
      if constexpr (Stride == 1) two_taps = with_tap(one_tap, 1);
      one_tap = with_tap(start, 0);
      if (Stride == 2 && x + 1 < last) {
        load_column();
        two_taps = with_tap(one_tap, 1);
      }
      store(sum, x);
    }
    if (whole < last) store(two_taps, whole);  // Its third tap is padding.
  }
}

/// Whether the middle tap of every window is inside the image, and at most one on each side is not.
inline bool has_three_taps(const WindowRow& row) {
  const auto fits = [](const Slide& slide, Index last_output, Index extent) {
    return slide.kernel == 3 && slide.dilate == 1 && slide.stride <= 2 && slide.pad <= 1 &&
           last_output * slide.stride - slide.pad + 1 < extent;
  };
  return fits(row.vertical, row.y + row.lines - 1, row.input.height) &&
         fits(row.horizontal, row.output_width - 1, row.input.width);
}

template <WindowRow::Mode mode, int Stride, bool OnlyClamps>
void three_taps_rows(const WindowRow& row) {
  // Short enough that the next line, and the next vector of channels, find their cache lines.
  constexpr Index most_pixels = 32 / Stride;
  static constexpr std::array<float, lanes> zeros{};
  TapLines lines[most_window_lines];
  for (Index line = 0; line < row.lines; ++line) {
    for (int tap = 0; tap < 3; ++tap) {
      const Index y = (row.y + line) * row.vertical.stride - row.vertical.pad + tap;
      const Index nearest =
          std::clamp<Index>(y, 0, row.input.height - 1);  // It changes no maximum.
      const bool is_zero = y != nearest && mode == WindowRow::Mode::weighted;
      lines[line].starts[tap] =
          is_zero ? zeros.data()
                  : row.input.data + nearest * row.input.width * row.input.pixel_stride;
      lines[line].steps[tap] = is_zero ? 0 : row.input.pixel_stride;
    }
  }
  const Index pieces = ceil_div(row.output_width, most_pixels);
  for (Index piece = 0; piece < pieces; ++piece) {
    const Index first = piece * row.output_width / pieces;
    const Index last = (piece + 1) * row.output_width / pieces;
    for_lanes(row.channels, [&](auto d, Index channel) PARTON_INLINE_LAMBDA {
      slide_three_taps<mode, Stride, OnlyClamps>(d, row, lines, channel, first, last);
    });
  }
}

template <WindowRow::Mode mode, int Stride>
void three_taps_rows(const WindowRow& row) {
  const Epilogue& e = row.epilogue;
  const bool only_clamps = e.residual == nullptr && e.slopes == nullptr && !e.rounds &&
                           (mode == WindowRow::Mode::weighted || e.bias == nullptr);
  only_clamps ? three_taps_rows<mode, Stride, true>(row)
              : three_taps_rows<mode, Stride, false>(row);
}

// A scale and a shift for each channel, and before them perhaps a center.
inline void one_tap_rows(const WindowRow& row) {
  constexpr int group = 4;
  const Image<const float> input = row.input;
  const Index count = row.lines * row.output_width;
  for (Index x = 0; x < count; x += group) {
    const Index pixels = std::min<Index>(group, count - x);
    const float* sources[group];
    PARTON_UNROLL
    for (int i = 0; i < group; ++i) {
      sources[i] = input.data +
                   (row.y * input.width + x + std::min<Index>(i, pixels - 1)) * input.pixel_stride;
    }
    for_lanes(row.channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
      const auto center = row.center != nullptr ? hn::LoadU(d, row.center + c) : hn::Zero(d);
      const auto scale = hn::LoadU(d, row.weights + c);
      hn::Vec<decltype(d)> scaled[group];
      PARTON_UNROLL
      for (int i = 0; i < group; ++i)
        scaled[i] = hn::Mul(hn::Sub(hn::LoadU(d, sources[i] + c), center), scale);
      store_pixels(d, scaled, pixels, row.epilogue, x, c, row.output + x * row.output_stride + c,
                   row.output_stride);
    });
  }
}

}  // namespace parton::hpu::HWY_NAMESPACE
