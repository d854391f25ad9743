// From the typed graph to kernels. The Emitter knows which view holds each value.
#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"

namespace parton::hpu {

/// Adds the graph's kernels to the program. Without `weights_are_fixed`, weights are treated as any
/// other input.
void emit_kernels(const Graph& graph, Program& program, bool weights_are_fixed);

class Emitter {
 public:
  Emitter(const Graph& graph, Program& program, bool weights_are_fixed)
      : graph(graph), program(program), weights_are_fixed(weights_are_fixed) {}

  void define(Value value, const View& view) { views_[value] = view; }
  /// The value's present view. It may have any strides or be a View::counting, which only an
  /// elementwise kernel can always read.
  const View& view(Value value) const { return views_.at(value); }
  /// A view of the value that `suits`. If there is none yet, it adds a copy in `layout`.
  View view(Value value, const Layout& layout, FunctionRef<bool(const View&)> suits);
  /// The value with any strides. Only a View::counting is copied for that.
  View in_memory(Value value) {
    return view(value, row_major(graph.shape(value).rank()),
                [](const View& /*any*/) { return true; });
  }
  /// The value without gaps, in that layout.
  View dense(Value value, const Layout& layout);
  View dense(Value value) { return dense(value, row_major(graph.shape(value).rank())); }
  /// The value with its axes in the order of `layout`, as a matrix with dense rows of `columns`.
  View matrix(Value value, const Layout& layout, Index columns);
  /// The value as a matrix with dense rows along `axis`.
  View rows(Value value, int axis);

  /// Allocates and defines a value. Its memory has dense rows along the innermost axis of
  /// `layout`, and is a part of the value's container where that allows.
  View allocate(Value value, const Layout& layout);
  View allocate_rows(Value value, int axis);
  /// The same in a buffer of the value's own, without gaps.
  View allocate_dense(Value value, const Layout& layout);
  /// The layout that the value's readers want, or else that of the first of `like` with its shape.
  Layout layout_for(Value value, const std::vector<View>& like) const;

  const Graph& graph;
  Program& program;
  const bool weights_are_fixed;

 private:
  std::map<Value, View> views_;
  std::map<Value, std::vector<View>> copies_;  // In other layouts.
};

/// An operation, with its place in the graph.
struct Site {
  const Op& op;
  int index;

  Value input(int position) const { return op.inputs[position]; }
  Value result(int output = 0) const { return {index, output}; }
};

// Each adds one kind of operation's kernels, and defines its outputs.
void emit(Emitter& to, Site at, const op::Quantize& quantize);
void emit(Emitter& to, Site at, const op::RoundRows& rounding);
void emit(Emitter& to, Site at, const op::Reshape& reshape);
void emit(Emitter& to, Site at, const op::Transpose& transpose);
void emit(Emitter& to, Site at, const op::Broadcast& broadcast);
void emit(Emitter& to, Site at, const op::Slice& slice);
void emit(Emitter& to, Site at, const op::Concatenate& concatenate);
void emit(Emitter& to, Site at, const op::Pad& pad);
void emit(Emitter& to, Site at, const op::Gather& gather);
void emit(Emitter& to, Site at, const op::Scatter& scatter);
void emit(Emitter& to, Site at, const op::Reduce& reduce);
void emit(Emitter& to, Site at, const op::RunningSum& sum);
void emit(Emitter& to, Site at, const op::Argmax& argmax);
void emit(Emitter& to, Site at, const op::Argsort& argsort);
void emit(Emitter& to, Site at, const op::Softmax& softmax);
void emit(Emitter& to, Site at, const op::Moments& moments);
void emit(Emitter& to, Site at, const op::LayerNorm& norm);
void emit(Emitter& to, Site at, const op::BatchProduct& product);
void emit(Emitter& to, Site at, const op::Attention& attention);
void emit(Emitter& to, Site at, const op::Layer& layer);
void emit(Emitter& to, Site at, const op::FilterGradient& gradient);
void emit(Emitter& to, Site at, const op::PoolingGradient& gradient);

}  // namespace parton::hpu
