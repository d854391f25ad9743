// Depthwise filters that are 5 or 7 wide. Each input is loaded once for all the outputs that have
// it in their windows.
namespace parton::hpu::HWY_NAMESPACE {

// The sums of this many pixels, one line's weights and an input fit in 16 registers.
constexpr int wide_taps_pixels = 7;

// A last vector of channels overlaps the one before.
template <int Width, int Stride, bool IsInside>
void wide_taps_group(const WindowRow& row, const Taps& ys, Index x) {
  constexpr int columns = (wide_taps_pixels - 1) * Stride + Width;
  const Full d;
  const Index stride = row.input.pixel_stride;
  const Index left = x * Stride - row.horizontal.pad;
  const Index first = std::max<Index>(-left, 0);
  const Index last = row.input.width - left;
  for (Index start = 0; start < row.channels; start += lanes) {
    const Index c = std::min(start, row.channels - lanes);
    Vector sums[wide_taps_pixels];
    PARTON_UNROLL
    for (Vector& sum : sums) sum = hn::Zero(d);
    for (Index tap = ys.first; tap < ys.last; ++tap) {
      const Index y = ys.start + tap * row.vertical.dilate;
      const float* filter = row.weights + tap * Width * row.channels + c;
      const float* input = row.input.data + (y * row.input.width + left + first) * stride + c;
      Vector weights[Width];
      PARTON_UNROLL
      for (int i = 0; i < Width; ++i, step_pointer(filter, row.channels))
        weights[i] = hn::LoadU(d, filter);
      PARTON_UNROLL_LONG
      for (int column = 0; column < columns; ++column) {
        if (!IsInside && (column < first || column >= last)) continue;
        const Vector value = load_once(d, input);
        step_pointer(input, stride);
        PARTON_UNROLL
        for (int pixel = 0; pixel < wide_taps_pixels; ++pixel) {
          const int i = column - pixel * Stride;
          if (i >= 0 && i < Width) sums[pixel] = hn::MulAdd(value, weights[i], sums[pixel]);
        }
      }
    }
    store_pixels(d, sums, row.output_width - x, row.epilogue, x, c,
                 row.output + x * row.output_stride + c, row.output_stride);
  }
}

template <int Width, int Stride>
bool try_wide_taps(const WindowRow& row) {
  const Slide& slide = row.horizontal;
  if (slide.kernel != Width || slide.stride != Stride) return false;
  const Taps ys(row.vertical, row.y, row.input.height);
  for (Index x = 0; x < row.output_width; x += wide_taps_pixels) {
    const Index left = x * Stride - slide.pad;
    const bool is_inside =
        left >= 0 && left + (wide_taps_pixels - 1) * Stride + Width <= row.input.width;
    (is_inside ? wide_taps_group<Width, Stride, true>
               : wide_taps_group<Width, Stride, false>)(row, ys, x);
  }
  return true;
}

/// Computes one row and returns true, if its filter has one of these widths and strides.
inline bool try_wide_taps(const WindowRow& row) {
  return row.channels >= lanes && row.horizontal.dilate == 1 &&
         (try_wide_taps<5, 1>(row) || try_wide_taps<5, 2>(row) || try_wide_taps<7, 1>(row));
}

}  // namespace parton::hpu::HWY_NAMESPACE
