#include "ranges.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace parton::quantize {
namespace {

using Bin = Histogram::Bin;
using Bins = std::vector<Bin>;

constexpr int steps_in_range = 255;
constexpr int float_fraction_bits = 23;

double width_of(const Range& range) { return double{range.high} - range.low; }

// Each end leaves out at most `dropped` values.
Range percentile_range(const Bins& bins, const Range& extremes, double dropped) {
  const auto first_kept = [&](auto bin, auto end) {
    for (double passed = bin->count; passed <= dropped && bin + 1 != end;) passed += (++bin)->count;
    return *bin;
  };
  const Range range{static_cast<float>(std::clamp<double>(first_kept(bins.begin(), bins.end()).low,
                                                          extremes.low, 0)),
                    static_cast<float>(std::clamp<double>(
                        first_kept(bins.rbegin(), bins.rend()).high, 0, extremes.high))};
  return range.is_empty() ? extremes : range;
}

// The sum of the squared errors of rounding and of clipping.
double squared_error(const Bins& bins, const Range& range) {
  const double rounding = std::pow(width_of(range) / steps_in_range, 2) / 12;
  double sum = 0;
  for (const Bin& bin : bins) {
    const double x = (bin.low + bin.high) / 2;
    const double clipped = x - std::clamp<double>(x, range.low, range.high);
    sum += bin.count * (clipped * clipped + std::min(rounding, x * x));
  }
  return sum;
}

// Kullback and Leibler's divergence of the clipped values from what the codes can tell of the
// values within the range: how many have each code, but not where they lie within its step.
double divergence(const Bins& bins, const Range& range) {
  constexpr int cells_in_step = 8;
  constexpr int num_cells = steps_in_range * cells_in_step;
  const double cell_width = width_of(range) / num_cells;
  std::vector<double> within(num_cells);
  double below = 0;
  double above = 0;
  for (const Bin& bin : bins) {
    const double first = (bin.low - range.low) / cell_width;
    const double last = (bin.high - range.low) / cell_width;
    const auto share_below = [&](double place) {
      return place >= last ? 1 : place <= first ? 0 : (place - first) / (last - first);
    };
    below += bin.count * share_below(0);
    above += bin.count * (1 - share_below(num_cells));
    const auto start = static_cast<int>(std::clamp<double>(std::ceil(first) - 1, 0, num_cells));
    for (int cell = start; cell < num_cells && cell < last; ++cell) {
      within[cell] += bin.count * (share_below(cell + 1) - share_below(cell));
    }
  }
  std::vector<double> clipped = within;
  clipped.front() += below;
  clipped.back() += above;

  constexpr double least_count = 1e-3;  // For a step that has nothing but clipped values.
  double sum = 0;
  for (int first = 0; first < num_cells; first += cells_in_step) {
    double count = 0;
    int used = 0;
    for (int cell = first; cell < first + cells_in_step; ++cell) {
      count += within[cell];
      used += clipped[cell] > 0 ? 1 : 0;
    }
    for (const double actual : std::span(clipped).subspan(first, cells_in_step)) {
      if (actual > 0) sum += actual * std::log(actual * used / std::max(count, least_count));
    }
    // Chance alone adds this much, which would favour wide ranges where samples are few.
    sum -= std::max(std::min<double>(used, count) - 1, 0.0) / 2;
  }
  return sum;
}

// Tries ever lower limits for the magnitude.
Range cheapest_range(const Bins& bins, const Range& extremes,
                     double (*cost_of)(const Bins&, const Range&)) {
  constexpr int limits_in_octave = 16;
  constexpr int octaves = 16;
  Range best = extremes;
  double least = std::numeric_limits<double>::infinity();
  for (int i = 0; i < limits_in_octave * octaves; ++i) {
    const auto limit = static_cast<float>(std::max(-extremes.low, extremes.high) *
                                          std::exp2(-static_cast<double>(i) / limits_in_octave));
    const Range range{std::max(extremes.low, -limit), std::min(extremes.high, limit)};
    if (range.is_empty()) break;
    if (const double cost = cost_of(bins, range); cost < least) {
      least = cost;
      best = range;
    }
  }
  return best;
}

}  // namespace

void Range::include(const Range& other) {
  low = std::min(low, other.low);
  high = std::max(high, other.high);
}

AffineCoding::AffineCoding(const Range& range)
    : scale(static_cast<float>(std::max(width_of(range) / steps_in_range, 0x1p-126))),
      zero_point(std::min(static_cast<int>(std::lround(-range.low / scale)), steps_in_range)) {}

void Histogram::add(std::span<const float> values) {
  count_ += values.size();
  for (const float value : values) {
    if (value == 0) continue;
    extremes_.include({value, value});
    const auto bits = std::bit_cast<std::uint32_t>(value);
    std::unique_ptr<Octave>& octave = octaves_[bits >> float_fraction_bits];
    if (!octave) octave = std::make_unique<Octave>();
    ++(*octave)[(bits >> (float_fraction_bits - fraction_bits)) % octave->size()];
  }
}

// The last exponent of each sign is that of the infinities and of NaN.
bool Histogram::is_finite() const { return !octaves_[255] && !octaves_[511]; }

Bins Histogram::bins() const {
  const auto start_of = [](std::uint32_t place) -> double {
    return std::bit_cast<float>(place << (float_fraction_bits - fraction_bits));
  };
  Bins bins;
  for (std::uint32_t exponent = 0; exponent < octaves_.size(); ++exponent) {
    for (std::uint32_t i = 0; octaves_[exponent] && i < octaves_[exponent]->size(); ++i) {
      const auto count = static_cast<double>((*octaves_[exponent])[i]);
      if (count == 0) continue;
      const double near = start_of((exponent << fraction_bits) + i);
      const double far = std::clamp<double>(start_of((exponent << fraction_bits) + i + 1),
                                            extremes_.low, extremes_.high);
      bins.push_back({std::min(near, far), std::max(near, far), count});
    }
  }
  std::ranges::sort(bins, {}, &Bin::high);
  return bins;
}

Range Histogram::choose_range(const Settings& settings) const {
  if (extremes_.is_empty()) return extremes_;
  switch (settings.ranges) {
    case RangeMethod::minmax: break;
    case RangeMethod::percentile:
      return percentile_range(bins(), extremes_,
                              static_cast<double>(count_) * (1 - settings.percentile / 100));
    case RangeMethod::entropy: return cheapest_range(bins(), extremes_, divergence);
    case RangeMethod::mse: return cheapest_range(bins(), extremes_, squared_error);
  }
  return extremes_;
}

}  // namespace parton::quantize
