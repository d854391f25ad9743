// Routines that reduce a row and then rescale it.
namespace parton::hpu::HWY_NAMESPACE {

/// The sum of `term(d, i)`. Partial sums move to a double now and then, so long rows stay exact.
template <class Term>
HWY_INLINE double sum_of(Index count, const Term& term) {
  constexpr Index batch = 64 * lanes;
  const Full d;
  double total = 0;
  Index i = 0;
  while (i + lanes <= count) {
    Vector partial = hn::Zero(d);
    for (const Index end = std::min(count, i + batch); i + lanes <= end; i += lanes) {
      partial = hn::Add(partial, term(d, i));
    }
    total += hn::GetLane(hn::SumOfLanes(d, partial));
  }
  for (; i < count; ++i) total += hn::GetLane(term(Single(), i));
  return total;
}

inline float sum(const float* x, Index count) {
  return static_cast<float>(
      sum_of(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA { return hn::LoadU(d, x + i); }));
}

// In batches of rows, which stay in cache and keep the rounding small.
inline void sum_columns(const ColumnTerms& terms, Index rows, Index columns, float* out) {
  constexpr Index batch = 16;
  std::fill_n(out, columns, 0.0F);
  for (Index first = 0; first < rows; first += batch) {
    for_lanes(columns, [=, t = terms](auto d, Index c) PARTON_INLINE_LAMBDA {
      const auto center = t.center != nullptr ? hn::LoadU(d, t.center + c) : hn::Zero(d);
      auto partial = hn::Zero(d);
      for (Index row = first; row < std::min(rows, first + batch); ++row) {
        const auto x = hn::Sub(hn::LoadU(d, t.x + row * t.x_stride + c), center);
        partial =
            t.y == nullptr
                ? hn::Add(partial, x)
                : hn::MulAdd(x, hn::Sub(hn::LoadU(d, t.y + row * t.y_stride + c), center), partial);
      }
      hn::StoreU(hn::Add(partial, hn::LoadU(d, out + c)), d, out + c);
    });
  }
}

// Stores x * factor, and returns the largest of those.
HWY_INLINE float scale_row(const float* x, float factor, float* y, Index count) {
  const Full full;
  Vector largest_lanes = hn::Set(full, -INFINITY);
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Vector value = hn::Mul(hn::LoadU(full, x + i), hn::Set(full, factor));
    hn::StoreU(value, full, y + i);
    largest_lanes = larger(value, largest_lanes);
  }
  float largest = hn::GetLane(hn::MaxOfLanes(full, largest_lanes));
  for (; i < count; ++i) largest = std::max(largest, y[i] = x[i] * factor);
  return largest;
}

inline void log_softmax(const float* x, float factor, float* y, Index count) {
  const float largest = scale_row(x, factor, y, count);
  const auto shifted = [=](auto d, Index at) PARTON_INLINE_LAMBDA {
    return hn::Sub(hn::LoadU(d, y + at), hn::Set(d, largest));
  };
  const float logarithm =
      std::log(static_cast<float>(sum_of(count, [=](auto d, Index at) PARTON_INLINE_LAMBDA {
        return exp_of_negative(d, shifted(d, at));
      })));
  for_lanes(count, [=](auto d, Index at) PARTON_INLINE_LAMBDA {
    hn::StoreU(hn::Sub(shifted(d, at), hn::Set(d, logarithm)), d, y + at);
  });
}

inline void softmax(const float* x, float factor, float* y, Index count) {
  const float largest = scale_row(x, factor, y, count);
  const double total = sum_of(count, [=](auto d, Index at) PARTON_INLINE_LAMBDA {
    const auto value = exp_of_negative(d, hn::Sub(hn::LoadU(d, y + at), hn::Set(d, largest)));
    hn::StoreU(value, d, y + at);
    return value;
  });
  const auto scale = static_cast<float>(1 / total);
  for_lanes(count, [=](auto d, Index at) PARTON_INLINE_LAMBDA {
    hn::StoreU(hn::Mul(hn::LoadU(d, y + at), hn::Set(d, scale)), d, y + at);
  });
}

inline void layer_norm(const float* x, const float* gamma, const float* beta, float epsilon,
                       float* y, Index count) {
  const auto n = static_cast<double>(count);
  // Measured from one of the values, so that a large common offset costs no precision.
  const float origin = x[0];
  const auto shifted = [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    return hn::Sub(hn::LoadU(d, x + i), hn::Set(d, origin));
  };
  const auto mean = static_cast<float>(origin + sum_of(count, shifted) / n);
  const auto centered = [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    return hn::Sub(hn::LoadU(d, x + i), hn::Set(d, mean));
  };
  const double variance =
      sum_of(count, [=](auto d, Index i)
                        PARTON_INLINE_LAMBDA { return hn::Mul(centered(d, i), centered(d, i)); }) /
      n;
  const auto scale = static_cast<float>(1 / std::sqrt(variance + epsilon));
  for_lanes(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    hn::StoreU(hn::MulAdd(hn::Mul(centered(d, i), hn::Set(d, scale)),
                          gamma != nullptr ? hn::LoadU(d, gamma + i) : hn::Set(d, 1.0F),
                          beta != nullptr ? hn::LoadU(d, beta + i) : hn::Zero(d)),
               d, y + i);
  });
}

}  // namespace parton::hpu::HWY_NAMESPACE
