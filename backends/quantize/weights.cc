#include "weights.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include <parton/threads.h>

namespace parton::quantize {
namespace {

using Floats = std::span<const float>;

constexpr float largest_code = 127;
// A group whose weights are all smaller becomes zeros, since its scale would be subnormal.
constexpr float least_coded_weight = 0x1p-118F;

// From Lloyd's algorithm, by turns with the search of fit_levels(), on groups of 32 weights of
// SmolLM2-135M and MiniLM. One level was held at 0, for pruned weights. The table is lopsided
// because a scale's sign can turn its longer side to the larger weight.
constexpr std::array<std::int8_t, 16> levels{-127, -98, -77, -60, -46, -33, -21, -10,
                                             0,    11,  22,  34,  47,  62,  81,  105};

// The nearest level changes only at multiples of a half, so a table of halves finds it.
class NearestLevel {
 public:
  static constexpr int size = 512;

  constexpr NearestLevel() {
    std::uint8_t code = 0;
    for (int half = 0; half < size; ++half) {
      if (code + 1U < levels.size() && half - size / 2 >= levels[code] + levels[code + 1]) ++code;
      codes[half] = code;
      values[half] = levels[code];
    }
  }

  static int place_of(float x) {
    return static_cast<int>(std::min(std::max(2 * x + size / 2.0F, 0.0F), size - 1.0F));
  }

  std::array<std::uint8_t, size> codes{};
  std::array<float, size> values{};
};
constexpr NearestLevel nearest_level;

float nearest_bfloat16(float x) {
  std::uint16_t narrow = 0;
  convert_elements(&x, DType::float32, &narrow, DType::bfloat16, 1);
  convert_elements(&narrow, DType::bfloat16, &x, DType::float32, 1);
  return x;
}

float peak_of(Floats weights) {
  float lowest = 0;
  float highest = 0;
  for (const float weight : weights) {
    lowest = std::min(lowest, weight);
    highest = std::max(highest, weight);
  }
  return -lowest > highest ? lowest : highest;
}

// Each trial puts the peak near one end of the table, rounds, and takes the scale that is best for
// those codes. The scale with the least weighted squared error wins.
float fit_levels(Floats weights, Floats importances, float peak) {
  constexpr int trials = 12;
  constexpr std::array<float, trials> peak_places = [] {
    std::array<float, trials> places{};
    for (int i = 0; i < trials; ++i) {
      const int step = i / 2;
      places[i] = (i % 2 == 0 ? levels.front() : levels.back()) * (0.88F + 0.045F * step);
    }
    return places;
  }();
  std::array<float, trials> products{};
  std::array<float, trials> squares{};
  const float inverse = 1 / peak;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float share = weights[i] * inverse;
    std::array<int, trials> places{};
    std::array<float, trials> rounded{};
    for (int t = 0; t < trials; ++t) places[t] = NearestLevel::place_of(share * peak_places[t]);
    for (int t = 0; t < trials; ++t) rounded[t] = nearest_level.values[places[t]];
    for (int t = 0; t < trials; ++t) {
      const float weighted = importances[i] * rounded[t];
      products[t] += weighted * share;
      squares[t] += weighted * rounded[t];
    }
  }
  float best_scale = 1.0F / levels.front();
  float most_explained = 0;
  for (int t = 0; t < trials; ++t) {
    const float scale = products[t] / squares[t];
    if (scale * products[t] > most_explained) {
      most_explained = scale * products[t];
      best_scale = scale;
    }
  }
  return best_scale * peak;
}

// Codes one row at a time.
class RowCoder {
 public:
  RowCoder(const WeightFormat& format, Index depth)
      : format_(format), depth_(depth), group_(format.group_size > 0 ? format.group_size : depth) {}

  Index bytes_in_row() const { return format_.bits == 4 ? (depth_ + 1) / 2 : depth_; }
  Index scales_in_row() const { return (depth_ + group_ - 1) / group_; }

  // `rounded` gets what the codes stand for.
  void code(Floats row, Floats importances, std::uint8_t* codes, float* scales,
            float* rounded) const {
    std::fill_n(codes, bytes_in_row(), 0);
    for (Index first = 0; first < depth_; first += group_) {
      const Index count = std::min(group_, depth_ - first);
      const float scale = *scales++ =
          scale_for(row.subspan(first, count), importances.subspan(first, count));
      const float inverse = scale == 0 ? 0 : 1 / scale;
      if (format_.bits == 4) {
        for (Index i = first; i < first + count; ++i) {
          const int place = NearestLevel::place_of(row[i] * inverse);
          codes[i / 2] |= nearest_level.codes[place] << (i % 2 * 4);
          rounded[i] = nearest_level.values[place] * scale;
        }
      } else {
        for (Index i = first; i < first + count; ++i) {
          const float x = std::min(std::max(row[i] * inverse, -largest_code), largest_code);
          const auto code = static_cast<int>(x + std::copysign(0.5F, x));
          codes[i] = static_cast<std::uint8_t>(code);
          rounded[i] = static_cast<float>(code) * scale;
        }
      }
    }
  }

