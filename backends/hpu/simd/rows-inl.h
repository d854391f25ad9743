// Routines that reduce a row and then rescale it.
namespace parton::hpu::HWY_NAMESPACE {

/// The sum of `term(d, i)`, which is not negative. Partial sums move to a double now and then, so
/// long rows do not drift.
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

inline float extreme(Function function, const float* x, Index count) {
  const Full d;
  const float sign = function == Function::maximum ? 1 : -1;
  Vector largest_lanes = hn::Set(d, -INFINITY);
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    largest_lanes = larger_or_nan(hn::Mul(hn::LoadU(d, x + i), hn::Set(d, sign)), largest_lanes);
  }
  if (!hn::AllFalse(d, hn::IsNaN(largest_lanes))) return NAN;
  float largest = hn::GetLane(hn::MaxOfLanes(d, largest_lanes));
  for (; i < count; ++i) {
    if (sign * x[i] > largest || std::isnan(x[i])) largest = sign * x[i];
  }
  return sign * largest;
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
  const Moments m = moments(x, count);
  const float scale = m.inverse_deviation(epsilon);
  const auto centered = [=, mean = static_cast<float>(m.mean), residue = m.residue()](
                            auto d, Index i) PARTON_INLINE_LAMBDA {
    return hn::Sub(hn::Sub(hn::LoadU(d, x + i), hn::Set(d, mean)), hn::Set(d, residue));
  };
  for_lanes(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    hn::StoreU(hn::MulAdd(hn::Mul(centered(d, i), hn::Set(d, scale)), hn::LoadU(d, gamma + i),
                          hn::LoadU(d, beta + i)),
               d, y + i);
  });
}

inline void rms_norm(const float* x, const float* gamma, float epsilon, float* y, Index count) {
  const double squares = sum_of(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    return hn::Mul(hn::LoadU(d, x + i), hn::LoadU(d, x + i));
  });
  const float scale = Moments{0, squares / static_cast<double>(count)}.inverse_deviation(epsilon);
  for_lanes(count, [=](auto d, Index i) PARTON_INLINE_LAMBDA {
    hn::StoreU(hn::Mul(hn::Mul(hn::LoadU(d, x + i), hn::Set(d, scale)), hn::LoadU(d, gamma + i)), d,
               y + i);
  });
}

}  // namespace parton::hpu::HWY_NAMESPACE
