// Depthwise convolution and pooling: each channel on its own, so a vector holds channels.
namespace parton::hpu::HWY_NAMESPACE {

HWY_INLINE float share_of_each(const WindowRow& row, const Taps& ys, const Taps& xs) {
  if (row.mode != WindowRow::Mode::average) return row.share;
  const Index count = (ys.last - ys.first) * (xs.last - xs.first);
  return count > 0 ? 1 / static_cast<float>(count) : 0;  // A window may miss the input.
}

// Computes `Pixels` neighbouring outputs, whose windows all have the taps of the first. `Width` is
// the number of horizontal taps if it is known, and otherwise 0.
template <WindowRow::Mode mode, int Pixels, int Width>
void window_pixels(const WindowRow& row, const Taps& ys, const Taps& xs, Index x) {
  using Mode = WindowRow::Mode;
  const Index channels = row.channels;
  const Index width = Width > 0 ? Width : xs.last - xs.first;
  const Index height = width > 0 ? ys.last - ys.first : 0;
  const Index pixel_step = row.horizontal.stride * row.input.pixel_stride;
  const Index tap_step = row.horizontal.dilate * row.input.pixel_stride;
  const Index line_step = row.vertical.dilate * row.input.width * row.input.pixel_stride;
  const Index weight_line_step = row.horizontal.kernel * channels;
  const Index first_pixel = (ys.start + ys.first * row.vertical.dilate) * row.input.width +
                            xs.start + xs.first * row.horizontal.dilate;
  const float* const input =
      row.input.data + (height > 0 ? first_pixel * row.input.pixel_stride : 0);
  const float* const weights = mode == Mode::weighted && height > 0
                                   ? row.weights + ys.first * weight_line_step + xs.first * channels
                                   : nullptr;
  const float scale = share_of_each(row, ys, xs);
  // The maximum of a window that misses the input is finite, as on the default kernels.
  const float start = mode != Mode::max ? 0
                      : height > 0      ? -INFINITY
                                        : std::numeric_limits<float>::lowest();
  const Epilogue epilogue = row.epilogue;
  const Index output_stride = row.output_stride;
  float* const output = row.output + x * output_stride;

  for_lanes(channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
    using V = hn::Vec<decltype(d)>;
    V totals[Pixels];
    PARTON_UNROLL
    for (V& total : totals) total = hn::Set(d, start);
    for (Index j = 0; j < height; ++j) {
      V line_sums[Pixels];  // A sum for each line keeps the rounding of a large window small.
      PARTON_UNROLL
      for (V& sum : line_sums) sum = hn::Zero(d);
      for (Index i = 0; i < width; ++i) {
        const float* const tap = input + j * line_step + i * tap_step + c;
        PARTON_UNROLL
        for (int p = 0; p < Pixels; ++p) {
          const V value = hn::LoadU(d, tap + p * pixel_step);
          if constexpr (mode == Mode::weighted) {
            totals[p] = hn::MulAdd(
                value, hn::LoadU(d, weights + j * weight_line_step + i * channels + c), totals[p]);
          } else if constexpr (mode == Mode::max) {
            totals[p] = larger_or_nan(value, totals[p]);
          } else {  // Scaled first, since a sum can overflow where its average does not.
            line_sums[p] = hn::MulAdd(value, hn::Set(d, scale), line_sums[p]);
          }
        }
      }
      PARTON_UNROLL
      for (int p = 0; p < Pixels && mode == Mode::sum; ++p) {
        totals[p] = hn::Add(totals[p], line_sums[p]);
      }
    }
    PARTON_UNROLL
    for (int p = 0; p < Pixels; ++p) {
      hn::StoreU(finished(d, totals[p], epilogue, x + p, c), d, output + p * output_stride + c);
    }
  });
}

template <WindowRow::Mode mode>
void slide_along_row(const WindowRow& row) {
  constexpr int group = 4;
  const Slide& slide = row.horizontal;
  const Taps ys(row.vertical, row.y, row.input.height);
  const auto is_inside = [&](Index x) {
    const Index start = x * slide.stride - slide.pad;
    return x < row.output_width && start >= 0 && start + slide.reach() <= row.input.width;
  };
  for (Index x = 0; x < row.output_width;) {
    // Short of a whole group, the last inside pixels join some that are done already.
    Index first = x;
    while (first > x - group + 1 && !is_inside(first + group - 1)) --first;
    if (!is_inside(first) || !is_inside(first + group - 1)) {
      window_pixels<mode, 1, 0>(row, ys, Taps(slide, x, row.input.width), x);
      ++x;
      continue;
    }
    (slide.kernel == 3
         ? window_pixels<mode, group, 3>
         : window_pixels<mode, group, 0>)(row, ys, Taps(slide, first, row.input.width), first);
    x = first + group;
  }
}

