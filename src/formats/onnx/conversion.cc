#include "formats/onnx/conversion.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "ops/onnx/operators.h"

namespace parton::onnx {
namespace {

const Converter* find_converter(std::string_view op_type) {
  static const Converters& table = *[] {
    auto* const all = new Converters;
    add_plain_converters(*all);
    add_layer_converters(*all);
    add_control_converters(*all);
    add_sequence_converters(*all);
    add_qlinear_converters(*all);
    return all;
  }();
  const auto found = table.find(op_type);
  return found == table.end() ? nullptr : &found->second;
}

// Other operators would compute with the range of the wider type.
void check_widened_inputs(const Conversion& node) {
  const std::string& op = node.op_type;
  if (op == "DequantizeLinear" || op == "Cast" || op == "Gather" || op == "Transpose") return;
  for (const Operand& input : node.inputs) {
    require(!input || !input->is_widened, "not supported: integers of 2 or 4 bits");
  }
}

// Older sets serve too, but for the operators that then meant something else by default.
void check_operator_set(const Conversion& node) {
  static constexpr std::array<std::string_view, 7> changed{
      "BatchNormalization", "Dropout", "GRU", "LSTM", "PRelu", "RNN", "Upsample"};
  require(node.opset >= 7 || std::ranges::count(changed, node.op_type) == 0,
          "not supported: operator set {}", node.opset);
}

[[noreturn]] void refuse_attributes(const std::vector<std::string>& keys) {
  fail("not supported: the attribute{} {}", keys.size() > 1 ? "s" : "", join(keys));
}

}  // namespace

const Operand& Conversion::input(std::size_t position) const {
  require(optional_input(position) != nullptr, "it lacks input {}", position);
  return inputs[position];
}

Operand Conversion::optional_input(std::size_t position) const {
  return position < inputs.size() ? inputs[position] : nullptr;
}

void Conversion::note(std::string_view key) {
  if (const auto found = unread.find(key); found != unread.end()) unread.erase(found);
}

const GraphMessage& Conversion::graph(std::string_view key) {
  const auto found = graphs.find(key);
  require(found != graphs.end(), "it lacks the graph '{}'", key);
  note(key);
  return *found->second;
}

std::optional<double> literal_number(const Operand& operand) {
  const bool is_number = operand && operand->kind == FileValue::Kind::literal &&
                         operand->constant.shape().num_elements() == 1;
  return is_number ? std::optional(operand->constant.item<double>()) : std::nullopt;
}

bool is_supported(std::string_view op_type) {
  return find_converter(op_type) != nullptr || find_signature(op_type) != nullptr;
}

Operands convert(Conversion& node) {
  check_operator_set(node);
  check_widened_inputs(node);
  const Signature* const signature = find_signature(node.op_type);
  if (const Converter* const converter = find_converter(node.op_type)) {
    const std::optional<Operands> outputs = (*converter)(node);
    if (outputs && node.unread.empty() && std::ssize(*outputs) >= node.num_outputs) return *outputs;
    if (signature == nullptr && !node.unread.empty()) {
      refuse_attributes({node.unread.begin(), node.unread.end()});
    }
    require(signature != nullptr, "it has {} outputs, which is too many", node.num_outputs);
  }
  std::vector<std::string> unknown;
  for (const auto& entry : node.attrs) {
    if (!signature->takes_attribute(entry.first)) unknown.push_back(entry.first);
  }
  for (const auto& entry : node.tensors) unknown.push_back(entry.first);
  for (const auto& entry : node.graphs) unknown.push_back(entry.first);
  if (!unknown.empty()) refuse_attributes(unknown);
  Options attrs = node.attrs;
  attrs.set(keys::opset, node.opset);
  return node.builder.apply_defined(node.op_type, node.inputs, std::move(attrs), node.num_outputs);
}

}  // namespace parton::onnx
