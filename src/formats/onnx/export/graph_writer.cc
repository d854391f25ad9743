// A node's pieces have literal shapes. So it is lowered in every probe, and each integer that
// differs among the typical ones gets a formula. In the other probes, the pieces with the formulas'
// values must compute the same as the node's own lowering there.
#include "formats/onnx/export/graph_writer.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include <parton/rewrite.h>

#include "base/error.h"
#include "base/text.h"
#include "graph/analysis.h"
#include "tensor/values/tensor_impl.h"

namespace parton::onnx::exporting {
namespace {

std::optional<Integers> integers_in(std::string_view text) {
  Integers numbers;
  for (const std::string_view item : tuple_items(text)) {
    const std::optional<Index> number = parse_integer(item);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

bool differ_only_in_integers(const Options::Entry& a, const Options::Entry& b) {
  if (a == b || a.first == message_key) return true;
  const std::optional<Integers> first = integers_in(a.second);
  const std::optional<Integers> second = integers_in(b.second);
  return a.first == b.first && first && second && first->size() == second->size();
}

bool have_one_form(const Pieces& a, const Pieces& b) {
  return a.outputs == b.outputs &&
         std::ranges::equal(a.nodes, b.nodes, [](const Node& first, const Node& second) {
           return first.op() == second.op() && first.inputs() == second.inputs() &&
                  std::ranges::equal(first.attrs(), second.attrs(), differ_only_in_integers);
         });
}

// The probes whose pieces share the fullest form. Shortcuts are likeliest at an extent of 1.
std::vector<std::size_t> probes_to_fit(const std::vector<Pieces>& pieces,
                                       const std::vector<Node>& probes) {
  const auto fullness = [&](std::size_t probe) {
    std::ptrdiff_t ones = 0;
    for (const TensorSpecs* specs : {&probes[probe].input_specs(), &probes[probe].output_specs()}) {
      for (const TensorSpec& spec : *specs) ones += std::ranges::count(spec.shape, 1);
    }
    return std::pair(-ones, pieces[probe].nodes.size());
  };
  std::size_t fullest = 0;
  for (std::size_t probe = 1; probe < pieces.size(); ++probe) {
    if (fullness(probe) > fullness(fullest)) fullest = probe;
  }
  std::vector<std::size_t> fitted;
  for (std::size_t probe = 0; probe < pieces.size(); ++probe) {
    if (fullness(probe) == fullness(fullest) && have_one_form(pieces[probe], pieces[fullest])) {
      fitted.push_back(probe);
    }
  }
  return fitted;
}

// A formula for each attribute of one piece that differs among the `fitted` probes.
Site::OpenAttributes find_open_attributes(const std::vector<Pieces>& pieces, std::size_t piece,
                                          const std::vector<std::size_t>& fitted,
                                          const Extents& known) {
  const auto attrs_in = [&](std::size_t probe) -> const Options& {
    return pieces[probe].nodes[piece].attrs();
  };
  Site::OpenAttributes open;
  for (const Options::Entry& attribute : attrs_in(fitted[0])) {
    const auto text_in = [&](std::size_t probe) {
      return attrs_in(probe).get<std::string>(attribute.first);
    };
    if (std::ranges::count(fitted, attribute.second, text_in) == std::ssize(fitted)) continue;
    if (attribute.first == message_key) {
      open[message_key] = {};
      continue;
    }
    std::vector<std::vector<Observation>> items(tuple_items(attribute.second).size());
    for (const std::size_t probe : fitted) {
      const Integers numbers = integers_in(text_in(probe)).value_or(Integers());
      for (std::size_t i = 0; i < numbers.size(); ++i) items[i].push_back({probe, numbers[i]});
    }
    for (const std::vector<Observation>& item : items) {
      const std::optional<Extent> formula = find_formula(item, known);
      if (!formula) fail("no simple formula gives its '{}' from the shapes", attribute.first);
      open[attribute.first].push_back(*formula);
    }
  }
  return open;
}

// The piece as its formulas have it in one probe.
Node instance_of(const Node& piece, const Site::OpenAttributes& open, const Operands& inputs,
                 std::size_t probe) {
  Options attrs;
  for (const auto& [key, extents] : open) {
    if (key == message_key) continue;
    Integers numbers;
    for (const Extent& extent : extents) numbers.push_back(extent.at(probe));
    const bool is_tuple = !parse_integer(piece.attrs().get<std::string>(key));
    attrs.set(
        key, is_tuple ? fmt::format("({})", fmt::join(numbers, ", ")) : std::to_string(numbers[0]));
  }
  std::vector<GraphInput> described;
  for (const Operand& input : inputs) {
    GraphInput& next = described.emplace_back(GraphInput{{{}, input.dtype}});
    for (const Extent& extent : input.shape) next.spec.shape.push_back(extent.at(probe));
    if (input.elements.empty()) continue;
    Integers& elements = next.value.emplace();
    for (const Extent& element : input.elements) elements.push_back(element.at(probe));
  }
  return inferred_alone(attrs.empty() ? piece : piece.with_attrs(attrs), described)
      .with_inputs(piece.inputs());
}

Operands operands_in(const std::vector<Operands>& values, const std::vector<Value>& list) {
  Operands operands;
  for (const Value value : list) operands.push_back(values[value.node][value.output]);
  return operands;
}

Operands operands_for(const Terms& terms, const std::vector<Node>& probes) {
  Operands operands;
  for (const Term& term : terms) {
    operands.push_back(operand_for(term, probes, static_cast<int>(operands.size())));
  }
  return operands;
}

// A float32 draw has only 24 random bits.
Operand random_key_in(Draft& draft) {
  constexpr float count = 0x1p24F;
  const auto draw = [&] {
    const Attributes range{{"shape", Integers{1}}, {"high", count}};
    return as_type(draft.add("RandomUniform", {}, {DType::float32}, range)[0], DType::int64);
  };
  const Term high = draw() * draft.number(count, DType::int64);
  return {high + draw(), {1}};
}

// Literals in a node's place, if its results are the same shape values in every probe.
std::optional<Terms> constant_results(Draft& draft, const std::vector<Node>& probes) {
  Terms results;
  for (const TensorSpec& spec : probes[0].output_specs()) {
    const auto output = static_cast<int>(results.size());
    const ShapeValue& value = probes[0].output_value(output);
    const auto agrees = [&](const Node& probe) {
      return probe.output_value(output) == value && probe.output_specs()[output] == spec;
    };
    if (!value || !std::ranges::all_of(probes, agrees)) return std::nullopt;
    results.push_back(draft.literal(converted(Tensor::from(*value, spec.shape), spec.dtype)));
  }
  return results;
}

// Whether it computes with open extents, and does not just move them. A result that is the same in
// all probes, as that of n == 512 is, may then differ for other shapes.
bool computes_with_open_values(const Node& node, const Operands& inputs) {
  const auto is_open = [](const Operand& input) {
    return !std::ranges::all_of(input.elements, &Extent::is_constant);
  };
  if (!node.kernel() || node.kernel()->reads_only_shapes() ||
      std::ranges::none_of(inputs, is_open)) {
    return false;
  }
  static constexpr std::array<std::string_view, 7> moves{
      "slice", "slice_axis", "take", "transpose", "onnx.Gather", "onnx.Slice", "onnx.Split"};
  const bool moves_first = std::ranges::count(moves, node.op()) > 0 &&
                           std::none_of(inputs.begin() + 1, inputs.end(), is_open);
  return !moves_first && node.op() != "Concat" && node.kernel()->schema().kind != OpKind::view;
}

}  // namespace

Operand operand_for(Term term, const std::vector<Node>& probes, int output) {
  Operand operand{term};
  std::vector<Integers> extents(probes[0].output_specs()[output].shape.rank());
  std::vector<Integers> elements(probes[0].output_value(output).value_or(Integers()).size());
  for (const Node& probe : probes) {
    const Shape& shape = probe.output_specs()[output].shape;
    require(shape.rank() == std::ssize(extents), "the rank of its result depends on the shapes");
    for (int axis = 0; axis < shape.rank(); ++axis) extents[axis].push_back(shape[axis]);
    const Integers value = probe.output_value(output).value_or(Integers());
    if (value.size() != elements.size()) elements.clear();
    for (std::size_t i = 0; i < elements.size(); ++i) elements[i].push_back(value[i]);
  }
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    operand.shape.push_back(Extent::axis_of(term, axis, std::move(extents[axis])));
  }
  for (int i = 0; i < std::ssize(elements); ++i) {
    operand.elements.push_back(Extent::element_of(term, i, std::move(elements[i])));
  }
  return operand;
}

std::vector<Node> nodes_at(const std::vector<Symbol>& probes, int index) {
  std::vector<Node> nodes;
  nodes.reserve(probes.size());
  for (const Symbol& probe : probes) nodes.push_back(probe.node(index));
  return nodes;
}

void GraphWriter::declare(const Operand& input) {
  for (const Extent& extent : input.shape) {
    extent.as_list(draft_);  // Later steps then read it here, and not from their own operands.
    model_extents_.push_back(extent);
  }
}

Extents GraphWriter::known_extents(const Operands& inputs) const {
  Extents known;
  for (const Extents Operand::*part : {&Operand::shape, &Operand::elements}) {
    for (const Operand& input : inputs) {
      known.insert(known.end(), (input.*part).begin(), (input.*part).end());
    }
  }
  known.insert(known.end(), model_extents_.begin(), model_extents_.end());
  return known;
}

Terms GraphWriter::spell(const std::vector<Node>& probes, Operands inputs,
                         Site::OpenAttributes open) {
  const Spelling* const spelling = find_spelling(probes[0]);
  require(std::ranges::count(probes, spelling, find_spelling) == std::ssize(probes),
          "ONNX has it only for some shapes");
  if (spelling != nullptr) {
    return spelling->write(Site(*this, probes, std::move(inputs), std::move(open)));
  }
  const std::string& op = probes[0].op();
  const std::string inner = probes[0].attrs().get("op_type", "");
  refused_.insert(!inner.empty()      ? fmt::format("{} ({})", op, inner)
                  : op == present_op_ ? op
                                      : fmt::format("{} (in {})", op, present_op_));
  Terms stand_ins;
  for (const TensorSpec& spec : probes[0].output_specs()) {
    stand_ins.push_back(draft_.input("", spec.dtype));
  }
  return stand_ins;
}

// A check whose bounds have no formula is left out, so that it does not fix an axis.
Terms GraphWriter::write_lowered(const std::vector<Node>& probes, const Operands& inputs) {
  try {
    return write_pieces(probes, inputs, true);
  } catch (const Error&) {
    if (is_out_of_memory()) throw;
    return write_pieces(probes, inputs, false);
  }
}

Terms GraphWriter::write_pieces(const std::vector<Node>& probes, Operands inputs,
                                bool with_checks) {
  if (draws_random_numbers(probes[0])) inputs.push_back(random_key_in(draft_));
  // The typical probes come first, since the others may be too large for a lowering that fails.
  std::vector<Pieces> pieces;
  while (pieces.size() < num_typical_)
    pieces.push_back(pieces_of(probes[pieces.size()], with_checks));
  const std::vector<std::size_t> fitted = probes_to_fit(pieces, probes);
  const Pieces& form = pieces[fitted[0]];
  const auto is_fitted = [&](std::size_t probe) { return std::ranges::count(fitted, probe) > 0; };

  std::vector<Operands> values;
  for (const Operand& input : inputs) values.push_back({input});
  std::vector<Pieces> instances(probes.size(), {form.num_inputs, {}, form.outputs});
  const Extents given = known_extents(inputs);
  for (std::size_t i = 0; i < form.nodes.size(); ++i) {
    const Operands operands = operands_in(values, form.nodes[i].inputs());
    Extents known;
    for (const Operand& operand : operands) {
      known.insert(known.end(), operand.shape.begin(), operand.shape.end());
    }
    known.insert(known.end(), given.begin(), given.end());
    Site::OpenAttributes open = find_open_attributes(pieces, i, fitted, known);
    std::vector<Node> nodes;
    for (std::size_t probe = 0; probe < probes.size(); ++probe) {
      nodes.push_back(is_fitted(probe) ? pieces[probe].nodes[i]
                                       : instance_of(form.nodes[i], open, operands, probe));
      instances[probe].nodes.push_back(nodes.back());
    }
    values.push_back(operands_for(spell(nodes, operands, std::move(open)), nodes));
  }

  const Operands results = operands_in(values, form.outputs);
  for (int i = 0; i < std::ssize(results); ++i) {
    require(results[i].shape == operand_for(results[i], probes, i).shape,
            "no simple formula gives the shape of its result");
  }
  for (std::size_t probe = 0; probe < probes.size(); ++probe) {
    if (is_fitted(probe)) continue;
    const Pieces own = probe < num_typical_ ? pieces[probe] : pieces_of(probes[probe], with_checks);
    require(compute_the_same(instances[probe], own), "its steps depend on the shapes");
  }
  return {results.begin(), results.end()};
}

// Later steps take the elements that no probe changes for literals, so the file checks them.
void GraphWriter::assume_constants(const Operand& value) {
  Integers positions;
  Integers assumed;
  for (const Extent& element : value.elements) {
    if (!element.is_constant()) continue;
    positions.push_back(&element - value.elements.data());
    assumed.push_back(element.constant());
  }
  if (positions.empty()) return;
  require(!draft_.is_in_body(), "its result may depend on the shapes");
  const Term found =
      op("Gather", {reshaped(as_type(value, DType::int64), {-1}), draft_.integers(positions)});
  const Term one = one_if(holds("Equal", {found, draft_.integers(assumed)}), DType::int64,
                          draft_.origin.name + ": the export does not hold for this shape");
  assumptions_ = assumptions_ ? *assumptions_ * one : one;
}

Term GraphWriter::behind_assumptions(Term output) const {
  if (!assumptions_) return output;
  return op("Reshape", {output, op_giving(DType::int64, "Shape", {output}) * *assumptions_});
}

Operands GraphWriter::write_node(const std::vector<Node>& probes, const Operands& inputs) {
  const Node& node = probes[0];
  if (node.subgraph() != nullptr) {
    std::vector<Symbol> bodies;
    bodies.reserve(probes.size());
    for (const Node& probe : probes) bodies.push_back(inferred_body(probe));
    const std::string outer = std::exchange(draft_.origin.backend, node.subgraph()->backend);
    Operands results = write(bodies, Terms(inputs.begin(), inputs.end()));
    draft_.origin.backend = outer;
    return results;
  }
  const bool may_vary = computes_with_open_values(node, inputs);
  if (const std::optional<Terms> results =
          may_vary ? std::nullopt : constant_results(draft_, probes)) {
    return operands_for(*results, probes);
  }
  draft_.origin.name = node.name();
  present_op_ = node.op();
  try {
    Operands results = operands_for(
        as_dynamic(node) != nullptr ? spell(probes, inputs, {}) : write_lowered(probes, inputs),
        probes);
    for (const Operand& result : results) {
      if (may_vary) assume_constants(result);
    }
    return results;
  } catch (const Error& error) {
    rethrow_at({location_of(node), error.what()});
  }
}

Operands GraphWriter::write(const std::vector<Symbol>& probes, Variables variables) {
  const Symbol& graph = probes[0];
  std::vector<Operands> values;
  std::size_t position = 0;
  for (const Node& node : graph.nodes()) {
    const std::vector<Node> nodes = nodes_at(probes, node.index());
    if (!std::ranges::all_of(nodes, &Node::has_specs)) {
      fail("{}: its shapes depend on the data", location_of(node));
    }
    values.push_back(node.is_variable() ? operands_for({variables(position++, values)}, nodes)
                                        : write_node(nodes, operands_in(values, node.inputs())));
  }
  return operands_in(values, graph.outputs());
}

Operands GraphWriter::write(const std::vector<Symbol>& probes, const Terms& inputs) {
  return write(probes, [&](std::size_t position, const std::vector<Operands>& /*earlier*/) {
    return inputs[position];
  });
}

}  // namespace parton::onnx::exporting
