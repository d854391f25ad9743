// Sums in float64, which neither drift, cancel nor overflow where the default kernels' do not.
namespace parton::hpu::HWY_NAMESPACE {

struct RowSums {
  double plain = 0;
  double squares = 0;
};

// Sums x - origin. Four accumulators take turns, so that no sum waits for its own last addition.
template <bool WithSquares>
HWY_INLINE RowSums sum_row(const float* x, Index count, double origin) {
  constexpr int chains = 4;
  const hn::CappedTag<float, wide_lanes> d;
  const Wide<hn::CappedTag<float, wide_lanes>> w;
  hn::Vec<decltype(w)> plain[chains];
  hn::Vec<decltype(w)> squares[chains];
  PARTON_UNROLL
  for (int chain = 0; chain < chains; ++chain) plain[chain] = squares[chain] = hn::Zero(w);
  const auto add = [&](int chain, Index at) PARTON_INLINE_LAMBDA {
    auto value = load_wide(d, x + at);
    if constexpr (WithSquares) {
      value = hn::Sub(value, hn::Set(w, origin));
      squares[chain] = hn::MulAdd(value, value, squares[chain]);
    }
    plain[chain] = hn::Add(plain[chain], value);
  };
  Index i = 0;
  for (; i + chains * wide_lanes <= count; i += chains * wide_lanes) {
    PARTON_UNROLL
    for (int chain = 0; chain < chains; ++chain) add(chain, i + chain * wide_lanes);
  }
  for (; i + wide_lanes <= count; i += wide_lanes) add(0, i);
  const auto total = [&](const auto& parts) PARTON_INLINE_LAMBDA {
    return hn::GetLane(
        hn::SumOfLanes(w, hn::Add(hn::Add(parts[0], parts[1]), hn::Add(parts[2], parts[3]))));
  };
  RowSums sums{total(plain), WithSquares ? total(squares) : 0};
  for (; i < count; ++i) {
    const double value = x[i] - origin;
    sums = {sums.plain + value, sums.squares + value * value};
  }
  return sums;
}

inline double sum(const float* x, Index count) { return sum_row<false>(x, count, 0).plain; }

inline Moments moments(const float* x, Index count) {
  const double origin = origin_from(x[0]);
  const RowSums sums = sum_row<true>(x, count, origin);
  return Moments::from_sums(origin, sums.plain, sums.squares, count);
}

// Calls `body(d, column, first, last)` for batches of rows, which stay in cache meanwhile.
template <class Body>
HWY_INLINE void for_column_batches(Index rows, Index columns, const Body& body) {
  constexpr Index batch = 8;
  for (Index first = 0; first < rows; first += batch) {
    const Index last = std::min(rows, first + batch);
    for_lanes<wide_lanes>(
        columns, [&](auto d, Index column) PARTON_INLINE_LAMBDA { body(d, column, first, last); });
  }
}

inline void sum_columns(const ColumnTerms& terms, Index rows, Index columns, double* sums) {
  const ColumnTerms t = terms;
  for_column_batches(rows, columns,
                     [=](auto d, Index c, Index first, Index last) PARTON_INLINE_LAMBDA {
                       const Wide<decltype(d)> w;
                       auto total = hn::LoadU(w, sums + c);
                       for (Index row = first; row < last; ++row) {
                         auto term = hn::LoadU(d, t.x + row * t.x_stride + c);
                         if (t.y != nullptr)
                           term = hn::Mul(term, hn::LoadU(d, t.y + row * t.y_stride + c));
                         total = hn::Add(total, hn::PromoteTo(w, term));
                       }
                       hn::StoreU(total, w, sums + c);
                     });
}

inline void sum_deviations(const float* x, Index stride, Index rows, Index columns,
                           const float* origins, double* sums, double* squares) {
  for_column_batches(rows, columns,
                     [=](auto d, Index c, Index first, Index last) PARTON_INLINE_LAMBDA {
                       const Wide<decltype(d)> w;
                       const auto origin = load_wide(d, origins + c);
                       auto total = hn::LoadU(w, sums + c);
                       auto square_total = hn::LoadU(w, squares + c);
                       for (Index row = first; row < last; ++row) {
                         const auto value = hn::Sub(load_wide(d, x + row * stride + c), origin);
                         total = hn::Add(total, value);
                         square_total = hn::MulAdd(value, value, square_total);
                       }
                       hn::StoreU(total, w, sums + c);
                       hn::StoreU(square_total, w, squares + c);
                     });
}

}  // namespace parton::hpu::HWY_NAMESPACE
