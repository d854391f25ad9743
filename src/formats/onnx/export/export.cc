#include "formats/onnx/export/export.h"

#include <algorithm>

#include "base/error.h"
#include "formats/onnx/export/graph_writer.h"
#include "formats/onnx/export/open_axes.h"
#include "formats/onnx/export/saving.h"
#include "graph/analysis.h"
#include "tensor/tracing/trace.h"

namespace parton::onnx::exporting {
namespace {

// A model whose masks have become lookups. The positions that a mask keeps are a variable, so
// that their count can be probed like the extent of an input.
struct CountedModel : ExportedModel {
  explicit CountedModel(const ExportedModel& model) : ExportedModel(model) {
    const auto is_mask = [](const Node& node) { return node.op() == "_contrib_boolean_mask"; };
    if (std::ranges::none_of(graph.nodes(), is_mask)) return;
    std::vector<GraphInput> inputs;
    std::vector<Node> nodes;
    std::vector<int> new_index;
    std::map<Value, int> positions;
    const auto moved = [&](std::vector<Value> values) {
      for (Value& value : values) value.node = new_index[value.node];
      return values;
    };
    const std::vector<std::string> names = graph.input_names();
    sources.clear();
    for (const Node& node : model.graph.nodes()) {
      Node next = node.with_inputs(moved(node.inputs()));
      if (node.is_variable()) {
        sources.push_back(model.sources[sources.size() - masks.size()]);
        inputs.push_back(describe(graph, {node.index()}));
      } else if (is_mask(node)) {
        const Value mask = next.inputs()[1];
        if (positions.try_emplace(mask, nodes.size()).second) {
          std::string name = fmt::format("kept{}", masks.size());
          while (std::ranges::count(names, name) > 0) name += '_';
          nodes.push_back(Node::variable(name));
          masks[sources.size()] = mask;
          sources.push_back({.extents = {-1}});
          inputs.push_back({{node.input_specs()[1].shape, DType::int64}});
        }
        next = Node::apply("take", node.name(), {next.inputs()[0], {positions[mask]}},
                           {{"axis", node.attrs().get<int>("axis")}});
      }
      new_index.push_back(static_cast<int>(nodes.size()));
      nodes.push_back(std::move(next));
    }
    graph = Symbol(std::move(nodes), moved(graph.outputs())).infer_all(inputs);
  }

  std::map<std::size_t, Value> masks;  // By the position of the variable.
};

// The draft of a model with some axes open.
class ModelWriter {
 public:
  ModelWriter(const CountedModel& model, OpenAxes axes)
      : model_(model),
        axes_(std::move(axes)),
        probes_(probes_for(model.graph, axes_)),
        writer_(draft_, probes_.num_typical) {
    draft_.has_counted_extents = !model.masks.empty();
    const Operands outputs = write_graph(write_inputs());
    Terms checked;
    for (const Operand& output : outputs) checked.push_back(writer_.behind_assumptions(output));
    draft_.finish(checked, model.output_names);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      draft_.entry(draft_.bodies()[0].outputs[i]).dimensions =
          dimensions_of(outputs[i].shape, model.output_names[i]);
    }
  }

  const Draft& draft() const { return draft_; }

 private:
  const std::string& name_at(std::size_t position) const {
    return model_.graph.node(model_.graph.inputs()[position]).name();
  }
  Operand variable_at(std::size_t position, Term term) const {
    return operand_for(term, nodes_at(probes_.graphs, model_.graph.inputs()[position]), 0);
  }

  Dimensions dimensions_of(const Extents& shape, const std::string& owner) {
    Dimensions dimensions;
    for (const Extent& extent : shape) {
      const std::string own = fmt::format("{}_axis{}", owner, dimensions.size());
      dimensions.push_back(extent.is_constant()
                               ? Dimension(extent.constant())
                               : axis_names_.try_emplace(extent.values(), own).first->second);
    }
    return dimensions;
  }