 private:
  float scale_for(Floats weights, Floats importances) const {
    const float peak = peak_of(weights);
    if (std::abs(peak) < least_coded_weight) return 0;
    const float scale =
        format_.bits == 4 ? fit_levels(weights, importances, peak) : std::abs(peak) / largest_code;
    return format_.group_size > 0 ? nearest_bfloat16(scale) : scale;
  }

  WeightFormat format_;
  Index depth_;
  Index group_;
};

// The part of a ColumnStatistics vector that belongs to this row's group. Empty if the vector is.
Floats columns_of_row(const std::vector<float>& entries, Index row, Index rows, Index depth) {
  if (entries.empty()) return {};
  const Index groups = std::ssize(entries) / depth;
  return Floats(entries).subspan(row / (rows / groups) * depth, depth);
}

void measure_row(Floats row, Floats rounded, Floats means, Index place, CodedMatrix& coded) {
  double squares = 0;
  double squared_errors = 0;
  for (std::size_t i = 0; i < row.size(); ++i) {
    const double error = double{row[i]} - rounded[i];
    squares += double{row[i]} * row[i];
    squared_errors += error * error;
  }
  coded.squares[place] = squares;
  coded.squared_errors[place] = squared_errors;
  for (std::size_t i = 0; i < means.size(); ++i) {
    coded.mean_errors[place] += (double{row[i]} - rounded[i]) * means[i];
  }
}

}  // namespace

std::optional<CodedMatrix> code_matrix(const Tensor& weights, std::span<const double> factors,
                                       const WeightFormat& format,
                                       const ColumnStatistics& columns) {
  constexpr Index weights_in_task = 1 << 15;
  const Shape shape = weights.shape();
  const Index rows = shape[0];
  const Index depth = shape.slice(1).num_elements();
  const Index rows_in_task = std::max<Index>(weights_in_task / depth, 1);
  const DType dtype = weights.dtype();
  const auto* const source = static_cast<const std::byte*>(weights.data());
  const RowCoder coder(format, depth);
  const std::vector<float> importances =
      columns.importances.empty() ? std::vector<float>(depth, 1) : columns.importances;

  CodedMatrix coded;
  coded.squares = coded.squared_errors = coded.mean_errors = std::vector<double>(rows);
  std::vector<float> scales(rows * coder.scales_in_row());
  std::atomic<bool> is_finite = true;
  const auto code_rows = [&](Index first, std::uint8_t* codes) {
    std::vector<float> row(depth);
    std::vector<float> rounded(depth);
    for (Index i = first; i < std::min(first + rows_in_task, rows); ++i) {
      convert_elements(source + i * depth * size_of(dtype), dtype, row.data(), DType::float32,
                       depth);
      if (!factors.empty()) {
        for (float& weight : row) weight = static_cast<float>(weight * factors[i]);
      }
      if (std::ranges::count_if(row, [](float x) { return std::isfinite(x); }) < depth) {
        is_finite = false;
        return;
      }
      coder.code(row, columns_of_row(importances, i, rows, depth), codes + i * coder.bytes_in_row(),
                 &scales[i * coder.scales_in_row()], rounded.data());
      measure_row(row, rounded, columns_of_row(columns.means, i, rows, depth), i, coded);
    }
  };
  const bool has_groups = format.group_size > 0;
  const TensorSpec spec{has_groups ? Shape{rows, coder.bytes_in_row()} : shape,
                        format.bits == 4 ? DType::uint8 : DType::int8};
  coded.codes = Tensor::create(spec, [&](void* codes) {
    parallel_for((rows + rows_in_task - 1) / rows_in_task, num_threads(), [&](Index task, int) {
      code_rows(task * rows_in_task, static_cast<std::uint8_t*>(codes));
    });
  });
  if (!is_finite) return std::nullopt;
  const TensorSpec scales_spec =
      has_groups ? TensorSpec{{rows, coder.scales_in_row()}, DType::bfloat16} : TensorSpec{{rows}};
  coded.scales = Tensor::create(scales_spec, [&](void* elements) {
    convert_elements(scales.data(), DType::float32, elements, scales_spec.dtype,
                     std::ssize(scales));
  });
  return coded;
}

Tensor four_bit_levels() {
  return Tensor::from(std::vector(levels.begin(), levels.end()), {std::ssize(levels)});
}

}  // namespace parton::quantize
