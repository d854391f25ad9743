// Resampling an image by two linear maps, one for its rows and one for its columns. Resizing,
// adaptive pooling and the pooling of regions differ only in those maps.
#pragma once

#include <vector>

#include "ops/common.h"

namespace parton::ops {

/// Each output is a weighted sum of a run of inputs.
template <class T>
class AxisMap {
 public:
  /// Starts the next output, which is 0 until something is added.
  void next() { runs_.push_back({0, 0, std::ssize(weights_)}); }

  /// No `source` may lie before the first one that was added to this output.
  void add(Index source, T weight) {
    Run& run = runs_.back();
    if (run.count == 0) run.first = source;
    run.count = std::max(run.count, source - run.first + 1);
    weights_.resize(run.weights + run.count);
    weights_[run.weights + source - run.first] += weight;
    begin_ = end_ == 0 ? source : std::min(begin_, source);
    end_ = std::max(end_, source + 1);
  }

  /// Interpolates at `position`, which is first brought inside an axis of `extent`.
  void add_between(T position, Index extent, T weight) {
    position = std::clamp(position, T{0}, static_cast<T>(extent - 1));
    const Index low = std::min(convert<Index>(position), extent - 1);
    const T fraction = position - static_cast<T>(low);
    add(low, weight * (1 - fraction));
    add(std::min(low + 1, extent - 1), weight * fraction);
  }

  void add_mean(Index first, Index last) {
    for (Index i = first; i < last; ++i) add(i, 1 / static_cast<T>(last - first));
  }

  Index size() const { return std::ssize(runs_); }
  /// The range of inputs that any output reads.
  Index begin() const { return begin_; }
  Index end() const { return end_; }
  Index first(Index output) const { return runs_[output].first; }
  std::span<const T> weights(Index output) const {
    return std::span(weights_.data() + runs_[output].weights, runs_[output].count);
  }

 private:
  struct Run {
    Index first;
    Index count;
    Index weights;
  };
  std::vector<Run> runs_;
  std::vector<T> weights_;
  Index begin_ = 0;
  Index end_ = 0;
};

template <class T>
struct Resampling {
  AxisMap<T> rows;
  AxisMap<T> columns;
  Index width;  ///< The input's.

  /// Adds one plane's result to `y`. `room` is working memory, which calls may share.
  void forward(const T* x, T* y, std::vector<T>& room) const {
    const Index count = columns.size();
    // Mixing whole rows is vectorized, so the columns are mixed on the side with fewer rows.
    if (rows.end() - rows.begin() < rows.size()) {
      room.resize(std::max<std::size_t>(room.size(), rows.end() * count));
      for (Index row = rows.begin(); row < rows.end(); ++row) {
        for (Index i = 0; i < count; ++i) room[row * count + i] = mix_columns(x + row * width, i);
      }
      for (Index row = 0; row < rows.size(); ++row) {
        add_rows(room.data(), count, row, 0, count, y + row * count);
      }
      return;
    }
    for (Index row = 0; row < rows.size(); ++row) {
      T* const line = empty_line(room);
      add_rows(x, width, row, columns.begin(), columns.end(), line);
      for (Index i = 0; i < count; ++i) *y++ += mix_columns(line, i);
    }
  }

  /// The transpose of forward(): it adds to `dx`.
  void backward(const T* dy, T* dx, std::vector<T>& room) const {
    for (Index row = 0; row < rows.size(); ++row) {
      T* const line = empty_line(room);
      for (Index column = 0; column < columns.size(); ++column, ++dy) {
        T* target = line + columns.first(column);
        for (const T weight : columns.weights(column)) *target++ += weight * *dy;
      }
      T* target = dx + rows.first(row) * width;
      for (const T weight : rows.weights(row)) {
        for (Index i = columns.begin(); i < columns.end(); ++i) target[i] += weight * line[i];
        target += width;
      }
    }
  }

  /// Calls `visit(source, weight)` for each input element that one output element reads.
  template <class Visit>
  void for_sources(Index row, Index column, const Visit& visit) const {
    Index start = rows.first(row) * width + columns.first(column);
    for (const T vertical : rows.weights(row)) {
      Index source = start;
      for (const T horizontal : columns.weights(column)) visit(source++, vertical * horizontal);
      start += width;
    }
  }

 private:
  T* empty_line(std::vector<T>& room) const {
    room.resize(std::max<std::size_t>(room.size(), width));
    std::fill(room.begin() + columns.begin(), room.begin() + columns.end(), 0);
    return room.data();
  }

  void add_rows(const T* x, Index stride, Index row, Index first, Index last, T* line) const {
    const T* source = x + rows.first(row) * stride;
    for (const T weight : rows.weights(row)) {
      for (Index i = first; i < last; ++i) line[i] += weight * source[i];
      source += stride;
    }
  }

  T mix_columns(const T* line, Index column) const {
    const std::span<const T> weights = columns.weights(column);
    const T* const source = line + columns.first(column);
    if (weights.size() == 1) return weights[0] * source[0];
    if (weights.size() == 2) return weights[0] * source[0] + weights[1] * source[1];
    T sum = 0;
    for (std::size_t i = 0; i < weights.size(); ++i) sum += weights[i] * source[i];
    return sum;
  }
};

inline const TensorSpec& require_images(const TensorSpec& x) {
  require(x.shape.rank() == 4, "the input must have 4 axes: batch, channels, height and width");
  require(x.shape[2] > 0 && x.shape[3] > 0, "the input's spatial axes must not be empty");
  return require_real(x);
}

}  // namespace parton::ops
