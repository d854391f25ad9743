// Pooling of 8-bit codes. A sum over windows of one pixel is how codes become floats.
namespace parton::hpu::HWY_NAMESPACE {

/// The pixels of one window that are inside the image.
struct CodeWindow {
  CodeWindow(const CodeWindowRow& row, const Taps& ys, const Taps& xs)
      : height(ys.last - ys.first),
        width(xs.last - xs.first),
        pixel_step(row.input.pixel_stride),
        line_step(row.input.width * pixel_step),
        corner(row.input.data + (ys.start + ys.first) * line_step +
               (xs.start + xs.first) * pixel_step) {}

  template <class Visit>
  HWY_INLINE void for_each_pixel(const Visit& visit) const {
    for (Index y = 0; y < height; ++y) {
      for (Index x = 0; x < width; ++x) visit(corner + y * line_step + x * pixel_step);
    }
  }

  Index height;
  Index width;
  Index pixel_step;
  Index line_step;
  const Code* corner;
};

HWY_INLINE void store_largest(const CodeWindow& window, Index channels, Code* out) {
  for_code_lanes(channels, [&](auto d, Index c) PARTON_INLINE_LAMBDA {
    auto most = hn::Zero(d);
    window.for_each_pixel([&](const Code* pixel) PARTON_INLINE_LAMBDA {
      most = hn::Max(most, hn::LoadU(d, pixel + c));
    });
    hn::StoreU(most, d, out + c);
  });
}

HWY_INLINE void store_total(const CodeWindowRow& row, const CodeWindow& window, Index x) {
  const auto count = static_cast<Word>(window.height * window.width);
  const float factor = row.mode == WindowRow::Mode::average
                           ? row.meaning.scale / static_cast<float>(count)
                           : row.meaning.scale * row.share;
  for_panels(row.channels, [&]<int Vectors>(auto d, Index c) PARTON_INLINE_LAMBDA {
    const hn::RebindToSigned<decltype(d)> ints;
    hn::Vec<decltype(ints)> sums[Vectors];
    for (auto& sum : sums) sum = hn::Set(ints, -count * row.meaning.zero_point);
    window.for_each_pixel([&](const Code* pixel) PARTON_INLINE_LAMBDA {
      for (int v = 0; v < Vectors; ++v)
        sums[v] = hn::Add(sums[v], load_codes(d, pixel + c + v * lanes));
    });
    hn::Vec<decltype(d)> values[1][Vectors];
    for (int v = 0; v < Vectors; ++v)
      values[0][v] = hn::Mul(hn::ConvertTo(d, sums[v]), hn::Set(d, factor));
    SumsToTarget{row.target, x}(d, values, c);
  });
}

inline void pool_codes(const CodeWindowRow& row) {
  const Taps ys(row.vertical, row.y, row.input.height);
  for (Index x = 0; x < row.output_width; ++x) {
    const CodeWindow window(row, ys, Taps(row.horizontal, x, row.input.width));
    if (row.mode == WindowRow::Mode::max) {
      store_largest(window, row.channels,
                    static_cast<Code*>(row.target.data) + x * row.target.stride);
    } else {
      store_total(row, window, x);
    }
  }
}

}  // namespace parton::hpu::HWY_NAMESPACE
