// Attention and its gradient.
#include "emit/emitter.h"

namespace parton::hpu {

void emit(Emitter& to, Site at, const op::Attention& attention) {
  int next = 0;
  const auto tokens = [&] {
    return to.view(at.input(next++), row_major(4),
                   [](const View& view) { return view.strides[3] == 1 || view.shape[3] == 1; });
  };
  AttentionViews views{.queries = tokens(), .keys = tokens(), .values = tokens()};
  if (attention.has_mask) views.mask = to.in_memory(at.input(next++));
  if (attention.has_bias) views.bias = to.in_memory(at.input(next++));
  if (attention.has_past) {
    views.past_keys = tokens();
    views.past_values = tokens();
    views.past_length = to.dense(at.input(next++));
  }
  if (attention.rules.dropout > 0) views.random_key = to.dense(at.input(next++));
  // Unless a reader wants otherwise, a token's heads lie side by side, as a dense layer has them.
  const auto result = [&](int output) {
    const Value value = at.result(output);
    const bool by_head = to.graph.places.at(value).layout == row_major(4);
    return to.allocate_dense(value, by_head ? row_major(4) : Layout{0, 2, 1, 3});
  };
  if (!attention.is_gradient) return add_attention(to.program, attention.rules, views, result(0));
  const View result_gradient = tokens();
  add_attention_gradient(to.program, attention.rules, views, result_gradient,
                         {result(0), result(1), result(2)});
}

}  // namespace parton::hpu
