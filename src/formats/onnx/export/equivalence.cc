// Numbers the sequences of elements that pieces compute, such that equal numbers mean equal
// sequences. Shapes count only where an operator reads them.
#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/onnx/export/pieces.h"

namespace parton::onnx::exporting {
namespace {

// These describe a move without its axes of extent 1, and give nothing if no element moves.

std::string describe_transpose(const Node& node) {
  const Shape& x = node.input_specs()[0].shape;
  Shape order;
  std::string text;
  for (const std::int64_t axis : node.attrs().get<Shape>("axes")) {
    if (x[static_cast<int>(axis)] == 1) continue;
    order.push_back(axis - std::count(x.begin(), x.begin() + axis, 1));
    text += fmt::format("{}:{} ", order[-1], x[static_cast<int>(axis)]);
  }
  return std::ranges::is_sorted(order) ? "" : text;
}

std::string describe_slice(const Node& node) {
  const Shape& x = node.input_specs()[0].shape;
  const Shape& y = node.output_specs()[0].shape;
  const Shape begin = node.attrs().get<Shape>("begin");
  const Shape step = node.attrs().get<Shape>("step");
  bool is_whole = true;
  std::string text;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x[axis] == 1) continue;
    const std::int64_t stride = y[axis] == 1 ? 1 : step[axis];
    is_whole = is_whole && y[axis] == x[axis] && stride == 1;
    text += fmt::format("{}:{}:{}:{} ", x[axis], begin[axis], stride, y[axis]);
  }
  return is_whole ? "" : text;
}

std::string describe_broadcast(const Node& node) {
  const Shape& x = node.input_specs()[0].shape;
  const Shape& y = node.output_specs()[0].shape;
  std::string text;
  for (int axis = -y.rank(); axis < 0; ++axis) {
    if (y[axis] != 1) text += fmt::format("{}:{} ", -axis > x.rank() ? 1 : x[axis], y[axis]);
  }
  return x.num_elements() == y.num_elements() ? "" : text;
}

std::optional<std::string> describe_move(const Node& node) {
  const std::string& op = node.op();
  if (op == "core.reshape") return "";
  if (op == "core.transpose") return describe_transpose(node);
  if (op == "core.slice") return describe_slice(node);
  if (op == "core.broadcast" || op.starts_with("core.reduce_")) {
    const TensorSpec& x = node.input_specs()[0];
    const TensorSpec& y = node.output_specs()[0];
    if (op == "core.broadcast") return describe_broadcast(node);
    return x == y ? "" : fmt::format("{} {}", x, y);
  }
  if (op == "core.pad" && node.input_specs()[0] == node.output_specs()[0]) return "";
  return std::nullopt;
}

class SequenceNumbers {
 public:
  std::vector<std::string> of_outputs(const Pieces& pieces) {
    std::vector<std::vector<std::string>> values;
    values.reserve(pieces.num_inputs + pieces.nodes.size());
    for (int i = 0; i < pieces.num_inputs; ++i) values.push_back({fmt::format("input{}", i)});
    const auto gather = [&](const std::vector<Value>& list) {
      std::vector<std::string> numbers;
      numbers.reserve(list.size());
      for (const Value value : list) numbers.push_back(values[value.node][value.output]);
      return numbers;
    };
    for (const Node& node : pieces.nodes) {
      const std::string number = number_of(node, gather(node.inputs()));
      std::vector<std::string> outputs;
      for (const TensorSpec& spec : node.output_specs()) {
        const std::string suffix = outputs.empty() ? "" : fmt::format(".{}", outputs.size());
        outputs.push_back(spec.shape.num_elements() == 0 ? "empty" : number + suffix);
      }
      values.push_back(std::move(outputs));
    }
    return gather(pieces.outputs);
  }

 private:
  std::string number_of(const Node& node, const std::vector<std::string>& inputs) {
    if (const std::optional<std::string> move = describe_move(node)) {
      return move->empty() ? inputs[0] : numbered(node.op() + *move + inputs[0]);
    }
    if (node.op() == "core.constant") {  // Its text may spell the same values in another way.
      const Tensor elements = invoke(node.op(), {}, node.attrs())[0];
      const std::size_t bytes = elements.spec().num_bytes();
      return numbered(
          to_string(elements.dtype()) +
          std::string(bytes > 0 ? static_cast<const char*>(elements.data()) : "", bytes));
    }
    const bool joins = node.op() == "core.concatenate";
    Options attrs = node.attrs();
    if (joins) attrs.erase("count");
    attrs.erase(message_key);
    std::string text = node.op() + to_string(attrs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const TensorSpec& spec = node.input_specs()[i];
      if (joins && spec == node.output_specs()[0]) return inputs[i];
      if (!joins || spec.shape.num_elements() > 0) text += fmt::format(" {} {}", inputs[i], spec);
    }
    return numbered(text);
  }

  std::string numbered(const std::string& description) {
    return fmt::format("#{}", numbers_.try_emplace(description, numbers_.size()).first->second);
  }

  std::map<std::string, std::size_t> numbers_;
};

}  // namespace

bool compute_the_same(const Pieces& a, const Pieces& b) {
  SequenceNumbers numbers;
  const std::vector<std::string> first = numbers.of_outputs(a);
  return first == numbers.of_outputs(b);
}

}  // namespace parton::onnx::exporting