  // Runtimes check neither an axis's range nor that its name stands for one extent, and ONNX's
  // operators might then clamp or broadcast. So the input passes a Reshape that fails, and whose
  // name says why.
  Term guarded(const Terms& inputs, std::size_t position) {
    const auto shape_at = [&](std::size_t variable) {
      return op_giving(DType::int64, "Shape", {inputs[model_.sources[variable].argument]});
    };
    const auto extent_at = [&](OpenAxis::Place place) {
      return op("Gather", {shape_at(place.variable), draft_.integer(place.axis)});
    };
    Term x = inputs[model_.sources[position].argument];
    const auto refuse = [&](std::string rule, FunctionRef<Term()> is_broken) {
      draft_.origin.name = std::move(rule);
      const Term excess = as_type(is_broken(), DType::int64);
      x = op("Reshape", {x, shape_at(position) + excess});
    };
    for (const OpenAxis& axis : axes_) {
      for (const OpenAxis::Place& place : axis.places) {
        if (place.variable != position) continue;
        if (axis.places.size() > 1) {  // On each input, since the graph may read only one.
          refuse(axis.name + " must be the same in all inputs", [&] {
            Terms extents;
            for (const OpenAxis::Place& other : axis.places) extents.push_back(extent_at(other));
            return holds("Less", {op("Min", extents), op("Max", extents)});
          });
        }
        if (axis.least <= 1 && !axis.has_limit) continue;
        refuse(
            axis.has_limit
                ? fmt::format("{} must be from {} to {}", axis.name, axis.least, axis.most)
                : fmt::format("{} must be at least {}", axis.name, axis.least),
            [&] {
              const Term is_short = holds("Less", {extent_at(place), draft_.integer(axis.least)});
              if (!axis.has_limit) return is_short;
              return op("Or",
                        {is_short, holds("Less", {draft_.integer(axis.most), extent_at(place)})});
            });
      }
    }
    return x;
  }

  // Gives the terms that the graph reads, by argument.
  Terms write_inputs() {
    for (const OpenAxis& axis : axes_) {
      const OpenAxis::Place place = axis.places[0];
      axis_names_[variable_at(place.variable, {}).shape[place.axis].values()] = axis.name;
    }
    std::vector<std::size_t> positions;
    Terms inputs;
    for (const std::string& name : model_.input_names) {
      const auto source =
          std::ranges::find(model_.sources, std::ssize(inputs), &ExportedModel::Source::argument);
      positions.push_back(source - model_.sources.begin());
      const Value variable{model_.graph.inputs().at(positions.back())};
      inputs.push_back(draft_.input(name, model_.graph.spec_of(variable).dtype));
    }
    Terms arguments;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Operand argument = variable_at(positions[i], guarded(inputs, positions[i]));
      for (const int id : {inputs[i].id, argument.id}) {
        draft_.entry(id).dimensions = dimensions_of(argument.shape, model_.input_names[i]);
      }
      draft_.origin.name = model_.input_names[i];
      writer_.declare(argument);
      arguments.push_back(argument);
    }
    return arguments;
  }

  Operands write_graph(const Terms& arguments) {
    const auto variable = [&](std::size_t position, const std::vector<Operands>& earlier) {
      const ExportedModel::Source& source = model_.sources[position];
      if (source.argument >= 0) return arguments[source.argument];
      if (source.weight.defined()) return draft_.weight(name_at(position), source.weight);
      const Value mask = model_.masks.at(position);
      return kept_by(earlier[mask.node][mask.output], position);
    };
    const std::set<std::string>& refused = writer_.refused();
    Operands outputs;
    try {
      outputs = writer_.write(probes_.graphs, variable);
    } catch (const Error&) {  // The shapes after a refused operator may be mere guesses.
      if (refused.empty() || is_out_of_memory()) throw;
    }
    if (refused.empty()) return outputs;
    fail("these operators cannot be written as ONNX: {}", join({refused.begin(), refused.end()}));
  }

  Term kept_by(Term mask, std::size_t position) {
    draft_.origin.name = name_at(position);
    const Term found = op_giving(DType::int64, "NonZero", {as_type(mask, DType::boolean)});
    return op("Squeeze", {found, draft_.integers({0})});
  }

  const CountedModel& model_;
  OpenAxes axes_;
  Probes probes_;
  Draft draft_;
  GraphWriter writer_;
  std::map<Integers, std::string> axis_names_;  // By an extent's values.
};

std::unique_ptr<ModelWriter> written_if_possible(const CountedModel& model, const OpenAxes& axes) {
  try {
    return std::make_unique<ModelWriter>(model, axes);
  } catch (const Error&) {
    if (is_out_of_memory()) throw;
    return nullptr;
  }
}

// With all the axes open if that works, and otherwise with each that works beside those before it.
std::unique_ptr<ModelWriter> written_most_open(const CountedModel& model) {
  const OpenAxes candidates = find_open_axes(model);
  if (auto writer = written_if_possible(model, candidates)) return writer;
  OpenAxes open = candidates;
  std::erase_if(open, [](const OpenAxis& axis) { return !axis.is_counted; });
  auto best = std::make_unique<ModelWriter>(model, open);
  for (const OpenAxis& axis : candidates) {
    if (axis.is_counted) continue;
    open.push_back(axis);
    if (auto writer = written_if_possible(model, open)) {
      best = std::move(writer);
    } else {
      open.pop_back();
    }
  }
  return best;
}

}  // namespace
}  // namespace parton::onnx::exporting

namespace parton::onnx {

void export_model(const ExportedModel& model, const std::filesystem::path& file,
                  bool external_data) {
  const TracePause eager;
  const exporting::CountedModel counted(model);
  exporting::save(exporting::written_most_open(counted)->draft(), file, external_data);
}

}  // namespace parton::onnx
