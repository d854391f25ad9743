// Sequences and optional values. Graphs hold only tensors, so these are taken apart on the way in.
#include <parton/ops.h>

#include "base/error.h"
#include "formats/onnx/conversion.h"

namespace parton::onnx {
namespace {

using Form = FileValue::Kind;

Operands one_sequence(Operands items) {
  constexpr std::size_t longest = 1 << 12;
  require(items.size() <= longest, "not supported: a sequence of more than {} tensors", +longest);
  for (const Operand& item : items) {
    require(item && item->kind <= Form::data, "a sequence must hold tensors");
  }
  return {make_operand({.kind = Form::sequence, .items = std::move(items)})};
}

const Operands& items_of(const Conversion& node) {
  require(node.input(0)->kind == Form::sequence,
          "not supported: a sequence whose length depends on shapes or data");
  return node.input(0)->items;
}

Index literal_position(const Operand& operand) {
  require(literal_number(operand).has_value(),
          "not supported: a position in a sequence that is no constant");
  return operand->constant.item<Index>();
}

// From the start. `beyond` is 1 where the place after the last item counts.
Index position_among(const Operands& items, const Operand& given, int beyond) {
  const Index count = std::ssize(items);
  const Index position = given ? literal_position(given) : count - 1 + beyond;
  require(position >= -count && position < count + beyond, "there is no position {} among {}",
          position, count);
  return position < 0 ? position + count : position;
}

Operands split_to_sequence(Conversion& node) {
  const Operand sizes = node.optional_input(1);
  require(!sizes || sizes->is_constant(), "not supported: sizes that are no constant");
  const auto axis = node.get<Index>("axis", 0);
  const bool drops_axis = node.get("keepdims", 1) == 0 && !sizes;
  if (sizes && sizes->constant.shape().rank() > 0) {
    const auto count = static_cast<int>(sizes->constant.shape().num_elements());
    return one_sequence(node.builder.apply_defined("Split", node.inputs, {{"axis", axis}}, count));
  }
  const Index size = sizes ? sizes->constant.item<Index>() : 1;
  require(size > 0, "it cannot split into parts of {}", size);
  return {make_operand({.kind = Form::chunks,
                        .items = {node.input(0)},
                        .chunking = {{"axis", axis}, {"size", size}, {"drops_axis", drops_axis}}})};
}

Operands chunk_at(Conversion& node) {
  const FileValue& chunks = *node.input(0);
  const Index position = literal_position(node.input(1));
  const auto axis = chunks.chunking.get<Index>("axis");
  if (chunks.chunking.get<bool>("drops_axis")) {
    return node.builder.apply_defined("Gather", {chunks.items[0], integer_operand(position)},
                                      {{"axis", axis}});
  }
  return node.builder.apply_defined(
      "parton.Chunk", chunks.items,
      {{"axis", axis}, {"size", chunks.chunking.get<Index>("size")}, {"position", position}});
}

Operands sequence_at(Conversion& node) {
  if (node.input(0)->kind == Form::chunks) return chunk_at(node);
  return {items_of(node)[position_among(items_of(node), node.input(1), 0)]};
}

Operands sequence_insert(Conversion& node) {
  Operands items = items_of(node);
  items.insert(items.begin() + position_among(items, node.optional_input(2), 1), node.input(1));
  return one_sequence(std::move(items));
}

Operands sequence_erase(Conversion& node) {
  Operands items = items_of(node);
  items.erase(items.begin() + position_among(items, node.optional_input(1), 0));
  return one_sequence(std::move(items));
}

Operands concat_from_sequence(Conversion& node) {
  const bool stacks = node.get("new_axis", 0) != 0;
  return {node.builder.apply(
      stacks ? "stack" : "Concat", items_of(node),
      {{stacks ? "axis" : "dim", node.get<int>("axis")}, {"num_args", items_of(node).size()}})};
}

Operands sequence_empty(Conversion& node) {
  node.note("dtype");  // Its later items have their own.
  return one_sequence({});
}

Operands make_optional(Conversion& node) {
  node.note("type");
  return {node.optional_input(0) ? node.input(0) : make_operand({.kind = Form::nothing})};
}

Operands optional_has_element(Conversion& node) {
  const bool has = node.optional_input(0) && node.input(0)->kind != Form::nothing;
  return {constant_operand(full({}, has ? 1 : 0, DType::boolean))};
}

}  // namespace

void add_sequence_converters(Converters& table) {
  table.insert(
      {{"SequenceEmpty", sequence_empty},
       {"SequenceConstruct", [](Conversion& node) { return one_sequence(node.inputs); }},
       {"SequenceLength",
        [](Conversion& node) { return Operands{integer_operand(std::ssize(items_of(node)))}; }},
       {"SequenceAt", sequence_at},
       {"SequenceInsert", sequence_insert},
       {"SequenceErase", sequence_erase},
       {"SplitToSequence", split_to_sequence},
       {"ConcatFromSequence", concat_from_sequence},
       {"Optional", make_optional},
       {"OptionalHasElement", optional_has_element},
       {"OptionalGetElement", [](Conversion& node) { return Operands{node.input(0)}; }}});
}

}  // namespace parton::onnx
