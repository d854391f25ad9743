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
          sources.emplace_back();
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
    const std::vector<Term> arguments = write_inputs();
    const Operands outputs = writer_.write(
        probes_.graphs, [&](std::size_t position, const std::vector<Operands>& earlier) {
          const ExportedModel::Source& source = model.sources[position];
          if (source.argument >= 0) return arguments[source.argument];
          if (source.weight.defined()) return draft_.weight(name_at(position), source.weight);
          const Value mask = model.masks.at(position);
          return kept_by(earlier[mask.node][mask.output], position);
        });
    if (const std::set<std::string>& refused = writer_.refused(); !refused.empty()) {
      fail("these operators cannot be written as ONNX: {}", join({refused.begin(), refused.end()}));
    }
    draft_.finish({outputs.begin(), outputs.end()}, model.output_names);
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

  // Where the model refuses an extent, ONNX's operators might clamp or broadcast. So the input
  // passes a Reshape that then fails, and whose name says why.
  Term within_limits(const Operand& input, std::size_t position) {
    Term x = input;
    for (const OpenAxis& axis : axes_) {
      if (axis.least == 1 && !axis.has_limit) continue;
      const auto place = std::ranges::find(axis.places, position, &OpenAxis::Place::variable);
      if (place == axis.places.end()) continue;
      draft_.origin.name =
          axis.has_limit ? fmt::format("{} must be from {} to {}", axis.name, axis.least, axis.most)
                         : fmt::format("{} must be at least {}", axis.name, axis.least);
      const Term shape = op_giving(DType::int64, "Shape", {input});
      const Term extent = op("Gather", {shape, draft_.integer(place->axis)});
      Term is_outside = holds("Less", {extent, draft_.integer(axis.least)});
      if (axis.has_limit) {
        is_outside = op("Or", {is_outside, holds("Less", {draft_.integer(axis.most), extent})});
      }
      x = op("Reshape", {x, shape + as_type(is_outside, DType::int64)});
    }
    return x;
  }

  Terms write_inputs() {
    for (const OpenAxis& axis : axes_) {
      const auto [position, index] = axis.places[0];
      axis_names_[variable_at(position, {}).shape[index].values()] = axis.name;
    }
    Terms arguments;
    for (const std::string& name : model_.input_names) {
      const auto source = std::ranges::find(model_.sources, std::ssize(arguments),
                                            &ExportedModel::Source::argument);
      const auto position = static_cast<std::size_t>(source - model_.sources.begin());
      const DType dtype = model_.graph.spec_of({model_.graph.inputs().at(position)}).dtype;
      const Operand input = variable_at(position, draft_.input(name, dtype));
      arguments.push_back(within_limits(input, position));
      for (const int id : {input.id, arguments.back().id}) {
        draft_.entry(id).dimensions = dimensions_of(input.shape, name);
      }
      draft_.origin.name = name;
      writer_.declare(variable_at(position, arguments.back()));
    }
    return arguments;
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
