// One layer of a recurrent network, run over a sequence in one direction.
#pragma once

#include <vector>

#include "ops/blas.h"
#include "ops/nn/recurrent_cell.h"

namespace parton::ops {

struct PassShape {
  Cell cell;
  Index steps;
  Index batch;
  Index input;  ///< Features.
  Index state;  ///< Features; those of the cell unless it is projected.
  bool projected;
  Index directions;

  Index rows() const { return steps * batch; }
  Index output() const { return directions * state; }
  /// The elements that a pass works in, which also hold all that its backward pass needs.
  Index workspace() const {
    return Shape{steps + 1, batch, cell.gate_size() + state + 2 * cell.size}.num_elements();
  }
};

template <class T>
struct PassWeights {
  T* input;
  T* state;
  T* projection;
  T* input_bias;
  T* state_bias;
};

template <class T>
class Pass {
 public:
  /// Past its length, a sample keeps its state and has outputs of zero.
  Pass(const PassShape& shape, bool reversed, const PassWeights<T>& weights,
       std::span<const Index> lengths, T* workspace, int threads)
      : s_(shape),
        width_(shape.cell.gate_size()),
        reversed_(reversed ? 1 : 0),
        weights_(weights),
        lengths_(lengths),
        threads_(threads),
        gates_(workspace),
        states_(gates_ + (s_.steps + 1) * s_.batch * width_),
        memories_(states_ + (s_.steps + 1) * s_.batch * s_.state),
        unprojected_(memories_ + (s_.steps + 1) * s_.batch * s_.cell.size) {}

  T* first_state() const { return state(reversed_ * s_.steps); }
  T* last_state() const { return state((1 - reversed_) * s_.steps); }
  T* first_memory() const { return memory(reversed_ * s_.steps); }
  T* last_memory() const { return memory((1 - reversed_) * s_.steps); }

  /// Writes this direction's part of each row of `y`.
  void forward(const T* x, T* y) const {
    affine(s_.rows(), x, s_.input, weights_.input, weights_.input_bias, gates_);
    T* const recurrent = gates(s_.steps);
    const Index size = s_.cell.size;
    for (Index done = 0; done < s_.steps; ++done) {
      const Index t = reversed_ ? s_.steps - 1 - done : done;
      T* const next = state(after(t));
      T* const output = s_.projected ? unprojected(t) : next;
      affine(s_.batch, state(before(t)), s_.state, weights_.state, weights_.state_bias, recurrent);
      for_ranges(s_.batch, width_, threads_, [&](Index first, Index last) {
        for (Index n = first; n < last; ++n) {
          s_.cell.forward(rows(t, n), recurrent + n * width_, output + n * size);
        }
      });
      if (s_.projected) {
        multiply({s_.batch, s_.state, size}, {output, size}, {weights_.projection, size, true},
                 next, false);
      }
      for (Index n = 0; n < s_.batch; ++n) {
        T* const row = y + (t * s_.batch + n) * s_.output() + reversed_ * s_.state;
        if (t < lengths_[n]) {
          std::copy_n(next + n * s_.state, s_.state, row);
          continue;
        }
        const CellRows<T> idle = rows(t, n);
        std::fill_n(row, s_.state, 0);
        std::copy_n(idle.state, s_.state, next + n * s_.state);
        std::copy_n(idle.old_memory, size, idle.memory);
      }
    }
  }

  /// Follows forward(). Turns `d_state` and `d_memory` from the last step's gradients into the
  /// first's, and adds to `dx` and `d_weights`.
  void backward(const T* x, const T* dy, T* d_state, T* d_memory, T* dx,
                const PassWeights<T>& d_weights) const {
    std::vector<T> d_recurrent(s_.rows() * width_);
    std::vector<T> d_unprojected(s_.batch * s_.cell.size);
    for (Index done = 0; done < s_.steps; ++done) {
      const Index t = reversed_ ? done : s_.steps - 1 - done;
      for (Index n = 0; n < s_.batch; ++n) {
        if (t >= lengths_[n]) continue;
        const T* const row = dy + (t * s_.batch + n) * s_.output() + reversed_ * s_.state;
        for (Index i = 0; i < s_.state; ++i) d_state[n * s_.state + i] += row[i];
      }
      if (s_.projected) unproject(t, d_state, d_unprojected.data(), d_weights.projection);
      T* const d_output = s_.projected ? d_unprojected.data() : d_state;
      T* const d_step = d_recurrent.data() + t * s_.batch * width_;
      for (Index n = 0; n < s_.batch; ++n) {
        if (t >= lengths_[n]) {
          std::fill_n(gates(t) + n * width_, width_, 0);
        } else {
          s_.cell.backward(rows(t, n), d_output + n * s_.cell.size, d_memory + n * s_.cell.size,
                           d_step + n * width_);
        }
      }
      multiply({s_.batch, s_.state, width_}, {d_step, width_}, {weights_.state, s_.state}, d_state,
               true);
    }
    multiply({s_.rows(), s_.input, width_}, {gates_, width_}, {weights_.input, s_.input}, dx, true);
    affine_backward(gates_, x, s_.input, d_weights.input, d_weights.input_bias);
    affine_backward(d_recurrent.data(), state(before(0)), s_.state, d_weights.state,
                    d_weights.state_bias);
  }

