// The arithmetic of one step of a recurrent layer for one sample, apart from its matrix products.
#pragma once

#include <bit>
#include <cmath>
#include <limits>

#include "ops/common.h"

namespace parton::ops {

inline double exp_minus_one(double x) { return std::expm1(std::min(x, 700.0)); }

// Without calls or branches, so that loops over it are vectorized. It saturates at e^80.
inline float exp_minus_one(float x) {
  constexpr float rounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  x = std::min(std::max(x, -80.0F), 80.0F);
  const float shifted = x * 1.44269504F + rounder;
  const float exponent = shifted - rounder;
  const float r = x - exponent * 0.693359375F + exponent * 2.12194440e-4F;  // ln 2, in two parts.
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = r + r * r * (1.0F / 2 + r * (1.0F / 6 + r * tail));
  const auto power = std::bit_cast<float>((std::bit_cast<std::uint32_t>(shifted) + 127) << 23);
  return power * series + (power - 1);
}

template <class T>
inline T logistic(T x) {
  return 1 / (2 + exp_minus_one(-x));
}

template <class T>
inline T hyperbolic_tangent(T x) {
  const T e = exp_minus_one(2 * x);
  return e / (e + 2);
}

enum class CellKind { relu, tanh, lstm, gru };

template <class T>
struct CellRows {
  T* gates;             ///< The input's share at first, then their values, then their gradients.
  const T* state;       ///< Before the step.
  const T* old_memory;  ///< An LSTM's cell before the step.
  T* memory;            ///< An LSTM's cell after it, or the state's share in a GRU's candidate.
};

/// An LSTM's gates are input, forget, candidate and output; a GRU's reset, update and candidate.
struct Cell {
  CellKind kind = CellKind::relu;
  Index size = 0;
  bool clips = false;
  double clip_min = 0;
  double clip_max = 0;
  bool clips_nan = false;

  Index gate_size() const {
    return size * (kind == CellKind::lstm ? 4 : kind == CellKind::gru ? 3 : 1);
  }

  /// `recurrent` is the state's share in the gates.
  template <class T>
  void forward(const CellRows<T>& rows, const T* recurrent, T* output) const {
    const Index n = size;
    T* const g = rows.gates;
    const Index summed = kind == CellKind::gru ? 2 * n : gate_size();
    for (Index i = 0; i < summed; ++i) g[i] += recurrent[i];
    const auto squash = [](T* x, Index count) {
      for (Index i = 0; i < count; ++i) x[i] = logistic(x[i]);
    };
    const auto bend = [n](const T* x, T* y) {
      for (Index i = 0; i < n; ++i) y[i] = hyperbolic_tangent(x[i]);
    };
    switch (kind) {
      case CellKind::relu:
        for (Index i = 0; i < n; ++i) output[i] = g[i] = g[i] < 0 ? 0 : g[i];
        break;
      case CellKind::tanh:
        bend(g, g);
        std::copy_n(g, n, output);
        break;
      case CellKind::lstm:
        squash(g, 2 * n);
        bend(g + 2 * n, g + 2 * n);
        squash(g + 3 * n, n);
        for (Index i = 0; i < n; ++i) {
          rows.memory[i] = g[n + i] * rows.old_memory[i] + g[i] * g[2 * n + i];
        }
        if (clips) clip(rows.memory);
        bend(rows.memory, output);
        for (Index i = 0; i < n; ++i) output[i] *= g[3 * n + i];
        break;
      case CellKind::gru:
        squash(g, 2 * n);
        std::copy_n(recurrent + 2 * n, n, rows.memory);
        for (Index i = 0; i < n; ++i) g[2 * n + i] += g[i] * rows.memory[i];
        bend(g + 2 * n, g + 2 * n);
        for (Index i = 0; i < n; ++i) {
          output[i] = g[2 * n + i] + g[n + i] * (rows.state[i] - g[2 * n + i]);
        }
        break;
    }
  }

  /// Takes the gradients of the output and of the new memory, and leaves there those that reach
  /// the old state and memory directly. Also gives that of the state's share in the gates.
  template <class T>
  void backward(const CellRows<T>& rows, T* d_output, T* d_memory, T* d_recurrent) const {
    const Index n = size;
    T* const g = rows.gates;
    if (kind == CellKind::gru) {
      for (Index i = 0; i < n; ++i) {
        const T reset = g[i], update = g[n + i], candidate = g[2 * n + i];
        g[2 * n + i] = d_output[i] * (1 - update) * (1 - candidate * candidate);
        g[n + i] = d_output[i] * (rows.state[i] - candidate) * update * (1 - update);
        g[i] = g[2 * n + i] * rows.memory[i] * reset * (1 - reset);
        d_recurrent[2 * n + i] = g[2 * n + i] * reset;
        d_output[i] *= update;
      }
      std::copy_n(g, 2 * n, d_recurrent);
      return;
    }
    if (kind == CellKind::lstm) {
      lstm_backward(rows, d_output, d_memory);
    } else if (kind == CellKind::tanh) {
      for (Index i = 0; i < n; ++i) g[i] = d_output[i] * (1 - g[i] * g[i]);
    } else {
      for (Index i = 0; i < n; ++i) g[i] = g[i] > 0 ? d_output[i] : 0;
    }
    std::fill_n(d_output, n, 0);
    std::copy_n(g, gate_size(), d_recurrent);
  }

 private:
  template <class T>
  void clip(T* memory) const {
    for (T& value : std::span(memory, size)) {
      const T low = static_cast<T>(clip_min);
      value =
          clips_nan && std::isnan(value) ? low : std::clamp(value, low, static_cast<T>(clip_max));
    }
  }

  template <class T>
  void lstm_backward(const CellRows<T>& rows, const T* d_output, T* d_memory) const {
    const Index n = size;
    T* const g = rows.gates;
    const T low = clips ? static_cast<T>(clip_min) : -std::numeric_limits<T>::infinity();
    const T high = clips ? static_cast<T>(clip_max) : std::numeric_limits<T>::infinity();
    for (Index i = 0; i < n; ++i) {
      const T shown = hyperbolic_tangent(rows.memory[i]), out = g[3 * n + i];
      const T total = d_memory[i] + d_output[i] * out * (1 - shown * shown);
      d_memory[i] = rows.memory[i] <= low || rows.memory[i] >= high ? 0 : total;
      g[3 * n + i] = d_output[i] * shown * out * (1 - out);
    }
    for (Index i = 0; i < n; ++i) {
      const T in = g[i], forget = g[n + i], candidate = g[2 * n + i];
      g[i] = d_memory[i] * candidate * in * (1 - in);
      g[n + i] = d_memory[i] * rows.old_memory[i] * forget * (1 - forget);
      g[2 * n + i] = d_memory[i] * in * (1 - candidate * candidate);
      d_memory[i] *= forget;
    }
  }
};

}  // namespace parton::ops
