// If, Loop and Scan. A scan is a loop that gathers its items.
#include <limits>

#include <parton/ops.h>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/conversion.h"
#include "graph/shape_rule.h"
#include "ops/onnx/control.h"

namespace parton::onnx {
namespace {

Operands joined_operands(Operands first, const Operands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Operands add_control(GraphBuilder& builder, const char* op, const Operands& inputs, Options attrs,
                     const std::vector<Symbol>& bodies, const std::string& name) {
  attrs.set("num_inputs", inputs.size());
  builder.set_name(name);
  return builder.apply(create_with_graphs(op, attrs, bodies), inputs);
}

std::optional<Operands> convert_if(Conversion& node) {
  const std::string name = node.builder.name();
  const std::array branches{&node.graph("then_branch"), &node.graph("else_branch")};
  if (const std::optional<double> condition = literal_number(node.input(0))) {
    return node.convert_body(*branches[*condition != 0 ? 0 : 1], node.builder, {});
  }
  Operands inputs{node.builder.as_shape_value(node.input(0))};
  std::vector<Symbol> bodies;
  for (const GraphMessage* const branch : branches) {
    GraphBuilder body(static_cast<int>(inputs.size()));
    bodies.push_back(body.finish(node.convert_body(*branch, body, {})));
    inputs = joined_operands(inputs, body.captures());
  }
  return add_control(node.builder, if_operator, inputs,
                     {{"num_outputs", branches[0]->outputs.size()}}, bodies, name);
}

// `step` gets the number of the step, the condition and the states. It gives the next condition,
// the next states, and what is stacked. The result is the last states and the stacks.
using LoopStep = FunctionRef<Operands(GraphBuilder& body, const Operands& carried)>;

Operands add_loop(GraphBuilder& builder, const Operand& count, const Operands& carried,
                  LoopStep step) {
  const std::string name = builder.name();
  GraphBuilder body(1 + static_cast<int>(carried.size()));
  body.set_name(name);
  Operands arguments;
  while (arguments.size() < carried.size()) {
    arguments.push_back(body.add_slot(1 + static_cast<int>(arguments.size())));
  }
  const Operands results = step(body, arguments);
  const Symbol graph = body.finish(results);
  return add_control(builder, loop_operator,
                     joined_operands(joined_operands({count}, carried), body.captures()),
                     {{"num_states", carried.size() - 2}, {"num_outputs", std::ssize(results) - 1}},
                     {graph}, name);
}

Operand truth() { return constant_operand(ones({}, DType::boolean)); }

std::optional<Operands> convert_loop(Conversion& node) {
  const GraphMessage& graph = node.graph("body");
  require(graph.inputs.size() >= 2, "its body has {} inputs", graph.inputs.size());
  const Shape counter = graph.inputs[0].shape.rank() == 1 ? Shape{1} : Shape{};
  Operands carried{constant_operand(zeros(counter, DType::int64)),
                   node.optional_input(1) ? node.input(1) : truth()};
  for (std::size_t i = 2; i < node.inputs.size(); ++i) carried.push_back(node.input(i));
  const Operand count =
      node.optional_input(0) ? node.input(0) : integer_operand(std::numeric_limits<Index>::max());
  return add_loop(node.builder, count, carried, [&](GraphBuilder& body, const Operands& arguments) {
    return node.convert_body(graph, body, arguments);
  });
}

// How a scan goes through one of its inputs, or fills one of its outputs.
struct ScanOrder {
  Index axis = 0;
  bool is_reversed = false;
};

std::vector<ScanOrder> scan_orders(Conversion& node, const char* axes, const char* directions,
                                   std::size_t count) {
  std::vector<ScanOrder> orders(count);
  for (const char* const key : {axes, directions}) {
    if (!node.attrs.contains(key)) continue;
    const auto text = node.get<std::string>(key);
    const std::vector<std::string_view> items = tuple_items(text);
    require(items.size() == count, "'{}' has {} entries, expected {}", key, items.size(), count);
    for (std::size_t i = 0; i < count; ++i) {
      const auto number = Options{{key, items[i]}}.get<Index>(key);
      key == axes ? void(orders[i].axis = number) : void(orders[i].is_reversed = number != 0);
    }
  }
  return orders;
}

// The last of `inputs` are scanned, one for each order. `step` gets and gives as Scan's body does.
// It goes to the end of the longest, so that one which is shorter fails.
Operands add_scan(GraphBuilder& builder, const Operands& inputs,
                  const std::vector<ScanOrder>& orders, LoopStep step) {
  const std::size_t states = inputs.size() - orders.size();
  Operand count;
  for (std::size_t i = 0; i < orders.size(); ++i) {
    const Operand length = builder.apply_defined(
        "Gather",
        {builder.apply("shape_array", {inputs[states + i]}), integer_operand(orders[i].axis)})[0];
    count = count ? builder.apply("broadcast_maximum", {count, length}) : length;
  }
  Operands carried = joined_operands({integer_operand(0), truth()}, inputs);
  carried.resize(2 + states);
  return add_loop(builder, count, carried, [&](GraphBuilder& body, const Operands& given) {
    Operands arguments(given.begin() + 2, given.end());
    for (std::size_t i = 0; i < orders.size(); ++i) {
      const Operand position = orders[i].is_reversed
                                   ? body.apply("broadcast_sub", {integer_operand(-1), given[0]})
                                   : given[0];
      arguments.push_back(body.apply_defined("Gather", {inputs[states + i], position},
                                             {{"axis", orders[i].axis}})[0]);
    }
    return joined_operands({given[1]}, step(body, arguments));
  });
}

std::optional<Operands> convert_scan(Conversion& node) {
  const GraphMessage& graph = node.graph("body");
  const bool has_batch = node.opset < 9;
  require(!has_batch || !node.optional_input(0), "not supported: sequence_lens");
  Operands inputs;
  for (std::size_t i = has_batch ? 1 : 0; i < node.inputs.size(); ++i) {
    inputs.push_back(node.input(i));
  }
  const auto scanned = node.get<std::size_t>("num_scan_inputs");
  require(
      scanned >= 1 && scanned <= inputs.size() && graph.outputs.size() >= inputs.size() - scanned,
      "num_scan_inputs is {}, which does not fit its inputs and outputs", scanned);
  const std::size_t states = inputs.size() - scanned;
  const std::vector<ScanOrder> reading = scan_orders(
      node, "scan_input_axes", has_batch ? "directions" : "scan_input_directions", scanned);
  const std::vector<ScanOrder> writing = scan_orders(
      node, "scan_output_axes", "scan_output_directions", graph.outputs.size() - states);
  const auto scan = [&](GraphBuilder& builder, const Operands& operands) {
    Operands outputs =
        add_scan(builder, operands, reading, [&](GraphBuilder& body, const Operands& arguments) {
          return node.convert_body(graph, body, arguments);
        });
    for (std::size_t i = 0; i < writing.size(); ++i) {
      Operand& stack = outputs[states + i];
      if (writing[i].is_reversed) stack = builder.apply("reverse", {stack}, {{"axis", 0}});
      if (writing[i].axis == 0) continue;
      stack =
          builder.apply("_np_moveaxis", {stack}, {{"source", 0}, {"destination", writing[i].axis}});
    }
    return outputs;
  };
  return has_batch ? add_scan(node.builder, inputs, std::vector<ScanOrder>(inputs.size()), scan)
                   : scan(node.builder, inputs);
}

}  // namespace

void add_control_converters(Converters& table) {
  table.insert({{"If", convert_if}, {"Loop", convert_loop}, {"Scan", convert_scan}});
}

}  // namespace parton::onnx