 private:
  // States lie between the steps, in the order of time whichever the direction.
  Index before(Index t) const { return t + reversed_; }
  Index after(Index t) const { return t + 1 - reversed_; }
  T* state(Index slot) const { return states_ + slot * s_.batch * s_.state; }
  T* memory(Index slot) const { return memories_ + slot * s_.batch * s_.cell.size; }
  T* gates(Index t) const { return gates_ + t * s_.batch * width_; }
  T* unprojected(Index t) const { return unprojected_ + t * s_.batch * s_.cell.size; }

  CellRows<T> rows(Index t, Index n) const {
    return {gates(t) + n * width_, state(before(t)) + n * s_.state,
            memory(before(t)) + n * s_.cell.size, memory(after(t)) + n * s_.cell.size};
  }

  // Adds `bias`, if there is one, to each row.
  void multiply(ProductSize size, MatrixRef<T> a, MatrixRef<T> b, T* c, bool accumulate,
                const T* bias = nullptr) const {
    for_tiles(1, size, threads_, [&](const Tile& tile, int /*worker*/) {
      T* const block = c + tile.row * size.columns + tile.column;
      for (Index row = 0; bias != nullptr && row < tile.size.rows; ++row) {
        std::copy_n(bias + tile.column, tile.size.columns, block + row * size.columns);
      }
      // For so few rows, packing the weights costs more than reading them once for each.
      const Index rows = size.rows <= 4 && b.transposed ? 1 : tile.size.rows;
      for (Index row = 0; row < tile.size.rows; row += rows) {
        gemm({rows, tile.size.columns, size.depth}, a.from(tile.row + row, 0),
             b.from(0, tile.column), block + row * size.columns, size.columns, accumulate);
      }
    });
  }

  void affine(Index count, const T* x, Index features, const T* weight, const T* bias, T* y) const {
    multiply({count, width_, features}, {x, features}, {weight, features, true}, y, true, bias);
  }

  void affine_backward(const T* dy, const T* x, Index features, T* d_weight, T* d_bias) const {
    multiply({width_, features, s_.rows()}, {dy, width_, true}, {x, features}, d_weight, true);
    for (Index row = 0; row < s_.rows(); ++row) {
      for (Index i = 0; i < width_; ++i) d_bias[i] += dy[row * width_ + i];
    }
  }

  // Moves the gradient of the samples that are still running from their states to their cells.
  void unproject(Index t, T* d_state, T* d_output, T* d_projection) const {
    const Index size = s_.cell.size;
    multiply({s_.batch, size, s_.state}, {d_state, s_.state}, {weights_.projection, size}, d_output,
             false);
    for (Index n = 0; n < s_.batch; ++n) {
      if (t >= lengths_[n]) std::fill_n(unprojected(t) + n * size, size, 0);
    }
    multiply({s_.state, size, s_.batch}, {d_state, s_.state, true}, {unprojected(t), size},
             d_projection, true);
    for (Index n = 0; n < s_.batch; ++n) {
      if (t < lengths_[n]) std::fill_n(d_state + n * s_.state, s_.state, 0);
    }
  }

  PassShape s_;
  Index width_;
  Index reversed_;
  PassWeights<T> weights_;
  std::span<const Index> lengths_;
  int threads_;
  T* gates_;  // For each step; one more step's worth holds the state's share in the current one.
  T* states_;
  T* memories_;
  T* unprojected_;
};

}  // namespace parton::ops
