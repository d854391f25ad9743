// What attention does between its products.
namespace parton::hpu::HWY_NAMESPACE {

inline void hide_scores(ScoreRows scores, Index first_row, const std::int32_t* begins,
                        const std::int32_t* ends) {
  const Full d;
  const hn::RebindToSigned<Full> integers;
  for (Index column = 0; column < scores.width; column += lanes) {
    const auto begin = hn::LoadU(integers, begins + column);
    const auto end = hn::LoadU(integers, ends + column);
    for (Index row = 0; row < scores.rows; ++row) {
      float* const at = scores.data + row * scores.width + column;
      const auto position = hn::Set(integers, static_cast<std::int32_t>(first_row + row));
      const auto is_seen = hn::AndNot(hn::Lt(position, begin), hn::Lt(position, end));
      hn::StoreU(
          hn::IfThenElse(hn::RebindMask(d, is_seen), hn::LoadU(d, at), hn::Set(d, -INFINITY)), d,
          at);
    }
  }
}

// Folds each column with `combine(so_far, offset, column)`, and gives the results to
// `finish(result, column)`. A whole panel goes row by row, so that no step waits for the last.
template <class Combine, class Finish>
HWY_INLINE void fold_down(ScoreRows scores, Vector start, const Combine& combine,
                          const Finish& finish) {
  const auto fold = [&]<int Vectors>(Index first) PARTON_INLINE_LAMBDA {
    Vector results[Vectors];
    PARTON_UNROLL
    for (Vector& result : results) result = start;
    for (Index row = 0; row < scores.rows; ++row) {
      PARTON_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Index column = first + v * lanes;
        results[v] = combine(results[v], row * scores.width + column, column);
      }
    }
    PARTON_UNROLL
    for (int v = 0; v < Vectors; ++v) finish(results[v], first + v * lanes);
  };
  if (scores.width == panel_vectors * lanes) return fold.template operator()<panel_vectors>(0);
  for (Index first = 0; first < scores.width; first += lanes) fold.template operator()<1>(first);
}

inline void find_largest_scores(ScoreRows scores, float* largest) {
  const Full d;
  fold_down(
      scores, hn::Set(d, -INFINITY),
      [=](Vector top, Index offset, Index /*column*/)
          PARTON_INLINE_LAMBDA { return larger(hn::LoadU(d, scores.data + offset), top); },
      [=](Vector top, Index column) PARTON_INLINE_LAMBDA {
        hn::StoreU(larger(top, hn::LoadU(d, largest + column)), d, largest + column);
      });
}

inline void shift_scores(ScoreRows scores, const float* terms, Index term_stride) {
  const Full d;
  for (Index row = 0; row < scores.rows; ++row) {
    const Vector term = hn::Set(d, terms[row * term_stride]);
    float* const line = scores.data + row * scores.width;
    for (Index i = 0; i < scores.width; i += lanes)
      hn::StoreU(hn::Add(hn::LoadU(d, line + i), term), d, line + i);
  }
}

// Adds each column's sum of `term(offset, column)` to `totals`. Short sums in between keep a long
// one from drifting.
template <class Term>
HWY_INLINE void sum_down(ScoreRows scores, float* totals, const Term& term) {
  const Full d;
  fold_down(
      scores, hn::Zero(d),
      [&](Vector total, Index offset, Index column)
          PARTON_INLINE_LAMBDA { return hn::Add(total, term(offset, column)); },
      [&](Vector total, Index column) PARTON_INLINE_LAMBDA {
        hn::StoreU(hn::Add(total, hn::LoadU(d, totals + column)), d, totals + column);
      });
}

// Replaces each score by `change(score, offset, column)`.
template <class Change>
HWY_INLINE void change_scores(ScoreRows scores, const Change& change) {
  const Full d;
  for (Index start = 0; start < scores.rows * scores.width; start += scores.width) {
    for (Index column = 0; column < scores.width; column += lanes) {
      float* const at = scores.data + start + column;
      hn::StoreU(change(hn::LoadU(d, at), start + column, column), d, at);
    }
  }
}

