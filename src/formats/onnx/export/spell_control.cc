// Loops and branches.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/export/graph_writer.h"
#include "graph/control.h"

namespace parton::onnx::exporting {
namespace {

using InputRole = ControlOperator::BodyInput::Role;

class ControlSite {
 public:
  explicit ControlSite(const Site& site)
      : site_(site),
        control_(*as_control(site.node())),
        bodies_(site.node().nested_graphs().size()) {
    for (const Node& probe : site.probes) {
      const std::vector<Symbol> inferred = inferred_bodies(probe);
      for (std::size_t i = 0; i < inferred.size(); ++i) bodies_[i].push_back(inferred[i]);
    }
  }

  // Writes a body into the present graph. `inputs` stand for the node's.
  Terms write(int body, const Terms& inputs) const {
    Terms arguments;
    for (const auto [source, role] : control_.body_inputs(body))
      arguments.push_back(inputs[source]);
    const Operands results = site_.writer.write(bodies_[body], arguments);
    return {results.begin(), results.end()};
  }

  Term condition(const Terms& inputs) const {
    return reshaped(as_type(write(0, inputs)[0], DType::boolean), {});
  }

  // The node's inputs that have a role in its last body, rising.
  std::vector<int> sources(InputRole wanted) const {
    std::vector<int> found;
    for (const auto [source, role] : control_.body_inputs(static_cast<int>(bodies_.size()) - 1)) {
      if (role == wanted) found.push_back(source);
    }
    std::ranges::sort(found);
    return found;
  }

  std::vector<DType> result_types() const {
    std::vector<DType> types;
    for (const TensorSpec& spec : site_.node().output_specs()) types.push_back(spec.dtype);
    return types;
  }

 private:
  const Site& site_;
  const ControlOperator& control_;
  std::vector<std::vector<Symbol>> bodies_;  // Each in every probe.
};

// A loop of ONNX gives its states first, and one of MXNet last.
template <class List>
List rotated(List list, std::size_t new_first) {
  std::rotate(list.begin(), list.begin() + static_cast<std::ptrdiff_t>(new_first), list.end());
  return list;
}

Terms write_cond(const Site& site) {
  for (const Node& probe : site.probes) {
    const std::vector<Symbol> bodies = inferred_bodies(probe);
    for (std::size_t i = 0; i < bodies[1].outputs().size(); ++i) {
      require(
          bodies[1].spec_of(bodies[1].outputs()[i]) == bodies[2].spec_of(bodies[2].outputs()[i]),
          "_cond cannot be written as ONNX, since its branches give different shapes");
    }
  }
  const ControlSite control(site);
  const auto branch = [&](int body) {
    return site.draft.body([&] { return control.write(body, site.terms()); });
  };
  const Draft::Origin origin = site.draft.origin;
  const Term condition = control.condition(site.terms());
  site.draft.origin = origin;
  return site.draft.add("If", {condition}, control.result_types(),
                        {{"then_branch", branch(1)}, {"else_branch", branch(2)}});
}

Terms write_foreach(const Site& site) {
  const ControlSite control(site);
  const std::vector<int> states = control.sources(InputRole::state);
  const std::vector<int> items = control.sources(InputRole::item);
  const auto num_stacked = site.get<std::size_t>("num_out_data");
  Terms operands;
  for (const int state : states) operands.push_back(site[state]);
  for (const int item : items) {  // The items of a vector have one axis too.
    operands.push_back(site[item].shape.size() == 1 ? unsqueezed(site[item], {1})
                                                    : Term(site[item]));
  }
  const BodyIndex body = site.draft.body([&] {
    Terms inputs = site.terms();
    for (const int state : states) inputs[state] = site.draft.input("state", inputs[state].dtype);
    for (const int item : items) inputs[item] = site.draft.input("item", inputs[item].dtype);
    return rotated(control.write(0, inputs), num_stacked);
  });
  return rotated(site.draft.add("Scan", operands, rotated(control.result_types(), num_stacked),
                                {{"body", body}, {"num_scan_inputs", Index{std::ssize(items)}}}),
                 states.size());
}

// The rows of the steps that did not run are zeros.
Term with_all_rows(Term stack, Extents shape) {
  Draft& draft = *stack.draft;
  const Extent rows = std::exchange(shape[0], -1);
  // After no step at all, a runtime does not know the shape of a row.
  const Term present = op("Reshape", {in_common_type(stack), list_of(draft, shape)});
  const Term count = op_giving(DType::int64, "Shape", {present}, {{"end", Index{1}}});
  const Term pads =
      op("Concat", {draft.integers({0}), rows.as_list(draft) - count}, {{"axis", Index{0}}});
  return as_type(op("Pad", {present, pads, {}, draft.integers({0})}), stack.dtype);
}

// The node's inputs that are states, in the order of the results that replace them.
std::vector<int> while_loop_states(const Site& site) {
  const auto places = [&](const char* key) {
    const auto text = site.get<std::string>(key);
    std::vector<int> numbers;
    for (const std::string_view item : tuple_items(text)) {
      numbers.push_back(static_cast<int>(parse_integer(item).value_or(0)));
    }
    return numbers;
  };
  const std::vector<int> sources = places("func_input_locs");
  std::vector<int> states = places("func_var_locs");
  for (int& state : states) state = sources[state];
  return states;
}

Terms write_while_loop(const Site& site) {
  Draft& draft = site.draft;
  const ControlSite control(site);
  const auto num_stacked = site.get<std::size_t>("num_out_data");
  const std::vector<int> states = while_loop_states(site);
  const Draft::Origin origin = draft.origin;
  Terms operands{draft.integer(site.get<Index>("max_iterations")), control.condition(site.terms())};
  draft.origin = origin;
  for (const int state : states) operands.push_back(site[state]);
  const BodyIndex body = draft.body([&] {
    draft.loop_counters();
    Terms inputs = site.terms();
    for (const int state : states) inputs[state] = draft.input("state", inputs[state].dtype);
    Terms results = rotated(control.write(1, inputs), num_stacked);
    for (std::size_t i = 0; i < states.size(); ++i) inputs[states[i]] = results[i];
    results.insert(results.begin(), control.condition(inputs));
    return results;
  });
  Terms results = rotated(
      draft.add("Loop", operands, rotated(control.result_types(), num_stacked), {{"body", body}}),
      states.size());
  for (std::size_t i = 0; i < num_stacked; ++i) {
    results[i] = with_all_rows(results[i], site.output_shape(static_cast<int>(i)));
  }
  return results;
}

}  // namespace

Spellings control_spellings() {
  return {{"_cond", write_cond}, {"_foreach", write_foreach}, {"_while_loop", write_while_loop}};
}

}  // namespace parton::onnx::exporting
