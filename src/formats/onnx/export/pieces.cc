// Unlike lower(), this neither folds nor merges, so the pieces keep their form as shapes change.
#include "formats/onnx/export/pieces.h"

#include <algorithm>

#include "base/error.h"
#include "formats/onnx/export/spelling.h"
#include "graph/analysis.h"
#include "graph/splice.h"
#include "tensor/lowering/node_lowering.h"

namespace parton::onnx::exporting {
namespace {

constexpr int deepest_lowering = 32;

// Lowering takes empty tensors away.
bool meets_empty_tensors(const Node& node) {
  const auto is_empty = [](const TensorSpec& spec) { return spec.shape.num_elements() == 0; };
  return node.op() != "core.constant" &&
         (reads_empty_tensor(node) || std::ranges::all_of(node.output_specs(), is_empty));
}

// `node` has its specs, but reads values of `pieces`.
std::vector<Value> add_pieces(const Node& node, bool with_checks, Pieces& pieces, int depth) {
  require(depth < deepest_lowering, "the lowering of {} never ends", node.op());
  if (node.op() == "core.check" && !with_checks) return {node.inputs()[0]};
  const bool is_spelled = find_spelling(node) != nullptr && !meets_empty_tensors(node);
  if (!is_spelled && !node.kernel()->behavior(false).updates_state) {
    if (const auto lowering = lowering_of(*node.kernel(), inputs_of(node), false)) {
      std::vector<Value> inputs = node.inputs();
      if (draws_random_numbers(node)) inputs.push_back({pieces.num_inputs - 1});
      return splice(*lowering, inputs, [&](const Node& piece) {
        return add_pieces(piece, with_checks, pieces, depth + 1);
      });
    }
  }
  if (node.op() == "_check_values") return {node.inputs()[0]};
  std::vector<Value> outputs(node.num_outputs());
  const int index = pieces.num_inputs + static_cast<int>(pieces.nodes.size());
  for (int i = 0; i < node.num_outputs(); ++i) outputs[i] = {index, i};
  pieces.nodes.push_back(node);
  return outputs;
}

// What only a check read.
void drop_unread_pieces(Pieces& pieces) {
  const int count = pieces.num_inputs + static_cast<int>(pieces.nodes.size());
  std::vector<bool> is_read(count);
  for (const Value output : pieces.outputs) is_read[output.node] = true;
  for (int index = count - 1; index >= pieces.num_inputs; --index) {
    if (!is_read[index]) continue;
    for (const Value input : pieces.nodes[index - pieces.num_inputs].inputs()) {
      is_read[input.node] = true;
    }
  }
  std::vector<int> new_index(count);
  const auto moved = [&](std::vector<Value> values) {
    for (Value& value : values) {
      if (value.node >= pieces.num_inputs) value.node = new_index[value.node];
    }
    return values;
  };
  std::vector<Node> kept;
  for (int index = pieces.num_inputs; index < count; ++index) {
    if (!is_read[index]) continue;
    const Node& node = pieces.nodes[index - pieces.num_inputs];
    new_index[index] = pieces.num_inputs + static_cast<int>(kept.size());
    kept.push_back(node.with_inputs(moved(node.inputs())));
  }
  pieces.outputs = moved(pieces.outputs);
  pieces.nodes = std::move(kept);
}

}  // namespace

bool draws_random_numbers(const Node& node) {
  return as_dynamic(node) == nullptr && node.kernel()->behavior(false).random;
}

Pieces pieces_of(const Node& node, bool with_checks) {
  std::vector<Value> inputs(node.inputs().size());
  for (int i = 0; i < std::ssize(inputs); ++i) inputs[i] = {i};
  Pieces pieces{static_cast<int>(inputs.size()) + (draws_random_numbers(node) ? 1 : 0)};
  pieces.outputs = add_pieces(node.with_inputs(std::move(inputs)), with_checks, pieces, 0);
  drop_unread_pieces(pieces);
  return pieces;
}

}  // namespace parton::onnx::exporting
