// A matrix product with a few columns, as a detector's heads and a vocoder's last layer have. The
// vectors run along the depth.
namespace parton::hpu::HWY_NAMESPACE {

inline void multiply_thin(const Product& p) {
  constexpr int group = 4;
  const Full d;
  const Index depth = std::ssize(p.run_offsets) * p.run_length;
  for (Index row = 0; row < p.rows; row += group) {
    const Index rows = std::min<Index>(group, p.rows - row);
    const float* a[group];
    PARTON_UNROLL
    for (int r = 0; r < group; ++r) {
      const Index own = row + std::min<Index>(r, rows - 1);
      a[r] = p.a + (p.row_offsets != nullptr ? p.row_offsets[own] : own * p.a_stride);
    }
    for (Index column = 0; column < p.columns; ++column) {
      const float* b = static_cast<const float*>(p.b) + column * depth;
      Vector sums[group];
      PARTON_UNROLL
      for (Vector& sum : sums) sum = hn::Zero(d);
      for (const Index run : p.run_offsets) {
        for (Index k = run; k < run + p.run_length; k += lanes, b += lanes) {
          const Vector weights = hn::LoadU(d, b);
          PARTON_UNROLL
          for (int r = 0; r < group; ++r)
            sums[r] = hn::MulAdd(hn::LoadU(d, a[r] + k), weights, sums[r]);
        }
      }
      const std::array<float, group> totals = sums_of_lanes(sums);
      hn::Vec<Single> results[group];
      PARTON_UNROLL
      for (int r = 0; r < group; ++r) results[r] = hn::Set(Single(), totals[r]);
      store_pixels(Single(), results, rows, p.epilogue, row, column,
                   p.c + row * p.c_stride + column, p.c_stride);
    }
  }
  apply_tail(p.epilogue, 0, p.c, p.c_stride, p.rows, p.columns);
}

}  // namespace parton::hpu::HWY_NAMESPACE