template <WindowRow::Mode mode>
void slide_by_best_means(const WindowRow& row) {
  if (has_three_taps(row))
    return row.horizontal.stride == 1 ? three_taps_rows<mode, 1>(row)
                                      : three_taps_rows<mode, 2>(row);
  // A single line may pass has_three_taps() where its band does not. It must take the same path
  // however the lines were divided, or its rounding would depend on the number of threads.
  if (row.lines > 1) {
    for (Index i = 0; i < row.lines; ++i) slide_by_best_means<mode>(row.line(i));
  } else if (mode != WindowRow::Mode::weighted || !try_wide_taps(row)) {
    slide_along_row<mode>(row);
  }
}

// A sum or an average over so many taps that float32 would drift.
inline void long_window_row(const WindowRow& row) {
  const Taps ys(row.vertical, row.y, row.input.height);
  const Image<const float> input = row.input;
  for (Index x = 0; x < row.output_width; ++x) {
    const Taps xs(row.horizontal, x, input.width);
    for_lanes<wide_lanes>(row.channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
      const Wide<decltype(d)> w;
      auto total = hn::Zero(w);
      for (Index j = ys.start + ys.first; j < ys.start + ys.last; ++j) {
        for (Index i = xs.start + xs.first; i < xs.start + xs.last; ++i) {
          total = hn::Add(
              total, load_wide(d, input.data + (j * input.width + i) * input.pixel_stride + c));
        }
      }
      const auto result = hn::DemoteTo(d, hn::Mul(total, hn::Set(w, share_of_each(row, ys, xs))));
      hn::StoreU(finished(d, result, row.epilogue, x, c), d,
                 row.output + x * row.output_stride + c);
    });
  }
}

inline void window_gradient(const WindowRow& row, float* gradient) {
  const Taps ys(row.vertical, row.y, row.input.height);
  const bool is_max = row.mode == WindowRow::Mode::max;
  const Image<const float> input = row.input;
  const Index channels = row.channels;
  for (Index x = 0; x < row.output_width; ++x) {
    const Taps xs(row.horizontal, x, input.width);
    const float share = share_of_each(row, ys, xs);
    const float* const dy = row.output + x * row.output_stride;
    const auto for_pixels = [&](const auto& visit) PARTON_INLINE_LAMBDA {
      for (Index j = ys.start + ys.first; j < ys.start + ys.last; ++j) {
        for (Index i = xs.start + xs.first; i < xs.start + xs.last; ++i) visit(j * input.width + i);
      }
    };
    for_lanes(channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
      const auto value_at = [&](Index pixel) PARTON_INLINE_LAMBDA {
        return hn::LoadU(d, input.data + pixel * input.pixel_stride + c);
      };
      auto best = hn::Set(d, -INFINITY);
      if (is_max) {
        for_pixels([&](Index pixel)
                       PARTON_INLINE_LAMBDA { best = larger_or_nan(value_at(pixel), best); });
      }
      auto left = hn::Mul(hn::LoadU(d, dy + c), hn::Set(d, share));
      for_pixels([&](Index pixel) PARTON_INLINE_LAMBDA {
        auto given = left;
        if (is_max) {  // The first of equal maxima takes it all, or the first NaN.
          const auto wins = hn::Or(hn::Eq(value_at(pixel), best), hn::IsNaN(value_at(pixel)));
          given = hn::IfThenElseZero(wins, left);
          left = hn::IfThenZeroElse(wins, left);
        }
        float* const target = gradient + pixel * channels + c;
        hn::StoreU(hn::Add(hn::LoadU(d, target), given), d, target);
      });
    });
  }
}

inline void window_row(const WindowRow& row) {
  using Mode = WindowRow::Mode;
  constexpr Index longest_side_in_float32 = 64;
  if (row.mode == Mode::weighted && row.vertical == Slide() && row.horizontal == Slide() &&
      row.output_width == row.input.width && row.y + row.lines <= row.input.height) {
    one_tap_rows(row);
  } else if (row.mode == Mode::weighted) {
    slide_by_best_means<Mode::weighted>(row);
  } else if (row.mode == Mode::max) {
    slide_by_best_means<Mode::max>(row);
  } else {
    const bool is_long =
        std::max(row.vertical.kernel, row.horizontal.kernel) > longest_side_in_float32;
    for (Index i = 0; i < row.lines; ++i)
      is_long ? long_window_row(row.line(i)) : slide_along_row<Mode::sum>(row.line(i));
  }
  apply_tail(row.epilogue, 0, row.output, row.output_stride, row.lines * row.output_width,
             row.channels);
}

}  // namespace parton::hpu::HWY_NAMESPACE