inline void exponentiate_scores(ScoreRows scores, const float* largest, float* totals) {
  sum_down(scores, totals, [=](Index offset, Index column) PARTON_INLINE_LAMBDA {
    const Full d;
    const Vector weight = exp_of_negative(
        d, hn::Sub(hn::LoadU(d, scores.data + offset), hn::LoadU(d, largest + column)));
    hn::StoreU(weight, d, scores.data + offset);
    return weight;
  });
}

inline void scale_scores(ScoreRows scores, const float* factors) {
  change_scores(scores, [=](Vector score, Index /*offset*/, Index column) PARTON_INLINE_LAMBDA {
    return hn::Mul(score, hn::LoadU(Full(), factors + column));
  });
}

inline void drop_scores(ScoreRows scores, const Draws& draws) {
  const auto [key, firsts, threshold, scale] = draws;
  for (Index row = 0; row < scores.rows; ++row) {
    float* const line = scores.data + row * scores.width;
    for (Index i = 0; i < scores.width; ++i) {
      line[i] *= split_mix(key, firsts[i] + row) >= threshold ? scale : 0.0F;
    }
  }
}

inline void weigh_slopes(ScoreRows slopes, const float* weights, float* totals) {
  sum_down(slopes, totals, [=](Index offset, Index /*column*/) PARTON_INLINE_LAMBDA {
    return hn::Mul(hn::LoadU(Full(), slopes.data + offset), hn::LoadU(Full(), weights + offset));
  });
}

inline void unweigh_slopes(ScoreRows slopes, const float* weights, const float* totals) {
  change_scores(slopes, [=](Vector slope, Index offset, Index column) PARTON_INLINE_LAMBDA {
    const Full d;
    return hn::Mul(hn::LoadU(d, weights + offset), hn::Sub(slope, hn::LoadU(d, totals + column)));
  });
}

inline void dot_rows(TokenRows rows, std::span<const float* const> vectors, float* out,
                     Index out_stride) {
  const Full d;
  const Index whole = rows.features / lanes * lanes;
  for (Index row = 0; row < rows.rows; ++row) {
    const float* const x = rows.data + row * rows.stride;
    float* result = out + row;
    for (const float* const vector : vectors) {
      Vector products = hn::Zero(d);
      PARTON_UNROLL_BY_FOUR
      for (Index i = 0; i < whole; i += lanes) {
        products = hn::MulAdd(hn::LoadU(d, x + i), hn::LoadU(d, vector + i), products);
      }
      float total = hn::GetLane(hn::SumOfLanes(d, products));
      for (Index i = whole; i < rows.features; ++i) total += x[i] * vector[i];
      *std::exchange(result, result + out_stride) = total;
    }
  }
}

inline void mix_rows(TokenRows rows, const float* weights, float* out) {
  const auto mix = [=]<int Vectors>(auto d, Index first) PARTON_INLINE_LAMBDA {
    constexpr Index width = hn::MaxLanes(decltype(d)());
    hn::Vec<decltype(d)> sums[Vectors];
    PARTON_UNROLL
    for (auto& sum : sums) sum = hn::Zero(d);
    for (Index row = 0; row < rows.rows; ++row) {
      const float* const x = rows.data + row * rows.stride + first;
      PARTON_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[v] = hn::MulAdd(hn::Set(d, weights[row]), hn::LoadU(d, x + v * width), sums[v]);
      }
    }
    PARTON_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      float* const at = out + first + v * width;
      hn::StoreU(hn::Add(sums[v], hn::LoadU(d, at)), d, at);
    }
  };
  Index first = 0;
  for (; first + 4 * lanes <= rows.features; first += 4 * lanes) {
    mix.template operator()<4>(Full(), first);
  }
  for_lanes(
      rows.features,
      [&](auto d, Index i) PARTON_INLINE_LAMBDA { mix.template operator()<1>(d, i); }, first);
}

}  // namespace parton::hpu::HWY_NAMESPACE
